"""Dense convolution with bias and SiLU, for `freeze` on a CPU."""
