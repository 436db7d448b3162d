"""The engine's one native call gives what the steps give one by one, and the references."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn as tnn

import styles
import uwkernels
from battery import eighths, exact_images, random_spikes, settle
from programs import assert_equal, layers, step_names
from suyolo import SUYOLO
from uwkernels import freeze, nn, ops
from uwkernels.backends import cpu_isas
from uwkernels.freezing.runtime import engine, planning

LARGEST = {"int5": 15, "int8": 127}


@pytest.fixture(params=cpu_isas(), autouse=True)
def _only_the_engine(request, monkeypatch):
    """With lookups wherever they can run, and an error if a run falls back on its steps."""
    execute = engine.execute

    def only_to_plan(instructions, values):
        assert not isinstance(instructions, list), "the engine refused these steps"
        execute(instructions, values)

    monkeypatch.setattr(planning, "ALWAYS_LOOK_UP", True)
    monkeypatch.setattr(engine, "execute", only_to_plan)
    with uwkernels.backend(request.param), torch.no_grad():
        yield


def with_integers(conv, precision, kind="any"):
    """Each channel's step is 1 / 16, so that rounding changes nothing."""
    largest, weight = LARGEST.get(precision, 15), conv.weight
    weight.random_(-largest, largest + 1)
    if kind == "extreme":
        weight.copy_(largest * (weight + 0.5).sign())
    if kind == "sparse":
        weight.mul_(torch.rand_like(weight) < 0.05)
    weight[:, 0, 0, 0] = largest
    weight /= 16
    if conv.bias is not None:
        conv.bias.copy_(eighths(len(weight)))
    return conv


def by_reference(model, *inputs):
    with uwkernels.backend("reference"):
        return model(*inputs)


IMAGES = st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 30))
PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))


@settings(max_examples=60)
@given(
    widths=st.tuples(*2 * [st.sampled_from([1, 3, 16, 17, 32, 50, 130])]),
    groups=st.sampled_from([1, 1, 2, 5]), kernel=st.tuples(st.integers(1, 5), st.integers(1, 4)),
    stride=PAIRS, dilation=PAIRS, padding=st.tuples(st.integers(0, 5), st.integers(0, 3)),
    size=st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(0, 9), st.integers(0, 40)),
    precision=st.sampled_from(list(LARGEST)), rate=st.sampled_from([0.1, 0.6, 1]),
    kind=st.sampled_from(["any", "extreme", "sparse"]),
)  # fmt: skip
def test_integer_sums_are_exact(
    widths, groups, kernel, stride, dilation, padding, size, precision, rate, kind
):
    inputs, outputs = (groups * width for width in widths)
    conv = nn.SpikeConv2d(inputs, outputs, kernel, stride, padding, dilation, groups)
    least = [
        max(d * (k - 1) + 1 - 2 * p, 1) for k, d, p in zip(kernel, dilation, padding, strict=True)
    ]
    x = random_spikes(*size[:2], inputs, least[0] + size[2], least[1] + size[3], rate=rate)
    frozen = freeze(with_integers(conv, precision, kind), ops.pack_spikes(x), precision)
    assert_equal(frozen(ops.pack_spikes(x)), by_reference(conv, x))


@pytest.mark.parametrize("precision", LARGEST)
@pytest.mark.parametrize("sign", [-1, 1])
def test_nothing_overflows(precision, sign):
    conv, x = nn.SpikeConv2d(1024, 5, 3, bias=False), torch.ones(1, 1, 1024, 3, 20)
    conv.weight.fill_(sign * LARGEST[precision])
    sums = freeze(conv, ops.pack_spikes(x), precision)(ops.pack_spikes(x))
    assert sums.unique().tolist() == [sign * LARGEST[precision] * 1024 * 9]


