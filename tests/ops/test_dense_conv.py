import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import uwkernels
from battery import assert_near
from programs import layers
from uwkernels.ops.dense_conv.registration import dense_conv
from uwkernels.ops.dense_conv.weights import arrange

WIDTHS, SIDES = st.sampled_from([16, 32, 80, 144]), st.integers(1, 23)


@pytest.mark.parametrize("isa", uwkernels.backends.cpu_isas())
@given(
    inputs=WIDTHS | st.just(3), outputs=WIDTHS, height=SIDES, width=SIDES, images=st.integers(0, 3),
    bias=st.booleans(), silu=st.booleans(),
    size=st.sampled_from([1, 3]), stride=st.sampled_from([1, 2]),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)  # fmt: skip
@torch.no_grad()
def test_matches_conv2d(
    isa, inputs, outputs, height, width, images, bias, silu, size, stride, layout
):
    x = torch.randn(images, 2 * inputs, height, width).contiguous(memory_format=layout)[:, inputs:]
    for form, pixels in (((size, stride, size // 2), 0), ((3, 1, 1), 256)):  # direct, and Winograd
        conv = torch.nn.Conv2d(inputs, outputs, *form, bias=bias)
        with uwkernels.backend(isa):
            arranged = arrange(conv.weight, conv.stride[0], pixels)
            actual = dense_conv(x, arranged, conv.bias, conv.stride[0], silu)
        assert_near(actual, F.silu(conv(x)) if silu else conv(x))


@torch.no_grad()
def test_opcheck():
    arranged = arrange(torch.randn(16, 16, 3, 3), 2, 0)
    torch.library.opcheck(dense_conv.op, (torch.randn(1, 16, 5, 6), arranged, None, 2, True))


@pytest.mark.skipif(not uwkernels.backends.has_wide_vectors(), reason="needs AVX2")
@torch.no_grad()
def test_freeze_takes_the_layers_that_suit_it():
    convs = [torch.nn.Conv2d(16, 16, 3, 1, padding) for padding in (1, 1, 0)]
    model = torch.nn.Sequential(convs[0], torch.nn.SiLU(inplace=True), *convs[1:])
    x = torch.randn(1, 16, 20, 20)
    frozen = uwkernels.freeze(model, x)
    assert [layer.silu for layer in layers(frozen)] == [True, False, False]
    assert_near(frozen(x), model(x))
    with pytest.raises(RuntimeError, match="to have 16 channels"):
        frozen(x[:, :8])
