"""The one object that trains, validates and predicts."""

import copy
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import uwkernels
from uwdetect import checkpoint
from uwdetect.config import (
    DEFAULT_SIZE,
    MODELS,
    NMS_IOU,
    ModelConfig,
    TrainConfig,
    check_size,
    model_config,
    require,
)
from uwdetect.dataset import Dataset, load_dataset
from uwdetect.errors import InputError
from uwdetect.files import StrPath
from uwdetect.inference import Result, Source, detect
from uwdetect.metrics import Metrics, evaluate
from uwdetect.network import Network, choose_device
from uwdetect.run import Run
from uwdetect.terminal import stderr
from uwdetect.train import train


class Detector:
    """SU-YOLO or WaveDet with its class names. Make one with `Detector.load`."""

    def __init__(self, config: ModelConfig, network: Network | None, device: torch.device) -> None:
        self.config, self.device = config, device
        self._network = None if network is None else network.to(device)
        self._frozen: nn.Module | None = None

    @classmethod
    def load(
        cls, name_or_path: StrPath, *, device: str | torch.device | None = None, **options: Any
    ) -> "Detector":
        """A checkpoint, a run folder's best checkpoint, or an untrained "suyolo" or "wavedet".

        `options` configure an untrained model. A checkpoint takes only SU-YOLO's `denoise`.
        """
        chosen = choose_device(device)
        if isinstance(name_or_path, str) and name_or_path in MODELS:
            return cls(model_config(name_or_path, **options), None, chosen)

        path = Path(name_or_path).expanduser()
        if path.is_dir():
            path /= checkpoint.BEST
        if not path.is_file():
            raise InputError(f"{path}: no such checkpoint, nor a model ({', '.join(MODELS)})")
        denoise = options.pop("denoise", None)
        if options:
            raise InputError(f"{path}: cannot change {', '.join(options)} in a trained model")
        network = checkpoint.load(path, denoise)
        return cls(network.config, network, chosen)

    @property
    def names(self) -> tuple[str, ...]:
        """The class names that labels index; none until the detector is trained."""
        return () if self._network is None else self._network.names

    @property
    def network(self) -> Network:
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
    ) -> Iterator[Result]:
        """Yields a result per image of a file, a folder, an RGB array, or an iterable of those."""
        require(0 <= conf <= 1, "conf", "from 0 to 1", conf)
        size = self._inference_size(size, iou)
        sources = [source] if isinstance(source, str | os.PathLike | np.ndarray) else source
        return detect(self.network, self.module(frozen), sources, size, conf, iou)

    def val(
        self,
        data: StrPath,
        split: str = "val",
        *,
        iou: float = NMS_IOU,
        size: int | None = None,
        frozen: bool = True,
    ) -> Metrics:
        """COCO mAP on one split of a data set, whose classes are matched to ours by name."""
        size = self._inference_size(size, iou)
        samples = _load(data, split).relabelled(self.names)
        return evaluate(self.network, self.module(frozen), samples, size, iou)

    def train(self, data: StrPath, *, out: StrPath = "runs/train", **options: Any) -> Run:
        """Trains from the present weights, if any, and takes on those of the best checkpoint.

        `options` are the fields of `uwdetect.config.TrainConfig`.
        """
        size = DEFAULT_SIZE if self._network is None else self._network.size
        config = TrainConfig(**{"size": size} | options)
        samples = _load(data, "train")
        names = self.names or samples.names
        samples, val = samples.relabelled(names), _load(data, "val").relabelled(names)

        if self._network is None:
            torch.manual_seed(config.seed)
            network = Network(self.config, names, config.size).to(self.device)
        else:
            network = copy.deepcopy(self._network)  # a failed run leaves this detector as it was
            network.size = config.size
        run = train(network, samples, val, config, out)
        self._network, self._frozen = checkpoint.load(run.best).to(self.device), None
        return run

    def module(self, frozen: bool = True) -> nn.Module:
        """The PyTorch module from images to raw maps; frozen on first use."""
        if not frozen:
            return self.network.model
        if self._frozen is None:
            size = self.network.size
            example = torch.zeros(1, 3, size, size, device=self.device)
            self._frozen = uwkernels.freeze(self.network.model, example)
        return self._frozen

    def _inference_size(self, size: int | None, iou: float) -> int:
        require(0 <= iou <= 1, "iou", "from 0 to 1", iou)
        size = self.network.size if size is None else size
        check_size(size)
        return size


def _load(data: StrPath, split: str) -> Dataset:
    samples = load_dataset(data, split)
    boxes = sum(len(sample.labels) for sample in samples)
    repairs = "".join(f"; {what}: {count}" for what, count in samples.repairs.items())
    stderr.print(f"{split}: {len(samples)} images, {boxes} boxes{repairs}")
    return samples
