"""What works on the plain model gives the same answer on the accelerated one."""

import copy
import inspect
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.utils.flop_counter import FlopCounterMode

import uwkernels
from battery import eighths
from jelly import functional, layer, multi_step, neuron
from uwkernels import accelerate, acceleration_report, restore


def network(**options):
    torch.manual_seed(0)
    model = multi_step(
        layer.Conv2d(8, 16, 3), neuron.IFNode(**options), layer.MaxPool2d(2),
        layer.Conv2d(16, 16, 1), neuron.QIFNode(**options), layer.Conv2d(16, 4, 1),
    )  # fmt: skip
    for parameter in model.parameters():
        parameter.data = eighths(*parameter.shape) - 0.25
    return model


def currents(channels=8):
    torch.manual_seed(1)
    return eighths(4, 2, channels, 6, 6)


def flat(x):
    return x.view(-1).tolist()


def flops(change):
    model = change(network())
    with FlopCounterMode(display=False) as counter:
        model(currents()).sum().backward()
    return counter.get_total_flops()


def synaptic_operations(change):
    counters = pytest.importorskip("spikingjelly.activation_based.op_counter")
    counter, model = counters.SynOpCounter(), change(network())
    with torch.no_grad(), counters.DispatchCounterMode([counter]):
        model(currents())
    return counter.get_total()


def ordinary_layers(change):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), neuron.IFNode(), nn.Flatten(), nn.Linear(32, 4)
    return change(nn.Sequential(*layers))


def quantised(change):
    quantization = pytest.importorskip("torch.ao.quantization")
    aware = ordinary_layers(change)
    aware.qconfig = quantization.get_default_qat_qconfig("fbgemm")
    models = (
        quantization.prepare_qat(aware),
        quantization.quantize_dynamic(ordinary_layers(change), {nn.Linear}),
        quantization.fuse_modules(ordinary_layers(change).eval(), ["0", "1"]),
    )
    return [type(module) for model in models for module in model.modules()]


def neuromorphic_graph(change):
    pytest.importorskip("nirtorch")
    exchange = pytest.importorskip("spikingjelly.activation_based.nir_exchange")
    torch.manual_seed(0)
    layers = (
        layer.Conv2d(3, 4, 3),
        neuron.LIFNode(),
        nn.Flatten(),
        nn.Linear(16, 2),
        neuron.IFNode(),
    )
    graph = exchange.export_to_nir(change(nn.Sequential(*layers)), torch.rand(1, 3, 4, 4))
    return {name: type(node) for name, node in graph.nodes.items()}, sorted(graph.edges)


def potentials(change):
    seen = []
    for keeps_all in (False, True):
        model = change(network(store_v_seq=keeps_all))
        model(currents())
        seen += [flat(model[index].v_seq if keeps_all else model[index].v) for index in (1,)]
        seen.append(model[4].v.view(-1).shape)
    return seen


def snntorch_potentials(change):
    snn = pytest.importorskip("snntorch")
    conv = multi_step(network()[0])
    model = change(nn.Sequential(conv, nn.Flatten(0, 1), snn.Leaky(0.5, init_hidden=True)))
    model(currents())
    return flat(model[2].mem)


def forward_hooks(change):
    seen = []
    for index in range(4):
        model = change(network())
        model[index].register_forward_hook(lambda _, x, y: seen.append([flat(x[0]), flat(y)]))
        model(currents())
    model = change(network())
    with nn.modules.module.register_module_forward_pre_hook(
        lambda _, x: seen.append(x[0].view(-1).shape)
    ):
        model(currents())
    return seen


def backward_hooks(change):
    seen, model = [], change(network())
    model[1].register_full_backward_hook(lambda _, x, y: seen.append(y[0].view(-1).shape))
    model(currents()).sum().backward()
    return seen


def residual_in_place(change):
    model = change(nn.ModuleList([neuron.LIFNode(step_mode="m"), network()[3]]))
    start = currents(16).requires_grad_()
    for x in (start * 1, start.detach().clone()):
        functional.reset_net(model)
        x += model[1](model[0](x))
        x.sum().backward()
    return start.grad, model[1].weight.grad


def keyword_calls(change):
    model = ordinary_layers(change).eval()
    maps = model[1](input=model[0](input=torch.ones(1, 3, 4, 4)))
    return model[2](x=maps), network()[0](x=currents()), model(input=torch.ones(1, 3, 4, 4))


def what_tools_inspect(change):
    """`torch.cuda.make_graphed_callables`, for one, refuses a module that has a hook."""
    return [
        (type(m), len(m._forward_hooks), len(m._forward_pre_hooks), inspect.signature(m.forward))
        for m in change(network()).modules()
    ]


def replicas(change):
    """As `DataParallel` makes them."""
    replica = change(network())[0]._replicate_for_data_parallel()
    replica.weight, replica.bias = torch.ones(16, 8, 3, 3), None
    return replica(currents())


def pruned_and_parametrized(change):
    model = change(network())
    prune.l1_unstructured(model[0], "weight", 0.5)
    parametrize.register_parametrization(model[3], "weight", nn.ReLU())
    twin = copy.deepcopy(model[3])
    twin.parametrizations.weight.original.data.zero_()
    return model[:4](currents()), twin(currents(16))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "use",
    [
        *(flops, synaptic_operations, quantised, neuromorphic_graph, potentials),
        *(snntorch_potentials, forward_hooks, backward_hooks, what_tools_inspect),
    ],
)
def test_same_facts(use):
    expected = use(lambda model: model)
    assert expected and use(accelerate) == expected


@pytest.mark.parametrize(
    "use", [residual_in_place, keyword_calls, replicas, pruned_and_parametrized]
)
def test_same_values(use):
    torch.testing.assert_close(use(accelerate), use(lambda model: model), rtol=1e-4, atol=1e-4)


def test_restore_leaves_no_trace():
    model = accelerate(network())
    with torch.no_grad():
        expected = model(currents())
    assert restore(model) is model and not any(row.replaced for row in acceleration_report(model))
    assert b"uwkernels" not in pickle.dumps(model) and model[1].v.is_contiguous()
    functional.reset_net(model)
    torch.testing.assert_close(model(currents()), expected)
    with pytest.raises(TypeError, match=r"restore: expected a torch\.nn\.Module"):
        restore(None)


@pytest.mark.parametrize("part", ["norm", "neuron"])
def test_norm_fire_runs_its_parts_own_code(part):
    both = uwkernels.nn.NormFire(uwkernels.nn.SeBN(8, 4), uwkernels.nn.IF()).eval()

    class Doubling(type(getattr(both, part))):
        def forward(self, x):
            return super().forward(2 * x)

    getattr(both, part).__class__ = Doubling
    assert torch.equal(both(currents()), both.neuron(both.norm(currents())))


def test_the_published_wavelet_argument():
    assert uwkernels.nn.WTConv2d(4, 4, 5, 1, True, 2, "db1").wt_levels == 2
    with pytest.raises(ValueError, match="the only wavelet, got 'db2'"):
        uwkernels.nn.WTConv2d(4, 4, wt_type="db2")
