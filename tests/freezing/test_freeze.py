import contextlib
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import strategies as st
from torch import nn as tnn

import uwkernels
from any_arguments import SMALL, WIDTHS, any_arguments, any_maps
from battery import assert_near, eighths, exact_images, needs_gpu, random_spikes, settle
from junk import JUNK
from programs import assert_equal, step_names
from suyolo import SUYOLO
from uwkernels import freeze, nn
from uwkernels.backends import uses_reference
from uwkernels.freezing.runtime.replay import can_record


def unpackings(frozen):
    return step_names(frozen)["ops.unpack_spikes"]


@pytest.mark.parametrize(("width", "steps", "readout"), [(0.125, 3, "mean"), (0.5, 4, "potential")])
@torch.no_grad()
def test_suyolo_stays_packed_and_exact(real_device, width, steps, readout):
    x = exact_images(2, 3, 64, 64, device=real_device)
    model = settle(SUYOLO(3, width, steps, readout).to(real_device), x)
    frozen = freeze(model, x)
    assert unpackings(frozen) == 0
    # Three calls of a size: on a GPU the second records a CUDA graph and the third replays it.
    for shape in 3 * [(2, 3, 64, 64), (3, 3, 32, 80)]:
        x = exact_images(*shape, device=real_device)
        with uwkernels.backend("reference"):
            expected = model(x)
        assert_equal(frozen(x), expected)


