import pytest
import torch
from torch import nn

import uwkernels
from suyolo import SUYOLO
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


def test_a_layer_takes_spikes_only_if_every_input_was_binary():
    model = nn.Linear(4, 5)
    nn.init.ones_(model.weight)  # binary weights are not spikes
    spikes = torch.eye(4)
    assert energy(model, [spikes, 1 - spikes]).sops == (0.5 * 4 + 1) * 4 * 5
    summed = energy(model, iter([spikes, 2 * spikes]))
    assert (summed.sops, summed.macs, summed.firing_rate) == (0, 4 * 4 * 5, None)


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


def test_misuse_is_explained():
    model, x = nn.Sequential(IF(), SpikeConv2d(4, 8, 1)), torch.rand(2, 1, 4, 4, 4)
    with pytest.raises(ValueError, match="frozen snapshot"):
        energy(uwkernels.freeze(model, x), x)
    with pytest.raises(ValueError, match="at least one input"):
        energy(model, [])
    with pytest.raises(TypeError, match="got tuple"):
        energy(model, [(x, 0)])
