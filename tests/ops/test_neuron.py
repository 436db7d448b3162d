from functools import partial

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import uwkernels
from any_arguments import (
    FLAG,
    any_arguments,
    maybe,
)
from battery import (
    EXAMPLES,
    LAYOUTS,
    assert_matches_reference,
    assert_near,
    eighths,
    laid_out,
    with_gradients,
)
from uwkernels import nn, ops

SURROGATES = ["sigmoid", "atan", "rectangle", "triangle", "fast_sigmoid"]
OPTIONS = st.fixed_dictionaries(
    {
        "threshold": st.sampled_from([1, 0.75]),
        "reset": st.sampled_from([0.0, None, -0.25]),
        "surrogate": st.sampled_from(SURROGATES),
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
    leak=LEAK | st.just({"decay": 0.5}), options=OPTIONS, strict=st.booleans(),
    steps=st.sampled_from([1, 3, 4, 19]), start=st.booleans(),
    every=st.booleans(), shape=st.sampled_from([(), (7,), (2, 33), (2, 5, 9, 13)]),
)  # fmt: skip
def test_matches_reference(device, dtype, leak, options, strict, steps, start, every, shape):
    x = eighths(steps, *shape, device=device, dtype=dtype)
    v = eighths(*shape, device=device) if start else None
    run = neuron(leak, options | {"strict": strict})
    results = assert_matches_reference(lambda *a: run(*a, all_potentials=every), x, v, dtype=dtype)
    assert (results[0].dtype, results[1].dtype) == (dtype, torch.float32)


@given(leak=LEAK, options=OPTIONS, tau=st.sampled_from([2.0, 3.3]))
def test_equals_spikingjelly(leak, options, tau):
    jelly = pytest.importorskip("spikingjelly.activation_based.neuron")
    from spikingjelly.activation_based import surrogate

    leak = leak and {**leak, "tau": tau}
    kinds = surrogate.Sigmoid, surrogate.ATan, surrogate.Rect, surrogate.PiecewiseQuadratic
    kind = dict(zip(SURROGATES, kinds, strict=False)).get(options["surrogate"])
    assume(kind)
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


@given(
    levels=st.sampled_from([1, 4, 8]), decay=st.sampled_from([0, 0.25, 1]), normalize=st.booleans(),
    threshold=st.sampled_from([1, 0.5]), detach_reset=st.booleans(),
    steps=st.sampled_from([1, 2, 11]),
)  # fmt: skip
def test_integer_spikes_match_reference(
    device, dtype, steps, levels, decay, normalize, threshold, detach_reset
):
    options = {"levels": levels, "decay": decay, "threshold": threshold, "normalize": normalize}
    x, v = 4 * eighths(steps, 2, 37, device=device, dtype=dtype), eighths(2, 37, device=device)
    run = partial(ops.integer_neuron, **options, detach_reset=detach_reset, all_potentials=True)
    assert_matches_reference(run, x, v, dtype=dtype)


def test_integer_spikes_round_half_to_even_and_subtract(device):
    x = torch.tensor([[-1, 0.5, 1.5, 2.5, 9], [0, 0.375, 0, 0.5, 0]], device=device)
    spikes, v = ops.integer_neuron(x)
    assert spikes.tolist() == [[0, 0, 2, 2, 4], [0, 0, 0, 1, 1]]
    assert v.tolist() == [-0.25, 0.5, -0.125, -0.375, 0.25]


@given(
    shape=st.sampled_from([(5,), (2, 6, 7), (3, 2, 6, 7), (2, 3, 6, 4, 5)]), axis=st.integers(0, 4)
)
def test_a_neuron_without_memory_takes_any_shape_and_layout(device, shape, axis):
    axis %= len(shape)
    x = (4 * eighths(*shape, device=device)).movedim(axis, -1).contiguous().movedim(-1, axis)
    spikes, _ = assert_matches_reference(nn.ILIF(decay=0, normalize=True), x)
    assert torch.equal(spikes, x.clamp(0, 4).round() / 4)


TABLES = st.sampled_from([(), (1, 1), (6, 1, 1), (7,), (5, 7), (2, 1, 1, 1), (6, 1, 7)])


@settings(max_examples=2 * EXAMPLES)
@given(
    kind=st.sampled_from(["tau", "undivided", "decay", "integer"]), options=OPTIONS,
    shapes=st.tuples(TABLES, TABLES), layout=st.sampled_from(LAYOUTS),
    steps=st.sampled_from([1, 3, 9]),
)  # fmt: skip
def test_thresholds_and_leaks_that_learn(device, kind, options, shapes, layout, steps):
    x = laid_out(2 * eighths(steps, 2, 6, 5, 7, device=device), layout)
    threshold, leak = (0.5 ** torch.randint(1, 3, shape).to(device) for shape in shapes)

    def run(x, v, threshold, leak):
        if kind == "integer":
            return ops.integer_neuron(x, v, threshold=threshold, decay=leak, detach_reset=False)
        leaks = {"decay": leak} if kind == "decay" else {"tau": 1 / leak}
        return ops.lif_neuron(
            x, v, **options | leaks | {"threshold": threshold}, decay_input=kind == "tau"
        )

    assert_matches_reference(run, x, eighths(2, 6, 5, 7, device=device), threshold, leak)


def test_modules_keep_their_tensors():
    threshold = torch.nn.Parameter(torch.full((3, 1, 1), 0.5))
    neuron = nn.LIF(decay=torch.full((3, 1, 1), 0.25), threshold=threshold)
    assert neuron.state_dict().keys() == {"threshold", "decay"}
    model, x = nn.NormFire(nn.SeBN(3, 2, eps=0), neuron).eval(), eighths(2, 2, 3, 4, 4)
    model(x).sum().backward()
    assert threshold.grad.all()
    assert torch.equal(uwkernels.freeze(model, x)(x), nn.LIF(decay=0.25, threshold=0.5)(x))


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
        ((torch.ones(2, 3),), {"threshold": "1"}, "threshold to be a number"),
        ((torch.ones(2, 3),), {"threshold": torch.ones(2)}, r"broadcasts to one step, \[3\]"),
        ((torch.ones(2, 3),), {"decay": 1.5}, "decay from 0 to 1, got 1.5"),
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


@st.composite
def integer_neuron_calls(draw):
    call = draw(if_neuron_calls())[1]
    threshold = torch.full(call["x"].shape[2:], 0.5) if draw(FLAG) else 0.5
    options = {"levels": 3, "decay": 0.5, "threshold": threshold, "normalize": draw(FLAG)}
    return ops.integer_neuron, {"x": call["x"], "v": call["v"], **options}


TestAnyArguments = any_arguments(if_neuron_calls, lif_neuron_calls, integer_neuron_calls)
