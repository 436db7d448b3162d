"""The one object that trains, validates, predicts and exports.

Each method imports what only it needs, so that a prediction starts quickly.
"""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import Tensor, nn

import uwkernels
from uwdetect import checkpoint
from uwdetect.checks import check_size, require
from uwdetect.config import MODELS, NMS_IOU, ModelConfig, model_config
from uwdetect.devices import choose_device
from uwdetect.errors import InputError
from uwdetect.exporting import portable
from uwdetect.exporting.portable import Portable
from uwdetect.exporting.target import SUFFIXES, choose_format, new_file, refuse_existing
from uwdetect.files import StrPath, write_atomically
from uwdetect.network import Network
from uwdetect.prediction import explain
from uwdetect.prediction.inference import detect
from uwdetect.prediction.sources import OnError, Prepared, Source, prepare_one
from uwdetect.provenance import SPLIT_RULE
from uwdetect.result import Result
from uwkernels.freezing import PRECISIONS, Frozen

if TYPE_CHECKING:
    from uwdetect.evaluation.metrics import Metrics
    from uwdetect.training.run import Run

WEIGHTS = Path(__file__).with_name("weights")
EXAMPLE_SIZE = 64
_FREEZING = threading.Lock()  # threads that start together share one snapshot


class Detector:
    """SU-YOLO or WaveDet with its class names. Make one with `Detector.load`."""

    def __init__(
        self,
        config: ModelConfig,
        network: Network | Portable | None,
        device: torch.device,
        precision: str = "fp32",
    ) -> None:
        self.config, self.device, self.precision = config, device, precision
        self._network = network.to(device) if isinstance(network, Network) else network
        self._frozen = network.model if isinstance(network, Portable) else None

    @classmethod
    def load(
        cls,
        name_or_path: StrPath,
        *,
        device: str | torch.device | None = None,
        precision: str | None = None,
        **options: Any,
    ) -> "Detector":
        """A checkpoint, a run's folder, a portable file, an included model such as "wavedet-uodd",
        or an untrained "suyolo" or "wavedet".

        `precision` is that of the frozen path. `options` configure an untrained model; a checkpoint
        takes only SU-YOLO's `denoise`.
        """
        chosen = choose_device(device)
        require(precision in (None, *PRECISIONS), "precision", " or ".join(PRECISIONS), precision)
        if isinstance(name_or_path, str) and name_or_path in MODELS:
            return cls(model_config(name_or_path, **options), None, chosen, precision or "fp32")

        path = _find(name_or_path)
        frozen = portable.is_portable(path)
        denoise = None if frozen else options.pop("denoise", None)
        if options:
            kind = "frozen" if frozen else "trained"
            raise InputError(f"{path}: cannot change {', '.join(options)} in a {kind} model")
        if frozen:
            loaded = portable.load(path, chosen, precision)
            return cls(loaded.config, loaded, chosen, loaded.precision)
        network = checkpoint.load(path, denoise)
        if path.parent == WEIGHTS:  # these have seen no user's set, so today's split suits them
            network.provenance = replace(network.provenance, split_rule=SPLIT_RULE)
        return cls(network.config, network, chosen, precision or "fp32")

    @property
    def names(self) -> tuple[str, ...]:
        """The class names that labels index; none until the detector is trained."""
        return () if self._network is None else self._network.names

    @property
    def size(self) -> int:
        """The longer side, in pixels, of the images that it was trained on."""
        return self._trained.size

    @property
    def is_portable(self) -> bool:
        """Whether it comes from a portable file, and so has only the frozen path."""
        return isinstance(self._network, Portable)

    @property
    def network(self) -> Network:
        network = self._trained
        if isinstance(network, Portable):
            raise InputError("this needs the checkpoint: a frozen file only detects and validates")
        return network

    @property
    def _trained(self) -> Network | Portable:
        if self._network is None:
            raise InputError(f"{self.config.name} is untrained: train it, or load a checkpoint")
        return self._network

    def predict(
        self,
        source: Source | Iterable[Source],
        conf: float = 0.25,
        *,
        iou: float = NMS_IOU,
        size: int | None = None,
        frozen: bool = True,
        on_error: OnError = None,
    ) -> Iterator[Result]:
        """Yields a result per image or frame of a file, a folder, an RGB array, a camera's number
        or address, or an iterable of those.

        A file that cannot be read raises `InputError`; given `on_error`, that gets the error
        instead, and the rest go on.
        """
        _check_thresholds(conf=conf, iou=iou)
        size = self._inference_size(size)
        single = isinstance(source, str | bytes | np.ndarray | Tensor)
        sources: Any = source if isinstance(source, Iterable) and not single else [source]
        return detect(self._trained, self.module(frozen), sources, size, conf, iou, on_error)

    def spike_maps(
        self, image: StrPath | np.ndarray, *, size: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """SU-YOLO's first spikes before and after its denoiser: bool `[T, C, h, w]` each."""
        return explain.spike_maps(self.network, self._prepared(image, size))

    def heat_map(
        self, image: StrPath | np.ndarray, conf: float = 0.25, *, size: int | None = None
    ) -> np.ndarray:
        """Grad-CAM of the detections above `conf`: `[h, w]` from 0 to 1, at the network's size."""
        _check_thresholds(conf=conf)
        return explain.heat_map(self.network, self._prepared(image, size), conf)

    def val(
        self,
        data: StrPath,
        split: str | None = None,
        *,
        iou: float = NMS_IOU,
        size: int | None = None,
        frozen: bool = True,
    ) -> "Metrics":
        """COCO mAP on one split of a data set, whose classes are matched to ours by name.

        The split is by default "val", or "test" in a set that has that and no val split. Images
        that the model was trained on are left out, unless the split is "train" or "all".
        """
        from uwdetect.data.unseen import load_for_scoring
        from uwdetect.evaluation.metrics import evaluate

        _check_thresholds(iou=iou)
        size, model = self._inference_size(size), self.module(frozen)
        samples = load_for_scoring(data, split, self._trained.provenance).relabelled(self.names)
        return evaluate(self._trained, model, samples, size, iou)

    def train(
        self, data: StrPath | None = None, *, out: StrPath = "runs/train", **options: Any
    ) -> "Run":
        """Trains from the present weights, if any, and takes on those of the best checkpoint.

        `options` are those of `uwdetect.training.fit.fit`.
        """
        from uwdetect.training.fit import fit

        start = None if self._network is None else self.network
        run = fit(self.config, start, self.device, data, out, **options)
        best = checkpoint.load(run.best).to(self.device)
        self.config, self._network, self._frozen = best.config, best, None
        return run

    def export(
        self,
        path: StrPath | None = None,
        *,
        format: str | None = None,
        conf: float = 0.25,
        iou: float = NMS_IOU,
        nms: bool = True,
    ) -> Path:
        """Writes a new "onnx" or portable "frozen" file, and returns its path.

        `path` is a file, whose suffix (.onnx or .safetensors) gives the format, or a folder to
        create. `conf`, `iou` and `nms` are built into an ONNX model.
        """
        from uwdetect.exporting import onnx_model

        _check_thresholds(conf=conf, iou=iou)
        network, chosen = self.network, choose_format(path, format, self.precision)
        name = self.config.name + SUFFIXES[chosen]
        refuse_existing(path, name)
        if chosen == "onnx":
            write = partial(write_atomically, data=onnx_model.encode(network, conf, iou, nms))
        else:
            header, tensors = portable.encode(network, cast(Frozen, self.module()), self.precision)
            write = partial(portable.write, header=header, tensors=tensors)
        with new_file(path, name) as target:
            write(target)
        return target

    def module(self, frozen: bool = True) -> nn.Module:
        """The PyTorch module from images to raw maps; frozen on first use."""
        if not frozen:
            model = self.network.model
            if self.precision != "fp32":
                raise InputError(f"precision {self.precision} needs the frozen path")
            return model
        with _FREEZING:
            if self._frozen is None:
                # The program serves every size, and a small image is captured soonest.
                example = torch.zeros(1, 3, EXAMPLE_SIZE, EXAMPLE_SIZE, device=self.device)
                try:
                    self._frozen = uwkernels.freeze(self.network.model, example, self.precision)
                except ValueError as error:
                    raise InputError(str(error)) from error
        return self._frozen

    def _inference_size(self, size: int | None) -> int:
        size = self.size if size is None else size
        check_size(size)
        return size

    def _prepared(self, image: StrPath | np.ndarray, size: int | None) -> Prepared:
        return prepare_one(image, self._inference_size(size))


def _check_thresholds(**thresholds: float) -> None:
    for name, value in thresholds.items():
        require(0 <= value <= 1, name, "from 0 to 1", value)


def _find(name_or_path: StrPath) -> Path:
    """The user's own file or run comes before an included model of the same name."""
    path = Path(name_or_path).expanduser()
    if path.is_dir():
        # A run that was stopped before its first validation has no best checkpoint yet.
        has_last_only = (path / checkpoint.LAST).exists() and not (path / checkpoint.BEST).exists()
        path /= checkpoint.LAST if has_last_only else checkpoint.BEST
    included = {file.stem: file for file in sorted(WEIGHTS.glob("*.safetensors"))}
    if not path.is_file():
        if name_or_path in included:
            return included[str(name_or_path)]
        models = ", ".join([*MODELS, *included])
        raise InputError(f"{path}: no such checkpoint, nor a model ({models})")
    if path.suffix.lower() == ".onnx":
        raise InputError(f"{path}: ONNX files are for ONNX Runtime; give a .safetensors file")
    return path
