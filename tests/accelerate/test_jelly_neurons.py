"""Accelerated SpikingJelly neurons against their originals, and the faults that users report."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from battery import LAYOUTS, assert_near, eighths, laid_out, with_gradients
from jelly import from_rest, functional, neuron, surrogate, with_twin
from uwkernels import accelerate, acceleration_report, freeze
from uwkernels.backends import uses_triton

KINDS = {
    "IF": lambda decay_input=True, **options: neuron.IFNode(**options),
    "LIF": lambda **options: neuron.LIFNode(tau=4.0, **options),
    "PLIF": neuron.ParametricLIFNode,
}
NAMES = "Sigmoid", "ATan", "Rect", "PiecewiseQuadratic", "SoftSign", "SuperSpike"
SURROGATES = [getattr(surrogate, name)(2.0) for name in NAMES if hasattr(surrogate, name)]


def two_calls(node, x):
    """Spikes, potentials and gradients, where the second call starts from the first's potential."""

    def run(x):
        functional.reset_net(node)
        parts = x.chunk(2) if node.step_mode == "m" else x
        spikes = [node(part) for part in parts]
        history = getattr(node, "v_seq", None)
        return [*spikes, node.v, *([] if history is None else [history])]

    node.zero_grad()
    leaf = x.detach().requires_grad_()
    outputs = run(leaf)
    sum((y * y.detach().sin()).sum() + y.sum() for y in outputs).backward()
    return [y.detach() for y in outputs], [leaf.grad, *(p.grad for p in node.parameters())]


def assert_same(node, fast, x):
    (values, grads), (expected_values, expected_grads) = two_calls(fast, x), two_calls(node, x)
    torch.testing.assert_close(values, expected_values, rtol=0, atol=0)
    for actual, expected in zip(grads, expected_grads, strict=True):
        assert_near(actual, expected)


@pytest.mark.parametrize("kind", KINDS)
@given(
    v_reset=st.sampled_from([None, 0.0, -0.25]), v_threshold=st.sampled_from([0.5, 1.0]),
    function=st.sampled_from(SURROGATES),
    decay_input=st.booleans(), detach_reset=st.booleans(), store_v_seq=st.booleans(),
    step_mode=st.sampled_from("sm"), layout=st.sampled_from(LAYOUTS),
)  # fmt: skip
def test_every_option(
    device, kind, v_reset, v_threshold, function, decay_input, detach_reset, store_v_seq,
    step_mode, layout,
):  # fmt: skip
    node = KINDS[kind](
        v_reset=v_reset, v_threshold=v_threshold, surrogate_function=function, step_mode=step_mode,
        decay_input=decay_input, detach_reset=detach_reset, store_v_seq=store_v_seq,
    )  # fmt: skip
    node, fast = with_twin(node.to(device))
    assert acceleration_report(fast)[0].replaced
    assert_same(node, fast, laid_out(2 * eighths(4, 2, 3, 5, device=device), layout))


@pytest.mark.parametrize("kind", KINDS)
def test_soft_reset_keeps_the_excess_in_evaluation(real_device, kind):
    node, fast = with_twin(KINDS[kind](v_reset=None, step_mode="m").to(real_device).eval())
    x = 4 * eighths(12, 2, 7, device=real_device)
    with torch.no_grad():
        assert torch.equal(fast(x), node(x))
    assert_near(fast.v, node.v)
    assert fast.v.max() > 0


@pytest.mark.parametrize("kind", KINDS)
def test_half_precision_input_with_float32_parameters(real_device, kind):
    node, fast = with_twin(KINDS[kind](step_mode="m").to(real_device))
    x = (2 * torch.randn(16, 4, 50)).to(real_device, torch.float16)
    spikes, grad = with_gradients(fast, x)
    expected_spikes, expected_grad = with_gradients(node, x.float())
    assert spikes.dtype == grad.dtype == torch.float16
    assert torch.equal(spikes.float(), expected_spikes)
    assert_near(grad, expected_grad)


@pytest.mark.parametrize("form", [torch.float32, torch.float16], ids=str)
def test_the_time_constants_gradient_counts_every_element(real_device, form):
    node, fast = with_twin(neuron.ParametricLIFNode(3.0, step_mode="m").to(real_device))
    x = torch.rand(3, 1_000_003).to(real_device, form)  # it never fires, so no spike can flip
    x[:, :-1000] *= 0.1
    fast(x).float().sum().backward()
    node.double()(x.double()).sum().backward()
    assert_near(fast.w.grad, node.w.grad)


