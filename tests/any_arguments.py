"""Whatever a public op is given, it agrees with its reference or raises. It never crashes.

`sanitize.sh` runs these too, and there an access out of bounds fails even if it does no harm.
"""

import contextlib
import itertools
import math
import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves, tree_map

import uwkernels
from battery import EXAMPLES, random_spikes
from junk import JUNK
from uwkernels import ops

ISAS = uwkernels.backends.cpu_isas()
SMALL, SIDES, FLAG = st.integers(1, 3), st.integers(1, 12) | st.integers(1, 40), st.booleans()
BATCH = st.sampled_from([1, 2, 3, 1, 2, 0])
WIDTHS = st.integers(1, 9) | st.integers(1, 140) | st.sampled_from([16, 32, 64, 128, 272])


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


def any_maps(draw):
    return draw(SMALL), draw(BATCH), draw(WIDTHS), draw(SIDES), draw(SIDES)


def any_shape(draw):
    """`[T, N, C, ...]`."""
    channels = draw(WIDTHS | st.just(0))
    return draw(SMALL), draw(BATCH), channels, *draw(st.lists(st.integers(0, 7), max_size=3))


def any_spikes(draw, shape, packed=None):
    floats = random_spikes(*shape, rate=draw(st.sampled_from([0.1, 0.3, 0.9])))
    if packed is None and draw(FLAG):
        return floats.bool() if draw(FLAG) else floats
    if not (packed is None or packed):
        return floats
    words = restrided(ops.pack_spikes(floats).words, draw(st.integers(0, 99)))
    return ops.PackedSpikes(words, shape[2])


def is_float(x):
    return isinstance(x, torch.Tensor) and x.is_floating_point()


def dense(x):
    return x.clone(memory_format=torch.contiguous_format)


def outcome(backend, op, arguments, strides):
    """The results, then the gradients. Each call starts from the same values."""
    arguments = tree_map(lambda x: strides(x) if isinstance(x, torch.Tensor) else x, arguments)
    learning = {key: x for key, x in arguments.items() if not key.startswith("running")}
    leaves = [x.requires_grad_() for x in tree_leaves(learning) if is_float(x)]
    with uwkernels.backend(backend):
        results = tree_leaves(op(**arguments))
        results = [y.words if isinstance(y, ops.PackedSpikes) else y for y in results]
        if wanted := [y for y in results if y.requires_grad]:
            grads = [strides((y.detach() > 0).to(y.dtype) - 0.25) for y in wanted]
            results += torch.autograd.grad(wanted, leaves, grads, materialize_grads=True)
    return results


def any_arguments(*strategies):
    """The tests, from strategies that each give an op and right arguments for it, by name."""

    @pytest.mark.usefixtures("_poisoned")
    @pytest.mark.parametrize("calls", strategies, ids=lambda calls: calls.__name__)
    class Tests:
        @pytest.mark.parametrize("isa", ISAS)
        @given(data=st.data(), seed=st.integers(0, 2**16))
        def test_any_shapes_and_strides_match_the_reference(self, calls, isa, data, seed):
            op, arguments = data.draw(calls())
            expected = outcome("reference", op, arguments, lambda x: dense(restrided(x, seed)))
            actual = outcome(isa, op, arguments, lambda x: restrided(x, seed))
            for a, e in zip(actual, expected, strict=True):
                size = e.double().abs().max().item() if e.numel() and is_float(e) else 0
                torch.testing.assert_close(a, e, rtol=0, atol=2e-5 * max(size, 1))

        @pytest.mark.filterwarnings("ignore")
        @given(data=st.data(), isa=st.sampled_from(ISAS))
        @settings(max_examples=max(EXAMPLES // 10, 3))
        def test_a_wrong_argument_is_an_error_or_gives_the_same_shapes(self, calls, data, isa):
            op, arguments = data.draw(calls())
            for key, spoil in itertools.product(arguments, JUNK):
                shapes = []
                with contextlib.suppress(ValueError, TypeError, RuntimeError):
                    for backend in (isa, "reference"):
                        spoilt = arguments | {key: spoil(arguments[key])}
                        shapes.append([y.shape for y in outcome(backend, op, spoilt, lambda x: x)])
                assert len(shapes) < 2 or shapes[0] == shapes[1], key

    return Tests
