"""Checkpoints: one safetensors file with the weights, configuration and class names."""

import json
from dataclasses import asdict
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from uwdetect.config import SUYOLOConfig, check_size, model_config
from uwdetect.errors import InputError
from uwdetect.files import write_atomically
from uwdetect.network import Network

FORMAT_VERSION = 1
BEST, LAST = "best.safetensors", "last.safetensors"


def save(network: Network, path: Path, half: bool = False) -> None:
    """`half` stores convolution weights as float16, which about halves the file."""
    header = {
        "format_version": FORMAT_VERSION,
        "model": network.config.name,
        "config": asdict(network.config),
        "names": network.names,
        "size": network.size,
    }
    tensors = {key: value.cpu().contiguous() for key, value in network.state_dict().items()}
    if half:
        tensors = {key: _halved(value) for key, value in tensors.items()}
    write_atomically(path, safetensors.torch.save(tensors, {"uwdetect": json.dumps(header)}))


def _halved(tensor: Tensor) -> Tensor:
    # The norms' tables are small, and an error in one would move a whole channel.
    limits = torch.finfo(torch.float16)
    fits = tensor.ndim >= 4 and limits.tiny <= tensor.abs().max() <= limits.max
    return tensor.half() if fits else tensor


def load(path: Path, denoise: bool | str | None = None) -> Network:
    """The saved network, on the CPU and in evaluation mode. `denoise` overrides SU-YOLO's."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["uwdetect"])
        version = header["format_version"]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(f"{path}: not a uwdetect checkpoint, or a damaged one") from None
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path}: checkpoint format {version}, but this uwdetect reads format {FORMAT_VERSION}"
        )
    if denoise is not None and header.get("model") != SUYOLOConfig.name:
        raise InputError(f"{path}: only SU-YOLO has a denoiser")
    if denoise is not None:
        SUYOLOConfig(denoise=denoise)  # a bad value is not the file's fault

    try:
        override = {} if denoise is None else {"denoise": denoise}
        config = model_config(header["model"], **header["config"] | override)
        check_size(header["size"])
        network = Network(config, tuple(map(str, header["names"])), header["size"])
        network.load_state_dict(safetensors.torch.load_file(path))
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path}: the weights do not fit the configuration beside them") from error
    if damaged := first_non_finite(network):
        raise InputError(f"{path}: {damaged} is not finite")
    return network.eval()


def first_non_finite(module: nn.Module) -> str | None:
    """The name of a weight or statistic that holds NaN or infinity."""
    return next((key for key, t in module.state_dict().items() if not t.isfinite().all()), None)
