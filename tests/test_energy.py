import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import uwkernels
from suyolo import SUYOLO
from uwkernels.backends import uses_reference
from uwkernels.energy import energy
from uwkernels.nn import IF, SpikeConv2d, WTConv2d


def test_counts_follow_the_papers_equations(real_device):
    model = nn.Sequential(SpikeConv2d(8, 6, 3, stride=2, padding=1, groups=2)).to(real_device)
    rates = torch.tensor([0.1, 0.2, 0.6]).view(3, 1, 1, 1, 1)
    spikes = (torch.rand(3, 1, 8, 10, 10) < rates).float().to(real_device)
    report = energy(model, spikes)
    eq23 = sum((float(step.mean()) * 4 * 3 * 3 + 1) * 6 * 5 * 5 for step in spikes)
    assert report.sops == pytest.approx(eq23) and report.macs == 0
    assert report.firing_rate == pytest.approx(float(spikes.mean()))
    assert report.paper_mj == report.strict_mj == pytest.approx(eq23 * 0.9e-9)


def test_suyolos_encoder_is_its_only_dense_layer():
    report = energy(SUYOLO(3, width=0.125, time_steps=2), torch.rand(1, 3, 32, 32))
    (encoder,) = [layer for layer in report.layers if layer.firing_rate is None]
    assert encoder.name == "encoder.conv" and report.macs == 3 * 9 * 8 * 32 * 32
    assert encoder.strict_mj == pytest.approx(report.macs * 4.6e-9) == 2 * encoder.paper_mj
    assert "estimate" in str(report) and "encoder.conv" in str(report)


def test_a_layer_takes_spikes_only_if_every_input_was_spikes():
    model = nn.Linear(4, 5)
    nn.init.ones_(model.weight)  # binary weights are not spikes
    spikes = torch.eye(4)
    assert energy(model, [spikes, 1 - spikes]).sops == (0.5 * 4 + 1) * 4 * 5
    summed = energy(model, iter([spikes, spikes + 0.3]))
    assert (summed.sops, summed.macs, summed.firing_rate) == (0, 4 * 4 * 5, None)


@pytest.mark.parametrize("unit", [1, 0.25, 0.7])
def test_an_integer_spike_costs_so_many_additions(unit):
    counts = torch.tensor([[0.0, 1, 4, 0], [2, 0, 0, 3]])
    report = energy(nn.Linear(4, 5), unit * counts)
    assert (report.sops, report.macs, report.firing_rate) == (10 * 5 + 2 * 5, 0, 10 / 8)


@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_the_levels_of_an_image_are_no_spikes(scale):
    assert energy(nn.Linear(256, 5), scale * torch.arange(256.0)[None]).firing_rate is None


def test_silent_neurons_are_spikes_and_a_dead_relu_is_not():
    x = -torch.rand(2, 1, 4)
    assert energy(nn.Sequential(IF(), nn.Linear(4, 5)), x).firing_rate == 0
    assert energy(nn.Sequential(nn.ReLU(), nn.Linear(4, 5)), x).firing_rate is None


@pytest.mark.parametrize(
    ("model", "shape", "macs"),
    [
        (nn.ConvTranspose2d(4, 6, 2, 2), (1, 4, 5, 5), 4 * 25 * 6 * 4),
        (WTConv2d(4, 4, 3), (1, 4, 8, 8), 2 * 4 * 64 * 9),
        (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (1, 5, 8), 5 * 512 + 2 * 200),
    ],
)
def test_products_inside_other_layers_count(model, shape, macs):
    with torch.inference_mode():
        assert energy(model, torch.randn(shape)).macs == macs


def test_spikingjelly_starts_each_call_from_rest():
    layer = pytest.importorskip("spikingjelly.activation_based.layer")
    neuron = pytest.importorskip("spikingjelly.activation_based.neuron")
    theirs = nn.Sequential(neuron.IFNode(step_mode="m"), layer.Conv2d(4, 8, 3, step_mode="m"))
    x = torch.rand(4, 2, 4, 6, 6)
    theirs(x)
    ours = energy(nn.Sequential(IF(), SpikeConv2d(4, 8, 3)), x)
    assert ours.firing_rate > 0.1 and energy(theirs, [x, x]) == ours


