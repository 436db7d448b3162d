"""Whatever a model does, its frozen form gives the same."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import random_models
from battery import eighths, exact_images
from jelly import from_rest, settle
from programs import assert_equal, sources
from random_models import BLOCKS, NEURONS, at_rest
from uwkernels import freeze

SIZES = st.tuples(*(st.integers(1, most) for most in (4, 3, 6, 6)))


def inputs(steps, images, height, width):
    return exact_images(steps, images, 3, height, width), eighths(random_models.CHANNELS, 1, 1)


def assert_same_results(frozen, model, arguments):
    actual, expected = frozen(*arguments), at_rest(model)(*arguments)
    assert_equal(actual["maps"], expected["maps"])
    assert_equal(vars(actual["parts"]), vars(expected["parts"]))


@settings(max_examples=40)
@given(model=random_models.models(), sizes=st.lists(SIZES, min_size=2, max_size=3))
@torch.no_grad()
def test_random_models(model, sizes):
    frozen = freeze(model, inputs(*sizes[0]))
    for size in [*sizes, sizes[0]]:
        assert_same_results(frozen, model, inputs(*size))


@pytest.mark.parametrize("name", NEURONS)
@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.__name__)
@torch.no_grad()
def test_the_layer_after_any_neuron_is_event_driven(block, name):
    model = random_models.Model(nn.Sequential(block(NEURONS[name]()))).eval()
    frozen = freeze(model, inputs(3, 2, 4, 5))
    assert sources(frozen)["spikes"] + sources(frozen)["integers"], str(frozen.report())
    assert_same_results(frozen, model, inputs(3, 2, 4, 5))


SMALL = {"T": 2, "num_classes": 5}
ZOO = {
    "spikformer.Spikformer": {"img_size_h": 32, "img_size_w": 32, "embed_dims": 32, "depths": 2},
    "qkformer.QKFormer": {"embed_dims": 48, "depths": (1, 1, 1)},
    "spike_driven_transformer.SpikeDrivenTransformer": {"embed_dims": 32, "depths": 1},
    "maxformer.MaxFormer": {"embed_dims": 64, "depths": (1, 1, 1)},
    "ms_resnet.MSResNet": {"base_channels": 8},
}


@pytest.mark.parametrize("name", ZOO)
@torch.no_grad()
def test_spikingjellys_models(name):
    module, kind = name.split(".")
    module = pytest.importorskip(f"spikingjelly.activation_based.model.{module}")
    x = exact_images(4, 3, 32, 32)
    model = getattr(module, kind)(**SMALL, **ZOO[name])
    for weight in model.parameters():  # so that such a narrow model fires
        weight.fill_(2) if weight.ndim == 1 and weight.all() else weight.mul_(8)
    settle(model, x)
    frozen = freeze(model, x)
    assert sources(frozen)["spikes"] >= 4
    for images in (x, exact_images(3, 3, 32, 32)):
        expected = from_rest(model, images)
        assert expected.std(-2).max() > 0
        torch.testing.assert_close(frozen(images), expected)
