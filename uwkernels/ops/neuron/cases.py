from functools import partial

import torch
from torch import Tensor

from uwkernels.ops.case import Case, with_gradients
from uwkernels.ops.neuron.functional import if_neuron, integer_neuron, lif_neuron


def _learning(x: Tensor) -> list[Tensor]:
    threshold = x.new_full((x.shape[2], 1, 1), 0.25, dtype=torch.float32, requires_grad=True)
    return with_gradients(integer_neuron(x, threshold=threshold, normalize=True)[0], threshold)


CASES = {
    "if_neuron": Case(if_neuron),
    "lif_neuron": Case(partial(lif_neuron, decay_input=False, reset=None, surrogate="atan")),
    "integer_neuron": Case(_learning),
}
