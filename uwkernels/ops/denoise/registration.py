"""The denoiser op."""

from typing import Any

from torch import Tensor

from uwkernels.backends import bit_kernels, uses_reference
from uwkernels.ops.denoise import reference
from uwkernels.ops.layout import is_channels_last
from uwkernels.ops.library import capturable, fake, operator
from uwkernels.ops.packing import PackedSpikes, pack_spikes, unpack_spikes
from uwkernels.ops.packing.registration import as_packed, check_binary, check_spikes, unpack


@operator
def denoise(words: Tensor, channels: int) -> Tensor:
    out = words.new_empty(words.shape)
    if words.numel():
        kernels = bit_kernels("denoise", words)
        kernels.denoise(words.contiguous().flatten(0, 1), channels, out.flatten(0, 1))
    return out


@fake(denoise)
def _(words: Tensor, channels: Any) -> Tensor:
    return words.new_empty(words.shape)


@capturable
def spike_denoise[Form: (Tensor, PackedSpikes)](spikes: Form) -> Form:
    """Fill enclosed zeros and clear lone spikes in each map of `[T, N, C, H, W]`.

    Returns the form that it was given, without a gradient.
    """
    check_spikes("spike_denoise", spikes, maps=True)
    if isinstance(spikes, PackedSpikes):
        if uses_reference(spikes.words):
            return pack_spikes(reference.denoise(unpack_spikes(spikes).detach()))
        return PackedSpikes(denoise(spikes.words, spikes.channels), spikes.channels)
    if uses_reference(spikes):
        check_binary("spike_denoise", spikes)
        return reference.denoise(spikes.detach())
    channels = spikes.shape[2]
    words = denoise(as_packed("spike_denoise", spikes).words, channels)
    return unpack(words, channels, spikes.dtype, is_channels_last(spikes))
