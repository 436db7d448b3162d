"""snnTorch's Leaky, and the published WTConv2d."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import uwkernels
from battery import assert_near, eighths, with_gradients
from programs import step_names
from uwkernels import accelerate, acceleration_report, freeze


@pytest.fixture(scope="module")
def snn():
    pytest.importorskip("snntorch.utils")
    return pytest.importorskip("snntorch")


def all_results(model, x, call):
    model.zero_grad()
    leaf = x.detach().requires_grad_()
    outputs = call(model, leaf)
    sum((y * y.detach().cos()).sum() for y in outputs).backward()
    return [*outputs, leaf.grad, *(p.grad for p in model.parameters() if p.requires_grad)]


def assert_same(model, x, call):
    fast = accelerate(copy.deepcopy(model))
    assert all(row.replaced for row in acceleration_report(fast))
    assert fast.state_dict().keys() == model.state_dict().keys()
    for actual, expected in zip(*(all_results(m, x, call) for m in (fast, model)), strict=True):
        assert_near(actual, expected)


def each_step(cell, x):
    mem, outputs = cell.init_leaky(), []
    for current in x:
        spikes, mem = cell(current, mem)
        outputs += [spikes, mem, cell.reset + 0 * mem]
    return outputs


@given(
    reset=st.sampled_from(["subtract", "zero", "none"]), delay=st.booleans(), learn=st.booleans(),
    surrogate=st.sampled_from(["atan", "sigmoid", "fast_sigmoid"]),
    threshold=st.sampled_from([1, 0.5, torch.tensor([0.25, 0.5, 1.0])]),
)  # fmt: skip
def test_leaky(snn, device, reset, delay, learn, surrogate, threshold):
    cell = snn.Leaky(
        0.5, threshold, getattr(snn.surrogate, surrogate)(5), learn_beta=learn,
        learn_threshold=learn and not isinstance(threshold, int), reset_mechanism=reset,
        reset_delay=delay,
    )  # fmt: skip
    # Eighths often land exactly on the threshold, where it must not fire.
    assert_same(cell.to(device), eighths(5, 20, 3, device=device), each_step)


class Tutorial(nn.Module):
    def __init__(self, snn):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 8, 3), nn.Conv2d(8, 8, 3)
        self.cells = nn.ModuleList(snn.Leaky(0.5, 0.125, init_hidden=True) for _ in range(2))
        self.head = nn.Linear(32, 3)
        for parameter in self.parameters():
            parameter.data.mul_(64).round_().div_(64)

    def forward(self, x):
        for cell in self.cells:
            cell.reset_mem()
        outputs = []
        for step in x:
            spikes = self.cells[1](F.max_pool2d(self.second(self.cells[0](self.first(step))), 2))
            outputs.append(self.head(spikes.view(len(step), -1)))
        return torch.stack(outputs)


def test_a_convolutional_snntorch_model(snn, real_device):
    model, x = Tutorial(snn).to(real_device), eighths(3, 2, 2, 8, 8, device=real_device)
    assert_same(model, x, lambda net, x: [net(x)])
    expected = accelerate(model)(x)
    compiled = torch.compile(copy.deepcopy(model), fullgraph=True, backend="eager")
    frozen = freeze(model, x)
    for net in (compiled, frozen, frozen):
        assert_near(net(x), expected)
    with pytest.raises(ValueError, match="stepped from outside"):
        freeze(model.cells[0], x)


def test_snntorch_neurons_that_are_left(snn):
    cells = snn.Leaky(0.5, spike_grad=snn.surrogate.triangular()), snn.Synaptic(0.5, 0.5)
    report = acceleration_report(accelerate(nn.ModuleList(cells)))
    assert [row.replaced for row in report] == [False, False]
    assert "surrogate" in report[0].why


class Pasted(nn.Module):
    """The published layer's parts and results, in a class of the user's."""

    def __init__(self, channels, size=3, stride=1, bias=True, levels=2):
        super().__init__()
        parts = uwkernels.nn.WTConv2d(channels, channels, size, stride, bool(bias), levels)
        for name, table in parts.named_buffers():
            setattr(self, name, nn.Parameter(table, requires_grad=False))
        for name, part in parts.named_children():
            setattr(self, name, part)
        self.stride = stride

    def level(self, x, index):
        if index == len(self.wavelet_convs):
            return torch.zeros_like(x)
        channels, height, width = x.shape[1:]
        padded = F.pad(x, (0, width % 2, 0, height % 2))
        bands = F.conv2d(padded, self.wt_filter, stride=2, groups=channels)
        mixed = self.wavelet_convs[index](bands) * self.wavelet_scale[index].weight
        mixed[:, ::4] += self.level(bands[:, ::4], index + 1)
        restored = F.conv_transpose2d(mixed, self.iwt_filter, stride=2, groups=channels)
        return restored[..., :height, :width]

    def forward(self, x):
        y = self.base_conv(x) * self.base_scale.weight + self.level(x, 0)
        return y[..., :: self.stride, :: self.stride]


@pytest.mark.parametrize("stride", [1, 2])
def test_wavelet_conv(real_device, stride):
    model, x = Pasted(4, stride=stride).to(real_device), torch.randn(2, 4, 9, 12).to(real_device)
    assert_same(model, x, lambda net, x: [net(x)])
    frozen = freeze(model, x)
    assert step_names(frozen)["ops.wavelet_conv2d"] == 1
    assert_near(frozen(x), model(x))
    assert_near(accelerate(model)(x.half()), frozen(x.half().float()))


@pytest.mark.parametrize("case", range(4))
def test_wavelet_conv_against_the_published_results(shared, case):
    with np.load(shared / "golden/wtconv.npz") as file:
        golden = {key[2:]: torch.tensor(file[key]) for key in file if key[0] == str(case)}
    model = accelerate(Pasted(*golden["config"].tolist()))
    model.load_state_dict({k[6:]: v for k, v in golden.items() if k.startswith("state/")})
    assert acceleration_report(model)[0].replaced
    y = model(golden["x"])
    y.backward(golden["grad_y"])
    assert_near(y, golden["y"])
    assert_near(model.wavelet_convs[0].weight.grad, golden["grad/wavelet_convs.0.weight"])


def test_altered_wavelet_convs_are_left():
    class Altered(Pasted):
        def level(self, x, index):
            return super().level(x, index).relu()

    models = [Altered(2), Pasted(2), Pasted(2), Pasted(2)]
    models[1].wt_filter.data[1] *= -1
    models[2].wt_filter.requires_grad_()
    models[3].base_conv.register_forward_hook(lambda module, inputs, y: 2 * y)
    x = torch.randn(1, 2, 6, 6)
    for model in models:
        expected = with_gradients(model, x)
        assert not acceleration_report(accelerate(model))[0].replaced
        torch.testing.assert_close(with_gradients(model, x), expected, rtol=0, atol=0)


def test_a_checkpoint_with_another_wavelet():
    other, model, x = Pasted(2), accelerate(Pasted(2)), torch.randn(1, 2, 6, 6)
    other.wt_filter.data[1] *= -1
    model.load_state_dict(other.state_dict())
    assert torch.equal(model(x), other(x))
