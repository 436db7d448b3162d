import copy

import cv2
import pytest
import torch
import torch.nn.functional as F

import uwkernels
from suyolo import SUYOLO
from suyolo.blocks import SpikeSPP
from suyolo.filters import ImageFilter
from suyolo.layers import Layers
from suyolo.norms import NORMS
from uwdetect.training.average import settle_statistics
from uwkernels import ops
from uwkernels.nn import NormFire

neuron = Layers("sebn", 2, 1).neuron


def make(kind, device):
    norm = NORMS[kind](5, 3, 2).to(device)
    for parameter in norm.parameters():
        parameter.data.uniform_(0.5, 1.5)
    x = torch.randn(3, 4, 5, 6, 7) + torch.arange(3).view(3, 1, 1, 1, 1)
    return norm, x.to(device).requires_grad_()


def by_definition(kind, norm, x):
    def batch_norm(maps, n=1):
        return F.batch_norm(maps, None, None, norm.weight[0] / n**0.5, norm.bias[0], training=True)

    if kind == "bn":
        return torch.stack([batch_norm(step) for step in x])
    if kind == "tdbn":
        return batch_norm(x.flatten(0, 1), 2).view_as(x)
    return batch_norm(x.flatten(0, 1)).view_as(x) * norm.step_factors.view(3, 1, 1, 1, 1)


@pytest.mark.parametrize("kind", ["bn", "tdbn", "tebn"])
def test_norms_equal_their_definitions(real_device, kind):
    norm, x = make(kind, real_device)
    expected, shortcut, grad = by_definition(kind, norm, x), *torch.randn(2, *x.shape).to(x.device)
    torch.testing.assert_close(norm(x), expected)

    ours, theirs = NormFire(norm, neuron())(x, shortcut), neuron()(expected + shortcut)
    packed = NormFire(norm, neuron(), packed=True)(x, shortcut)
    assert torch.equal(ours, theirs) and torch.equal(ops.unpack_spikes(packed), theirs)
    gradients = (torch.autograd.grad(y, [x, *norm.parameters()], grad) for y in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", NORMS)
def test_settled_norms_are_their_scale_and_shift(real_device, kind):
    norm, x = make(kind, real_device)
    settle_statistics(norm, [x - 1, x + 1])
    torch.testing.assert_close(norm.running_mean.mean(0), x.mean((0, 1, 3, 4)))
    scale, shift = (table[:, None, :, None, None] for table in norm.scale_and_shift())
    torch.testing.assert_close(norm(x), x * scale + shift)


@pytest.mark.parametrize("kind", ["mean", "gaussian"])
def test_filters_equal_opencvs_and_rest_in_training(kind):
    images, blur = torch.rand(1, 3, 9, 11), ImageFilter(kind)
    assert blur(images) is images
    array, border = images[0].permute(1, 2, 0).numpy(), {"borderType": cv2.BORDER_REPLICATE}
    if kind == "mean":
        expected = cv2.blur(array, (3, 3), **border)
    else:
        expected = cv2.GaussianBlur(array, (3, 3), 0, **border)
    torch.testing.assert_close(blur.eval()(images)[0].permute(1, 2, 0), torch.from_numpy(expected))


def test_firing_first_pools_the_spikes():
    block, seen = SpikeSPP(8, Layers("sebn", 2, 1), pool_first=False), []
    block.pool.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].unique().tolist()))
    block((torch.rand(2, 1, 8, 12, 12) < 0.3).float())
    assert seen[0] == [0, 1]


@pytest.mark.parametrize(
    "options",
    [
        {"norm": "bn", "denoise": "mean"},
        {"norm": "tdbn", "pool_first": False},
        {"norm": "tebn", "denoise": "gaussian"},
    ],
    ids=str,
)
def test_ablations_learn_and_freeze(real_device, options):
    model, x = SUYOLO(2, 0.125, 2, **options).to(real_device), torch.rand(2, 3, 48, 32)
    x = x.to(real_device)
    sum((m * torch.randn_like(m)).sum() for m in model(x)).backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())
    settle_statistics(model, [x])
    torch.testing.assert_close(
        uwkernels.freeze(copy.deepcopy(model), x)(x), model(x), atol=1e-4, rtol=1e-4
    )
