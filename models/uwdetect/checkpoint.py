"""Checkpoints: one safetensors file with the weights, configuration and class names."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from uwdetect.common.files import StrPath
from uwdetect.common.option_checks import check_size
from uwdetect.errors import InputError
from uwdetect.networks.config import SUYOLOConfig, model_config
from uwdetect.networks.network import Network
from uwdetect.networks.provenance import Provenance
from uwdetect.networks.tensor_file import TensorFile

FORMAT = TensorFile("uwdetect", "checkpoint", key="uwdetect", version=1)


def save(network: Network, path: StrPath, half: bool = False) -> None:
    """`half` stores convolution weights as float16, which about halves the file."""
    tensors = network.state_dict()
    if half:
        tensors = {key: _halved(value) for key, value in tensors.items()}
    FORMAT.write(Path(path), describe(network), tensors)


def _halved(tensor: Tensor) -> Tensor:
    # The norms' tables are small, and an error in one would move a whole channel.
    limits = torch.finfo(torch.float16)
    fits = tensor.ndim >= 4 and limits.tiny <= tensor.abs().max() <= limits.max
    return tensor.half() if fits else tensor


def load(path: StrPath, denoise: bool | str | None = None) -> Network:
    """The saved network, on the CPU and in evaluation mode. `denoise` overrides SU-YOLO's."""
    header, tensors = FORMAT.read(Path(path))
    if denoise is None:
        return rebuild(path, header, tensors)
    if header.get("model") != SUYOLOConfig.name:
        raise InputError(f"{path}: only SU-YOLO has a denoiser")
    SUYOLOConfig(denoise=denoise)  # a bad value is not the file's fault
    return rebuild(path, header, tensors, denoise=denoise)


def describe(network: Network) -> dict[str, Any]:
    """What `rebuild` needs beside the tensors."""
    return {
        "model": network.config.name,
        "config": asdict(network.config),
        "names": network.names,
        "size": network.size,
        "provenance": network.provenance.to_json(),
    }


def rebuild(path: StrPath, header: Any, tensors: dict[str, Tensor], **changes: Any) -> Network:
    """The network that the file `path` holds, with `changes` to its configuration."""
    try:
        config = model_config(header["model"], **header["config"] | changes)
        check_size(header["size"])
        network = Network(config, tuple(map(str, header["names"])), header["size"])
        network.provenance = Provenance.from_header(header)
        network.load_state_dict(tensors)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path}: the weights do not fit the configuration beside them") from error
    if damaged := first_non_finite(network):
        raise InputError(f"{path}: {damaged} is not finite")
    return network.eval()


def first_non_finite(module: nn.Module) -> str | None:
    """The name of a weight or statistic that holds NaN or infinity."""
    return next((key for key, t in module.state_dict().items() if not t.isfinite().all()), None)
