import functools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import uwkernels
from battery import assert_near, with_gradients
from uwkernels.nn.trained_conv import convolved
from uwkernels.ops.trained_conv.registration import trained_conv

WIDTHS, SIDES = st.sampled_from([16, 32, 80]), st.integers(1, 23)


@pytest.mark.usefixtures("_poisoned")
@pytest.mark.parametrize("isa", uwkernels.backends.cpu_isas())
@given(
    inputs=WIDTHS, outputs=WIDTHS, height=SIDES, width=SIDES, images=st.integers(1, 9),
    has_bias=st.booleans(), layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)  # fmt: skip
def test_matches_conv2d(isa, inputs, outputs, height, width, images, has_bias, layout):
    x = torch.randn(images, 2 * inputs, height, width).contiguous(memory_format=layout)[:, inputs:]
    operands = x, torch.randn(outputs, inputs, 3, 3), torch.randn(outputs) if has_bias else None
    with uwkernels.backend(isa):
        actual = with_gradients(trained_conv, *operands)
    exact = (each if each is None else each.double() for each in operands)
    expected = with_gradients(functools.partial(F.conv2d, padding=1), *exact)
    for pair in zip(actual, expected, strict=True):
        assert_near(*pair)


def test_opcheck():
    x, weight = (torch.randn(16, 16, n, n, requires_grad=True) for n in (5, 3))
    torch.library.opcheck(trained_conv.op, (x, weight, None))


@pytest.mark.skipif(not uwkernels.backends.has_wide_vectors(), reason="needs AVX2")
def test_a_layer_runs_its_own_code_if_it_must_be_seen():
    conv, x = torch.nn.Conv2d(16, 16, 3, padding=1, bias=False), torch.randn(2, 16, 15, 15)
    assert "trained_conv" in convolved(x, conv).grad_fn.name()
    with torch.autocast("cpu"):
        assert convolved(x, conv).dtype == torch.bfloat16
    conv.register_forward_hook(lambda module, inputs, output: output * 0)
    assert not convolved(x, conv).any()