@pytest.mark.parametrize("precision", LARGEST)
@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("most", [4, 7, 127])
def test_no_product_of_bytes_overflows(precision, sign, most):
    """Most CPUs sum these in 16 bits, for as long as the weights and the levels allow."""
    conv = tnn.Conv2d(100 if most == 127 else 1000, 21, 3, bias=False)
    conv.weight.fill_(sign * LARGEST[precision])
    model, x = Rounded(conv, most), torch.full((1, conv.in_channels, 3, 20), 200.0)
    frozen = freeze(model, x, precision)
    assert layers(frozen)[0].source == "levels"
    assert frozen(x).unique().tolist() == [sign * LARGEST[precision] * most * conv.in_channels * 9]


class Rounded(tnn.Module):
    def __init__(self, conv, most):
        super().__init__()
        self.conv, self.most = conv, most

    def forward(self, x):
        return self.conv(x.clamp(0, self.most).round())


class Attention(tnn.Module):
    """Its heads are views of one layer's maps, and a neuron reads their products."""

    def __init__(self):
        super().__init__()
        self.fire, self.qkv = nn.IF(), with_integers(nn.SpikeConv2d(16, 3 * 64, 1), "int5")

    def forward(self, x):
        spikes = self.fire(self.qkv(self.fire(x)))
        q, k, v = spikes.flatten(3).unflatten(2, (3, 4, 16)).unbind(2)
        return self.fire(v @ k.transpose(-1, -2) @ q / 256)


@pytest.mark.parametrize("shape", [(2, 3, 16, 20, 20), (1, 1, 16, 19, 21), (2, 1, 16, 3, 2)])
def test_attention(shape):
    model, x = Attention(), eighths(*shape)
    assert_equal(freeze(model, eighths(2, 2, 16, 4, 4))(x), by_reference(model, x))


class Levels(tnn.Module):
    """Integer spikes in units of `unit`, then a layer with a shortcut, and perhaps a neuron."""

    def __init__(self, conv, most, unit, neuron):
        super().__init__()
        self.conv, self.most, self.unit, self.neuron = conv, most, unit, neuron
        self.norm = nn.SeBN(conv.out_channels, 2, eps=0)
        self.norm.weight.copy_(eighths(2, conv.out_channels))

    def forward(self, x, shortcut):
        spikes = x.clamp(0, self.most).round() * self.unit
        currents = self.conv(spikes.flatten(0, 1)).unflatten(0, x.shape[:2])
        return self.neuron(self.norm(currents) + shortcut)


@pytest.mark.parametrize("precision", ["fp32", *LARGEST])
@given(
    widths=st.sampled_from([(5, 21), (48, 64), (70, 130)]), most=st.sampled_from([3, 4, 7, 127]),
    unit=st.sampled_from([1, 0.25]), kernel=st.sampled_from([1, 3, 5]), stride=st.integers(1, 2),
    depthwise=st.booleans(), fires=st.booleans(), rate=st.sampled_from([0.1, 1]),
)  # fmt: skip
def test_small_whole_numbers(precision, widths, most, unit, kernel, stride, depthwise, fires, rate):
    inputs, outputs = widths
    conv = tnn.Conv2d(inputs, outputs, kernel, stride, 1)
    if depthwise:
        conv = tnn.Conv2d(inputs, inputs, kernel + 2, 1, 2, groups=inputs)
    model = Levels(with_integers(conv, precision), most, unit, nn.IF() if fires else tnn.Identity())

    def operands(*sides):
        x = (most + 2) * torch.rand(2, 2, inputs, *sides) * random_spikes(inputs, *sides, rate=rate)
        return x, eighths(2, *conv(x[0]).shape)

    frozen = freeze(model.eval(), operands(5, 5), precision)
    multiplies = depthwise or precision != "fp32"
    assert layers(frozen)[0].source == (
        "levels" if multiplies else "integers" if most < 8 else "floats"
    )
    x = operands(9, 37)
    assert_equal(frozen(*x), by_reference(model, *x))
    assert_equal(frozen.stream()(*x), by_reference(model, *x))


