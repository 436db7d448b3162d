from uwkernels.ops.denoise.registration import spike_denoise

__all__ = ["spike_denoise"]
