"""A fused layer on one device: its weights in the kernels' order, and the choice of kernel."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uwkernels import ops
from uwkernels.backends import has_kernels, uses_reference, uses_triton
from uwkernels.freezing.program.layer import Layer
from uwkernels.freezing.program.steps import identity_of
from uwkernels.freezing.runtime.dense import DenseConv
from uwkernels.freezing.runtime.operations import check_table, regroup
from uwkernels.freezing.runtime.streaming import StreamState
from uwkernels.ops import PackedSpikes
from uwkernels.ops.affine import affine
from uwkernels.ops.checked_conv import dense
from uwkernels.ops.checks import as_size, check_device, check_float, check_required
from uwkernels.ops.encoder import registration as encoder
from uwkernels.ops.layout import new_steps
from uwkernels.ops.neuron.packed import fire_and_pack, reference_fire_and_pack
from uwkernels.ops.packing.registration import as_packed
from uwkernels.ops.spike_conv import forward
from uwkernels.ops.spike_conv.checks import check_input, check_maps


class PreparedLayer:
    """The kernels trust their operands, and a file may hold any, so each call checks them."""

    def __init__(
        self,
        layer: Layer,
        dtype: torch.dtype = torch.float32,
        shared: dict[Any, Tensor] | None = None,
    ) -> None:
        """`dtype` takes the place of float32 in the weights. Layers that have the same weights, as
        in a loop over steps, keep one arranged copy in `shared`."""
        self.key = layer.weight is not None and (identity_of(layer.weight), layer.geometry)
        self.layer, self.shape = layer, layer.geometry
        self.scale = None if layer.scale is None else layer.scale.float()
        self.shift = None if layer.shift is None else layer.shift.float()
        self.rule = None if layer.neuron is None else list(layer.neuron.constants().rule)
        threshold = None if layer.neuron is None else layer.neuron.threshold
        self.thresholds = threshold.float().contiguous() if isinstance(threshold, Tensor) else None
        self.dense: DenseConv | None = None
        self.weight: Any = layer.weight
        if self.weight is not None:
            self.weight = (
                self.weight.to(dtype) if self.weight.dtype == torch.float32 else self.weight
            )
            self._prepare_convolution(layer)
        self.arranged = self._arranged({} if shared is None else shared)
        if self.scale is None and self.shift is not None:
            self.scale = torch.ones_like(self.shift)

    def _prepare_convolution(self, layer: Layer) -> None:
        weight, shape = self.weight, self.shape
        assert shape is not None
        is_alike_at_each_step = self.shift is None or len(self.shift) == 1
        if layer.source == "floats" and layer.neuron is None and is_alike_at_each_step:
            if self.scale is not None and layer.weight is not None:  # folded before rounding
                weight = (layer.weight * self.scale.view(-1, 1, 1, 1)).to(weight.dtype)
            bias = None if self.shift is None else self.shift[0]
            self.dense = DenseConv(weight, bias, shape, layer.silu)
            self.scale = self.shift = None
        elif layer.source == "floats" and has_kernels(weight):
            if layer.neuron is not None and encoder.suits(shape) and self.shift is None:
                # Its kernel always takes tables.
                self.shift = weight.new_zeros(1, len(weight), dtype=torch.float32)
            self.weight = weight.contiguous(memory_format=torch.channels_last)

    def _arranged(self, shared: dict[Any, Tensor]) -> Tensor | None:
        """The weights for a kernel, if one suits. The engine arranges its own."""
        weight, shape, source = self.weight, self.shape, self.layer.source
        if shape is None or not has_kernels(weight):
            return None
        if source == "floats" and self.layer.neuron is not None and encoder.suits(shape):
            return encoder.arrange(weight[None])
        if source == "spikes" or (source == "integers" and weight.is_cpu):
            if self.key not in shared:
                shared[self.key] = forward.arrange(weight[None], shape, weight.dtype)
            return shared[self.key]
        return None

    def __call__(
        self,
        x: Any,
        shortcut: Tensor | None = None,
        potential: Tensor | None = None,
        steps: int | None = None,
        state: StreamState | None = None,
    ) -> Any:
        if self.dense is not None and shortcut is None and steps is None and x.ndim == 4:
            return self.dense(x)
        layer = self.layer
        lacks_time = steps is None and isinstance(x, Tensor) and x.ndim == 4
        x = in_steps(x, 1 if layer.repeats else steps)
        size = self._output_size(x)
        if layer.repeats:
            size = as_size("freeze", "the number of steps", steps or 0), *size[1:]
        device = x[0].device if isinstance(x, list) else x.device
        if shortcut is not None:
            shortcut = in_steps(shortcut, 1 if layer.repeats else size[0])
            check_required("freeze", "a shortcut", shortcut, (len(shortcut), *size[1:]), device)
        scale, shift = self._tables(size, device, state)
        if self.rule is None:
            y = self._currents(x, scale, shift, shortcut)
            y = F.silu(y) if layer.silu and self.dense is None else y
            return y.squeeze(0) if lacks_time else y

        if self.thresholds is not None:
            check_required("freeze", "the thresholds", self.thresholds, size[2:3], device)
        carried = self._potentials(size, device, potential, state)
        spikes = PackedSpikes(self._fire(x, scale, shift, shortcut, size[0], carried), size[2])
        if layer.gives_potentials:
            assert carried is not None
            return spikes, carried if state is None else carried.clone()
        return spikes

    def _output_size(self, x: Any) -> tuple[Any, ...]:
        shape, source = self.shape, self.layer.source
        if source in ("levels", "floats", "none"):
            check_float("freeze", "the input", x, "T, N, C, H, W")
        if shape is None:
            return tuple(x.shape)
        if source in ("levels", "floats"):
            check_device("freeze", "weight", self.weight, x.device)
            check_maps("freeze", x.shape, shape)
            return shape.output_shape(x.movedim(2, -1))
        maps = x if source == "integers" else [x]
        for spikes in maps:
            check_input(spikes, self.weight, shape)
        spikes = maps[0]
        if any(digit.shape != spikes.shape for digit in maps[1:]):
            raise ValueError("freeze: expected binary digits of one shape")
        return shape.output_shape(
            spikes.words if isinstance(spikes, PackedSpikes) else spikes.movedim(2, -1)
        )

    def _tables(
        self, size: Sequence[int], device: torch.device, state: StreamState | None
    ) -> tuple[Tensor | None, Tensor | None]:
        scale, shift, slot = self.scale, self.shift, self.layer.slot
        if scale is None or shift is None:
            return None, None
        if state is not None and slot is not None and len(scale) > 1:
            rows = state.rows(slot, len(scale), size[0])
            scale, shift = scale[rows], shift[rows]
        check_table(scale, size[0], size[2], device)
        return scale, shift

    def _potentials(
        self, size: Any, device: torch.device, start: Tensor | None, state: StreamState | None
    ) -> Tensor | None:
        """Those to start from, which the kernel overwrites; none if rest will do, unrecorded."""
        layer, shape = self.layer, (1, *size[1:])
        if start is None and state is None and not layer.gives_potentials:
            return None
        assert layer.neuron is not None
        carried = new_steps(torch.empty(0, device=device), shape, True, torch.float32)
        if state is not None and layer.slot is not None:
            kept = state.recall(layer.slot, shape)
            start, state.potentials[layer.slot.name] = start if kept is None else kept, carried
        return carried.fill_(layer.neuron.rest) if start is None else carried.copy_(start)

    def _fire(
        self, x: Any, scale: Any, shift: Any, shortcut: Any, steps: int, carried: Tensor | None
    ) -> Tensor:
        layer, rule, shape = self.layer, self.rule or [], self.shape
        ours = not uses_reference(x if self.weight is None else self.weight)
        firing = self.thresholds, carried
        if ours and self.arranged is not None and shape is not None:
            operands = self.weight[None], self.arranged, scale, shift
            if layer.source == "spikes" and not layer.repeats:
                words = as_packed("spike_conv2d", x).words
                return forward.fused_conv(words, *operands, shortcut, list(shape), rule, *firing)
            is_plain = self.thresholds is None and carried is None
            if layer.source == "floats" and shortcut is None and (is_plain or not uses_triton(x)):
                return encoder.encode(x, *operands, list(shape), rule, steps, *firing)
        if ours and layer.source == "floats" and shape is not None:
            operands = self.weight, scale, shift, shortcut
            return dense.dense_fire(x, *operands, list(shape), rule, steps, *firing)
        kernel = fire_and_pack if ours else reference_fire_and_pack
        return kernel(
            self._currents(x, None, None, None), scale, shift, shortcut, rule, steps, *firing
        )

    def _currents(self, x: Any, scale: Any, shift: Any, shortcut: Tensor | None) -> Tensor:
        source, shape = self.layer.source, self.shape
        if shape is None:
            sums = x
        elif self.dense is not None:
            sums = self.dense(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        elif (
            source in ("spikes", "integers")
            and self.arranged is not None
            and not uses_reference(self.weight)
        ):
            if source == "spikes":
                return self._spike_currents(x, scale, shift, shortcut)
            sums = self._integer_sums(x)
        else:
            weight = self.weight.to(forward.currents_dtype(self.weight))
            x = x.clamp(0, self.layer.levels).round() if source == "levels" else x
            sums = dense.convolve(_as_floats(x, weight.dtype), weight, None, shape)
        y = sums if scale is None else affine(sums, scale, shift)
        return (y if shortcut is None else y + shortcut).to(sums.dtype)

    def _spike_currents(self, x: Any, scale: Any, shift: Any, shortcut: Tensor | None) -> Tensor:
        words, geometry = as_packed("spike_conv2d", x).words, list(self.shape or ())
        weight, arranged = self.weight[None], self.arranged
        assert arranged is not None
        return forward.fused_conv(words, weight, arranged, scale, shift, shortcut, geometry, None)

    def _integer_sums(self, digits: list[Any]) -> Tensor:
        """Digit by digit, since a multiple of an int8 weight need not be one."""
        ones = torch.ones(1, len(self.weight), device=self.weight.device)
        total = self._spike_currents(digits[0], ones, 0 * ones, None)
        for place, digit in enumerate(digits[1:], 1):
            total = self._spike_currents(digit, ones * 2**place, 0 * ones, total)
        return total


def _as_floats(x: Any, dtype: torch.dtype) -> Tensor:
    if isinstance(x, list):
        return sum(_as_floats(digit, dtype) * 2**place for place, digit in enumerate(x))  # type: ignore[return-value]
    return ops.unpack_spikes(x, dtype) if isinstance(x, PackedSpikes) else x.to(dtype)


def in_steps(x: Any, steps: int | None) -> Any:
    """Maps with a time dimension, of this length if one is given."""
    if isinstance(x, list):
        return [in_steps(digit, steps) for digit in x]
    shape = x.words.shape if isinstance(x, PackedSpikes) else x.shape
    if len(shape) == 5 and shape[0] and (steps is None or steps == shape[0]):
        return x
    if len(shape) not in (4, 5) or steps == 0 or (len(shape) == 5 and not shape[0]):
        raise ValueError(f"freeze: expected maps of shape [T, N, C, H, W], got {list(x.shape)}")
    steps, images = steps or 1, shape[0] * (shape[1] if len(shape) == 5 else 1)
    return regroup(x, len(shape) - 3, (steps, images // steps, *x.shape[-3:]), 2)
