import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import uwkernels
from uwkernels.backends import cpu_isas
from uwkernels.nn import ILIF, NormFire, SeBN
from uwkernels.nn.norm_silu import norm_silu
from uwkernels.ops.neuron.rule import binary_constants, integer_constants
from uwkernels.ops.norm_activation import reference
from uwkernels.ops.norm_activation.registration import norm_activation

RULES = [None, integer_constants("", decay=0).rule, binary_constants("", tau=2.0).rule]


def with_gradients(y, grad, *inputs):
    return y, *torch.autograd.grad(y, inputs, grad)


@pytest.mark.parametrize("isa", cpu_isas())
@given(
    shape=st.tuples(
        st.integers(2, 3), st.sampled_from([16, 48]), st.integers(2, 9), st.integers(2, 9)
    ),
    rule=st.sampled_from(RULES),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_it_is_its_reference(isa, shape, rule, layout):
    torch.manual_seed(0)
    x = (torch.randn(shape) + 3).contiguous(memory_format=layout).requires_grad_()
    weight, bias = (torch.randn(shape[1], requires_grad=True) for _ in range(2))
    # Some channels of wider maps, as the gradient of a join is.
    grad = torch.randn(shape[0], *shape[2:], 64).permute(0, 3, 1, 2)[:, 3 : 3 + shape[1]]
    with uwkernels.backend(isa):
        y = norm_activation(x, weight, bias, 1e-3, rule and list(rule))[0]
        ours = with_gradients(y, grad, x, weight, bias)
    y = reference.norm_activation(x, weight, bias, 1e-3, rule)
    torch.testing.assert_close(ours, with_gradients(y, grad, x, weight, bias), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("isa", cpu_isas())
def test_bfloat16_is_float32_rounded(isa):
    x, tables = torch.randn(2, 16, 5, 7).bfloat16(), (torch.randn(16), torch.randn(16))
    x[0, 0, 0, 0] = torch.nan
    with uwkernels.backend(isa):
        narrow, wide = (norm_activation(each, *tables, 1e-3, None)[0] for each in (x, x.float()))
    torch.testing.assert_close(narrow, wide.bfloat16(), atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("channels", [16, 5])
def test_a_batch_norm_keeps_its_statistics(channels):
    x, norm = torch.randn(3, channels, 4, 5), nn.BatchNorm2d(channels)
    plain = copy.deepcopy(norm)
    torch.testing.assert_close(norm_silu(x, norm), F.silu(plain(x)))
    torch.testing.assert_close(norm.state_dict(), plain.state_dict())


def test_integer_spikes_in_bfloat16_are_those_in_float32():
    torch.manual_seed(0)
    x = torch.randn(1, 2, 6, 7, 16).bfloat16().movedim(-1, 2).requires_grad_()
    grad, found = torch.randn_like(x), []
    for dtype in (torch.bfloat16, torch.float32):
        layer = NormFire(SeBN(16, 1, n=0.3), ILIF(decay=0))
        y, grad_x, grad_weight = with_gradients(
            layer(x.to(dtype)), grad.to(dtype), x, layer.norm.weight
        )
        found.append((y.float(), grad_weight, layer.norm.running_var, grad_x))
    torch.testing.assert_close(found[0][:3], found[1][:3], atol=1e-4, rtol=1e-5)
    torch.testing.assert_close(found[0][3], found[1][3], atol=2**-6, rtol=2**-7)
