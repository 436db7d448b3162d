import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import uwkernels
from any_arguments import (
    FLAG,
    any_arguments,
    maybe,
)
from battery import (
    LAYOUTS,
    assert_matches_reference,
    assert_near,
    eighths,
    laid_out,
    with_gradients,
)
from uwkernels import nn, ops

OPTIONS = st.fixed_dictionaries(
    {
        "threshold": st.sampled_from([1, 0.75]),
        "reset": st.sampled_from([0.0, None, -0.25]),
        "surrogate": st.sampled_from(["sigmoid", "atan"]),
        "alpha": st.sampled_from([None, 3.0]),
        "detach_reset": st.booleans(),
    }
)
LEAK = st.none() | st.fixed_dictionaries(
    {"tau": st.sampled_from([2, 4.0]), "decay_input": st.booleans()}
)


def neuron(leak, options):
    op = ops.if_neuron if leak is None else ops.lif_neuron
    return lambda x, v=None, **more: op(x, v, **(leak or {}), **options, **more)


@given(
    leak=LEAK, options=OPTIONS, steps=st.sampled_from([1, 3, 4, 19]), start=st.booleans(),
    every=st.booleans(), shape=st.sampled_from([(), (7,), (2, 33), (2, 5, 9, 13)]),
)  # fmt: skip
def test_matches_reference(device, dtype, leak, options, steps, start, every, shape):
    x = eighths(steps, *shape, device=device, dtype=dtype)
    v = eighths(*shape, device=device) if start else None
    run = neuron(leak, options)
    results = assert_matches_reference(lambda *a: run(*a, all_potentials=every), x, v, dtype=dtype)
    assert (results[0].dtype, results[1].dtype) == (dtype, torch.float32)


@given(leak=LEAK, options=OPTIONS, tau=st.sampled_from([2.0, 3.3]))
def test_equals_spikingjelly(leak, options, tau):
    jelly = pytest.importorskip("spikingjelly.activation_based.neuron")
    from spikingjelly.activation_based import surrogate

    leak = leak and {**leak, "tau": tau}
    kind = surrogate.ATan if options["surrogate"] == "atan" else surrogate.Sigmoid
    node = (jelly.IFNode if leak is None else jelly.LIFNode)(
        **(leak or {}),
        v_threshold=float(options["threshold"]),
        v_reset=options["reset"],
        surrogate_function=kind() if options["alpha"] is None else kind(options["alpha"]),
        detach_reset=options["detach_reset"],
        step_mode="m",
        store_v_seq=True,
    )
    x = 2 * torch.randn(6, 3, 50)
    expected = with_gradients(lambda x: (node(x), node.v_seq), x)
    actual = with_gradients(lambda x: neuron(leak, options)(x, all_potentials=True), x)
    assert torch.equal(actual[0], expected[0])
    assert torch.equal(actual[1], expected[1])
    assert_near(actual[2], expected[2])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(device, layout):
    x = laid_out(eighths(4, 2, 6, 5, 7, device=device), layout)
    spikes, *_ = assert_matches_reference(ops.if_neuron, x, eighths(2, 6, 5, 7, device=device))
    assert (spikes.stride(2) == 1) == layout.endswith("channels_last")


def test_repeated_input_and_unused_outputs(device):
    x = eighths(1, 40, device=device)
    assert_matches_reference(lambda x: ops.if_neuron(x.expand(5, -1))[0], x)
    assert_matches_reference(lambda x: ops.if_neuron(x.expand(5, -1))[1], x)
    assert_matches_reference(nn.LIF(tau=4, reset=None), eighths(4, 40, device=device))


def test_a_sequence_can_be_cut_anywhere(device):
    x = eighths(7, 50, device=device)
    early, v = ops.lif_neuron(x[:3])
    late, v = ops.lif_neuron(x[3:], v)
    whole = ops.lif_neuron(x)
    assert torch.equal(torch.cat([early, late]), whole[0])
    assert torch.equal(v, whole[1])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("reset", [0.0, None])
@pytest.mark.parametrize("surrogate", ["sigmoid", "atan"])
def test_non_finite_currents(device, reset, surrogate):
    x = eighths(3, 3, device=device)
    x[1] = torch.tensor([torch.nan, torch.inf, -torch.inf])

    def run(x):
        return ops.if_neuron(x, reset=reset, surrogate=surrogate, all_potentials=True)

    with uwkernels.backend("reference"):
        expected = with_gradients(run, x)
    torch.testing.assert_close(with_gradients(run, x), expected, equal_nan=True)


def test_empty(device):
    assert_matches_reference(ops.if_neuron, torch.empty(4, 0, 3, device=device))


def test_double_backward_is_an_error():
    x = torch.randn(2, 3, requires_grad=True)
    with pytest.raises(RuntimeError, match="create_graph"):
        torch.autograd.grad(ops.if_neuron(x)[0].sum(), x, create_graph=True)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((torch.ones(2, 3, dtype=torch.int64),), {}, "floating-point dtype, got torch.int64"),
        ((torch.ones(0, 3),), {}, r"T >= 1, got \[0, 3\]"),
        ((torch.ones(2, 3), torch.ones(2)), {}, r"v of shape \[3\], got \[2\]"),
        ((torch.ones(2, 3), torch.ones(3, device="meta")), {}, "v on cpu, got it on meta"),
        ((torch.ones(2, 3),), {"surrogate": "relu"}, "got 'relu'"),
        ((torch.ones(2, 3),), {"tau": 0.5}, "tau above 1, got 0.5"),
        ((torch.ones(2, 3),), {"threshold": torch.ones(1)}, "threshold to be a number"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=f"lif_neuron: expected .*{message}"):
        ops.lif_neuron(*arguments, **options)


@st.composite
def if_neuron_calls(draw):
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
def lif_neuron_calls(draw):
    return ops.lif_neuron, draw(if_neuron_calls())[1] | {"tau": 2.0, "decay_input": draw(FLAG)}


TestAnyArguments = any_arguments(if_neuron_calls, lif_neuron_calls)
