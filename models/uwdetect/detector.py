"""The one object that trains, validates, predicts, tracks and exports.

Each method imports what only it needs, so that a prediction starts quickly, and an exported file
needs no torch.
"""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from uwdetect.common.extras import check_torch
from uwdetect.common.files import StrPath
from uwdetect.common.option_checks import require
from uwdetect.errors import InputError
from uwdetect.networks.config import (
    MAX_DETECTIONS,
    MODELS,
    NMS_IOU,
    PRECISIONS,
    ModelConfig,
    model_config,
)
from uwdetect.networks.provenance import SPLIT_RULE
from uwdetect.prediction.inference import detect
from uwdetect.prediction.options import Classes, DetectOptions, labels_of
from uwdetect.prediction.result import Result
from uwdetect.prediction.sources import OnError, Source, as_sources, prepare_one
from uwdetect.running.finding import WEIGHTS, find_model
from uwdetect.running.onnx import OnnxModel
from uwdetect.running.portable import Portable, is_portable
from uwdetect.running.runner import Runner, default_threads

if TYPE_CHECKING:
    import torch

    from uwdetect.evaluation.metrics import Metrics
    from uwdetect.networks.network import Network
    from uwdetect.prediction.saving import Views
    from uwdetect.tracking.survey import Survey
    from uwdetect.training.run import Run

Exported = Portable | OnnxModel
EXAMPLE_SIZE = 64
_FREEZING = threading.Lock()  # threads that start together share one snapshot


