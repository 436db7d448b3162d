import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import uwkernels
from battery import assert_near, eighths, random_spikes, with_gradients
from programs import assert_equal, sources
from uwkernels import nn, ops


@given(
    rows=st.sampled_from([(), (0,), (5,), (2, 3, 17)]), inputs=st.sampled_from([1, 33, 130]),
    outputs=st.sampled_from([1, 20, 150]), bias=st.booleans(),
)  # fmt: skip
def test_matches_linear(device, rows, inputs, outputs, bias):
    x, weight = random_spikes(*rows, inputs, device=device), eighths(outputs, inputs, device=device)
    operands = x, weight, eighths(outputs, device=device) if bias else None
    assert_equal(with_gradients(ops.spike_linear, *operands), with_gradients(F.linear, *operands))


@pytest.mark.parametrize("positions", [(), (7,), (3, 4)])
def test_packed_spikes_keep_their_channels_third(positions):
    fire, layer = nn.NormFire(nn.SeBN(40, 2), nn.IF(), packed=True), nn.SpikeLinear(40, 6)
    x = torch.randn(2, 3, 40, *positions)

    def plain(x):
        spikes = ops.unpack_spikes(fire(x)).movedim(2, -1)
        return F.linear(spikes, layer.weight, layer.bias).movedim(-1, 2)

    for pair in zip(
        with_gradients(lambda x: layer(fire(x)), x), with_gradients(plain, x), strict=True
    ):
        assert_near(*pair)


def test_it_freezes_into_one_layer_with_its_neuron():
    model = torch.nn.Sequential(nn.IF(), nn.SpikeLinear(40, 50), nn.LIF(), nn.SpikeLinear(50, 3))
    for parameter in model.parameters():
        parameter.data = eighths(*parameter.shape)
    frozen, x = uwkernels.freeze(model, eighths(4, 2, 9, 40)), eighths(3, 5, 7, 40)
    assert sources(frozen) == {"none": 1, "spikes": 2}
    assert_equal(frozen(x), model(x))


@pytest.mark.parametrize(
    ("spikes", "message"),
    [
        (torch.full((2, 4), 0.5), "0 or 1, got 0.5"),
        (torch.ones(2, 3), r"got \[5, 4\] and \[2, 3\]"),
    ],
)
def test_bad_arguments(spikes, message):
    with pytest.raises(ValueError, match=f"spike_linear: expected .*{message}"):
        ops.spike_linear(spikes, torch.ones(5, 4))
