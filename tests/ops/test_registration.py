"""The spike ops as `torch.library` sees them."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from battery import LAYOUTS, assert_near, eighths, exact_images, laid_out, random_spikes, settle
from suyolo import SUYOLO
from uwkernels import freeze, nn, ops


class Calls(TorchDispatchMode):
    """Notes the calls of our ops, forward and backward."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "uwkernels":
            self.seen.append((op, args))
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_opcheck(real_device, layout):
    x = laid_out(eighths(2, 2, 8, 5, 6, device=real_device), layout).requires_grad_()
    fire = nn.NormFire(nn.SeBN(8, 2), nn.IF(), packed=True)
    model = torch.nn.Sequential(nn.SeBN(8, 2), nn.IF(), nn.SpikeConv2d(8, 8, 3), fire).to(
        real_device
    )
    with Calls() as calls:
        _, v = ops.lif_neuron(x, x[0])
        (ops.unpack_spikes(model(x)).sum() + v.sum()).backward()
        ops.spike_denoise(laid_out(random_spikes(*x.shape, device=real_device), layout))
        freeze(model, x.detach())(x.detach())
    assert len({op for op, _ in calls.seen}) == 14

    differentiable = {
        "uwkernels::neuron": (0, 1),
        "uwkernels::normalize": (0, 1, 2),
        "uwkernels::spike_conv": (1, 2, 3),
    }
    for op, arguments in dict(calls.seen[::-1]).items():
        learning = differentiable.get(op.name(), ())
        leaves = [
            a.detach().requires_grad_(i in learning) if isinstance(a, torch.Tensor) else a
            for i, a in enumerate(arguments)
        ]
        torch.library.opcheck(op, leaves)


def test_suyolo_compiles_as_one_graph(real_device):
    x = exact_images(2, 3, 32, 32, device=real_device)
    model = settle(SUYOLO(2, 0.125, 2, denoise=False).to(real_device), x)
    results = []
    for net in (model, torch.compile(model, fullgraph=True, backend="aot_eager")):
        maps = net(x)
        results.append([*maps, *torch.autograd.grad(maps, list(model.parameters()), maps)])
    for actual, expected in zip(*results, strict=True):
        assert_near(actual, expected)
