"""Accelerated models, and our own modules, go wherever PyTorch's built-in layers go."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils.checkpoint import checkpoint

import uwkernels
from battery import assert_near, eighths, laid_out
from jelly import layer, multi_step, neuron, settle
from uwkernels import accelerate, freeze, nn


class Sequence(torch.nn.Sequential):
    """Each call starts from rest."""

    def rest(self):
        for module in self:
            if hasattr(module, "reset"):
                module.reset()

    def forward(self, x):
        self.rest()
        return super().forward(x)


def theirs():
    # A bias before a norm has no true gradient in training, only rounding, which is no test.
    return multi_step(
        layer.Conv2d(4, 8, 3, padding=1, bias=False), layer.BatchNorm2d(8),
        neuron.LIFNode(v_threshold=0.25),
        layer.Conv2d(8, 8, 3), neuron.ParametricLIFNode(v_threshold=0.125), layer.MaxPool2d(2),
        layer.Conv2d(8, 4, 1),
    )  # fmt: skip


def ours():
    wavelet = nn.PerStep(nn.WTConv2d(8, 8, 3))
    fire = nn.NormFire(nn.SeBN(8, 2, eps=0), nn.LIF(threshold=0.125), packed=True)
    return torch.nn.Sequential(
        nn.IF(), nn.SpikeConv2d(4, 8, 3), fire, nn.SpikeConv2d(8, 8, 1), wavelet
    )


def currents(images=3, side=8, device="cpu"):
    return laid_out(eighths(2, images, 4, side, side + 2, device=device), "channels_last")


@pytest.fixture(params=[theirs, ours])
def model(request, real_device):
    net = Sequence(*settle(request.param(), currents())).to(real_device)
    for module in net.modules():  # 0.0.0.0.14's neurons have gradients only in training
        module.training = isinstance(module, neuron.BaseNode)
    return accelerate(net)


@pytest.fixture
def x(real_device):
    return currents(device=real_device)


def results(model, x, call=None):
    y = (call or model)(x)
    return [y.detach(), *torch.autograd.grad(y.square().sum(), list(model.parameters()))]


def assert_all_near(actual, expected, dtype=None):
    for a, e in zip(actual, expected, strict=True):
        assert_near(a, e, dtype)


def test_compiles_once_for_all_shapes(model, real_device):
    torch.compiler.reset()
    model.train()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    counts = []
    for images, side in ((3, 10), (5, 14)):
        x = currents(images, side, real_device)
        expected = results(model, x)
        model.rest()
        assert_all_near(results(model, x, compiled), expected)
        counts.append(counter.frame_count)
    assert counts[0] == counts[1]


def test_a_compiled_model_makes_no_layout_copies(model, x):
    nodes = []

    def note(graph, inputs):
        nodes.extend(graph.graph.nodes)
        return make_boxed_func(graph)

    torch.compiler.reset()
    y = torch.compile(model, fullgraph=True, backend=aot_autograd(fw_compiler=note))(x)
    y.backward(y.detach())
    assert y.stride(2) == 1
    assert any("backward" in node.name for node in nodes)
    copies = [node for node in nodes if node.name.startswith(("clone", "copy", "_to_copy"))]
    assert not [node for node in copies if node.meta["val"].ndim > 3]


@pytest.mark.parametrize("real_device", [torch.device("cpu")], ids=str)
def test_export(model, x):
    free = torch.export.Dim.DYNAMIC
    for net in (model, freeze(model, x)):
        program = torch.export.export(net, (x,), dynamic_shapes=({1: free},))
        other = currents(5, device=x.device)
        assert_near(program.module()(other), model(other))


def test_a_frozen_model_compiles(model, x):
    torch.compiler.reset()
    compiled = torch.compile(freeze(model, x), fullgraph=True, dynamic=True, backend="aot_eager")
    assert_near(compiled(x), model(x))


def test_autocast(model, x):
    for module in model.modules():  # so that bfloat16 holds the sums
        if isinstance(module, torch.nn.Conv2d):
            module.weight.data.mul_(8).round_().div_(8)
            module.bias = None
    with torch.autocast(x.device.type, torch.bfloat16):
        y, *grads = results(model, x)
    assert y.dtype == torch.bfloat16
    assert all(grad.dtype == torch.float32 for grad in grads)
    assert_near(y, model(x))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(model, x, reentrant):
    checkpoint(model, x.requires_grad_(), use_reentrant=reentrant).square().sum().backward()
    assert_all_near([p.grad for p in model.parameters()], results(model, x)[1:])


def test_inference_mode_then_training(model, x):
    with torch.inference_mode():
        y = model(x)
    assert torch.equal(results(model, x)[0], y)


def test_copies_pickles_and_moves_after_a_forward_pass(model, x):
    expected = results(model, x)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert uwkernels.acceleration_report(twin) == uwkernels.acceleration_report(model)
        assert_all_near(results(twin, x), expected)
    moved = results(model.to("cpu", torch.float64), x.to("cpu", torch.float64))
    assert_all_near([y.cpu() for y in expected], moved)


def test_threads(model, x):
    expected, frozen = results(model, x), freeze(model, x)
    # SpikingJelly's neurons keep potentials, so each thread needs its own copy.
    twins = [copy.deepcopy(model) for _ in range(6)]
    with ThreadPoolExecutor(3) as pool:
        for actual in pool.map(results, twins, [x] * 6):
            assert_all_near(actual, expected)
        assert_all_near(pool.map(frozen, [x] * 6), expected[:1] * 6)


def test_data_loader_workers_after_a_fork(model, x):
    model, x = model.cpu().requires_grad_(False), x.cpu()
    expected = model(x)
    loader = torch.utils.data.DataLoader(
        [x, x], None, collate_fn=model, num_workers=1, multiprocessing_context="fork", timeout=60
    )
    assert_all_near(list(loader), [expected] * 2)


def test_distributed_data_parallel(model, x, tmp_path):
    expected = results(model, x)[1:]
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        for _ in range(2):  # the second step fails if a gradient was missing in the first
            model.zero_grad()
            parallel(x).square().sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert_all_near([p.grad for p in model.parameters()], expected)


def test_double_backward_is_an_error_or_right(model, x):
    x.requires_grad_()
    with pytest.raises(RuntimeError, match="create_graph=True is not supported"):
        torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
    with uwkernels.backend("reference"):
        assert torch.autograd.grad(model(x).square().sum(), x, create_graph=True)[0].requires_grad
