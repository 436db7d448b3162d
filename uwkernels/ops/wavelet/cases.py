from torch import Tensor

from uwkernels.ops.case import Case, eighths, with_gradients
from uwkernels.ops.wavelet.functional import haar_dwt, haar_idwt, wavelet_conv2d


def _convolved(x: Tensor) -> list[Tensor]:
    weights, scales = eighths(x, 2, 512, 1, 5, 5), eighths(x, 2, 1, 512, 1, 1)
    base = eighths(x, 128, 1, 5, 5), eighths(x, 1, 128, 1, 1), eighths(x, 128)
    y = wavelet_conv2d(x[0], list(weights), list(scales), *base)
    return with_gradients(y, weights, scales, *base)


CASES = {
    "haar_dwt and haar_idwt": Case(lambda x: haar_idwt(haar_dwt(x[0]) * 2)),
    "wavelet_conv2d": Case(_convolved),
}