def test_the_model_is_left_as_it_was():
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.Dropout().eval())
    energy(model, torch.rand(2, 3, 4, 4))
    with pytest.raises(RuntimeError):
        energy(model, torch.rand(2, 5, 4, 4))
    assert [module.training for module in model] == [True, True, False]
    assert model[1].num_batches_tracked == 0 and not model[0]._forward_hooks


class Unrelated(nn.Linear):
    def __init__(self):
        super().__init__(6, 6)
        self.register_buffer("gain", torch.ones(()))
        self.lock = threading.Lock()  # which cannot be copied

    def reset(self):
        self.reset_parameters()


class Integrator(nn.Module):
    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.v = 0.0

    def forward(self, x):
        self.v = self.v + x
        return (self.v >= 1).float()


def test_weights_potentials_and_monitors_stay_as_they_were():
    model, x, seen = (
        nn.Sequential(Unrelated(), Integrator(), nn.Linear(6, 2)),
        torch.randn(99, 6),
        [],
    )
    expected = (model[0](x) >= 1).float().mean().item()
    model(x[:5])  # which leaves potentials of another shape, in autograd's graph
    model[1].register_forward_hook(lambda *call: seen.append(call))
    weight, v = model[0].weight.clone(), model[1].v
    assert energy(model, [x, x]).firing_rate == pytest.approx(expected) and expected > 0
    assert torch.equal(model[0].weight, weight) and model[1].v is v and not seen


def test_snntorch_starts_from_rest():
    snn = pytest.importorskip("snntorch")
    model, x = nn.Sequential(snn.Leaky(0.95, init_hidden=True), nn.Linear(64, 4)), torch.rand(8, 64)
    model(x)
    assert energy(model, [x, x]).firing_rate == 0 and torch.equal(model[0].mem, x)


def test_weights_that_are_made_in_each_call_are_not_spikes():
    class Binarised(nn.Linear):
        def forward(self, x):
            return x @ (self.weight > torch.zeros(())).float().T

    assert energy(Binarised(8, 5), torch.randn(3, 8)).firing_rate is None
    assert energy(Binarised(8, 5), torch.eye(8)).firing_rate == 1 / 8


@pytest.mark.parametrize(
    "encode",
    [
        lambda conv, x: conv(x).expand(4, -1, -1, -1, -1),
        lambda conv, x: conv(x.repeat(4, 1, 1, 1)),
        lambda conv, x: conv(x.repeat_interleave(4, 0)),
        lambda conv, x: [conv(x) for _ in range(4)],
    ],
)
def test_an_image_that_is_shown_at_every_step_is_encoded_once(encode):
    class Net(nn.Sequential):
        def forward(self, x):
            return encode(self[0], x)

    images = torch.rand(2, 3, 5, 5)
    assert energy(Net(nn.Conv2d(3, 8, 1)), [images, images]).macs == 2 * 3 * 8 * 25


def test_threads_share_a_model():
    model, x = nn.Sequential(IF(), SpikeConv2d(4, 8, 3)), torch.rand(4, 1, 4, 9, 9)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(energy, [model] * 24, [x] * 24)) == {energy(model, x)}
    assert model.training and not uses_reference(x)


def test_misuse_is_explained():
    model, x = nn.Sequential(IF(), SpikeConv2d(4, 8, 1)), torch.rand(2, 1, 4, 4, 4)
    with pytest.raises(ValueError, match="frozen snapshot"):
        energy(uwkernels.freeze(model, x), x)
    with pytest.raises(ValueError, match="at least one input"):
        energy(model, [])
    with pytest.raises(TypeError, match="got tuple"):
        energy(model, [(x, 0)])
