"""Joining convolutions, norms, shortcuts and neurons into layers.

Each such step becomes a layer. If it alone reads the layer before it, it takes that one's place
with one part more, and the shorter layer is left unread.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from uwkernels.freezing.passes import parts
from uwkernels.freezing.passes.counts import Counts, counts_of, digits_of, source_for
from uwkernels.freezing.passes.maps import Maps
from uwkernels.freezing.passes.pointwise import firing, pointwise, selecting, stacking
from uwkernels.freezing.passes.ranges import scaling_of
from uwkernels.freezing.passes.rows import Rows
from uwkernels.freezing.passes.spike_maps import on_spike_maps
from uwkernels.freezing.program.layer import Layer, Neuron, Slot, Source
from uwkernels.freezing.program.sizes import Size, apply, example_of, product, quotient
from uwkernels.freezing.program.steps import Program, Step, Value
from uwkernels.freezing.program.views import keeps_elements, permutation
from uwkernels.ops.encoder import registration as encoder


@dataclass(frozen=True)
class _Call:
    layer: Layer
    x: Any
    scopes: tuple[str, ...]
    shortcut: Value | None = None
    steps: Size | None = None


def fuse(program: Program, has_integer_weights: bool) -> Program:
    fuser = _Fuser(program, has_integer_weights)
    for step in program.steps:
        fuser.take(step)
    return replace(program, steps=fuser.maps.steps)


class _Fuser:
    def __init__(self, program: Program, has_integer_weights: bool) -> None:
        self.has_integer_weights = has_integer_weights
        self.maps, self.device = Maps(program), program.device
        self.open: dict[Value, _Call] = {}  # the layers that can take more parts, by their maps

    def take(self, step: Step) -> None:
        maps = self.maps
        maps.scope, step = step.scope, maps.ranges.note(step)
        ways = self._convolution, self._affine, self._sum, self._silu, self._neuron
        on_maps = on_spike_maps, pointwise, selecting, stacking, firing
        can_move = bool(step.results) and not step.writes
        is_fused = can_move and any(way(step) for way in ways)
        if not (is_fused or (can_move and any(way(maps, step) for way in on_maps))):
            maps.keep(step)

    def _emit(
        self, call: _Call, shape: Any, step: Step, rows: Rows, potential: Any = None
    ) -> Value:
        """Adds the layer, whose maps have this shape, and the step's first result as their view."""
        result, layer = step.results[0], call.layer
        base = Value(tuple(shape), result.dtype)
        end = Value((1, *shape[1:]), torch.float32)
        call = replace(call, scopes=tuple(dict.fromkeys((*call.scopes, step.scope))))
        args = layer, call.x, call.shortcut, potential, call.steps
        results = [base, end] if layer.gives_potentials else base
        self.maps.steps.append(Step("layer", args, {}, results, ", ".join(call.scopes)))  # type: ignore[arg-type]
        self.maps.define(result, replace(rows, base=base))
        if layer.neuron is None and not layer.silu:
            self.open[base] = call
        return end

    def _open_layer(self, x: Any) -> tuple[Rows, _Call] | None:
        """The layer that made `x`, if nothing else reads its maps."""
        rows = self.maps.rows(x) if isinstance(x, Value) else None
        if rows is None or not rows.is_private or rows.base not in self.open:
            return None
        return rows, self.open[rows.base]

    def _feeds_a_neuron(self, x: Value) -> bool:
        while self.maps.is_private(x) and self.maps.readers[x]:
            (step,) = self.maps.readers[x]
            if step.name == "ops.fire":
                return step.args[0] is x
            is_view = keeps_elements(step) or permutation(step) is not None or _repeated(step)
            if step.writes or not (is_view or parts.affine_of(step) or parts.summands(step)):
                return False
            x = step.results[0]
        return False

    def _convolution(self, step: Step) -> bool:
        conv, maps = parts.convolution_of(step), self.maps
        if conv is None:
            return False
        (result,) = step.results
        source, counts = self._source_of(step, conv)
        if counts is None and step.name != "conv2d" and not self._feeds_a_neuron(result):
            return False
        conv = conv if counts is None else conv._replace(x=counts.x)
        if step.name == "linear":
            x = maps.any_maps(conv.x, conv.axis)
            sides = x.shape[-2:]
        elif step.name == "conv1d":
            is_pointwise = (
                conv.geometry.taps == conv.geometry.stride_w == 1 and not conv.geometry.pad_w
            )
            row = 1, conv.x.shape[0], conv.x.shape[1], 1, conv.x.shape[2]
            x = maps.any_maps(conv.x, 1) if is_pointwise else maps.as_maps(conv.x, 1, row)
            sides = x.shape[-2:] if is_pointwise else (1, result.shape[2])
        else:
            x, sides = maps.images(self._in_any_layout(conv, result)), result.shape[-2:]
        x = x if counts is None else maps.with_time(x)
        shape = *x.shape[:-3], conv.geometry.out_channels, *sides
        layer = Layer(source, conv.weight, conv.geometry)
        call_x: Any = x
        if counts is not None and source == "integers":
            call_x = digits_of(maps, counts, x, conv.axis)
            layer = replace(layer, digits=len(call_x))
        if counts is not None and source == "levels":
            layer = replace(layer, levels=counts.most)
        if counts is not None and counts.unit != 1:
            scale = torch.full((1, len(conv.weight)), counts.unit, device=conv.weight.device)
            layer = replace(layer, scale=scale, shift=torch.zeros_like(scale))
        call = _Call(layer, call_x, ())
        if conv.bias is not None:
            has_steps = len(conv.bias) > 1
            layer = replace(layer, shift=conv.bias, slot=Slot(step.scope) if has_steps else None)
            call = replace(call, layer=layer, steps=conv.x.shape[0] if has_steps else None)
            shape = _in_steps(shape, call.steps)
        self._emit(call, shape, step, Rows.of(x, result.ndim, conv.axis))
        return True

    def _source_of(self, step: Step, conv: parts.Convolution) -> tuple[Source, Counts | None]:
        if step.name == "ops.spike_conv2d":
            return "spikes", Counts(conv.x, 1)
        counts = counts_of(self.maps, conv.x)
        source = counts and source_for(counts, conv.geometry, self.has_integer_weights)
        return ("floats", None) if source in (None, "floats") else (source, counts)

    def _in_any_layout(self, conv: parts.Convolution, result: Value) -> Value:
        """An encoder reads any strides, so the model's copy into its layout is not needed."""
        maker = self.maps.ranges.maker(conv.x)
        if maker is None or maker.name != "contiguous" or self.maps.is_written(maker.args[0]):
            return conv.x
        is_encoder = encoder.suits(conv.geometry) and self._feeds_a_neuron(result)
        return maker.args[0] if is_encoder else conv.x

    def _affine(self, step: Step) -> bool:
        affine = parts.affine_of(step)
        if affine is None:
            return False
        x, has_steps = affine.x, len(affine.scale) > 1
        rows, call = self._open_layer(x) or (None, None)
        joins = (
            rows is not None
            and call is not None
            and call.shortcut is None
            and affine.axis in (None, rows.axis)
        )
        if (
            joins
            and rows is not None
            and call is not None
            and (not has_steps or _can_cut(rows, x, call))
        ):
            self.maps.require(rows.needs)
        elif step.name == "ops.scale_shift" or (
            step.name == "batch_norm" and self._feeds_a_neuron(step.results[0])
        ):
            rows, call = self._new_layer(x, affine.axis or 1, has_steps)
        else:
            return False
        layer, channels = call.layer, example_of(rows.base.shape[-3])
        scale, shift = (
            table.to(self.device).expand(-1, channels) for table in (affine.scale, affine.shift)
        )
        if layer.shift is not None:
            shift = shift + layer.shift * scale
        scale = scale if layer.scale is None else layer.scale * scale
        scale, shift = (table.contiguous() for table in torch.broadcast_tensors(scale, shift))
        slot = layer.slot or (Slot(step.scope) if has_steps else None)
        call = replace(call, layer=replace(layer, scale=scale, shift=shift, slot=slot))
        call = replace(call, steps=x.shape[0]) if has_steps else call
        self._emit(call, _in_steps(rows.base.shape, call.steps), step, rows)
        return True

    def _new_layer(self, x: Value, axis: int, needs_time: bool) -> tuple[Rows, _Call]:
        """One without a convolution, on `x`."""
        base = self.maps.any_maps(x, axis)
        if needs_time and quotient(product(base.shape[:-3]), x.shape[0]) is None:
            shape = (
                x.shape[0],
                product(x.shape[1:axis]),
                x.shape[axis],
                1,
                product(x.shape[axis + 1 :]),
            )
            base = self.maps.as_maps(x, axis, shape)
        return Rows.of(base, x.ndim, axis), _Call(Layer("none"), base, ())

    def _sum(self, step: Step) -> bool:
        terms, (result, *_) = parts.summands(step), step.results
        choices = []
        for main, shortcut in (terms, terms[::-1]) if terms else ():
            rows, call = self._open_layer(main) or (None, None)
            needs = self.maps.same_shape(main, shortcut)
            if rows and call and needs is not None:
                is_alike = main.dtype == shortcut.dtype == result.dtype
                if is_alike and call.shortcut is None and rows.is_in_order(main):
                    choices.append((rows, call, shortcut, needs))
        if not choices:
            return False
        rows, call, shortcut, needs = choices[0]
        if call.layer.source in ("floats", "none") and not self._feeds_a_neuron(result):
            return False
        self.maps.require(rows.needs + needs)
        added = self.maps.as_maps(shortcut, rows.axis, rows.base.shape)
        self._emit(replace(call, shortcut=added), rows.base.shape, step, rows)
        return True

    def _silu(self, step: Step) -> bool:
        found = self._open_layer(step.argument(0, "input")) if step.name == "silu" else None
        if found is None or found[1].layer.source != "floats" or found[1].shortcut is not None:
            return False
        rows, call = found
        self.maps.require(rows.needs)
        self._emit(replace(call, layer=replace(call.layer, silu=True)), rows.base.shape, step, rows)
        return True

    def _neuron(self, step: Step) -> bool:
        if step.name != "ops.fire" or step.argument(3, "all_potentials"):
            return False
        (x, start, neuron), (spikes, end), maps = step.args[:3], step.results, self.maps
        if not isinstance(x, Value) or x.dtype not in parts.KERNEL_FLOATS or x.ndim < 2:
            return False
        if isinstance(neuron.threshold, Value) or not (neuron := _not_strict(neuron)).is_ordinary:
            return False
        steps, maker = x.shape[0], maps.ranges.maker(x)
        repeats = maker is not None and _repeated(maker) and not maps.is_written(maker.args[0])
        may_join = not repeats or maps.is_private(x)
        x = maker.args[0] if maker is not None and repeats else x

        threshold_axes = _varying_axes(neuron.threshold, x.ndim)
        rows, call = (self._open_layer(x) if may_join else None) or (None, None)
        if rows and call and _can_cut(rows, x, call) and set(threshold_axes) <= {rows.axis}:
            maps.require(rows.needs)
        elif len(threshold_axes) <= 1 and (
            axis := next(iter(threshold_axes), None) or self._channel_axis(x, spikes)
        ):
            rows, call = self._new_layer(x, axis, needs_time=True)
        else:
            return False

        shape = _in_steps(rows.base.shape, x.shape[0])
        one_step = (1, *shape[1:])
        layer = replace(
            call.layer,
            neuron=_by_channel(neuron, bool(threshold_axes)),
            repeats=repeats,
            slot=step.kwargs["slot"],
            gives_potentials=maps.is_read(end),
        )
        start = None if start is None else maps.as_maps(start, rows.axis - 1, one_step)
        rows = Rows.of(rows.base, x.ndim, rows.axis)
        kept = self._emit(
            replace(call, layer=layer, steps=steps), (steps, *shape[1:]), step, rows, start
        )
        if layer.gives_potentials:
            maps.define(end, Rows.of(kept, end.ndim, rows.axis - 1))
        return True

    def _channel_axis(self, x: Value, spikes: Value) -> int | None:
        """The dimension that the layer after a neuron takes for its channels."""
        wanted = (
            axis
            for axis in range(1, x.ndim)
            if self._is_convolved(spikes, Rows.of(x, x.ndim, axis))
        )
        return next(wanted, 2 if x.ndim == 5 and not self._holds_heads(x) else None)

    def _holds_heads(self, x: Value) -> bool:
        """Attention's results have five dimensions as maps do, but the third is not channels."""
        maker = self.maps.ranges.maker(x)
        if maker is not None and (scaling := scaling_of(maker)) is not None:
            return self._holds_heads(scaling[0])
        return maker is not None and maker.name in ("matmul", "einsum")

    def _is_convolved(self, x: Value, rows: Rows) -> bool:
        for step in (step for step in self.maps.readers[x] if step.argument(0, "input") is x):
            conv, after = parts.convolution_of(step), rows.after(step)
            if conv is not None and conv.axis == rows.axis and rows.is_in_order(x):
                return True
            if after is not None and self._is_convolved(step.results[0], after):
                return True
        return False