class Detector:
    """SU-YOLO or WaveDet with its class names. Make one with `Detector.load`."""

    def __init__(
        self,
        config: ModelConfig | None,
        network: "Network | Exported | None",
        device: "torch.device | str",
        precision: str = "fp32",
        source: str | None = None,
    ) -> None:
        """An ONNX file has no `config`. `source` is the name or path that it was loaded by."""
        self.config, self._device, self.precision, self.source = config, device, precision, source
        self._network = network if isinstance(network, Exported | None) else network.to(device)
        self._frozen: torch.nn.Module | None = None

    @classmethod
    def load(
        cls,
        name_or_path: StrPath,
        *,
        device: "str | torch.device | None" = None,
        precision: str | None = None,
        threads: int | None = None,
        **options: Any,
    ) -> "Detector":
        """A checkpoint, a run's folder, a portable or ONNX file, an included model such as
        "wavedet-duo", or an untrained "suyolo" or "wavedet".

        `precision` is that of the frozen path. `threads` is for the files that run without PyTorch.
        `options` configure an untrained model; a checkpoint takes only SU-YOLO's `denoise`.
        """
        require(precision in (None, *PRECISIONS), "precision", " or ".join(PRECISIONS), precision)
        require(threads is None or threads in range(1, 257), "threads", "from 1 to 256", threads)
        is_untrained = isinstance(name_or_path, str) and name_or_path in MODELS
        path = None if is_untrained else find_model(name_or_path)
        source = str(name_or_path if path is None or path.parent == WEIGHTS else path.absolute())
        if path is not None and (path.suffix.lower() == ".onnx" or is_portable(path)):
            if options:
                raise InputError(f"{path}: cannot change {', '.join(options)} in an exported model")
            kind = OnnxModel if path.suffix.lower() == ".onnx" else Portable
            file = kind(path, device, precision, threads or default_threads())
            return cls(getattr(file, "config", None), file, file.device, file.precision, source)

        check_torch(f"{name_or_path}: unless it is a damaged export, this model")
        from uwdetect import checkpoint
        from uwdetect.networks.devices import choose_device

        if threads is not None:
            raise InputError("this model runs in PyTorch, so set threads by torch.set_num_threads")
        chosen, precision = choose_device(device), precision or "fp32"
        if path is None:
            return cls(model_config(source, **options), None, chosen, precision)
        denoise = options.pop("denoise", None)
        if options:
            raise InputError(f"{path}: cannot change {', '.join(options)} in a trained model")
        network = checkpoint.load(path, denoise)
        if path.parent == WEIGHTS:  # these have seen no user's set, so today's split suits them
            network.provenance = replace(network.provenance, split_rule=SPLIT_RULE)
        return cls(network.config, network, chosen, precision, source)

    def __repr__(self) -> str:
        classes = ", ".join(self.names) or "untrained"
        return (
            f"<Detector {self.source or self._kind}, {self.precision} on {self._device}: {classes}>"
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The class names that labels index; none until the detector is trained."""
        return () if self._network is None else self._network.names

    @property
    def size(self) -> int:
        """The longer side, in pixels, of the images that it was trained on."""
        return self._trained.size

    @property
    def device(self) -> "torch.device":
        import torch

        return torch.device(self._device)

    @property
    def is_portable(self) -> bool:
        """Whether it comes from a portable file, and so has only the frozen path."""
        return isinstance(self._network, Portable)

    @property
    def network(self) -> "Network":
        network = self._trained
        if isinstance(network, Exported):
            raise InputError(
                "this needs the checkpoint: an exported file only detects and validates"
            )
        return network

    @property
    def _trained(self) -> "Network | Exported":
        if self._network is None:
            raise InputError(f"{self._kind} is untrained: train it, or load a checkpoint")
        return self._network

    @property
    def _kind(self) -> str:
        return "onnx" if self.config is None else self.config.name

    def predict(
        self,
        source: Source | Iterable[Source],
        conf: float = 0.25,
        *,
        iou: float = NMS_IOU,
        size: int | None = None,
        classes: Classes = None,
        tile: int | None = None,
        stride: int = 1,
        batch: int | None = None,
        max_detections: int = MAX_DETECTIONS,
        bgr: bool = False,
        frozen: bool = True,
        on_error: OnError = None,
        out: StrPath | None = None,
        pictures: bool = True,
        txt: bool = False,
        spikes: bool = False,
        heat: bool = False,
    ) -> Iterator[Result]:
        """Yields a result for each image or frame of a file, a folder, a pattern, an image in
        memory, a camera's number or address, or an iterable of those.

        A file that cannot be read raises `InputError`; given `on_error`, that gets the error
        instead, and the rest go on. Given `out`, it works through everything at once, and saves
        what the command does. docs/detectors.md describes the options.
        """
        options = DetectOptions(
            size=self._size_or_own(size), conf=conf, iou=iou, labels=labels_of(classes, self.names),
            tile=tile, stride=stride, batch=batch, max_detections=max_detections, bgr=bgr,
        )  # fmt: skip
        sources = as_sources(source)
        results = detect(self.runner(frozen), self.names, sources, options, on_error)
        if out is None:
            require(not (txt or spikes or heat), "out", "a folder, for txt, spikes or heat", out)
            return results
        from uwdetect.prediction.saving import Outputs, folders_among, save_all

        outputs = Outputs(
            pictures, txt, self.views(spikes, heat, conf, size), folders_among(sources)
        )
        kept: list[Result] = []
        save_all(results, out, outputs, lambda result: kept.append(result.without_pixels()))
        return iter(kept)

    def __call__(
        self, source: Source | Iterable[Source], conf: float = 0.25, **options: Any
    ) -> list[Result]:
        """`predict`'s results as a list, which holds all their images in memory."""
        return list(self.predict(source, conf, **options))

    def track(
        self,
        source: Source | Iterable[Source],
        conf: float = 0.25,
        *,
        iou: float = NMS_IOU,
        size: int | None = None,
        classes: Classes = None,
        tile: int | None = None,
        stride: int = 1,
        batch: int | None = None,
        frozen: bool = True,
        on_error: OnError = None,
        out: StrPath = "runs/track",
        pictures: bool = True,
    ) -> "Survey":
        """Counts each animal in some videos once, and saves the survey in a new folder."""
        from uwdetect.tracking.surveying import FAINT_SHARE, survey, videos_among

        require(0 <= conf <= 1, "conf", "from 0 to 1", conf)
        labels, videos = labels_of(classes, self.names), videos_among(as_sources(source))
        results = self.predict(
            videos, FAINT_SHARE * conf, iou=iou, size=size, classes=labels, tile=tile,
            stride=stride, batch=batch, frozen=frozen, on_error=on_error,
        )  # fmt: skip
        names = [name for label, name in enumerate(self.names) if labels is None or label in labels]
        found = survey(results, names, conf, stride, out, pictures)
        if found is None:
            raise InputError("no frame could be read, so nothing was counted")
        return found

    def spike_maps(
        self, image: Source, *, size: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """SU-YOLO's first spikes before and after its denoiser: bool `[T, C, h, w]` each."""
        network, options = self.network, DetectOptions(size=self._size_or_own(size))
        from uwdetect.prediction import explain

        return explain.spike_maps(network, prepare_one(image, options))

    def heat_map(self, image: Source, conf: float = 0.25, *, size: int | None = None) -> np.ndarray:
        """Grad-CAM of the detections above `conf`: `[h, w]` from 0 to 1, at the network's size."""
        network, options = self.network, DetectOptions(size=self._size_or_own(size), conf=conf)
        from uwdetect.prediction import explain

        return explain.heat_map(network, prepare_one(image, options), conf)

    def views(self, spikes: bool, heat: bool, conf: float, size: int | None) -> "Views":
        """The functions that draw a result's spike maps and heat map, if those are wanted."""
        if not (spikes or heat):
            return {}
        network, options = self.network, DetectOptions(size=self._size_or_own(size), conf=conf)
        from uwdetect.prediction import explain

        return explain.views(network, options, spikes, heat)

    def val(
        self,
        data: StrPath,
        split: str | None = None,
        *,
        iou: float = NMS_IOU,
        size: int | None = None,
        frozen: bool = True,
        out: StrPath | None = None,
    ) -> "Metrics":
        """COCO mAP on one split of a data set, whose classes are matched to ours by name.

        The split is by default "val", or "test" in a set that has that and no val split. Images
        that the model was trained on are left out, unless the split is "train" or "all".
        Given `out`, it saves the figures and plots in a new folder.
        """
        from uwdetect.common.files import new_folder
        from uwdetect.data.unseen import load_for_scoring
        from uwdetect.evaluation.metrics import Setting, evaluate

        size, runner = (
            DetectOptions(size=self._size_or_own(size), iou=iou).size,
            self.runner(frozen),
        )
        split, samples = load_for_scoring(data, split, self._trained.provenance)
        setting = Setting(
            model=self.source or self._kind, data=str(Path(data).expanduser().absolute()),
            split=split, size=size, iou=iou, precision=self.precision,
        )  # fmt: skip
        metrics = evaluate(runner, samples.relabelled(self.names), setting)
        if out is not None:
            metrics.save(new_folder(out))
        return metrics

    def complete(
        self,
        data: StrPath,
        conf: float = 0.5,
        *,
        size: int | None = None,
        classes: Classes = None,
        out: StrPath = "runs/complete",
    ) -> Path:
        """Copies a data set to a new folder, and adds its detections to the training labels that
        lack them; or only those of some `classes`. Returns the folder."""
        from uwdetect.data.completing import complete

        labels, runner = labels_of(classes, self.names), self.runner()
        options = DetectOptions(size=self._size_or_own(size), conf=conf, labels=labels)
        return complete(
            data, self.names, lambda paths: detect(runner, self.names, paths, options), out
        )

    def train(
        self, data: StrPath | None = None, *, out: StrPath = "runs/train", **options: Any
    ) -> "Run":
        """Trains from the present weights, if any, and takes on those of the best checkpoint.

        `options` are those of `uwdetect.training.fit.fit`.
        """
        start = None if self._network is None else self.network
        from uwdetect import checkpoint
        from uwdetect.training.fit import fit

        assert self.config is not None
        run = fit(self.config, start, self.device, data, out, started_from=self.source, **options)
        best = checkpoint.load(run.best).to(self.device)
        self.config, self._network, self._frozen = best.config, best, None
        self.source = str(run.best.absolute())
        return run

    def export(
        self,
        path: StrPath | None = None,
        *,
        out: StrPath | None = None,
        format: str | None = None,
        conf: float = 0.25,
        iou: float = NMS_IOU,
        nms: bool = True,
        size: int | tuple[int, int] | None = None,
        batch: int = 1,
    ) -> Path:
        """Writes a new "onnx" or portable "frozen" file, and returns its path.

        `path`, or `out` as the command calls it, is a file whose suffix (.onnx or .safetensors)
        gives the format, or a folder to create. The other options are built into an ONNX model;
        `size` fixes its input, as one side or as a width and a height.
        """
        network = self.network
        from uwdetect.exporting.exporting import export
        from uwdetect.exporting.onnx_model import OnnxOptions

        require(path is None or out is None, "out", "left out if a path is given", out)
        options = OnnxOptions(conf=conf, iou=iou, nms=nms, size=size, batch=batch)
        return export(network, self.module, self.precision, path or out, format, options)

    def runner(self, frozen: bool = True) -> Runner:
        if frozen and isinstance(self._trained, Exported):
            return self._trained.runner
        strides = self.network.strides
        from uwdetect.running.pytorch import TorchRunner

        return TorchRunner(self.module(frozen), strides, self.device)

    def module(self, frozen: bool = True) -> "torch.nn.Module":
        """The PyTorch module from images to raw maps; frozen on first use."""
        if frozen and isinstance(self._network, Portable):
            return self._network.module()
        model = self.network.model
        if not frozen:
            if self.precision != "fp32":
                raise InputError(f"precision {self.precision} needs the frozen path")
            return model
        import torch

        import uwkernels

        with _FREEZING:
            if self._frozen is None:
                # The program serves every size, and a small image is captured soonest.
                example = torch.zeros(1, 3, EXAMPLE_SIZE, EXAMPLE_SIZE, device=self.device)
                try:
                    self._frozen = uwkernels.freeze(model, example, self.precision)
                except ValueError as error:
                    raise InputError(str(error)) from error
        return self._frozen

    def _size_or_own(self, size: int | None) -> int:
        return self.size if size is None else size
