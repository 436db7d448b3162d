"""Whatever a public op is given, it agrees with its reference or raises. It never crashes.

`sanitize.sh` runs these too, and there an access out of bounds fails even if it does no harm.
"""

import contextlib
import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves, tree_map

import uwkernels
from battery import EXAMPLES
from calls import CALLS, JUNK, restrided
from uwkernels import ops

ISAS = uwkernels.backends.cpu_isas()
pytestmark = [pytest.mark.parametrize("name", CALLS), pytest.mark.usefixtures("_poisoned")]
ERRORS = (ValueError, TypeError, RuntimeError)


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


@pytest.mark.parametrize("isa", ISAS)
@given(data=st.data(), seed=st.integers(0, 2**16))
def test_any_shapes_and_strides_match_the_reference(name, isa, data, seed):
    op, arguments = data.draw(CALLS[name]())
    expected = outcome("reference", op, arguments, lambda x: dense(restrided(x, seed)))
    actual = outcome(isa, op, arguments, lambda x: restrided(x, seed))
    for a, e in zip(actual, expected, strict=True):
        size = e.double().abs().max().item() if e.numel() and is_float(e) else 0
        torch.testing.assert_close(a, e, rtol=0, atol=2e-5 * max(size, 1))


@pytest.mark.filterwarnings("ignore")
@given(data=st.data(), isa=st.sampled_from(ISAS))
@settings(max_examples=max(EXAMPLES // 5, 2))
def test_a_wrong_argument_is_an_error_or_gives_the_reference_shapes(name, data, isa):
    op, arguments = data.draw(CALLS[name]())
    for key, spoil in itertools.product(arguments, JUNK):
        shapes = []
        with contextlib.suppress(*ERRORS):
            for backend in (isa, "reference"):
                spoilt = arguments | {key: spoil(arguments[key])}
                shapes.append([y.shape for y in outcome(backend, op, spoilt, lambda x: x)])
        assert len(shapes) < 2 or shapes[0] == shapes[1], key
