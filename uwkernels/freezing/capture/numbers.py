"""The numbers that a model gets when it asks for a size, or for a tensor's one element.

They compute like ints and floats, and build a formula as they go. Whenever Python needs a true
number or a decision, the program is made to expect the same.
"""

from collections.abc import Callable
from typing import Any

import torch

from uwkernels.freezing.program.sizes import Formula, apply, example_of

# Takes a formula whose present value the model has come to rely on.
Rely = Callable[[Formula], None]


class _Tracked:
    def __init__(self, formula: Formula, rely: Rely) -> None:
        self.formula, self.rely = formula, rely

    def _decided(self, op: str, *args: Any) -> Any:
        result = apply(op, *map(formula_of, args))
        if isinstance(result, Formula):
            self.rely(result)
        return example_of(result)

    def _fixed(self) -> Any:
        self.rely(self.formula)
        return self.formula.example

    def __bool__(self) -> bool:
        return not self._decided("eq", self, 0)

    def __int__(self) -> int:
        return int(self._fixed())

    def __float__(self) -> float:
        return float(self._fixed())

    def __hash__(self) -> int:
        # As a key, it could stay in a cache that the live model reads later.
        raise TypeError("unhashable type: a size that freeze is following")

    def __format__(self, spec: str) -> str:
        return format(self._fixed(), spec)

    def __repr__(self) -> str:
        return repr(self._fixed())

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def __pos__(self) -> Any:
        return self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other  # type: ignore[operator]


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float)


def _arithmetic(op: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: _Tracked, *others: Any) -> Any:
        if not all(map(_is_number, others)):
            return NotImplemented
        args = [formula_of(x) for x in ((*others, self) if reflected else (self, *others))]
        result = apply(op, *args)
        if (
            op == "pow"
            and all(type(example_of(x)) is int for x in args)
            and example_of(args[1]) >= 0
        ):
            result = apply("round", result)
        return tracked(result, self.rely)

    return method


def _comparison(op: str, reflected: bool = False, negated: bool = False) -> Callable[..., Any]:
    def method(self: _Tracked, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        if op == "eq" and formula_of(other) == self.formula and not self.formula.is_data:
            return not negated
        return negated != self._decided(op, *((other, self) if reflected else (self, other)))

    return method


for _op in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(_Tracked, f"__{_op}__", _arithmetic(_op))
    setattr(_Tracked, f"__r{_op}__", _arithmetic(_op, reflected=True))
for _op in ("neg", "abs", "floor", "ceil", "trunc", "round"):
    setattr(_Tracked, f"__{_op}__", _arithmetic(_op))
for _name, _method in {
    "eq": _comparison("eq"),
    "ne": _comparison("eq", negated=True),
    "lt": _comparison("lt"),
    "le": _comparison("le"),
    "gt": _comparison("lt", reflected=True),
    "ge": _comparison("le", reflected=True),
}.items():
    setattr(_Tracked, f"__{_name}__", _method)


# PyTorch's functions accept these two bases as sizes and scalars without taking their values.
# `__class__` makes `isinstance(size, int)` true, as it is for the model itself.
class _TrackedInt(_Tracked, torch.SymInt):  # type: ignore[misc]
    __class__ = int  # type: ignore[assignment]

    def __index__(self) -> int:
        return int(self._fixed())


class _TrackedFloat(_Tracked, torch.SymFloat):  # type: ignore[misc]
    __class__ = float  # type: ignore[assignment]


def tracked(number: Any, rely: Rely) -> Any:
    if not isinstance(number, Formula):
        return number
    return (_TrackedInt if type(number.example) is int else _TrackedFloat)(number, rely)


def is_tracked(x: Any) -> bool:
    return isinstance(x, _Tracked)


def formula_of(x: Any) -> Any:
    return x.formula if isinstance(x, _Tracked) else x
