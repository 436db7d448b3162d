"""Writing a detector in either format."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from uwdetect.common.files import StrPath, write_atomically
from uwdetect.common.terminal import stage
from uwdetect.errors import InputError
from uwdetect.exporting import onnx_model, portable
from uwdetect.exporting.onnx_model import OnnxOptions
from uwdetect.exporting.target import SUFFIXES, choose_format, new_file, refuse_existing
from uwdetect.networks.network import Network


def export(
    network: Network,
    freeze: Callable[[], Any],
    precision: str,
    path: StrPath | None,
    wanted_format: str | None,
    options: OnnxOptions,
) -> Path:
    chosen = choose_format(path, wanted_format, precision)
    name = network.config.name + SUFFIXES[chosen]
    refuse_existing(path, name)
    if chosen == "onnx":
        with stage("converting to ONNX, which takes up to a minute"):
            write = partial(write_atomically, data=onnx_model.encode(network, options))
    else:
        if options.size is not None or options.batch != 1:
            raise InputError("size and batch are for ONNX: a portable file takes any of them")
        with stage("freezing"):
            header, tensors = portable.encode(network, freeze(), precision)
        write = partial(portable.write, header=header, tensors=tensors)
    with new_file(path, name) as target:
        write(target)
    return target
