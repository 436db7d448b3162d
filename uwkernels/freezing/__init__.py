"""`freeze`: the one place that knows how to fuse a model for inference."""

import copy

import torch
from torch import Tensor, nn

from uwkernels.backends import default_isa, uses_reference
from uwkernels.freezing.dense import fold_batch_norms, fuse_dense_convs, prepare_dense_weights
from uwkernels.freezing.frozen import Frozen
from uwkernels.freezing.spiking import fuse_spiking_layers
from uwkernels.freezing.tracing import observe, simplify, trace

__all__ = ["freeze"]

_PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def freeze(model: nn.Module, example: Tensor, precision: str = "fp32") -> nn.Module:
    """A snapshot of `model` for inference: norms folded, layers fused, spikes packed.

    `example` is an input on the model's device. Other batch and image sizes work too. `precision`
    is "fp32", or on a GPU "fp16" or "bf16"; inputs and outputs are float32 in each case.
    """
    if not isinstance(example, Tensor):
        raise TypeError(f"freeze: expected example to be a tensor, got {type(example).__name__}")
    allowed = list(_PRECISIONS) if example.is_cuda else ["fp32"]
    if precision not in allowed:
        raise ValueError(
            f"freeze: expected a precision in {allowed} on {example.device}, got {precision!r}"
        )
    dtype = _PRECISIONS[precision]
    with torch.inference_mode(False), torch.no_grad():
        snapshot = simplify(copy.deepcopy(model).eval()).eval().requires_grad_(False)
        graph = trace(snapshot)
        frozen = Frozen(graph, dtype)
        frozen.rest()
        observe(graph, example.clone())
        fold_batch_norms(graph)
        if not uses_reference(example):
            fuse_spiking_layers(graph, dtype)
            # PyTorch's own kernels may have wider vectors than our baseline ones.
            if example.is_cpu and default_isa() != "baseline":
                fuse_dense_convs(graph)
        graph.delete_all_unused_submodules()
        graph.recompile()
        prepare_dense_weights(graph, dtype)
        frozen.choose_replay(example)
    return frozen.eval()
