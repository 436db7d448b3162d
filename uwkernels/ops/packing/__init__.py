from uwkernels.ops.packing.channels import concat_channels, split_channels
from uwkernels.ops.packing.packed import PackedSpikes
from uwkernels.ops.packing.registration import pack_spikes, unpack_spikes
from uwkernels.ops.packing.upsample import upsample_spikes

__all__ = [
    "PackedSpikes",
    "concat_channels",
    "pack_spikes",
    "split_channels",
    "unpack_spikes",
    "upsample_spikes",
]
