"""Layers on sequences of maps, `[T, N, C, H, W]`."""

from torch import Tensor, nn

from uwkernels import ops
from uwkernels.ops.spike_conv.checks import Size


class SpikeConv2d(nn.Conv2d):
    """`nn.Conv2d` for float, bool or packed spikes, with the same state dict."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        )

    def forward(self, spikes: Tensor | ops.PackedSpikes) -> Tensor:
        options = self.stride, self.padding, self.dilation, self.groups
        return ops.spike_conv2d(spikes, self.weight, self.bias, *options)  # type: ignore[arg-type]


class SpikeLinear(nn.Linear):
    """`nn.Linear` for float, bool or packed spikes, with the same state dict."""

    def forward(self, spikes: Tensor | ops.PackedSpikes) -> Tensor:
        return ops.spike_linear(spikes, self.weight, self.bias)


class SpikeDenoiser(nn.Module):
    """`ops.spike_denoise` in evaluation. In training, spikes pass unchanged."""

    def forward[Form: (Tensor, ops.PackedSpikes)](self, spikes: Form) -> Form:
        return spikes if self.training else ops.spike_denoise(spikes)


class PerStep(nn.Module):
    """Applies a layer for `[N, C, H, W]`, such as pooling or upsampling, to every step."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x.flatten(0, 1)).unflatten(0, x.shape[:2])
