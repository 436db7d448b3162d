"""Whole SpikingJelly models, accelerated and frozen."""

import copy
import pickle

import pytest
import torch
from torch import nn

from battery import assert_near, eighths, exact_images, with_gradients
from jelly import MODELS, from_rest, functional, layer, multi_step, neuron, settle, with_twin
from programs import assert_all_fused, assert_equal, sources
from uwkernels import accelerate, acceleration_report, freeze


def published(name, device, **options):
    """A settled model, and its input. VGG gets a classifier that fits a test's memory."""
    with torch.device("meta" if name == "VGG-11" else "cpu"):
        model = MODELS[name](num_classes=5, **{"spiking_neuron": neuron.IFNode, **options})
    if name == "VGG-11":
        model.avgpool = layer.AdaptiveAvgPool2d(1)
        for index, sizes in ((0, (512, 64)), (3, (64, 64)), (6, (64, 5))):
            model.classifier[index] = layer.Linear(*sizes)
        model.to_empty(device="cpu")
        for module in model.modules():
            getattr(module, "reset_parameters", lambda: None)()
        for index in (0, 3):
            model.classifier[index].weight.data *= 6
    x = exact_images(2, 3, 32, 32, device=device).repeat(4, 1, 1, 1, 1)
    return settle(multi_step(model).to(device), x), x


def outputs_and_gradients(model, x):
    y = from_rest(model, x)
    return [y.detach(), *torch.autograd.grad(y.square().sum(), list(model.parameters()))]


@pytest.mark.parametrize("name", MODELS)
def test_published_models(real_device, name):
    model, x = published(name, real_device)
    for module in model.modules():  # 0.0.0.0.14's neurons have gradients only in training
        module.training = isinstance(module, neuron.BaseNode)
    model, fast = with_twin(model)
    left = {row.kind for row in acceleration_report(fast) if not row.replaced}
    assert left <= {"AdaptiveAvgPool2d", "Dropout"}
    expected = outputs_and_gradients(model, x)
    assert expected[0].std((0, 1)).max() > 0
    for actual, wanted in zip(outputs_and_gradients(fast, x), expected, strict=True):
        assert_near(actual, wanted)

    frozen = freeze(fast, x)
    assert_all_fused(frozen)
    assert sources(frozen)["floats"] == 1 + (name == "VGG-11")  # which averages before a layer
    assert_equal(frozen(x), expected[0])
    other = exact_images(3, 1, 3, 32, 32, device=real_device)
    with torch.no_grad():
        assert_equal(frozen(other), from_rest(model, other))


@pytest.mark.parametrize("cnf", ["AND", "IAND"])
@torch.no_grad()
def test_sews_other_joins(cnf):
    model, x = published("SEW-ResNet-18", "cpu", cnf=cnf)
    frozen = freeze(model, x)
    assert sources(frozen)["spikes"] == 19
    assert_equal(frozen(x), model(x))


def small(*middle):
    first, last = layer.Conv2d(3, 8, 3, padding=1), layer.Conv2d(8, 8, 3, padding=1)
    return multi_step(first, neuron.IFNode(0.25), *middle, last)


def test_training_with_an_earlier_optimizer_and_hooks(real_device):
    model = small(layer.Conv2d(8, 8, 1), layer.BatchNorm2d(8), neuron.ParametricLIFNode())
    model, seen = model.to(real_device), []
    fast = copy.deepcopy(model)
    optimizers = [torch.optim.SGD(net.parameters(), 0.1) for net in (model, fast)]
    fast[1].register_forward_hook(lambda module, inputs, spikes: seen.append(spikes.view(-1)))
    modules = list(fast.modules())
    assert accelerate(accelerate(fast)) is fast
    assert list(fast.modules()) == modules
    x = eighths(4, 2, 3, 6, 6, device=real_device)
    for net, optimizer in zip((model, fast), optimizers, strict=True):
        from_rest(net, x).square().mean().backward()
        optimizer.step()
    assert len(seen) == 1
    torch.testing.assert_close(fast.state_dict(), model.state_dict())
    model.load_state_dict(fast.state_dict())
    fast.load_state_dict(model.state_dict())


