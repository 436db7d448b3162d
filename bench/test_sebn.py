import pytest
import torch

from peers import without_our_kernels
from uwkernels import nn
from workloads import channels_last, forward_and_backward, relative_error, working_dtype


@pytest.mark.parametrize("who", ["ours", "eager", "compiled"])
@pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
def test_sebn(measure, device, layout, who):
    shape = (4, 16 if device.type == "cuda" else 4, 128, 80, 80)
    x = torch.randn(shape, device=device, dtype=working_dtype(device))
    x = channels_last(x) if layout == "channels-last" else x
    grad, norm = torch.randn_like(x), nn.SeBN(128, 4).to(device)
    module = norm if who == "ours" else without_our_kernels(norm)
    function = torch.compile(module) if who == "compiled" else module
    run = forward_and_backward(function, x.requires_grad_(), grad, list(module.parameters()))
    assert max(map(relative_error, run(), forward_and_backward(norm, x, grad)())) < 0.01
    # Each direction reads its inputs once for the sums and once for the result.
    measure(f"SeBN forward and backward, {layout}", who, run, moved=8 * x.nbytes)
