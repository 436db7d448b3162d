from uwkernels.ops.wavelet.functional import haar_dwt, haar_idwt, wavelet_conv2d

__all__ = ["haar_dwt", "haar_idwt", "wavelet_conv2d"]
