"""`freeze`: the one place that knows how to fuse a model for inference."""

import torch
from torch import Tensor, fx, nn

from uwkernels.accelerating import restore, swap_layers
from uwkernels.accelerating.strides import guard_strides
from uwkernels.accelerating.survey import has_foreign_neurons
from uwkernels.backends import uses_reference
from uwkernels.freezing.adopting import adopt_layers, allow_any_strides
from uwkernels.freezing.dense import fold_batch_norms, fuse_dense_convs, prepare_dense_weights
from uwkernels.freezing.encoder import fuse_encoders
from uwkernels.freezing.frozen import Frozen
from uwkernels.freezing.int8 import quantise_spike_convs
from uwkernels.freezing.sources import use_spike_inputs
from uwkernels.freezing.spiking import fuse_spiking_layers
from uwkernels.freezing.state import loops_over_steps, rest, snapshot_of, stateful_modules
from uwkernels.freezing.tracing import observe, simplify, trace
from uwkernels.ops.checks import check_tensor

__all__ = ["freeze"]

# The dtype of everything but int8's weights.
PRECISIONS = {
    "fp32": torch.float32,
    "int8": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}


def freeze(model: nn.Module, example: Tensor, precision: str = "fp32") -> nn.Module:
    """A snapshot of `model` for inference: norms folded, layers fused, spikes packed.

    `example` is an input on the model's device. Other batch and image sizes work too. `precision`
    is "fp32" or "int8", or on a GPU "fp16" or "bf16"; inputs and outputs are float32 in each case.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"freeze: expected a torch.nn.Module, got {type(model).__name__}")
    check_tensor("freeze", "example", example)
    allowed = list(PRECISIONS) if example.is_cuda else ["fp32", "int8"]
    if precision not in allowed:
        raise ValueError(
            f"freeze: expected a precision in {allowed} on {example.device}, got {precision!r}"
        )
    dtype = PRECISIONS[precision]
    with torch.inference_mode(False), torch.no_grad():
        graph = _graph_of(model, example)
        fold_batch_norms(graph)
        if not uses_reference(example):
            use_spike_inputs(graph, example.is_cpu)
            fuse_spiking_layers(graph, dtype)
            fuse_encoders(graph, dtype)
        graph.delete_all_unused_submodules()
        if precision == "int8":
            quantise_spike_convs(graph)
        swap_layers(graph, spiking=has_foreign_neurons(graph))
        if example.is_cpu and not uses_reference(example):
            fuse_dense_convs(graph)
            graph.delete_all_unused_submodules()
        graph.recompile()
        prepare_dense_weights(graph, dtype)
        frozen = Frozen(graph, dtype)
        if has_foreign_neurons(model):
            guard_strides(frozen)
        frozen.choose_replay(example)
    return frozen.eval()


def _graph_of(model: nn.Module, example: Tensor) -> fx.GraphModule:
    """A copy of `model` as a graph of layers, ours where we have them, with shapes noted."""
    snapshot = snapshot_of(model).eval()
    restore(snapshot)
    snapshot = simplify(snapshot).eval().requires_grad_(False)
    stateful = stateful_modules(snapshot)
    rest(stateful)
    whole = loops_over_steps(snapshot, example)
    rest(stateful)
    graph = trace(snapshot, whole)
    if not uses_reference(example):
        adopt_layers(graph)
    observe(graph, example.clone())
    rest(stateful)
    allow_any_strides(graph)
    return graph
