import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import uwkernels
from any_arguments import (
    FLAG,
    any_arguments,
    any_maps,
    maybe,
)
from battery import eighths
from uwkernels import ops
from uwkernels.ops import haar_dwt, haar_idwt

LAYOUTS = [torch.contiguous_format, torch.channels_last]
SHAPES = [
    (2, 4, 6, 16),
    (2, 3, 5, 23),
    (1, 2, 2, 21),
    (2, 18, 3, 70),
    (1, 33, 2, 35),
    (3, 1, 1, 1),
    (0, 2, 3, 4),
]


def with_gradient(op, x, grad):
    x = x.detach().requires_grad_()
    y = op(x)
    return y, *torch.autograd.grad(y, x, grad)


@pytest.mark.parametrize("shape", [(2, 3, 8, 12), (1, 2, 7, 5)], ids=str)
def test_agrees_with_pywavelets(device, shape):
    pywt = pytest.importorskip("pywt")
    x = torch.randn(shape)
    low, details = pywt.dwt2(x.numpy(), "haar", mode="zero")
    bands = torch.stack([torch.from_numpy(band) for band in (low, *details)], 2).flatten(1, 2)
    assert_close(haar_dwt(x.to(device)).cpu(), bands)
    assert_close(haar_idwt(bands.to(device), shape[2:]).cpu(), x)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_agrees_with_the_reference(device, dtype, layout):
    for n, c, h, w in SHAPES:
        x, bands = (
            torch.randn(shape, device=device, dtype=dtype).contiguous(memory_format=layout)
            for shape in [(n, c, h, w), (n, 4 * c, (h + 1) // 2, (w + 1) // 2)]
        )
        for op, a, b in [(haar_dwt, x, bands), (lambda b, s=(h, w): haar_idwt(b, s), bands, x)]:
            found = with_gradient(op, a, b)
            with uwkernels.backend("reference"):
                assert_close(found, with_gradient(op, a, b))
            assert all(result.is_contiguous(memory_format=layout) for result in found)


@given(st.tuples(st.integers(1, 2), st.integers(1, 20), st.integers(1, 9), st.integers(1, 40)))
def test_is_orthonormal_for_any_strides(device, shape):
    x = torch.randn(shape, device=device)
    for view in (x, x.permute(0, 3, 1, 2), x.mT[..., ::2], x[:, :1].expand(shape)):
        bands = haar_dwt(view)
        assert_close(bands.double().norm().float(), view.double().norm().float())
        assert_close(haar_idwt(bands, view.shape[2:]), view)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_registration(device, layout):
    x = torch.randn(1, 8, 3, 4, device=device).contiguous(memory_format=layout).requires_grad_()
    torch.library.opcheck(torch.ops.uwkernels.haar_dwt, (x,))
    torch.library.opcheck(torch.ops.uwkernels.haar_idwt, (x, 5, 8))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: haar_dwt(torch.ones(2, 4, 4)), ValueError, r"\[N, C, H, W\]"),
        (lambda: haar_dwt(torch.ones(1, 2, 0, 4)), ValueError, "positive"),
        (lambda: haar_dwt(torch.ones(1, 1, 2, 2).long()), TypeError, "floating-point"),
        (lambda: haar_idwt(torch.ones(1, 6, 2, 2)), ValueError, "multiple of 4"),
        (lambda: haar_idwt(torch.ones(1, 4, 2, 2), (4, 5)), ValueError, "output_size"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@st.composite
def haar_dwt_calls(draw):
    return ops.haar_dwt, {"x": eighths(*any_maps(draw)[1:])}


@st.composite
def haar_idwt_calls(draw):
    _, images, channels, height, width = any_maps(draw)
    size = 2 * height - draw(FLAG), 2 * width - draw(FLAG)
    bands = eighths(images, 4 * channels, height, width)
    return ops.haar_idwt, {"bands": bands, "output_size": maybe(draw, size)}


TestAnyArguments = any_arguments(haar_dwt_calls, haar_idwt_calls)
