"""Batch norm and then SiLU or one step of a neuron, in one op, for training on a CPU."""
