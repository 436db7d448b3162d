"""Looking into frozen models, and making their layers one at a time."""

from collections import Counter

import torch

from uwkernels.freezing.passes.integers import quantised
from uwkernels.freezing.program.layer import Layer, Neuron
from uwkernels.freezing.runtime.layer import PreparedLayer
from uwkernels.ops.spike_conv.checks import make_geometry


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def step_names(frozen):
    return Counter(step.name for step in frozen.program.steps)


def layers(frozen):
    return [step.args[0] for step in frozen.program.steps if step.op == "layer"]


def sources(frozen):
    return Counter(layer.source for layer in layers(frozen))


def assert_all_fused(frozen):
    """No convolution, norm or neuron runs on its own."""
    alone = {"conv1d", "conv2d", "batch_norm", "ops.fire", "ops.scale_shift", "module"}
    assert not alone & step_names(frozen).keys(), frozen.report()


def fused(conv, norm=None, neuron=None, dtype=torch.float32, source="spikes", int8=False, **parts):
    """The run-time layer for these modules."""
    weight = conv.weight.detach().float()
    scale = torch.ones(1, len(weight), device=weight.device)
    shift = 0 * scale if conv.bias is None else conv.bias.detach().float()[None]
    if norm is not None:
        scale, offset = (table.detach() for table in norm.scale_and_shift())
        shift = shift * scale + offset
    geometry = make_geometry(weight, conv.stride, conv.padding, conv.dilation, conv.groups)
    cell = neuron and Neuron.of(neuron.constants())
    layer = Layer(source, weight, geometry, scale=scale, shift=shift, neuron=cell, **parts)
    return PreparedLayer(quantised(layer, "int8") if int8 else layer, dtype)
