"""A dense 3x3 convolution with gradients, for training on a CPU. `F.conv2d` defines it."""
