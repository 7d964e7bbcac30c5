"""The few machine operations that the reader is made of, and the marks for what `compiler` compiles.

Compiled code works on addresses, and nothing checks them for it. So bytes of the file are read only after
`cursor.need` has made room, and bytes of a packed value only after a comparison with its end. Every buffer has SLACK
spare bytes, so that a header or a whole word may be read before that comparison.
"""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
SLACK = 64
# Each function, and whether it is always inlined.
FUNCTIONS: dict[Callable[..., Any], bool] = {}
OPERATIONS: dict[str, Callable[..., int]] = {}


class Corrupt(Exception):
    """Raised by compiled code with the cause. The reader adds the file and the offset."""


def compiled(function: F) -> F:
    FUNCTIONS[function] = False
    return function


def inlined(function: F) -> F:
    """For what runs for every key or element."""
    FUNCTIONS[function] = True
    return function


def _operation(name: str) -> Callable[..., int]:
    def operation(first: Any, second: Any = 0) -> int:
        raise TypeError(f"{name} exists only in compiled code.")

    return OPERATIONS.setdefault(name, operation)


# Loads and stores are little-endian, as is every machine that Numba supports.
u8, u16, u32, i8, i16, i32, i64 = map(_operation, ("u8", "u16", "u32", "i8", "i16", "i32", "i64"))
put8, put64, swap_bytes, bit_length = map(_operation, ("put8", "put64", "swap_bytes", "bit_length"))
# Calls the C function at an address with one number.
call_back = _operation("call_back")
# The record that lies this many places after the given one.
row_after: Any = _operation("row_after")


@inlined
def copy(to: int, source: int, count: int) -> None:
    """In whole words, so it runs over by up to 16 bytes."""
    put64(to, i64(source))
    put64(to + 8, i64(source + 8))
    done = 16
    while done < count:
        put64(to + done, i64(source + done))
        done += 8


@inlined
def digit_count(number: int) -> int:
    """Characters of the number in decimal, with its sign."""
    count = 1 + (number < 0)
    number = number if number >= 0 else -(number + 1) + (number != -(2**63))
    while number >= 10:
        number //= 10
        count += 1
    return count
