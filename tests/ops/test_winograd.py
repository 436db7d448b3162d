import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import uwkernels
from battery import assert_near
from uwkernels.freezing.dense import WinogradConv
from uwkernels.ops import winograd

WIDTHS, SIDES = st.sampled_from([16, 32, 80, 144]), st.integers(1, 23)


@pytest.mark.parametrize("isa", uwkernels.backends.cpu_isas())
@given(
    inputs=WIDTHS, outputs=WIDTHS, height=SIDES, width=SIDES, images=st.integers(0, 3),
    bias=st.booleans(), silu=st.booleans(),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)  # fmt: skip
@torch.no_grad()
def test_matches_conv2d(isa, inputs, outputs, height, width, images, bias, silu, layout):
    conv = torch.nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias)
    x = torch.randn(images, 2 * inputs, height, width).contiguous(memory_format=layout)[:, inputs:]
    with uwkernels.backend(isa):
        actual = winograd.conv3x3(x, winograd.transform_weight(conv.weight), conv.bias, silu)
    assert_near(actual, F.silu(conv(x)) if silu else conv(x))


def test_opcheck():
    transformed = winograd.transform_weight(torch.randn(16, 16, 3, 3))
    torch.library.opcheck(winograd.conv3x3, (torch.randn(1, 16, 5, 6), transformed, None, True))


@torch.no_grad()
def test_freeze_takes_the_layers_that_suit_it():
    convs = [torch.nn.Conv2d(16, 16, 3, stride, 1) for stride in (1, 1, 2)]
    model = torch.nn.Sequential(convs[0], torch.nn.SiLU(inplace=True), *convs[1:])
    x = torch.randn(1, 16, 20, 20)
    frozen = uwkernels.freeze(model, x)
    assert [m.silu for m in frozen.modules() if isinstance(m, WinogradConv)] == [True, False]
    assert_near(frozen(x), model(x))
    with pytest.raises(RuntimeError, match="to have 16 channels"):
        frozen(x[:, :8])
