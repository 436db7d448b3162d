"""SpikingJelly's models for tests and benchmarks. It imports SpikingJelly, 2.0 or 0.0.0.0.14."""

import copy

import pytest
import torch

pytest.importorskip("spikingjelly")

from spikingjelly.activation_based import functional, layer, neuron, surrogate
from spikingjelly.activation_based.model import sew_resnet, spiking_resnet, spiking_vgg

import styles
from uwkernels import accelerate

__all__ = ["functional", "layer", "neuron", "surrogate"]

MODELS = {
    "ResNet-18": lambda **options: spiking_resnet.spiking_resnet18(**options),
    "SEW-ResNet-18": lambda cnf="ADD", **options: sew_resnet.sew_resnet18(cnf=cnf, **options),
    "VGG-11": lambda **options: spiking_vgg.spiking_vgg11_bn(**options),
}


# Today's models of SpikingJelly 2.0, by their module and the function that builds them.
_NEWER = {
    "Spikformer": ("spikformer", "spikformer_ti"),
    "QKFormer": ("qkformer", "qkformer_10_384"),
    "SDT": ("spike_driven_transformer", "sdt_8_384"),
    "MaxFormer": ("maxformer", "maxformer_10_384"),
    "MS-ResNet": ("ms_resnet", "ms_resnet18"),
}
_STYLES = {
    "SpikeYOLO's style": styles.IntegerDetector,
    "SDT-V3's style": styles.IntegerTransformer,
    "EMS-YOLO's style": styles.StepwiseDetector,
}
TODAYS_MODELS = [*_NEWER, *_STYLES]


def todays_model(name, images=None):
    """It takes images `[N, 3, H, W]`, and is settled on any that are given."""
    if name in _STYLES:
        model = _STYLES[name]()
    else:
        module, function = _NEWER[name]
        found = pytest.importorskip(f"spikingjelly.activation_based.model.{module}")
        model = getattr(found, function)(num_classes=10)
    for norm in model.modules():
        if isinstance(norm, torch.nn.modules.batchnorm._BatchNorm):
            # So that 10% to 30% of its neurons fire. Some weights start at 0.
            norm.weight.data.fill_(1.5 if name in ("Spikformer", "QKFormer") else 1)
    for path, conv in model.named_modules():
        if name == "MS-ResNet" and "downsample" in path and isinstance(conv, torch.nn.Conv2d):
            # These read floats, whose sums would be rounded, and would then flip a few spikes.
            picked = torch.arange(conv.out_channels) % conv.in_channels
            conv.weight.data = torch.eye(conv.in_channels)[picked, :, None, None]
    return model if images is None else settle(model, images)


def multi_step(*layers):
    model = layers[0] if len(layers) == 1 else torch.nn.Sequential(*layers)
    functional.set_step_mode(model, "m")
    return model


def with_twin(model):
    """The model, and an accelerated copy."""
    return model, accelerate(copy.deepcopy(model))


def from_rest(model, x):
    functional.reset_net(model)
    return model(x)


@torch.no_grad()
def settle(model, x):
    """Give the batch norms the statistics of `x`, then make the model exact in binary.

    In evaluation every sum is then exact for inputs in 32nds, so no spike can flip by rounding.
    """
    norms = [m for m in model.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    for parameter in model.parameters():
        parameter.mul_(256).round_().div_(256)
    model.eval()
    for norm in norms:
        norm.train().momentum = 1.0
    from_rest(model, x)
    for norm in norms:
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        norm.weight.copy_(((scale * 4).round() / 4).clamp(-8, 8))
        norm.running_mean.mul_(256).round_().div_(256)
        norm.eps, norm.momentum = 2**-10, 0.1
        norm.running_var.fill_(1 - norm.eps)
    functional.reset_net(model)
    return model.eval()
