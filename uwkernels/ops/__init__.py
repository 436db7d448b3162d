"""The ops. Time comes first: `[T, N, C, H, W]`."""

from uwkernels.ops.denoise import spike_denoise
from uwkernels.ops.neuron import if_neuron, integer_neuron, lif_neuron
from uwkernels.ops.packing import (
    PackedSpikes,
    concat_channels,
    pack_spikes,
    split_channels,
    unpack_spikes,
    upsample_spikes,
)
from uwkernels.ops.sebn import fold_sebn, sebn
from uwkernels.ops.spike_conv import spike_conv2d, spike_linear
from uwkernels.ops.wavelet import haar_dwt, haar_idwt, wavelet_conv2d

__all__ = [
    "PackedSpikes",
    "concat_channels",
    "fold_sebn",
    "haar_dwt",
    "haar_idwt",
    "if_neuron",
    "integer_neuron",
    "lif_neuron",
    "pack_spikes",
    "sebn",
    "spike_conv2d",
    "spike_denoise",
    "spike_linear",
    "split_channels",
    "unpack_spikes",
    "upsample_spikes",
    "wavelet_conv2d",
]