@pytest.mark.parametrize("options", [{}, {"affine": False}, {"momentum": None}], ids=str)
@pytest.mark.parametrize("mode", ["s", "m"])
def test_batch_norm(device, options, mode):
    norm = layer.BatchNorm2d(5, step_mode=mode, **options).to(device)
    norm, fast = (net[0] for net in with_twin(nn.Sequential(norm, neuron.IFNode())))
    x = 1 + torch.randn((3, 2, 5, 4, 3)[mode == "s" :]).to(device)
    for training in (True, True, False):
        results = (with_gradients(net.train(training), x) for net in (fast, norm))
        for actual, expected in zip(*results, strict=True):
            assert_near(actual, expected)
        torch.testing.assert_close(fast.state_dict(), norm.state_dict())


def test_input_that_stops_being_spikes():
    model, fast = with_twin(small(layer.Dropout(0.3)))
    x = eighths(2, 2, 3, 6, 6)
    for net in (model, fast):
        functional.reset_net(net)
        net[2].mask = (x[0, :, :1] > 0) / 0.7
    assert_near(fast(x), model(x))
    for net in (model, fast):
        net[2].eval()
        net[1].surrogate_function = type(net[1].surrogate_function)(spiking=False)
    assert_near(from_rest(fast, x), from_rest(model, x))
    assert_near(freeze(fast, x)(x), from_rest(model.eval(), x))


class Viewer(nn.Module):
    def __init__(self, branches):
        super().__init__()
        self.body, self.head, self.branches = small(neuron.IFNode()), nn.Linear(128, 2), branches

    def flat(self, x):
        return x.view(x.shape[0], x.shape[1], -1)

    def forward(self, x):
        maps = self.body(x) if not self.branches or x.sum() > 0 else x
        return self.head(self.flat(maps)), maps


@pytest.mark.parametrize("branches", [False, True])
@torch.no_grad()
def test_code_that_calls_view(branches):
    x = exact_images(2, 2, 3, 4, 4)
    model, fast = with_twin(settle(Viewer(branches), x))
    expected = model(x)
    for net in (fast, freeze(fast, x)):
        assert_equal(net(x), expected)
        assert from_rest(net, x)[1].is_contiguous()


NORMS = {
    "none": lambda: nn.Identity(),
    "contained": lambda: layer.SeqToANNContainer(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)),
    "tdBN": lambda: layer.ThresholdDependentBatchNorm2d(1.0, 0.5, 8),
    "TEBN": lambda: layer.TemporalEffectiveBatchNorm2d(3, 8),
    "BNTT": lambda: layer.BatchNormThroughTime2d(3, 8),
}


@pytest.mark.parametrize("norm", NORMS)
@torch.no_grad()
def test_freezing_each_norm(real_device, norm):
    if norm[-2:] in ("BN", "TT") and not hasattr(layer, "BatchNormThroughTime2d"):
        pytest.skip("needs SpikingJelly 2")
    fire = neuron.ParametricLIFNode(v_threshold=0.125, v_reset=None)
    model = small(layer.Conv2d(8, 8, 3), NORMS[norm](), fire, layer.MaxPool2d(2)).to(real_device)
    for parameter in model[3].parameters():
        parameter.add_(eighths(*parameter.shape, device=real_device) / 2)
    x = exact_images(3, 2, 3, 8, 8, device=real_device)
    frozen = freeze(settle(model, x), x)
    assert_all_fused(frozen)
    assert_equal(pickle.loads(pickle.dumps(frozen))(x), model(x))


class Stateful(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.body, self.use = small(), use
        self.fire = neuron.LIFNode(v_threshold=0.125, store_v_seq=True, step_mode="m")

    def forward(self, x):
        currents = self.body(x)
        if self.use == "sets":
            self.fire.v = 0.5
        spikes = self.fire(currents)
        if self.use == "resets":
            self.fire.reset()
        if self.use in ("v", "v_seq"):
            return getattr(self.fire, self.use)
        return spikes if self.use == "sets" else self.fire(currents)


@pytest.mark.parametrize("use", ["v", "v_seq", "sets", "resets", "twice"])
def test_freezing_a_model_that_uses_its_potentials(use):
    x = exact_images(3, 2, 3, 4, 4)
    model = settle(Stateful(use), x)
    expected = model(x)  # which leaves potentials in autograd's graph
    frozen = freeze(model, x)
    for _ in range(2):
        assert_equal(frozen(x), expected)


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = small()
        functional.set_step_mode(self.step, "s")

    def forward(self, x):
        return sum(self.step(x) for _ in range(3))


@torch.no_grad()
def test_freezing_single_steps():
    x = exact_images(2, 3, 4, 4)
    model = settle(Looping(), x)
    assert_equal(freeze(model, x)(x), model(x))
    with pytest.raises(ValueError, match="1 is stepped from outside"):
        freeze(model.step, x)
