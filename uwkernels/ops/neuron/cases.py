from functools import partial

from uwkernels.ops.case import Case
from uwkernels.ops.neuron.registration import if_neuron, lif_neuron

CASES = {
    "if_neuron": Case(if_neuron),
    "lif_neuron": Case(partial(lif_neuron, decay_input=False, reset=None, surrogate="atan")),
}
