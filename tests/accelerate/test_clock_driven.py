"""SpikingJelly's older `clock_driven` neurons. .ci/run installs a version that has them."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from battery import assert_near, eighths
from programs import assert_all_fused, assert_equal
from uwkernels import accelerate, acceleration_report, freeze

neuron = pytest.importorskip("spikingjelly.clock_driven.neuron")
surrogate = pytest.importorskip("spikingjelly.clock_driven.surrogate")


def results(node, x, in_steps):
    """The second call starts from the first's potential."""
    node.reset()
    leaf = x.detach().requires_grad_()
    outputs = [*(node(part) for part in (leaf.chunk(2) if in_steps else leaf)), node.v]
    outputs += [node.v_seq] if in_steps else []
    loss = sum((y * y.detach().sin()).sum() + y.sum() for y in outputs)
    return outputs, torch.autograd.grad(loss, [leaf, *node.parameters()])


@pytest.mark.parametrize("kind", ["IFNode", "LIFNode", "ParametricLIFNode"])
@pytest.mark.parametrize("in_steps", [False, True])
@given(
    v_reset=st.sampled_from([None, 0.0, -0.25]), decay_input=st.booleans(),
    tau=st.sampled_from([2.0, 3.3]),
    detach_reset=st.booleans(), function=st.sampled_from([surrogate.Sigmoid(), surrogate.ATan()]),
)  # fmt: skip
def test_every_option(kind, in_steps, v_reset, decay_input, tau, detach_reset, function):
    leak = () if kind == "IFNode" else (tau, decay_input)
    node = getattr(neuron, "MultiStep" * in_steps + kind)(
        *leak, 0.5, v_reset, function, detach_reset
    )
    fast, x = accelerate(copy.deepcopy(node)), 2 * torch.randn(4, 2, 3, 50)
    assert acceleration_report(fast)[0].replaced
    (values, grads), (expected, expected_grads) = (results(n, x, in_steps) for n in (fast, node))
    assert_equal(values, expected)
    for pair in zip(grads, expected_grads, strict=True):
        assert_near(*pair)


class Tokens(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (neuron.MultiStepLIFNode(v_threshold=0.25) for _ in range(2))
        self.conv, self.norm = torch.nn.Conv1d(6, 8, 1), torch.nn.BatchNorm1d(8, eps=2**-10)
        self.norm.running_var.fill_(1 - self.norm.eps)
        self.conv.weight.data, self.conv.bias.data = eighths(8, 6, 1), eighths(8)

    def forward(self, x):
        currents = self.norm(self.conv(self.first(x).flatten(0, 1)))
        return self.second(currents.reshape(*x.shape[:2], 8, -1).contiguous())


def test_they_fuse_and_keep_their_potentials_viewable():
    model, x = Tokens().eval(), eighths(4, 2, 6, 9)
    fast, expected = accelerate(copy.deepcopy(model)), model(x)
    assert_equal(fast(x), expected)
    assert_equal(fast.second.v_seq.view(-1), model.second.v_seq.view(-1))
    frozen = freeze(fast, x)
    assert_all_fused(frozen)
    assert_equal(frozen(x), expected)
