"""Fast PyTorch kernels for spiking and wavelet networks."""

import pkgutil

# In a checkout this folder hides the installed copy, which holds the compiled modules.
__path__ = pkgutil.extend_path(__path__, __name__)

from uwkernels import nn, ops
from uwkernels.accelerating import accelerate, acceleration_report, declare, restore
from uwkernels.backends import backend
from uwkernels.energy import energy
from uwkernels.freezing import freeze
from uwkernels.freezing.storage import load, save

__all__ = [
    "accelerate",
    "acceleration_report",
    "backend",
    "declare",
    "energy",
    "freeze",
    "load",
    "nn",
    "ops",
    "restore",
    "save",
]
__version__ = "0.2.0"
