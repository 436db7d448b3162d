from uwkernels.ops.neuron.registration import if_neuron, lif_neuron

__all__ = ["if_neuron", "lif_neuron"]
