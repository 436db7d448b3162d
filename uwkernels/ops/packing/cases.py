from uwkernels.ops.case import Case
from uwkernels.ops.packing.registration import pack_spikes, unpack_spikes

CASES = {"pack and unpack_spikes": Case(lambda x: unpack_spikes(pack_spikes(x > 0)), on_bits=True)}
