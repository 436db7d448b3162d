"""Looking inside a network: the denoiser's work, and where the detections come from."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uwdetect.decode import flatten
from uwdetect.errors import InputError
from uwdetect.network import Network
from uwdetect.prediction.inference import as_input
from uwdetect.prediction.sources import Prepared
from uwkernels.ops import PackedSpikes, unpack_spikes


def check_denoiser(network: Network) -> None:
    denoiser = getattr(network.model, "denoiser", None)
    if denoiser is None:
        raise InputError(f"{network.config.name} has no spikes; spike maps need SU-YOLO")
    if isinstance(denoiser, nn.Identity):
        raise InputError("spike maps need the denoiser, which is off; turn it on with --denoise")


@torch.no_grad()
def spike_maps(network: Network, item: Prepared) -> tuple[np.ndarray, np.ndarray]:
    """The encoder's spikes before and after the denoiser: bool `[T, C, h, w]`, without padding."""
    check_denoiser(network)
    model: Any = network.model
    fired = model.encoder(as_input([item], network.device))
    before, after = (_unpacked(s, torch.bool)[:, 0] for s in (fired, model.denoiser(fired)))
    return _unpadded(before, item), _unpadded(after, item)


def heat_map(network: Network, item: Prepared, conf: float) -> np.ndarray:
    """Element-wise Grad-CAM at the heads' inputs: `[h, w]` from 0 to 1.

    It explains the class logits that pass `conf`, or the highest one if none does. A classifier's
    Grad-CAM averages the gradient over the map, which in SU-YOLO leaves only noise.
    """
    heads: Any = network.model.heads
    with torch.inference_mode(False), torch.enable_grad():
        features = [x.requires_grad_() for x in _head_inputs(network, item)]
        maps = [head(x) for head, x in zip(heads, features, strict=True)]
        logits = flatten(maps, network.strides).classes
        explained = (logits.sigmoid() > conf) | (logits == logits.max())
        gradients = torch.autograd.grad(logits[explained].sum(), features)

    levels = []
    for x, gradient in zip(features, gradients, strict=True):
        # Summed over channels, and over a spiking network's steps.
        level = (x.detach() * gradient).relu().flatten(0, -3).sum(0)[None, None]
        levels.append(F.interpolate(level, item.padded.shape[:2], mode="bilinear")[0, 0])
    heat = _unpadded(torch.stack(levels).sum(0), item)
    return heat / (heat.max() or 1)


@torch.no_grad()
def _head_inputs(network: Network, item: Prepared) -> list[Tensor]:
    heads: Any = network.model.heads
    seen: list[Any] = []
    hooks = [head.register_forward_pre_hook(lambda _, args: seen.append(args[0])) for head in heads]
    try:
        network.model(as_input([item], network.device))
    finally:
        for hook in hooks:
            hook.remove()
    return [_unpacked(x, torch.float32) for x in seen]


def _unpacked(x: Tensor | PackedSpikes, dtype: torch.dtype) -> Tensor:
    return unpack_spikes(x, dtype) if isinstance(x, PackedSpikes) else x.to(dtype)


def _unpadded(maps: Tensor, item: Prepared) -> np.ndarray:
    width, height = (item.size / item.factors[:2]).round().astype(int)
    return maps[..., :height, :width].cpu().numpy()
