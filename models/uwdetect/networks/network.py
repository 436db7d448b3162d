"""A network with what is needed to rebuild and use it."""

from dataclasses import asdict

import torch
from torch import nn

from uwdetect.loss.detection import DetectionLoss
from uwdetect.networks.config import ModelConfig, SUYOLOConfig, WaveDetConfig
from uwdetect.networks.provenance import Provenance


class Network(nn.Module):
    """A model and its loss, whose states together are a checkpoint's tensors."""

    def __init__(self, config: ModelConfig, names: tuple[str, ...], size: int) -> None:
        super().__init__()
        self.config, self.names, self.size = config, names, size
        self.provenance = Provenance()
        self.model, self.strides = _build(config, len(names))
        slide = isinstance(config, WaveDetConfig) and config.slide_loss
        self.loss = DetectionLoss(self.strides, slide)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def with_classes(self, names: tuple[str, ...], origins: list[int | None]) -> "Network":
        """A copy on the CPU for other classes. Each starts as our class in `origins`, or anew."""
        network = Network(self.config, names, self.size)
        network.provenance = self.provenance
        new_rows = [row for row, origin in enumerate(origins) if origin is not None]
        old_rows = [origin for origin in origins if origin is not None]
        # The class axis of a tensor is the one that grows with another class.
        wider = Network(self.config, (*names, ""), self.size).state_dict()
        old = {key: value.cpu() for key, value in self.state_dict().items()}
        for key, new in network.state_dict().items():
            axes = [axis for axis in range(new.ndim) if new.shape[axis] != wider[key].shape[axis]]
            if axes:
                new.movedim(axes[0], 0)[new_rows] = old[key].movedim(axes[0], 0)[old_rows]
            else:
                new.copy_(old[key])
        return network


def _build(config: ModelConfig, num_classes: int) -> tuple[nn.Module, tuple[int, ...]]:
    if isinstance(config, SUYOLOConfig):
        from suyolo import SUYOLO

        spiking = SUYOLO(num_classes, **asdict(config))
        return spiking, spiking.strides
    from wavedet import WaveDet

    model = WaveDet(num_classes, csgpa=config.csgpa, emwfpn=config.emwfpn, orwnet=config.orwnet)
    return model, model.strides