class Tangle(tnn.Module):
    """Spikes and currents that are used in every way that the pass knows, and some it does not."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = (
            nn.SpikeConv2d(n, 12, 3, padding=1) for n in (5, 12, 12)
        )
        self.norm, self.fire, self.leak = (
            nn.SeBN(12, 2),
            nn.IF(0.25),
            nn.LIF(reset=None, threshold=0.25),
        )
        self.pool = nn.PerStep(tnn.MaxPool2d(3, 2, 1))
        self.up = nn.PerStep(tnn.Upsample(scale_factor=2))

    def forward(self, x):
        currents = self.norm(self.first(x))
        spikes = self.fire(currents)
        left, right = spikes.chunk(2, dim=2)
        swapped = self.up(self.pool(torch.cat([right, left], 2)))
        mixed = self.leak(currents + self.second(swapped))
        changed = self.fire(self.third(mixed))
        changed[0].zero_()
        return self.pool(currents), spikes + mixed, left, self.third(changed), mixed[1]


@torch.no_grad()
def test_other_models(device):
    x = random_spikes(2, 1, 5, 6, 8, device=device)
    model = settle(Tangle().to(device), x)
    frozen = freeze(model, x)
    assert_equal(frozen(x), model(x))
    assert unpackings(frozen) == 5  # left, spikes, mixed, its step, and what is written into


class Gate(tnn.Module):
    def __init__(self):
        super().__init__()
        self.layer = tnn.Conv2d(4, 4, 1)

    def forward(self, x):
        return self.layer(x) if x.mean() > 0 else x


@torch.no_grad()
def test_folds_batch_norm_and_leaves_what_it_cannot_trace(real_device):
    model = tnn.Sequential(tnn.Conv2d(3, 4, 3), tnn.BatchNorm2d(4), Gate()).to(real_device)
    model[0].weight.abs_()
    x = torch.rand(2, 3, 8, 8).to(real_device)
    model(x)
    frozen = freeze(model, x)
    assert model.training
    assert not any(isinstance(module, tnn.BatchNorm2d) for module in frozen.modules())
    for sign in (1, 1, -1):
        assert_near(frozen(sign * x), model.eval()(sign * x))


@torch.no_grad()
def test_is_a_snapshot_that_can_be_copied_and_shared(real_device):
    x = exact_images(1, 3, 32, 32, device=real_device)
    model = settle(SUYOLO(2, 0.125).to(real_device), x)
    expected, frozen = model(x), freeze(model, x)
    for parameter in model.parameters():
        parameter.zero_()
    with ThreadPoolExecutor(3) as pool:
        for maps in pool.map(frozen.train(), [x] * 6):
            assert_equal(maps, expected)
    assert_equal(copy.deepcopy(frozen)(x), expected)
    assert_equal(pickle.loads(pickle.dumps(frozen))(x), expected)
    assert_equal(frozen.cpu()(x.cpu()), [maps.cpu() for maps in expected])


@pytest.mark.parametrize("isa", uwkernels.backends.cpu_isas())
@torch.no_grad()
def test_runs_on_another_instruction_set_and_with_hooks(isa):
    x, seen = exact_images(1, 3, 32, 32), []
    model = settle(SUYOLO(2, 0.5), x)
    model.down.fire.register_forward_hook(lambda *arguments: seen.append(1))
    frozen, expected = freeze(model, x), model(x)
    seen.clear()
    with uwkernels.backend(isa):
        assert_equal(frozen(x), expected)
    assert seen == [1]


@needs_gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@torch.no_grad()
def test_half_precision_on_cuda(precision):
    layers = nn.SpikeConv2d(8, 40, 3), nn.SeBN(40, 4), nn.IF(), nn.SpikeConv2d(40, 5, 3)
    x = random_spikes(4, 2, 8, 12, 12, device="cuda")
    model = settle(tnn.Sequential(*layers).cuda(), x)
    frozen = freeze(model, x, precision)
    assert can_record(frozen.program)
    for _ in range(3):
        assert frozen(x).dtype == torch.float32
        assert_near(frozen(x), model(x), torch.float16 if precision == "fp16" else torch.bfloat16)


@torch.no_grad()
def test_takes_the_state_of_another_snapshot():
    def snapshot():
        layers = (
            tnn.Conv2d(16, 16, 1),
            tnn.Unflatten(0, (2, 1)),
            nn.IF(0.1),
            nn.SpikeConv2d(16, 4, 1),
        )
        return freeze(tnn.Sequential(*layers), x)

    x = exact_images(2, 16, 5, 5)
    first, second = snapshot(), snapshot()
    second.load_state_dict(first.state_dict())
    assert_equal(second(x), first(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_no_input_crashes_a_frozen_model(precision):
    spikes, images = random_spikes(2, 1, 5, 6, 8), exact_images(1, 3, 32, 32)
    for model, x in ((Tangle(), spikes), (SUYOLO(2, 0.125), images)):
        frozen = freeze(model, x, precision)
        expected = frozen(x)
        for spoil in JUNK:
            with contextlib.suppress(TypeError, ValueError, RuntimeError):
                frozen(spoil(x))
        assert_equal(frozen(x), expected)


class Chain(tnn.Module):
    """Each kernel that only a frozen model runs."""

    def __init__(self, inputs, hidden, outputs, size, stride, steps):
        super().__init__()
        self.encoder = tnn.Conv2d(inputs, hidden, size, stride, size // 2)
        self.fire = nn.NormFire(nn.SeBN(hidden, 1, eps=0), nn.IF(), steps)
        self.pool, self.neuron = nn.PerStep(tnn.MaxPool2d(3, 1, 1)), nn.IF()
        self.conv = nn.SpikeConv2d(hidden, outputs, size, stride, size // 2)
        self.last, self.dense = nn.SpikeConv2d(outputs, 16, 1), tnn.Conv2d(16, 32, 3, stride, 1)
        for name, weight in self.named_parameters():
            weight.data = eighths(*weight.shape) - (0.25 if "norm" not in name else 0)

    def forward(self, images):
        spikes = self.pool(self.fire(self.encoder(images).unsqueeze(0)))
        return self.dense(self.last(self.neuron(self.conv(spikes))).sum(0))


@st.composite
def frozen_calls(draw):
    steps, images, hidden, height, width = any_maps(draw)
    inputs, size = draw(st.integers(1, 5)), draw(st.sampled_from([1, 3, 5]))
    model = Chain(inputs, hidden, draw(WIDTHS), size, draw(SMALL), steps)
    example, snapshots = eighths(1, inputs, 20, 20), {}

    def run(x):
        plain = uses_reference(example)
        if plain not in snapshots:
            snapshots[plain] = freeze(model, example)
        return snapshots[plain](x)

    return run, {"x": eighths(images, inputs, height, width)}


TestAnyArguments = any_arguments(frozen_calls)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"freeze: expected a precision in .*'int5'\] on cpu"):
        freeze(nn.IF(), torch.ones(2, 2), "bf16")
    frozen = freeze(
        tnn.Sequential(nn.SpikeConv2d(3, 4, 1), nn.SeBN(4, 2)), torch.ones(2, 1, 3, 2, 2)
    )
    with pytest.raises(ValueError, match=r"sebn: expected .* \[3, 4\], got \[2, 4\]"):
        frozen(torch.ones(3, 1, 3, 2, 2))
    with pytest.raises(ValueError, match="0 or 1"):
        frozen(torch.full((2, 1, 3, 2, 2), 0.5))
    with pytest.raises(TypeError, match=r"floating-point dtype, got torch\.int32"):
        freeze(nn.IF(), torch.ones(2, 1, 3, 2, 2))(torch.ones(2, 1, 3, 2, 2, dtype=torch.int32))
