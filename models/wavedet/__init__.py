"""WaveDet: an underwater detector with global attention, weighted fusion and a wavelet head."""

from wavedet.model import WaveDet

__all__ = ["WaveDet"]
