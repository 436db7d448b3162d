import math

import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn

import uwkernels
from programs import layers, step_names
from uwkernels.nn import WTConv2d
from wavedet import WaveDet
from wavedet.csgpa import CSGPA
from wavedet.emwfpn import WeightedFusion
from wavedet.orwnet import ORWNet
from wavedet.repconv import RepConv

# Switches, then parameters and GFLOPs for 4 classes at 640 px, as docs/wavedet.md gives them.
ROWS = {
    "A": ({"csgpa": False, "emwfpn": False, "orwnet": False}, 3_011_612, 8.19),
    "C": ({"emwfpn": False, "orwnet": False}, 3_564_746, 9.08),
    "D": ({"orwnet": False}, 2_721_499, 8.42),
    "E": ({}, 2_543_323, 7.24),
}


def unsettled(module):
    """In evaluation mode, with norms and fusions far from their neutral start."""
    with torch.no_grad():
        for part in module.modules():
            if isinstance(part, nn.BatchNorm2d):
                part.running_mean.normal_(0, 0.1)
                part.running_var.uniform_(0.2, 0.6)
                part.weight.uniform_(0.7, 1.3)
                part.bias.normal_(0, 0.2)
            if isinstance(part, WeightedFusion):
                part.weight.uniform_(-0.2, 2)
    return module.eval()


def gflops(model):
    macs = []

    def count(module, _, y):
        if isinstance(module, nn.Conv2d | nn.Linear):
            macs.append(y.numel() * module.weight[0].numel())
        elif isinstance(module, WTConv2d):
            macs.append(y.numel() * 25)
        elif isinstance(module, nn.BatchNorm2d):
            macs.append(y.numel() * 4)

    for module in model.modules():
        module.register_forward_hook(count)
    with torch.no_grad():
        model(torch.rand(1, 3, 640, 640))
    return 2 * sum(macs) / 1e9


@pytest.mark.parametrize("row", ROWS)
def test_size(row):
    switches, parameters, expected = ROWS[row]
    model = WaveDet(4, **switches)
    assert sum(p.numel() for p in model.parameters() if p.requires_grad) == parameters
    assert round(gflops(model), 2) == expected


@pytest.mark.parametrize("row", ["A", "E"])
def test_every_parameter_gets_a_gradient(row):
    model = WaveDet(3, **ROWS[row][0])
    maps = model(torch.rand(2, 3, 96, 160))
    assert [m.shape for m in maps] == [(2, 67, 96 // s, 160 // s) for s in model.strides]
    sum((m * torch.randn_like(m)).sum() for m in maps).backward()
    trained = [(name, p) for name, p in model.named_parameters() if p.requires_grad]
    assert [name for name, p in trained if p.grad is None or not p.grad.any()] == []


def test_all_four_wavelet_bands_learn():
    block = ORWNet(64)
    block(torch.randn(4, 64, 9, 12)).square().sum().backward()
    by_band = block.wavelet.wavelet_convs[0].weight.grad.reshape(64, 4, 25).norm(dim=(0, 2))
    assert by_band.min() > 0.01 * by_band.max()


@pytest.mark.parametrize("training", [True, False])
def test_orwnet_follows_its_definition(training):
    block, x = unsettled(ORWNet(64)).train(training), torch.randn(2, 64, 7, 10)
    summary = (block.norm(F.gelu(block.wavelet(x))) + x).mean((2, 3))
    torch.testing.assert_close(block(x), x * block.gate(summary).exp()[..., None, None])


def test_csgpa_follows_its_definition():
    """One image, head and group at a time, channels first."""
    block, x = CSGPA(32).double(), torch.randn(2, 32, 3, 5).double()
    gate = block.gate
    nn.init.normal_(gate.norm.bias)

    def pointwise(linear, maps):
        return F.conv2d(maps, linear.weight[..., None, None], linear.bias)

    def gated(group):
        rows = pointwise(gate.directions, group.mean(2, keepdim=True)).sigmoid()
        columns = pointwise(gate.directions, group.mean(1, keepdim=True)).sigmoid()
        a, b = gate.norm((group * rows * columns)[None])[0], gate.spatial(group)
        cross = torch.einsum("c,chw->hw", a.mean((1, 2)).softmax(0), b)
        cross += torch.einsum("c,chw->hw", b.mean((1, 2)).softmax(0), a)
        return group * cross.sigmoid()

    for image, found in zip(x, block(x), strict=True):
        heads = block.qkv(image).reshape(12, 8, 15)
        attended = [
            v @ (q.T @ k / math.sqrt(8)).softmax(1).T
            for q, k, v in zip(*heads.chunk(3), strict=True)
        ]
        mixed = torch.einsum("mh,hcp->cmp", block.mix.weight, heads).reshape(72, 3, 5)
        local = block.project(torch.cat([gated(group) for group in mixed.chunk(4)]))
        torch.testing.assert_close(found, 0.5 * torch.cat(attended).view(32, 3, 5) + 0.5 * local)


def test_fusion_ignores_negative_weights():
    fusion, maps = WeightedFusion(3), list(torch.randn(3, 2, 4, 5, 5))
    fusion.weight.data = torch.tensor([1.0, -5.0, 3.0])
    expected = (maps[0] + 3 * maps[2]) / 4.0001
    torch.testing.assert_close(fusion(maps), expected)
    torch.testing.assert_close(fusion.simplified()(maps), expected)


def test_repconv_simplifies_to_one_convolution():
    block, x = unsettled(RepConv(8)).double(), torch.randn(2, 8, 5, 7).double()
    simple = block.simplified()
    assert [type(layer) for layer in simple] == [nn.Conv2d, nn.SiLU]
    torch.testing.assert_close(simple(x), block(x))


def test_plain_fx_traces_the_convolutional_parts():
    model, x = WaveDet(2, orwnet=False).eval(), torch.rand(1, 3, 64, 96)
    torch.testing.assert_close(fx.symbolic_trace(model)(x), model(x))


@pytest.mark.parametrize("row", ["A", "E"])
def test_frozen_model_agrees_at_other_sizes(row):
    model = unsettled(WaveDet(3, **ROWS[row][0]))
    frozen = uwkernels.freeze(model, torch.rand(1, 3, 64, 64))
    norms = step_names(frozen)["batch_norm"]
    assert norms == (6 if row == "E" else 0)  # ORWNet's follow no convolution
    convolutions = sum(type(module) is nn.Conv2d for module in model.modules())
    assert (len(layers(frozen)) < convolutions) == (row == "E")  # each RepConv's branches are one
    for shape in [(1, 3, 32, 32), (3, 3, 96, 160)]:
        x = torch.rand(shape)
        torch.testing.assert_close(frozen(x), model(x))


def test_bad_arguments_are_named():
    for model in (WaveDet(1), uwkernels.freeze(WaveDet(1), torch.rand(1, 3, 32, 32))):
        with pytest.raises(ValueError, match=r"multiples of 32, got \[1, 3, 100, 64\]"):
            model(torch.rand(1, 3, 100, 64))
    with pytest.raises(ValueError, match="at least one class"):
        WaveDet(0)
