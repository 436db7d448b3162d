"""Arithmetic on sizes. Triton has the same, at several microseconds a call."""


def ceil_div(n: int, divisor: int) -> int:
    return -(-n // divisor)


def round_up(n: int, multiple: int) -> int:
    return ceil_div(n, multiple) * multiple


def next_power_of_2(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()
