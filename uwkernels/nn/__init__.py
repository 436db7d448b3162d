"""The ops as modules."""

from uwkernels.nn.neuron import IF, ILIF, LIF
from uwkernels.nn.norm_fire import NormFire
from uwkernels.nn.sebn import SeBN
from uwkernels.nn.spikes import PerStep, SpikeConv2d, SpikeDenoiser, SpikeLinear
from uwkernels.nn.wavelet import WTConv2d

__all__ = [
    "IF",
    "ILIF",
    "LIF",
    "NormFire",
    "PerStep",
    "SeBN",
    "SpikeConv2d",
    "SpikeDenoiser",
    "SpikeLinear",
    "WTConv2d",
]
