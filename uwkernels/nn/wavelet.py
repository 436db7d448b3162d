"""Wavelet convolution as a module."""

from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.ops.wavelet import wavelet_conv2d

_FILTERS = ("wt_filter", "iwt_filter")
_HAAR_NAMES = ("db1", "haar", "bior1.1", "rbio1.1")  # which PyWavelets has for the one wavelet


def _haar_filters(channels: int, device: torch.device | None = None) -> Tensor:
    signs = [[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]
    return (torch.tensor(signs, device=device) / 2).view(4, 1, 2, 2).repeat(channels, 1, 1, 1)


def _depthwise(channels: int, kernel_size: int, bias: bool) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, kernel_size, padding="same", groups=channels, bias=bias)


class _Scale(nn.Module):
    """Holds a learned factor per channel."""

    def __init__(self, channels: int, initial: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((1, channels, 1, 1), initial))


class WTConv2d(nn.Module):
    """A depthwise convolution whose receptive field doubles with each of `wt_levels`.

    The arguments, results and state dict are those of the layer published with "Wavelet
    Convolutions for Large Receptive Fields" (Finder et al., 2024), with its default Haar wavelet.
    `base=False` drops the branch that filters the untransformed input, and with it the bias.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 5,
        stride: int = 1,
        bias: bool = True,
        wt_levels: int = 1,
        wt_type: str = "db1",
        *,
        base: bool = True,
    ) -> None:
        super().__init__()
        if in_channels != out_channels:
            raise ValueError(
                "WTConv2d: expected in_channels to equal out_channels, as the layer is depthwise, "
                f"got {in_channels} and {out_channels}"
            )
        for name, value, least in [
            ("in_channels", in_channels, 1),
            ("kernel_size", kernel_size, 1),
            ("stride", stride, 1),
            ("wt_levels", wt_levels, 0 if base else 1),
        ]:
            if not isinstance(value, int) or value < least:
                raise ValueError(
                    f"WTConv2d: expected {name} to be an integer of at least {least}, got {value!r}"
                )
        if wt_type not in _HAAR_NAMES:
            raise ValueError(
                f"WTConv2d: expected wt_type 'db1' or 'haar', the only wavelet, got {wt_type!r}"
            )
        if kernel_size % 2 == 0:
            raise ValueError(f"WTConv2d: expected an odd kernel_size, got {kernel_size}")
        self.in_channels = self.out_channels = in_channels
        self.kernel_size, self.stride, self.wt_levels = kernel_size, stride, wt_levels

        # The kernels never read these; they let checkpoints pass to and from the published layer.
        for name in _FILTERS:
            self.register_buffer(name, _haar_filters(in_channels))
        self.base_conv = _depthwise(in_channels, kernel_size, bias) if base else None
        self.base_scale = _Scale(in_channels, 1.0) if base else None
        levels, bands = range(wt_levels), 4 * in_channels
        self.wavelet_convs = nn.ModuleList(_depthwise(bands, kernel_size, False) for _ in levels)
        self.wavelet_scale = nn.ModuleList(_Scale(bands, 0.1) for _ in levels)

    def forward(self, x: Tensor) -> Tensor:
        weights: list[Any] = [conv.weight for conv in self.wavelet_convs]
        scales: list[Any] = [scale.weight for scale in self.wavelet_scale]
        conv, scale = self.base_conv, self.base_scale
        if conv is None or scale is None:
            return wavelet_conv2d(x, weights, scales, stride=self.stride)
        return wavelet_conv2d(x, weights, scales, conv.weight, scale.weight, conv.bias, self.stride)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, wt_levels={self.wt_levels}"
        )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name in _FILTERS:
            found = state_dict.get(prefix + name)
            if found is None or found.is_meta:
                continue
            haar = _haar_filters(len(found) // 4, found.device)
            # The tolerance admits filters that were computed in half precision.
            if found.shape != haar.shape or not torch.allclose(found.float(), haar, atol=0.01):
                raise ValueError(
                    f"WTConv2d: expected {prefix}{name} to hold the Haar (db1) filters, the only "
                    f"wavelet supported, got other filters of shape {list(found.shape)}"
                )
        super()._load_from_state_dict(state_dict, prefix, *args)
