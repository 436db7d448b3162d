"""Checks of options. Each message names the option, what it must be and what it is."""

import math
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from uwdetect.errors import InputError

MAX_SIZE = 4096


def require(holds: bool, name: str, expected: str, got: object) -> None:
    if not holds:
        raise InputError(f"{name} must be {expected}, got {got!r}")


def check_size(size: int, name: str = "size") -> None:
    valid = isinstance(size, int) and 64 <= size <= MAX_SIZE and size % 32 == 0
    require(valid, name, f"a multiple of 32 from 64 to {MAX_SIZE}", size)


def check_positive(config: object, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        require(value is None or 0 < value < math.inf, name, "greater than 0", value)


def check_whole(config: object, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        require(value is None or isinstance(value, int), name, "a whole number", value)


def check_options(owner: str, config: Any, options: Iterable[str]) -> None:
    """That each of `options` is a field of the data class `config`."""
    known = [field.name for field in fields(config)]
    for option in options:
        if option not in known:
            raise InputError(f"{owner} has no option {option!r}; it has {', '.join(known)}")


def check_range(config: object, highest: float, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        expected = "0 or more" if highest == math.inf else f"from 0 to {highest}"
        require(
            value is None or (0 <= value <= highest and value < math.inf), name, expected, value
        )


def check_choice(config: object, name: str, *choices: object) -> None:
    value = getattr(config, name)
    require(value in choices, name, " or ".join(map(str, choices)), value)