def _can_cut(rows: Rows, x: Value, call: _Call) -> bool:
    """Whether the first dimension of `x` can be the layer's time."""
    if rows.axis == 0 or not rows.is_in_order(x) or call.steps not in (None, x.shape[0]):
        return False
    return quotient(product(rows.base.shape[:-3]), x.shape[0]) is not None


def _in_steps(shape: Any, steps: Size | None) -> tuple[Size, ...]:
    if steps is None:
        return tuple(shape)
    return steps, apply("floordiv", product(shape[:-3]), steps), *shape[-3:]


def _repeated(step: Step) -> bool:
    """Whether it makes several steps of one."""
    if step.name not in ("expand", "repeat") or not isinstance(step.args[0], Value):
        return False
    before, after = step.args[0].shape, step.results[0].shape
    return before[:1] == (1,) and before[1:] == after[1:]


def _varying_axes(threshold: Any, ndim: int) -> list[int]:
    shape = threshold.shape if isinstance(threshold, Tensor) else ()
    return [dim for dim, size in enumerate(shape, ndim - len(shape)) if size != 1]


def _not_strict(neuron: Neuron) -> Neuron:
    """Above a threshold is from the next float on. A soft reset would subtract that, though."""
    if not neuron.strict or neuron.soft_reset:
        return neuron
    threshold = torch.as_tensor(neuron.threshold, dtype=torch.float32)
    return replace(neuron, strict=False, threshold=threshold.nextafter(threshold + math.inf))


def _by_channel(neuron: Neuron, varies: bool) -> Neuron:
    if not isinstance(neuron.threshold, Tensor):
        return neuron
    threshold = neuron.threshold.float().flatten() if varies else float(neuron.threshold)
    return replace(neuron, threshold=threshold)
