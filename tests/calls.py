"""Strategies for calls of each public op: right ones of any shape and strides, and wrong ones."""

import math
import random

import numpy as np
import torch
from hypothesis import strategies as st

from battery import eighths, random_spikes
from uwkernels import ops

SMALL, SIDES, FLAG = st.integers(1, 3), st.integers(1, 12) | st.integers(1, 40), st.booleans()
BATCH = st.sampled_from([1, 2, 3, 1, 2, 0])
CHANNELS = st.integers(1, 9) | st.integers(1, 140) | st.sampled_from([16, 32, 64, 128, 272])


def restrided(x, seed):
    """`x` in any order of dimensions, with gaps, an offset, or one dimension repeated."""
    choose = random.Random(f"{seed} {x.shape}")
    order = choose.sample(range(x.ndim), x.ndim)
    if x.ndim > 2 and choose.random() < 0.5:  # as the kernels like it
        order = sorted(order, key=lambda dim: math.inf if dim == x.ndim - 3 else dim)
    strides, size = [0] * x.ndim, 1
    for dim in reversed(order):
        strides[dim] = size * choose.choice([1, 1, 1, 1, 1, 2]) + choose.choice([0] * 9 + [3])
        size = strides[dim] * max(x.shape[dim], 1)
    # It ends where its memory does, so that a sanitiser sees any read past that.
    offset = choose.choice([0, 0, 1, 7])
    size = 1 + sum(max(n - 1, 0) * stride for n, stride in zip(x.shape, strides, strict=True))
    memory = x.new_full((offset + size,), math.nan if x.is_floating_point() else -1)
    view = memory.as_strided(x.shape, strides, offset).copy_(x).detach()
    if x.ndim > 2 and x.numel() and choose.random() < 0.2:
        return view.narrow(choose.randrange(x.ndim), 0, 1).expand(x.shape).detach()
    return view


def maybe(draw, value):
    return value if draw(FLAG) else None


def maps(draw):
    return draw(SMALL), draw(BATCH), draw(CHANNELS), draw(SIDES), draw(SIDES)


def any_shape(draw):
    """`[T, N, C, ...]`."""
    channels = draw(CHANNELS | st.just(0))
    return draw(SMALL), draw(BATCH), channels, *draw(st.lists(st.integers(0, 7), max_size=3))


def spikes(draw, shape, packed=None):
    floats = random_spikes(*shape, rate=draw(st.sampled_from([0.1, 0.3, 0.9])))
    if packed is None and draw(FLAG):
        return floats.bool() if draw(FLAG) else floats
    if not (packed is None or packed):
        return floats
    words = restrided(ops.pack_spikes(floats).words, draw(st.integers(0, 99)))
    return ops.PackedSpikes(words, shape[2])


@st.composite
def if_neuron(draw):
    shape = draw(st.integers(1, 9)), *draw(st.lists(st.integers(0, 9), max_size=5))
    return ops.if_neuron, {
        "x": eighths(*shape),
        "v": maybe(draw, eighths(*shape[1:])),
        "threshold": 0.75,
        "reset": maybe(draw, -0.25),
        "surrogate": draw(st.sampled_from(["sigmoid", "atan"])),
        "alpha": maybe(draw, 3.0),
        "detach_reset": draw(FLAG),
        "all_potentials": draw(FLAG),
    }


@st.composite
def lif_neuron(draw):
    return ops.lif_neuron, draw(if_neuron())[1] | {"tau": 2.0, "decay_input": draw(FLAG)}


def norm_tables(steps, channels):
    names = "running_mean", "running_var", "weight", "bias"
    return {name: torch.rand(steps, channels) + 0.5 for name in names} | {"eps": 0.25, "n": 2}


@st.composite
def sebn(draw):
    x = eighths(*any_shape(draw))
    options = {"training": draw(FLAG), "momentum": 0.1}
    return ops.sebn, {"x": x} | norm_tables(len(x), x.shape[2]) | options


@st.composite
def fold_sebn(draw):
    weight = eighths(draw(CHANNELS), 2, 3, 3)
    conv = {"conv_weight": weight, "conv_bias": maybe(draw, eighths(len(weight)))}
    return ops.fold_sebn, conv | norm_tables(draw(SMALL), len(weight))


@st.composite
def pack_spikes(draw):
    dtype = draw(st.sampled_from([torch.float32, torch.float16, torch.bool]))
    return ops.pack_spikes, {"s": spikes(draw, any_shape(draw), packed=False).to(dtype)}


@st.composite
def unpack_spikes(draw):
    dtype = draw(st.sampled_from([torch.float32, torch.bfloat16, torch.bool, torch.float64]))
    return ops.unpack_spikes, {"p": spikes(draw, any_shape(draw), packed=True), "dtype": dtype}


@st.composite
def split_channels(draw):
    sizes = draw(st.lists(CHANNELS | st.just(0), min_size=1, max_size=3))
    x = spikes(draw, (2, draw(BATCH), sum(sizes), 3, 2))
    return ops.split_channels, {"x": x, "sizes": sizes}


@st.composite
def concat_channels(draw):
    sizes, images = draw(st.lists(CHANNELS | st.just(0), min_size=1, max_size=3)), draw(BATCH)
    return ops.concat_channels, {"parts": [spikes(draw, (2, images, n, 3, 2)) for n in sizes]}


