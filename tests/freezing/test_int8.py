import pytest
import torch

import uwkernels
from battery import exact_images, settle
from programs import layers
from suyolo import SUYOLO
from uwkernels import nn


def test_a_network_whose_weights_fit_is_unchanged(real_device):
    model, x = SUYOLO(3, width=0.25).to(real_device), exact_images(2, 3, 64, 48, device=real_device)
    for conv in model.modules():
        if isinstance(conv, nn.SpikeConv2d):
            conv.weight.data[:, 0, 0, 0] = 127 / 256  # which makes each channel's step 1/256
    frozen = uwkernels.freeze(settle(model, x), x, "int8")
    integers = [buffer for buffer in frozen.buffers() if buffer.dtype == torch.int8]
    assert len(integers) == sum(isinstance(m, nn.SpikeConv2d) for m in model.modules())
    torch.testing.assert_close(frozen(x), model(x), rtol=0, atol=1e-5)


def test_each_channel_is_within_half_a_step_for_each_spike(real_device):
    model = torch.nn.Sequential(nn.IF(), nn.SpikeConv2d(24, 7, 1)).to(real_device)
    weight = model[1].weight.data
    weight *= torch.tensor([0, 1e-6, 1e-3, 1, 1, 1e3, 1e6]).to(weight)[:, None, None, None]
    x = torch.rand(3, 2, 24, 5, 5, device=real_device)
    error = (uwkernels.freeze(model, x, "int8")(x) - model(x)).abs()
    steps = weight.abs().amax((1, 2, 3))[:, None, None] / 127
    assert (error <= model[0](x).sum(2, keepdim=True) * steps / 2 + 1e-7).all()


@pytest.mark.parametrize(("size", "filter_dims"), [(3, (2, 3)), (1, (1, 2, 3))])
def test_int5_keeps_each_filters_sum(size, filter_dims):
    model = torch.nn.Sequential(nn.IF(), nn.SpikeConv2d(24, 7, size))
    weight = model[1].weight.detach()
    (layer,) = (
        layer
        for layer in layers(uwkernels.freeze(model, torch.rand(3, 2, 24, 5, 5), "int5"))
        if layer.weight is not None
    )
    errors = layer.weight - 15 * weight / weight.abs().amax((1, 2, 3), keepdim=True)
    assert errors.sum(filter_dims).abs().max() < 0.501 and errors.abs().max() < 1


def test_a_model_without_spike_convolutions_is_refused():
    with pytest.raises(ValueError, match="int8 is for convolutions whose input is spikes"):
        uwkernels.freeze(torch.nn.Conv2d(3, 4, 1), torch.rand(1, 3, 4, 4), "int8")


def test_a_weight_that_is_not_finite_is_refused():
    model = torch.nn.Sequential(nn.IF(), nn.SpikeConv2d(2, 2, 1))
    model[1].weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match="finite weights"):
        uwkernels.freeze(model, torch.rand(1, 1, 2, 3, 3), "int8")
