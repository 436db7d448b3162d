# mypy: allow-untyped-defs, disable-error-code="assignment"
"""The neuron in Triton, with SeBN's scale and shift and a shortcut in front of it."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from uwkernels.ops.gpu_grid import (
    locate,
    new_sums,
    per_channel,
    read,
    spot,
    strided,
    tiling,
    write,
    write_sums,
)
from uwkernels.ops.launch import launch, processors
from uwkernels.ops.neuron.gpu_step import (
    charge,
    discharge,
    fires,
    output,
    rule_arguments,
    spike,
    step_backward,
    to_bits,
)
from uwkernels.ops.neuron.operands import NO_TABLES, ByChannel, Drive
from uwkernels.ops.neuron.rule import Rule

CHUNK = 8  # steps whose potentials the backward kernel holds in registers
TILE = 1024
PACK_TILE = 2048
SUMMING_TILE = 512  # four elements a thread, whose sums fill the registers


@triton.jit
def _current(x, scale, shift, shortcut, t, at):
    if scale is not None:
        x = x * per_channel(scale, t, at) + per_channel(shift, t, at)
    if shortcut is not None:
        x += read(shortcut, t, at)
    return x


@triton.jit
def _start(v, at, rule):
    return tl.zeros(at[3].shape, tl.float32) + rule[1] if v is None else read(v, 0, at)


@triton.jit
def _with_tables(rule, thresholds, leaks, at):
    threshold, rest, leak, alpha, height, levels = rule
    if thresholds is not None:
        threshold = tl.where(at[3], per_channel(thresholds, 0, at), 1.0)  # it may be a divisor
    if leaks is not None:
        leak = per_channel(leaks, 0, at)
    return threshold, rest, leak, alpha, height, levels


@triton.jit
def _fire(
    x, start, scale, shift, shortcut, spikes, potentials, thresholds, leaks, steps, sizes, rule,
    KIND: tl.constexpr, UNROLL: tl.constexpr, REPEAT: tl.constexpr, PACK: tl.constexpr,
    EVERY_STEP: tl.constexpr, BLOCK_P: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    _, image, position, channel = locate(sizes, BLOCK_P, BLOCK_C)
    channels = sizes[1]
    at = spot(sizes, image, position, channel)
    rule = _with_tables(rule, thresholds, leaks, at)
    v = _start(start, at, rule)
    if REPEAT:
        current = _current(read(x, 0, at), scale, shift, shortcut, 0, at)
    for first in range(0, steps, UNROLL):
        # All loads come before any store, so that they are in flight together.
        currents = ()
        for i in tl.static_range(UNROLL):
            if REPEAT:
                currents += (current,)
            else:
                t = first + i
                value = read(x, t, at)
                currents += (_current(value, scale, shift, shortcut, t, at),)
        for i in tl.static_range(UNROLL):
            charged = charge(v, currents[i], rule, KIND)
            v = discharge(charged, rule, KIND)
            if PACK:
                # Bytes, since a thread holds 8 channels and would need others' help for a word.
                byte = tl.program_id(0) % tl.cdiv(channels, BLOCK_C) * (BLOCK_C // 8)
                byte += tl.arange(0, BLOCK_C // 8)
                to = spot((sizes[0], 4 * tl.cdiv(channels, 32)), image, position, byte)
                write(spikes, first + i, to, to_bits(fires(charged, rule, KIND) & at[3], 8))
            elif spikes is not None:
                write(spikes, first + i, at, output(spike(charged, rule, KIND), rule, KIND))
            if EVERY_STEP:
                write(potentials, first + i, at, v)
    if potentials is not None and not EVERY_STEP:
        write(potentials, 0, at, v)


@triton.jit
def _fire_backward(
    x, start, scale, shift, shortcut, grad_spikes, grad_potentials, grad_final,
    grad_currents, grad_start, sums, thresholds, leaks, sizes, rule,
    KIND: tl.constexpr, STEPS: tl.constexpr, REPEAT: tl.constexpr,
    BLOCK_P: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    stretch, image, position, channel = locate(sizes, BLOCK_P, BLOCK_C)
    channels = sizes[1]
    zero = tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    ROWS: tl.constexpr = 1 if REPEAT else STEPS
    totals, weighted = (), ()
    for _ in tl.static_range(ROWS):
        totals += (zero,)
        weighted += (zero,)

    for tile in range(sizes[2]):
        at = spot(sizes, image, position + tile * BLOCK_P, channel)
        own = _with_tables(rule, thresholds, leaks, at)
        v = _start(start, at, own)
        values, befores, charges, grads = (), (), (), ()
        for t in tl.static_range(STEPS):
            if t < ROWS:
                value = read(x, t, at)
                values += (value,)
                current = _current(value, scale, shift, shortcut, t, at)
            grads += (read(grad_spikes, t, at),)
            befores += (v,)
            charges += (charge(v, current, own, KIND),)
            v = discharge(charges[t], own, KIND)

        grad_v = zero if grad_final is None else read(grad_final, 0, at)
        grad = zero
        new_totals, new_weighted = (), ()
        for t in tl.static_range(STEPS - 1, -1, -1):
            if grad_potentials is not None:
                grad_v += read(grad_potentials, t, at)
            grad_current, grad_v, grad_threshold, grad_leak = step_backward(
                befores[t], values[0 if REPEAT else t], charges[t], grads[t], grad_v, own, KIND
            )
            grad = grad + grad_current if REPEAT else grad_current
            if t < ROWS:
                write(grad_currents, t, at, grad)
                if scale is None:
                    first, second = totals[t] + grad_threshold, weighted[t] + grad_leak
                else:
                    first, second = totals[t] + grad, tl.fma(grad, values[t], weighted[t])
                new_totals = (first,) + new_totals  # noqa: RUF005
                new_weighted = (second,) + new_weighted  # noqa: RUF005
        totals, weighted = new_totals, new_weighted
        if grad_start is not None:
            write(grad_start, 0, at, grad_v)

    if sums is not None:
        for t in tl.static_range(ROWS):
            write_sums(sums, t, stretch, channel, channels, totals[t], weighted[t])


def _repeats(drive: Drive) -> bool:
    varying = (drive.x, drive.scale, drive.shift, drive.shortcut)
    return all(x is None or x.stride(0) == 0 for x in varying)


def _rows(tables: ByChannel) -> list[Any]:
    return [strided(None if table is None else table[None]) for table in tables[:2]]


def fire(
    drive: Drive,
    rule: Rule,
    channels_last: bool,
    spikes: Tensor | None,
    potentials: Tensor | None,
    tables: ByChannel = NO_TABLES,
) -> None:
    steps = drive.x.shape[0]
    pack = spikes is not None and spikes.dtype == torch.int32
    if spikes is not None and pack:
        spikes, tiles = spikes.view(torch.uint8), tiling(drive.x, True, PACK_TILE, band=32)
    else:
        tiles = tiling(drive.x, channels_last, TILE)
    launch(
        _fire, (tiles.programs,), *map(strided, drive), strided(spikes), strided(potentials),
        *_rows(tables), steps, tiles.sizes,
        **rule_arguments(rule, tables.leaks is not None), **tiles.blocks,
        UNROLL=min(steps & -steps, 4), REPEAT=_repeats(drive), PACK=pack,
        EVERY_STEP=potentials is not None and potentials.shape[0] > 1,
    )  # fmt: skip


def _chunks(
    drive: Drive, rule: Rule, channels_last: bool, tables: ByChannel
) -> list[tuple[slice, Drive]]:
    """The drive cut in time, each piece with the potential that it starts from."""
    chunks: list[tuple[slice, Drive]] = []
    v = drive.v
    for first in range(0, drive.x.shape[0], CHUNK):
        if chunks:
            v = torch.empty_like(drive.x[:1], dtype=torch.float32)
            fire(chunks[-1][1], rule, channels_last, None, v, tables)
        steps = slice(first, first + CHUNK)
        others = (None if operand is None else operand[steps] for operand in drive[2:])
        chunks.append((steps, Drive(drive.x[steps], v, *others)))
    return chunks


def fire_backward(
    drive: Drive,
    rule: Rule,
    channels_last: bool,
    grad_spikes: Tensor,
    grad_potentials: Tensor | None,
    grad_currents: Tensor,
    grad_start: Tensor | None,
    tables: ByChannel = NO_TABLES,
) -> Tensor | None:
    steps = drive.x.shape[0]
    repeat = grad_currents.shape[0] < steps
    if repeat and steps > CHUNK:
        each = grad_currents.new_empty(drive.x.shape, dtype=torch.float32)
        sums = fire_backward(
            drive, rule, channels_last, grad_spikes, grad_potentials, each, grad_start, tables
        )
        grad_currents.copy_(each.sum(0, keepdim=True))
        return None if sums is None else sums.sum(1, keepdim=True)

    if drive.scale is None and not tables.learns:
        tiles, sums = tiling(drive.x, channels_last, TILE), None
    else:
        tiles = tiling(
            drive.x, channels_last, SUMMING_TILE, processors(drive.x) * (8 if repeat else 4)
        )
        sums = new_sums(grad_currents, tiles)
    grad_v = None
    if grad_potentials is not None and grad_potentials.shape[0] < steps:
        grad_v, grad_potentials = grad_potentials, None
    for span, chunk in reversed(_chunks(drive, rule, channels_last, tables)):
        grad_before = (
            torch.empty_like(chunk.v) if span.start and chunk.v is not None else grad_start
        )
        launch(
            _fire_backward, (tiles.programs,), *map(strided, chunk), strided(grad_spikes[span]),
            None if grad_potentials is None else strided(grad_potentials[span]), strided(grad_v),
            strided(grad_currents[span]), strided(grad_before),
            None if sums is None else strided(sums[:, span]), *_rows(tables), tiles.sizes,
            **rule_arguments(rule, tables.leaks is not None), **tiles.blocks,
            STEPS=chunk.x.shape[0], REPEAT=repeat,
        )  # fmt: skip
        grad_v = grad_before
    return sums