@st.composite
def upsample_spikes(draw):
    return ops.upsample_spikes, {"x": spikes(draw, maps(draw)), "factor": draw(SMALL)}


@st.composite
def spike_denoise(draw):
    return ops.spike_denoise, {"spikes": spikes(draw, maps(draw))}


@st.composite
def spike_conv2d(draw):
    steps, images, channels, height, width = maps(draw)
    groups = draw(st.sampled_from([1, 1, 1, 2, 5, channels]))
    inputs = -(-channels // groups)
    outputs = groups * draw(SMALL if groups > 5 else CHANNELS)
    kernel, stride, dilation = (draw(st.tuples(n, n)) for n in (st.integers(1, 4), SMALL, SMALL))
    padding = [
        max(draw(st.integers(0, 4)), (d * (k - 1) + 2 - side) // 2)
        for side, k, d in zip((height, width), kernel, dilation, strict=True)
    ]
    each_step = st.sampled_from([(), (steps,)])
    return ops.spike_conv2d, {
        "spikes": spikes(draw, (steps, images, inputs * groups, height, width)),
        "weight": eighths(*draw(each_step), outputs, inputs, *kernel),
        "bias": maybe(draw, eighths(*draw(each_step), outputs)),
        "stride": stride,
        "padding": tuple(padding),
        "dilation": dilation,
        "groups": groups,
    }


@st.composite
def haar_dwt(draw):
    return ops.haar_dwt, {"x": eighths(*maps(draw)[1:])}


@st.composite
def haar_idwt(draw):
    _, images, channels, height, width = maps(draw)
    size = 2 * height - draw(FLAG), 2 * width - draw(FLAG)
    bands = eighths(images, 4 * channels, height, width)
    return ops.haar_idwt, {"bands": bands, "output_size": maybe(draw, size)}


@st.composite
def wavelet_conv2d(draw):
    x = eighths(*maps(draw)[1:])
    channels, size, levels = x.shape[1], draw(st.sampled_from([1, 3, 5, 7, 9])), range(draw(SMALL))
    base = maybe(draw, eighths(channels, 1, size, size))
    return ops.wavelet_conv2d, {
        "x": x,
        "weights": [eighths(4 * channels, 1, size, size) for _ in levels],
        "scales": maybe(draw, [eighths(1, 4 * channels, 1, 1) for _ in levels]),
        "base_weight": base,
        "base_scale": None if base is None else maybe(draw, eighths(1, channels, 1, 1)),
        "bias": None if base is None else maybe(draw, eighths(channels)),
        "stride": draw(SMALL),
    }


# A public op without a strategy here fails the tests.
CALLS = {name: globals()[name] for name in ops.__all__ if name != "PackedSpikes"}


def misaligned(x):
    memory = bytearray(1 + max(x.nbytes, x.itemsize))
    flat = torch.frombuffer(memory, dtype=x.dtype, offset=1)
    return flat[: x.numel()].view(x.shape).copy_(x)


def freed(x):
    """As sharded training leaves a weight between its uses."""
    x = x.clone()
    x.untyped_storage().resize_(0)
    return x


def on_tensors(change):
    """Applies `change` to a tensor, to the first of a list, or to packed spikes' own words."""

    def spoil(value):
        if isinstance(value, list):
            return [spoil(value[0]), *value[1:]]
        if isinstance(value, ops.PackedSpikes):
            return ops.PackedSpikes(spoil(value.words), value.channels)
        return change(value) if isinstance(value, torch.Tensor) and value.ndim else value

    return spoil


_VALUES = [None, "a", b"", (), [], {}, [None], (1, 2, 3), object(), True, 0, -1, 0.5, 7]
_VALUES += [2**31, 2**63, 2**70, -(2**63), 1e300, math.nan, math.inf, 1j, np.ones(3), torch.int8]
_VALUES += [torch.tensor(2), torch.tensor(0.5), torch.empty(0)]
_CHANGES = [
    *(lambda x, d=d: x.movedim(d % x.ndim, 0)[1:].movedim(0, d % x.ndim) for d in range(5)),
    *(lambda x, d=d: x.movedim(d % x.ndim, 0)[:0].movedim(0, d % x.ndim) for d in range(5)),
    *(lambda x, d=d: torch.cat([x, x], d % x.ndim) for d in range(5)),
    *(lambda x, to=to: x.to(to) for to in (torch.half, torch.bfloat16, torch.double, torch.bool)),
    *(lambda x, to=to: x.to(to) for to in (torch.int8, torch.int32, torch.cfloat, "meta")),
    lambda x: x[None],
    lambda x: x.flatten(),
    lambda x: x.transpose(0, -1),
    lambda x: torch.full_like(x, math.nan if x.is_floating_point() else -1),
    lambda x: x.numpy(),
    lambda x: x.to_sparse(),
    lambda x: x.float().to_mkldnn() if x.numel() and torch.backends.mkldnn.is_available() else x,
    lambda x: torch.nested.as_nested_tensor([x, x], layout=torch.jagged),
    lambda x: (1j * x).conj().imag,
    misaligned,
    freed,
]
JUNK = [*(lambda _, value=value: value for value in _VALUES), *map(on_tensors, _CHANGES)]
