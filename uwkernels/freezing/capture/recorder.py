"""Writing down what one real run of a model does.

The recorder sees each PyTorch function that the model calls, in this thread alone. A call whose
arguments do not depend on the inputs is only carried out, and its result becomes a constant.
"""

import itertools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from uwkernels.accelerating.survey import has_neurons
from uwkernels.freezing.capture.numbers import formula_of, is_tracked, tracked
from uwkernels.freezing.capture.shapes import infer_shape
from uwkernels.freezing.capture.spelling import respelled
from uwkernels.freezing.program.functions import OP_OF, kind_of
from uwkernels.freezing.program.sizes import Formula, apply, example_of, product
from uwkernels.freezing.program.steps import Step, Value
from uwkernels.freezing.program.trees import leaves, map_leaves
from uwkernels.freezing.runtime.operations import IN_PYTHON
from uwkernels.nn import SpikeConv2d
from uwkernels.ops import PackedSpikes

_SIZE_QUESTIONS = ("shape", "size", "numel", "nelement", "__len__")
# Their answers are the same for every call that a program accepts, or should change no result.
_HARMLESS_QUESTIONS = (
    *("dim", "ndim", "ndimension", "dtype", "device", "get_device", "layout", "element_size"),
    *("itemsize", "type", "requires_grad", "grad", "grad_fn", "stride", "storage_offset"),
    *("__repr__", "__format__", "__hash__", "_version", "result_type", "retain_grad", "names"),
)
_TRUTH_QUESTIONS = ("__bool__", "is_nonzero")
_NEEDS_STRIDES = ("as_strided", "as_strided_", "set_", "resize_", "resize_as_", "__set__")


def name_of(function: Any) -> str:
    """That of a function, a method or a property."""
    name = getattr(function, "__name__", "")
    return function.__self__.__name__ if name == "__get__" else name


class Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module, follows_sizes: bool) -> None:
        """Unless it `follows_sizes`, the program expects every size that the model reads."""
        super().__init__()
        self.steps: list[Step] = []
        self.modules: list[nn.Module] = []  # those that are running, the outermost first
        self.scope = ""  # the name of the innermost
        self.obstacles: dict[nn.Module, str] = {}  # why a module must run as it is
        # Tensors that came from nowhere, with the module that had them: constants, or else the
        # work of code that the recorder cannot see.
        self.strangers: list[tuple[nn.Module, Tensor]] = []
        self._follows_sizes, self._is_paused = follows_sizes, False
        self._values: Any = WeakIdKeyDictionary()  # from a tensor or packed spikes to its value
        self._memories: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._written_constants: dict[int, Value] = {}  # all of such a memory, by its number
        self._numbers = itertools.count()
        self._constant_memory: weakref.WeakSet[Any] = weakref.WeakSet()
        self._constants: Any = WeakIdKeyDictionary()
        self._expected: set[Formula] = set()
        for module in model.modules():
            held = leaves([module._parameters, module._buffers, *vars(module).values()])
            self._constant_memory.update(x.untyped_storage() for x in held if _is_dense(x))

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    @property
    def is_paused(self) -> bool:
        return self._is_paused

    def refuse(self, reason: str) -> None:
        """The running module cannot be recorded. The run goes on, to find any others."""
        self.obstacles.setdefault(self.modules[-1], reason)

    def rely(self, formula: Formula) -> None:
        """The model has used this number's present value."""
        if formula.is_data and not (self._may_branch() and isinstance(formula.example, bool)):
            self.refuse("it decides on the values in a tensor")
        elif formula not in self._expected:
            self._expected.add(formula)
            self.steps.append(Step("expect", (formula, formula.example), scope=self.scope))

    def _may_branch(self) -> bool:
        """Each side of a test of values needs a program, which pays only if layers are fused."""
        module = self.modules[-1]
        has_convolutions = any(isinstance(part, SpikeConv2d) for part in module.modules())
        return (
            module is self.modules[0]
            or has_convolutions
            or any(map(has_neurons, module.children()))
        )

    def forget_expectations(self, since: int) -> None:
        """Takes back those of the steps from `since` on."""
        self._expected -= {step.args[0] for step in self.steps[since:] if step.op == "expect"}
        self.steps[since:] = [step for step in self.steps[since:] if step.op != "expect"]

    def depends_on_inputs(self, leaf: Any) -> bool:
        if isinstance(leaf, PackedSpikes):
            return self.depends_on_inputs(leaf.words)
        return is_tracked(leaf) or (_is_dense(leaf) and leaf.untyped_storage() in self._memories)

    def operand(self, leaf: Any) -> Any:
        """What stands for `leaf` in the program."""
        if not isinstance(leaf, Tensor | PackedSpikes):
            return formula_of(leaf)
        if leaf in self._values:
            return self._values[leaf]
        if not self.depends_on_inputs(leaf):
            return leaf if isinstance(leaf, PackedSpikes) else self._constant(leaf)
        whole = (
            None
            if isinstance(leaf, PackedSpikes)
            else self._written_constants.get(self._memory(leaf))
        )
        if whole is None or whole.dtype != leaf.dtype:  # type: ignore[union-attr]
            self.refuse("it makes a tensor in a way that cannot be recorded")
            return leaf
        place = list(leaf.shape), list(leaf.stride()), leaf.storage_offset()  # type: ignore[union-attr]
        value = self.new_value(leaf, list(leaf.shape))
        self.steps.append(Step("view_of", (whole, *place), result=value, scope=self.scope))
        return value

    def note_strangers(self, tree: Any) -> None:
        for x in filter(_is_dense, leaves(tree)):
            if not self.depends_on_inputs(x) and x.untyped_storage() not in self._constant_memory:
                self._constant_memory.add(x.untyped_storage())
                self.strangers.append((self.modules[-1], x.detach().clone()))

    def new_value(self, x: Tensor | PackedSpikes, shape: list[Any]) -> Value:
        """From now on it stands for `x`. A size of None is read when the program runs."""
        if isinstance(x, PackedSpikes):
            value = Value()
        else:
            strides = x.stride()
            outermost_first = tuple(sorted(range(x.ndim), key=lambda dim: -strides[dim]))
            order = None if x.is_contiguous() else outermost_first
            value = Value(tuple(x.shape), x.dtype, order, self._memory(x))
        value.shape = tuple(
            Formula("size", (value, axis), actual) if size is None else size
            for axis, (size, actual) in enumerate(zip(shape, x.shape, strict=True))
        )
        self._values[x] = value
        return value

    def add(self, step: Step, result: Any) -> None:
        """Appends `step`, whose real result this is."""
        parts = leaves(result)
        values = [
            self.new_value(x, infer_shape(step, index, x.shape))
            if isinstance(x, Tensor | PackedSpikes)
            else None
            for index, x in enumerate(parts)
        ]
        step.result = values[0] if len(parts) == 1 and parts[0] is result else values
        self.steps.append(step)
        self.add_words(parts)

    def add_words(self, parts: list[Any]) -> None:
        """A model may look into packed spikes, if only for their shape."""
        for spikes in (x for x in parts if isinstance(x, PackedSpikes)):
            self.add(Step("words", (self._values[spikes],), scope=self.scope), spikes.words)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._is_paused:
            return func(*args, **kwargs or {})
        with self.paused():
            return self.call(OP_OF.get(func, "python"), func, args, kwargs or {})

    def call(self, op: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Carries out a call, and records it if it must be made again for other inputs."""
        name, given = name_of(function), leaves((args, kwargs))
        is_question = name in _HARMLESS_QUESTIONS or name.startswith("is_")
        if is_question and name not in (*_TRUTH_QUESTIONS, "type"):
            return function(*args, **kwargs)
        tensors = [x for x in given if _is_dense(x)]
        self.note_strangers(tensors)
        is_random = kind_of(op) == "random" and "dropout" not in name
        if not (is_random or op == "module" or any(map(self.depends_on_inputs, given))):
            result = function(*args, **kwargs)
            self._constant_memory.update(
                x.untyped_storage() for x in leaves(result) if _is_dense(x)
            )
            if _writes(name, kwargs):
                self._constants.clear()
            return result
        if name in _SIZE_QUESTIONS:
            return self._size(name, self.operand(args[0]), *args[1:], **kwargs)
        if _writes(name, kwargs):
            for target in leaves(kwargs.get("out", args[:1])):
                self._make_writable(target)

        operands, keywords = map_leaves(self.operand, (tuple(args), kwargs))
        step = Step(
            op, (function, *operands) if op in IN_PYTHON else operands, keywords, scope=self.scope
        )
        if any(map(is_tracked, given)):
            args, kwargs = map_leaves(lambda x: example_of(formula_of(x)), (tuple(args), kwargs))
        versions = [x._version for x in tensors]
        result = function(*args, **kwargs)
        written = [x for x, before in zip(tensors, versions, strict=True) if x._version != before]
        if not all(map(self.depends_on_inputs, written)) or name in _NEEDS_STRIDES:
            self.refuse(f"it calls {name}, whose effect cannot be recorded")
        elif tensors and torch.is_autocast_enabled(tensors[0].device.type):
            self.refuse("it turns autocast on")
        elif (
            op == "module"
            or written
            or any(isinstance(x, Tensor | PackedSpikes) for x in leaves(result))
        ):
            plain = respelled(replace(step, args=operands), name, args[0] if args else None, result)
            step = step if plain.op == op else plain
            step.writes = tuple(dict.fromkeys(map(self.operand, written)))
            self._expect_rank(step)
            self.add(step, result)
        else:
            return self._answer(name, operands, result)
        return result

    def _size(self, question: str, value: Value, dim: Any = None) -> Any:
        def number(size: Any) -> Any:
            if isinstance(size, Formula) and not self._follows_sizes:
                self.rely(size)
                return size.example
            return tracked(size, self.rely)

        if question in ("numel", "nelement"):
            return number(product(value.shape))
        if question == "__len__" or dim is not None:
            return number(value.shape[dim or 0])
        return torch.Size([number(size) for size in value.shape])

    def _answer(self, name: str, operands: Any, result: Any) -> Any:
        """For a function that turns a tensor into something else."""
        if name in (*_TRUTH_QUESTIONS, "item"):
            value = Value()
            self.steps.append(Step("number", operands[:1], result=value, scope=self.scope))
            number = Formula("number", (value,), result)
            if (
                name == "item"
                and type(result) in (int, float)
                and self._follows_sizes
                and self._may_branch()
            ):
                return tracked(number, self.rely)
            self.rely(number if name == "item" else Formula("eq", (number, 0), not result))
        elif result is not NotImplemented and not (name == "type" and isinstance(result, str)):
            self.refuse(f"it takes values out of a tensor, with {name.strip('_')}")
        return result

    def _expect_rank(self, step: Step) -> None:
        """Where a size decides how many dimensions or results there are."""
        if step.name in ("squeeze", "unbind") and step.args:
            shape, dim = (
                step.args[0].shape,
                step.argument(1, "dim", 0 if step.name == "unbind" else None),
            )
            for size in [shape[dim]] if isinstance(dim, int) and shape else shape:
                if isinstance(size, Formula):
                    self.rely(size if step.name == "unbind" else apply("eq", size, 1))

    def _memory(self, x: Tensor) -> int:
        storage = x.untyped_storage()
        if storage not in self._memories:
            self._memories[storage] = next(self._numbers)
        return self._memories[storage]

    def _constant(self, x: Tensor) -> Tensor:
        self.note_strangers(x)
        if x not in self._constants:  # a copy, since the model may yet write into it
            self._constants[x] = x.detach() if isinstance(x, nn.Parameter) else x.detach().clone()
        return self._constants[x]

    def _make_writable(self, target: Any) -> None:
        """A constant that the inputs are written into must be made anew in each call."""
        if _is_dense(target) and not self.depends_on_inputs(target):
            whole = target.new_empty(0).set_(target.untyped_storage())
            start, value = whole.clone(), self.new_value(whole, list(whole.shape))
            self.steps.append(Step("Tensor.clone", (start,), result=value, scope=self.scope))
            self._written_constants[self._memory(whole)] = value


def _is_dense(x: Any) -> bool:
    return isinstance(x, Tensor) and x.layout == torch.strided


def _writes(name: str, kwargs: dict[str, Any]) -> bool:
    is_operator = name == "__setitem__" or (
        name.startswith("__i") and name not in ("__invert__", "__int__", "__index__", "__iter__")
    )
    is_method = name.endswith("_") and not name.endswith("__")
    return is_operator or is_method or kwargs.get("out") is not None or bool(kwargs.get("inplace"))
