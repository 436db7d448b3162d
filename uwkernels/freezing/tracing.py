"""From a model to a graph of layers, and helpers for editing that graph.

Tracing stops at layers, so the shape checks inside them cannot stop it, and the graph holds no
sizes.
"""

from collections.abc import Callable, Container
from typing import Any

from torch import Tensor, fx, nn

from uwkernels import ops
from uwkernels.accelerating.recognising import origin
from uwkernels.accelerating.wavelet import is_wavelet_conv
from uwkernels.freezing.folding import is_norm
from uwkernels.freezing.state import keeps_state, rest, state_names, stateful_modules
from uwkernels.nn import PerStep
from uwkernels.nn.hooks import has_hooks


def simplify(module: nn.Module) -> nn.Module:
    """Replace, in place, each module that offers `simplified()` with what that returns."""
    if hasattr(type(module), "simplified") and not has_hooks(module):
        module = module.simplified()  # type: ignore[operator]
    for name, child in module._modules.items():
        if child is not None:
            module._modules[name] = simplify(child)
    return module


class _Tracer(fx.Tracer):
    def __init__(self, opaque: Container[nn.Module] = ()) -> None:
        super().__init__(autowrap_modules=(ops,))  # type: ignore[arg-type]
        self.opaque = opaque
        self.entered: list[nn.Module] = []
        self.state: dict[tuple[nn.Module, str], Any] = {}  # what each potential should be by now
        self.sets_state = False

    def trace(self, root: Any, concrete_args: Any = None) -> fx.Graph:
        self.state = {place: getattr(*place) for place in _places(root)}
        try:
            return super().trace(root, concrete_args)
        finally:
            rest(stateful_modules(root))

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return (
            module in self.opaque
            or isinstance(module, PerStep)
            or is_wavelet_conv(module)
            or origin(module) == "spikingjelly.SeqToANNContainer"
            or is_norm(module)
            or has_hooks(module)
            or keeps_state(module)
            or next(module.children(), None) is None
            or super().is_leaf_module(module, name)
        )

    def call_module(
        self, module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        self.entered.append(module)
        result = super().call_module(module, forward, args, kwargs)
        self.entered.pop()
        if self.state and self.is_leaf_module(module, ""):
            for place in _places(module):
                self.sets_state |= getattr(*place) is not self.state[place]
                self.state[place] = self.create_proxy("call_function", _potential, (), {})
                setattr(*place, self.state[place])
        return result


def _places(model: nn.Module) -> list[tuple[nn.Module, str]]:
    return [(module, name) for module in model.modules() for name in state_names(module)]


def _potential() -> None:
    """Stands in the graph for what a neuron keeps, to show whether the model reads it."""


def trace(model: nn.Module, whole: bool = False) -> fx.GraphModule:
    """A module that cannot be traced, say because it branches on values, stays one node.

    So does the model if `whole`, or if it reads or sets potentials, which a graph would miss.
    """
    root = nn.Sequential(model)
    opaque = {model} if whole else set()
    while True:
        tracer = _Tracer(opaque)
        try:
            graph = tracer.trace(root)
        except Exception:
            untraced = [module for module in tracer.entered if module not in opaque]
            if not untraced:
                raise
            opaque.add(untraced[-1])
            continue
        potentials = graph.find_nodes(op="call_function", target=_potential)
        if tracer.sets_state or any(node.users for node in potentials):
            return trace(model, whole=True)
        for node in potentials:
            graph.erase_node(node)
        return fx.GraphModule(root, graph)


class _Observer(fx.Interpreter):
    def run_node(self, node: fx.Node) -> Any:
        before = {n: x._version for n, x in self.env.items() if isinstance(x, Tensor)}
        result = super().run_node(node)
        for other, version in before.items():
            if self.env[other]._version != version:
                other.meta["changed"] = True
        if isinstance(result, Tensor):
            node.meta["shape"] = result.shape
        return result


def observe(graph: fx.GraphModule, example: Tensor) -> None:
    """Note each tensor's shape, and whether something later changes it in place."""
    observer = _Observer(graph)
    observer.extra_traceback = False
    observer.run(example)


def layer(node: Any, *kinds: type) -> Any:
    """The module that `node` calls, if it is exactly of one of these kinds, or none is given."""
    if not isinstance(node, fx.Node) or node.op != "call_module":
        return None
    module = node.graph.owning_module.get_submodule(str(node.target))  # type: ignore[union-attr]
    fits = not kinds or type(module) in kinds
    return module if fits and not has_hooks(module) and not node.kwargs else None


def calls(node: Any, *targets: Any) -> bool:
    """Whether `node` calls one of these functions, or a method of one of these names."""
    kinds = ("call_function", "call_method")
    return isinstance(node, fx.Node) and node.op in kinds and node.target in targets


def is_private(node: Any) -> bool:
    """Whether one node alone reads this value, so that it can vanish into that node."""
    return isinstance(node, fx.Node) and len(node.users) == 1


def replace(nodes: list[fx.Node], module: nn.Module, *inputs: Any) -> fx.Node:
    """Put one call of `module` in the place of a chain of nodes, given last to first."""
    graph = nodes[0].graph
    name = f"{nodes[0].name}_fused"
    graph.owning_module.add_submodule(name, module)  # type: ignore[union-attr]
    with graph.inserting_before(nodes[0]):
        fused = graph.call_module(name, inputs)
    nodes[0].replace_all_uses_with(fused, propagate_meta=True)
    for node in nodes:
        graph.erase_node(node)
    return fused
