"""Transformers, integer spikes and hand-written neurons: accelerated, declared and frozen."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import styles
import uwkernels
from battery import assert_near, eighths, exact_images, random_spikes, with_gradients
from jelly import TODAYS_MODELS, from_rest, layer, neuron, settle, todays_model
from programs import assert_equal, sources, step_names
from uwkernels import accelerate, acceleration_report, declare, freeze, restore


def outputs_and_gradients(model, x):
    y = from_rest(model, x)
    return [y.detach(), *torch.autograd.grad(y.square().sum(), list(model.parameters()))]


def assert_same(fast, model, x):
    for pair in zip(*(outputs_and_gradients(net, x) for net in (fast, model)), strict=True):
        assert_near(*pair)


@pytest.mark.parametrize("name", TODAYS_MODELS)
def test_whole_models(name):
    x = exact_images(2, 3, 32, 32)
    model = todays_model(name, x)
    with torch.no_grad():
        expected = from_rest(model, x)
    assert expected.std() > 0
    twins = [copy.deepcopy(model), *[styles.declared(copy.deepcopy(model))] * ("style" in name)]
    for twin in twins:
        assert_same(accelerate(twin), model, x)
        assert_near(freeze(twin, x)(x), expected)
    left = {row.kind for row in acceleration_report(twins[-1]) if not row.replaced}
    assert left <= {"AdaptiveAvgPool2d"}
    assert sources(freeze(model, x, "int8"))["floats"] <= 8


class OwnNorm(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x).flatten(2).contiguous().reshape(x.shape)


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, OwnNorm])
@pytest.mark.parametrize("training", [False, True])
def test_a_norms_gradients_on_one_image(norm, training):
    parts = nn.Conv2d(3, 8, 3), norm(8), nn.Flatten(2), nn.Conv1d(8, 8, 1), nn.Unflatten(2, (6, 6))
    model = nn.Sequential(*parts, norm(8), nn.Conv2d(8, 4, 1, bias=False), nn.Tanh()).train(
        training
    )
    fast, x = accelerate(copy.deepcopy(model)), torch.randn(1, 3, 8, 8)
    for pair in zip(with_gradients(fast, x), with_gradients(model, x), strict=True):
        assert_near(*pair)


def test_the_report_lists_every_layer_that_works():
    model = nn.Sequential(
        nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), styles.QuarterSpikes(), nn.Identity(),
        nn.LayerNorm(3), nn.Conv3d(2, 2, 1), nn.Flatten(),
    )  # fmt: skip
    rows = [(row.kind, row.replaced) for row in acceleration_report(accelerate(model))]
    kinds = "Conv1d", "BatchNorm1d", "QuarterSpikes", "LayerNorm", "Conv3d"
    assert rows == list(zip(kinds, [True, True, False, False, False], strict=True))


LAYERS = [
    (lambda: nn.Conv1d(6, 8, 3, 2, 1), (3, 6, 20)),
    (lambda: nn.Conv1d(6, 8, 3, padding="same", dilation=2, groups=2), (3, 6, 20)),
    (lambda: layer.Conv1d(6, 8, 1, step_mode="m"), (2, 3, 6, 20)),
    (lambda: nn.Conv2d(6, 6, 7, padding=3, groups=6), (3, 6, 9, 9)),
    (lambda: nn.BatchNorm1d(6), (30, 6)),
    (lambda: layer.BatchNorm1d(6, step_mode="m"), (2, 3, 6, 20)),
    (lambda: nn.BatchNorm3d(6), (3, 6, 2, 4, 5)),
    (lambda: layer.MaxPool2d(3, 2, 1, step_mode="m"), (2, 3, 6, 9, 9)),
    (lambda: styles.ConvEachStep(6, 8, 3), (2, 3, 6, 9, 9)),
]


@pytest.mark.parametrize(("make", "shape"), LAYERS)
@pytest.mark.parametrize("training", [False, True])
def test_layers(real_device, make, shape, training):
    model, x = make().to(real_device).train(training), random_spikes(*shape, device=real_device)
    fast = accelerate(copy.deepcopy(model))
    assert acceleration_report(fast)[0].replaced
    results = [with_gradients(net, x) for net in (fast, model)]
    assert results[0][0].is_contiguous()
    for pair in zip([*results[0], *fast.buffers()], [*results[1], *model.buffers()], strict=True):
        assert_near(*(each.float() for each in pair))


class OwnSteps(nn.Conv2d):
    def __init__(self, habit):
        super().__init__(4, 4, 3, padding=1)
        self.habit = habit

    def forward(self, x):
        results, x = [], x.clone() if self.habit == "copies" else x
        for t in range(len(x)):
            weight = 2 * self.weight if self.habit == "scales" else self.weight
            padding = (0, 0) if self.habit == "crops" else self.padding
            options = self.bias, self.stride, padding, self.dilation, self.groups
            results.append(F.conv2d(x[0 if self.habit == "repeats" else t], weight, *options))
            results[-1] += t
            if self.habit == "feeds back" and t + 1 < len(x):
                x[t + 1] += results[-1] > 0
            if self.habit == "adapts":
                self.weight.data *= 0.5
        return torch.stack(results)


@pytest.mark.parametrize(
    "habit", ["none", "copies", "scales", "crops", "repeats", "feeds back", "adapts"]
)
def test_a_subclass_that_loops_keeps_its_meaning(habit):
    model, x = OwnSteps(habit), random_spikes(3, 2, 4, 6, 6)
    fast = accelerate(copy.deepcopy(model))
    with torch.set_grad_enabled(habit != "feeds back"), torch.profiler.profile() as profile:
        actual, expected = fast(x.clone()), model(x.clone())
    assert_near(actual, expected)
    if habit == "none":
        assert [event.name for event in profile.events()].count("aten::conv2d") == 3  # the model's
        assert_same(fast, model, x)


@pytest.mark.parametrize("kind", [styles.CountingNeuron, styles.QuarterSpikes, styles.StrictNeuron])
def test_a_declared_neuron_runs_our_kernel(real_device, kind, monkeypatch, tmp_path):
    model, x = (
        declare(nn.Sequential(kind()), kind, kind.EQUALS),
        4 * eighths(3, 2, 5, 6, 6, device=real_device),
    )
    expected = with_gradients(model, x)
    accelerate(model)(x)
    uwkernels.save(freeze(model, x), tmp_path / "frozen")
    assert_equal(uwkernels.load(tmp_path / "frozen", real_device)(x), expected[0])
    monkeypatch.setattr(kind, "forward", lambda self, x: x)
    assert_equal(with_gradients(model, x), expected)
    assert restore(model)(x) is x


class Stateful(styles.StrictNeuron):
    calls = 0

    def forward(self, x):
        Stateful.calls += 1
        return super().forward(x + (Stateful.calls > 1))


class ThreeSteps(styles.StrictNeuron):
    def forward(self, x):
        return torch.cat([super().forward(x[:3]), 0 * x[3:]])


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        (styles.StrictNeuron, {"strict": False}, "spikes differ"),
        (styles.StrictNeuron, {"decay": 0.2}, "differ"),
        (styles.StrictNeuron, {"surrogate": "triangle"}, "gradients differ"),
        (styles.StrictNeuron, {"detach_reset": False}, "gradients differ"),
        (Stateful, {}, "spikes differ"),
        (ThreeSteps, {}, "spikes differ"),
    ],
)
def test_a_false_declaration_is_an_error(kind, change, message):
    ours = copy.deepcopy(kind.EQUALS)
    vars(ours).update(change)
    model, x = declare(nn.Sequential(kind()), kind, ours), eighths(4, 2, 9)
    with pytest.raises(ValueError, match=f"declare: 0 does not equal LIF.*{message}"):
        accelerate(model)(x)
    if kind is not Stateful:
        with pytest.raises(ValueError, match=message):
            freeze(model, x)


def test_declarations_that_are_refused_at_once():
    with pytest.raises(ValueError, match="of the class ReLU, found none"):
        declare(nn.Linear(2, 2), nn.ReLU, uwkernels.nn.IF())
    with pytest.raises(ValueError, match="without parameters"):
        declare(nn.PReLU(), nn.PReLU, uwkernels.nn.IF())
    with pytest.raises(TypeError, match="IF, LIF or ILIF"):
        declare(nn.ReLU(), nn.ReLU, neuron.IFNode())


class Looped(nn.Sequential):
    def forward(self, x):
        return sum(nn.Sequential.forward(self, x) for _ in range(3))


class Scaler(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale))

    def forward(self, x):
        return x * self.scale


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_converted_ann_is_event_driven(precision):
    def fire():
        return Scaler(0.5), neuron.IFNode(v_reset=None), Scaler(1.5)

    model = Looped(
        nn.Conv2d(3, 8, 3), *fire(), nn.Conv2d(8, 8, 3), *fire(), nn.AvgPool2d(2),
        nn.Conv2d(8, 8, 3), *fire(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(32, 5),
    )  # fmt: skip
    x = 8 * exact_images(2, 3, 16, 16)
    frozen = freeze(settle(model, x), x, precision)
    assert sources(frozen)["floats"] == 3 and not step_names(frozen)["linear"]
    if precision == "fp32":
        assert_equal(frozen(x), from_rest(model, x))
