from uwkernels.ops.neuron.functional import if_neuron, integer_neuron, lif_neuron

__all__ = ["if_neuron", "integer_neuron", "lif_neuron"]
