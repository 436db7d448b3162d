from uwkernels.ops.case import Case
from uwkernels.ops.denoise.registration import spike_denoise

CASES = {"spike_denoise": Case(lambda x: spike_denoise(x > 0), on_bits=True)}
