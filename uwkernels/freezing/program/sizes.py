"""Sizes as formulas of the inputs' sizes, so that one program serves any batch and image size."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv")},
    **{name: getattr(operator, name) for name in ("mod", "neg", "abs", "eq", "lt", "le")},
    **{name: getattr(math, name) for name in ("floor", "ceil", "trunc")},
    "pow": math.pow,  # in floats, so that no stored program can ask for an endless integer
    "round": round,
    "max": max,
}


class Variable:
    """What a formula can read: one of a program's values."""

    serial: int


class Formula:
    """`op` is one of `OPERATORS`; or "size", of a value and an axis; or "number", of a value.

    Formulas that are built alike are equal, and products are built in one order.
    """

    __slots__ = ("_hash", "args", "example", "is_data", "op", "reads")

    def __init__(self, op: str, args: tuple[Any, ...], example: Any) -> None:
        self.op, self.args, self.example = op, args, example  # its value when it was captured
        inner = [arg for arg in args if isinstance(arg, Formula)]
        own = frozenset(arg for arg in args if isinstance(arg, Variable))
        self.reads: frozenset[Any] = own.union(*(arg.reads for arg in inner))
        self.is_data: bool = op == "number" or any(arg.is_data for arg in inner)
        self._hash = hash((op, args))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Formula) or self._hash != other._hash:
            return False
        same_type = type(self.example) is type(other.example)  # n * 2 is not n * 2.0
        return self is other or (same_type and (self.op, self.args) == (other.op, other.args))


Size = int | Formula


def example_of(number: Any) -> Any:
    return number.example if isinstance(number, Formula) else number


def apply(op: str, *args: Any) -> Any:
    """The simplest formula for an operator's result, or the result if it is constant."""
    examples = [example_of(arg) for arg in args]
    result = OPERATORS[op](*examples)
    if not any(isinstance(arg, Formula) for arg in args):
        return result
    if len(args) == 2 and all(type(number) is int for number in examples):
        first, second = args
        if op == "mul":
            return product(args)
        if op == "floordiv" and (exact := quotient(first, second)) is not None:
            return exact
        if op == "max" and first == second:
            return first
        if op in ("add", "sub") and type(second) is int:
            return _shifted(first, second if op == "add" else -second)
    return Formula(op, args, result)


def _shifted(size: Formula, by: int) -> Size:
    if size.op == "add" and type(size.args[1]) is int:
        size, by = size.args[0], size.args[1] + by
    return Formula("add", (size, by), size.example + by) if by else size


def _factors(size: Size) -> list[Size]:
    if isinstance(size, Formula) and size.op == "mul":
        return [factor for arg in size.args for factor in _factors(arg)]
    return [size]


def _order(factor: Formula) -> tuple[Any, ...]:
    axis = factor.args[1] if factor.op == "size" else -1
    return max(value.serial for value in factor.reads), axis, factor.op, factor.example


def product(sizes: Iterable[Size]) -> Size:
    factors = [factor for size in sizes for factor in _factors(size)]
    total: Size = math.prod(factor for factor in factors if isinstance(factor, int))
    for factor in sorted((f for f in factors if isinstance(f, Formula)), key=_order):
        example = example_of(total) * factor.example
        total = factor if total == 1 else Formula("mul", (total, factor), example)
    return total


def quotient(dividend: Size, divisor: Size) -> Size | None:
    """If the division is exact at every size."""
    above, below = _factors(dividend), _factors(divisor)
    top, bottom = (math.prod(f for f in side if isinstance(f, int)) for side in (above, below))
    left = Counter(factor for factor in above if isinstance(factor, Formula))
    left.subtract(factor for factor in below if isinstance(factor, Formula))
    if not bottom or top % bottom or any(count < 0 for count in left.values()):
        return None
    return product([top // bottom, *left.elements()])