class Sum(tnn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv, self.fire = conv, nn.IF()

    def forward(self, x):
        total = self.fire(x) + self.fire(-x) + self.fire(2 * x)
        return self.conv(total.flatten(0, 1))


@pytest.mark.parametrize("precision", ["fp32", *LARGEST])
def test_short_sums_of_spikes_stay_in_bits(precision, monkeypatch):
    if uwkernels.backends.native().__name__.endswith("baseline"):
        monkeypatch.undo()  # SSE2 has no lookups, and so adds digit by digit
    model, x = Sum(with_integers(tnn.Conv2d(48, 21, 3), precision)), eighths(3, 2, 48, 9, 20)
    frozen = freeze(model, x, precision)
    assert layers(frozen)[-1].digits == 2
    assert_equal(frozen(x), by_reference(model, x))


class Loops(tnn.Module):
    """Hand-written neurons and layers, a mask of spikes by spikes, and a repeated image."""

    def __init__(self, width, steps, neuron):
        super().__init__()
        self.steps, self.neuron, self.gate = steps, neuron, nn.LIF(threshold=0.25)
        self.stem, self.first, self.second = (
            with_integers(styles.ConvEachStep(inputs, width, 3, padding=1), "int5")
            for inputs in (3, width, width)
        )

    def forward(self, images):
        x = self.stem(images.repeat(self.steps, 1, 1, 1, 1))
        y = self.first(self.neuron(x)) / 4 + x
        return self.neuron(self.second(self.gate(y) * self.gate(1 - x)) - y)


@given(
    width=st.sampled_from([6, 48]), steps=st.integers(1, 4), size=IMAGES, is_declared=st.booleans(),
    kind=st.sampled_from([styles.CountingNeuron, styles.StrictNeuron, styles.QuarterSpikes]),
    precision=st.sampled_from(["fp32", "int5"]),
)  # fmt: skip
def test_hand_written_loops(width, steps, size, is_declared, kind, precision):
    model, x = Loops(width, steps, kind()), exact_images(size[0], 3, *size[1:])
    expected = model(x)
    frozen = freeze(
        styles.declared(model) if is_declared else model, exact_images(2, 3, 5, 5), precision
    )
    assert_equal(frozen(x), expected)
    assert_equal(by_reference(frozen, x), expected)
    assert sum(layer.weight is not None for layer in layers(frozen)) == 3
    assert steps == 1 or not step_names(frozen)["repeat"]
    fired = {step.result for step in frozen.program.steps if step.op == "layer"}
    assert any(
        step.op == "pointwise" and step.args[0] == "mul" and fired.issuperset(step.args[1:])
        for step in frozen.program.steps
    )


class Everything(tnn.Module):
    """Each step that the engine has, with splits and joins at any channel."""

    def __init__(self, width, cut, steps, neuron, precision):
        super().__init__()
        self.cut, self.fire = cut, neuron
        self.encoder = with_integers(tnn.Conv2d(3, width, 3, padding=1), "int5")
        self.encode = nn.NormFire(nn.SeBN(width, 1, eps=0), copy.deepcopy(neuron), steps)
        self.denoise, self.norm = nn.SpikeDenoiser(), nn.SeBN(width, steps, eps=0)
        self.norm.weight.copy_(eighths(steps, width))
        self.main, self.side, self.last = (
            with_integers(nn.SpikeConv2d(inputs, width, size, stride, size // 2), precision)
            for inputs, size, stride in ((width, 3, 2), (width - cut, 1, 2), (2 * width, 3, 1))
        )

    def forward(self, images):
        spikes = self.denoise(self.encode(self.encoder(images).unsqueeze(0)))
        first, second = spikes.split([self.cut, spikes.shape[2] - self.cut], 2)
        side = self.side(second)
        small = self.fire(self.norm(self.main(torch.cat([second, first], 2))) + side)
        pooled = F.max_pool2d(small.flatten(0, 1), 3, 1, 1)
        large = F.interpolate(pooled, scale_factor=2).unflatten(0, small.shape[:2])
        currents = self.last(torch.cat([first, large, second], 2))
        peaks = F.max_pool2d(side.flatten(0, 1), 3, 2, 1).unflatten(0, side.shape[:2])
        return torch.cat([currents.sum(0), currents.sum(0)], 1), self.fire(peaks), first


@settings(max_examples=20)
@given(
    width=st.sampled_from([6, 32, 48, 75]), share=st.sampled_from([0.2, 1 / 3, 0.5]),
    steps=st.integers(1, 5), neuron=st.sampled_from([nn.IF(), nn.LIF(reset=None, threshold=0.5)]),
    precision=st.sampled_from(["fp32", "int8", "int5"]), threads=st.integers(1, 3),
    sizes=st.lists(IMAGES, min_size=1, max_size=2),
)  # fmt: skip
def test_every_step(width, share, steps, neuron, precision, threads, sizes):
    model = Everything(width, round(width * share), steps, neuron, precision).eval()
    frozen, before = freeze(model, exact_images(2, 3, 8, 8), precision), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        for images, height, across in sizes:
            x = exact_images(images, 3, 2 * height, 2 * across)
            assert_equal(frozen(x), by_reference(model, x))
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("precision", ["fp32", "int8", "int5"])
def test_suyolo_is_one_call_that_threads_can_share(precision):
    x = exact_images(1, 3, 160, 128)
    frozen = freeze(settle(SUYOLO(3, 0.25), x), x, precision)
    ran = frozen._first.runner._with_engine
    (run,) = [part for part in ran if isinstance(part, engine.NativeRun)]
    others = [part.step.op for part in ran if part is not run and part.step]
    assert all(op.startswith(("size", "math.", "expect")) for op in others)
    inputs = [exact_images(1 + n % 2, 3, 160 - 32 * (n % 3), 128) for n in range(6)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(frozen, inputs))
    for x, result in zip(inputs, results, strict=True):
        torch.testing.assert_close(result, frozen.stream()(x), rtol=0, atol=1e-5)
    if precision != "fp32":
        weights = [layer.weight for layer in layers(frozen) if layer.source == "spikes"]
        assert {weight.abs().max().item() for weight in weights} == {LARGEST[precision]}


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("widths", [(16, 16), (3, 6), (20, 1)])
def test_integer_spikes_that_are_split_joined_and_upsampled(precision, widths):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = torch.nn.Conv2d(3, sum(widths), 3, 2, 1)
            self.fire = uwkernels.nn.ILIF(4, decay=0)
            self.inner = torch.nn.Conv2d(widths[1], 5, 3, 1, 1)
            self.last = torch.nn.Conv2d(widths[0] + 5, 7, 1)

        def forward(self, x):
            levels = self.fire(self.first(x)[None])
            waiting, active = uwkernels.ops.split_channels(levels, widths)
            inner = self.inner(active[0])[None].clamp(0, 3).round()
            joined = uwkernels.ops.concat_channels([waiting, inner])
            return self.last(uwkernels.ops.upsample_spikes(joined, 2)[0]), waiting

    torch.manual_seed(0)
    model = Model()
    for parameter in model.parameters():  # exact in binary, and in int8
        parameter.data = torch.randint(-127, 128, parameter.shape) / 128
        if parameter.ndim == 4:
            parameter.data[:, 0, 0, 0] = 127 / 128
    x = torch.randint(0, 9, (2, 3, 13, 18)) / 8
    frozen = uwkernels.freeze(model, x, precision)
    for images in (x, x.contiguous(memory_format=torch.channels_last), x[:1, :, ::2]):
        torch.testing.assert_close(frozen(images), model(images), atol=0, rtol=0)