@pytest.mark.skipif(not hasattr(neuron, "ILIFNode"), reason="it is new in SpikingJelly 2")
@given(
    tau=st.sampled_from([4 / 3, 2.0]), threshold=st.sampled_from([0.5, 1.0]),
    levels=st.integers(1, 5),
    detach_reset=st.booleans(), step_mode=st.sampled_from("sm"), store_v_seq=st.booleans(),
)  # fmt: skip
def test_integer_spikes(device, tau, threshold, levels, detach_reset, step_mode, store_v_seq):
    counter = surrogate.MultiLevelSpikeCount(levels)
    node, fast = with_twin(
        neuron.ILIFNode(tau, threshold, counter, detach_reset, step_mode, store_v_seq)
    )
    assert acceleration_report(fast)[0].replaced
    x = 4 * eighths(4, 2, 3, 5, device=device)
    if not uses_triton(x) or step_mode == "m" or tau == 2:  # which multiplies by 1 / tau
        assert_same(node, fast, x)
    if step_mode == "m":
        assert torch.equal(freeze(fast, x)(x), from_rest(node, x))


@pytest.mark.parametrize("v_reset", [None, 0.0])
def test_learned_thresholds_and_leaks_by_channel(real_device, v_reset):
    node = neuron.ParametricLIFNode(v_reset=v_reset, step_mode="m")
    node.v_threshold = torch.nn.Parameter(torch.tensor([[0.25], [0.5], [1.0]]))
    node.w = torch.nn.Parameter(torch.zeros(3, 1))
    node, fast = with_twin(node.to(real_device))
    assert acceleration_report(fast)[0].replaced
    assert_same(node, fast, 2 * eighths(4, 2, 3, 5, device=real_device))


def test_integers_as_constants():
    node, fast = with_twin(neuron.LIFNode(step_mode="m"))
    node.v_threshold, node.tau, node.v_reset = 2.0, 4.0, -1.0
    fast.v_threshold, fast.tau, fast.v_reset = 2, 4, -1
    assert acceleration_report(fast)[0].replaced
    assert_same(node, fast, 8 * eighths(4, 3, 5))


def test_potentials_stay_out_of_checkpoints_and_follow_the_module():
    node, fast = with_twin(neuron.ParametricLIFNode(step_mode="m", store_v_seq=True))
    fast(torch.randn(2, 3, requires_grad=True))
    assert fast.state_dict().keys() == node.state_dict().keys()
    assert torch.equal(copy.deepcopy(fast).v, fast.v)
    fast.detach()
    fast.to("meta")
    assert fast.v.is_meta
    assert fast.v_seq.is_meta


def test_later_changes_take_effect():
    node, fast = with_twin(neuron.IFNode(surrogate_function=surrogate.ATan(), step_mode="m"))
    x = eighths(4, 2, 3)
    for change in (
        lambda n: setattr(n, "tau", 2.0),  # which means nothing to it
        lambda n: setattr(n, "step_mode", "s"),
        lambda n: n.set_reset_value("v", 0.5),
        lambda n: n.surrogate_function.set_spiking_mode(False),
        lambda n: setattr(n, "surrogate_function", surrogate.Erf()),
    ):
        change(node), change(fast)
        assert_same(node, fast, x)


def test_what_is_left_and_why():
    class Own(neuron.IFNode):
        def forward(self, x):
            return super().forward(2 * x)

    class Preset(neuron.LIFNode):
        def __init__(self):
            super().__init__(tau=3.0)

    patched, learned = neuron.IFNode(), neuron.IFNode()
    patched.single_step_forward = torch.relu
    learned.v_reset = torch.nn.Parameter(torch.zeros(()))
    soft = neuron.IFNode(surrogate_function=surrogate.Erf())
    model = torch.nn.Sequential(Own(), Preset(), patched, learned, soft, neuron.QIFNode())
    model, fast = with_twin(model)
    report = acceleration_report(fast)
    assert [row.replaced for row in report] == [False, True, False, False, False, False]
    for words in ("1 of 6 layers", "own dynamics", "was replaced", "single number", "Erf"):
        assert words in str(report)
    assert type(fast[0]) is Own
    x = eighths(2, 3)
    assert torch.equal(from_rest(fast, x), from_rest(model, x))
    with pytest.raises(TypeError, match=r"accelerate: expected a torch\.nn\.Module, got dict"):
        accelerate({})
