"""Looking inside a network: the denoiser's work, and where the detections come from."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uwdetect.errors import InputError
from uwdetect.loss.cells import flatten
from uwdetect.media.draw import draw_boxes, draw_spikes, with_heat
from uwdetect.networks.network import Network
from uwdetect.prediction.options import DetectOptions
from uwdetect.prediction.result import Result
from uwdetect.prediction.saving import Views
from uwdetect.prediction.sources import prepare_one
from uwdetect.running.pytorch import as_input
from uwdetect.running.runner import Input
from uwkernels.ops import PackedSpikes, unpack_spikes


def views(network: Network, options: DetectOptions, spikes: bool, heat: bool) -> Views:
    def seen(result: Result) -> Input:
        """The same input as the detection had."""
        return prepare_one(
            result.path if result.path and not result.frame else result.image, options
        )

    def draw_heat(result: Result) -> np.ndarray:
        blend = with_heat(result.image, heat_map(network, seen(result), options.conf))
        return draw_boxes(blend, result.boxes, result.labels, result.names, result.scores)

    if spikes:
        check_denoiser(network)
    drawers = (
        {"spikes": lambda result: draw_spikes(*spike_maps(network, seen(result)))} if spikes else {}
    )
    return drawers | ({"heat": draw_heat} if heat else {})


def check_denoiser(network: Network) -> None:
    denoiser = getattr(network.model, "denoiser", None)
    if denoiser is None:
        raise InputError(f"{network.config.name} has no spikes; spike maps need SU-YOLO")
    if getattr(network.config, "levels", 1) > 1:
        raise InputError("spike maps show the denoiser, which integer spikes do not have")
    if isinstance(denoiser, nn.Identity):
        raise InputError("spike maps need the denoiser, which is off; turn it on with --denoise")


@torch.no_grad()
def spike_maps(network: Network, item: Input) -> tuple[np.ndarray, np.ndarray]:
    """The encoder's spikes before and after the denoiser: bool `[T, C, h, w]`, without padding."""
    check_denoiser(network)
    model: Any = network.model
    fired = model.encoder(as_input([item], network.device))
    before, after = (_unpacked(s, torch.bool)[:, 0] for s in (fired, model.denoiser(fired)))
    return _unpadded(before, item), _unpadded(after, item)


def heat_map(network: Network, item: Input, conf: float) -> np.ndarray:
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
        levels.append(F.interpolate(level, item.padded().shape[:2], mode="bilinear")[0, 0])
    heat = _unpadded(torch.stack(levels).sum(0), item)
    return heat / (heat.max() or 1)


@torch.no_grad()
def _head_inputs(network: Network, item: Input) -> list[Tensor]:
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


def _unpadded(maps: Tensor, item: Input) -> np.ndarray:
    fitted, stride = item.placement.fitted, len(item.padded()) // maps.shape[-2]
    return maps[..., : -(-fitted.height // stride), : -(-fitted.width // stride)].cpu().numpy()
