"""How the reader is compiled, and the few machine operations that it is made of.

Compiled code works on addresses, and nothing checks them for it. So bytes of the file are read only after
`cursor.need` has made room, and bytes of a packed value only after a comparison with its end. Every buffer has SLACK
spare bytes, so that a header or a whole word may be read before that comparison.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from keywatch import home
from scans.analysis import shapes

F = TypeVar("F", bound=Callable[..., Any])
SLACK = 64
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_WORD, _BYTE = ir.IntType(64), ir.IntType(8)
_SOURCES = [*sorted(Path(__file__).parent.glob("*.py")), Path(shapes.__file__)]
_SOURCE_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()


class Corrupt(Exception):
    """Raised by compiled code with the cause. The reader adds the file and the offset."""


def compiled(function: F) -> F:
    """For a function that only compiled code calls."""
    return cast(F, register_jitable(**_OPTIONS)(function))


def entry_point(function: F) -> F:
    """For a function that Python calls. It releases the GIL."""
    # Numba would notice a change only in the function's own file. The name of its cache entry covers the others.
    function.__qualname__ += f"_{_SOURCE_DIGEST[:16]}"
    compile_once = numba.njit(cache=True, nogil=True, **_OPTIONS)
    try:
        return cast(F, compile_once(function))
    except RuntimeError:
        # Neither the installation nor the user's cache folder can be written to.
        numba.config.CACHE_DIR = str(home.folder("compiled"))  # type: ignore[attr-defined]
        return cast(F, compile_once(function))


def _operation(arity: int, emit: Callable[..., Any]) -> Callable[..., int]:
    """An inline operation on 64-bit integers. `emit` takes LLVM's builder and the arguments."""
    signature = types.int64(*[types.int64] * arity)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *arguments)

    typings = (lambda context, a: (signature, generate), lambda context, a, b: (signature, generate))
    return cast(Callable[..., int], intrinsic(typings[arity - 1]))


def _load(bits: int, *, signed: bool = False) -> Callable[[int], int]:
    """Little-endian, as is every machine that Numba supports."""

    def emit(builder: Any, address: Any) -> Any:
        value = builder.load(builder.inttoptr(address, ir.IntType(bits).as_pointer()), align=1)
        return (builder.sext if signed else builder.zext)(value, _WORD)

    return _operation(1, emit)


def _store(bits: int) -> Callable[[int, int], int]:
    def emit(builder: Any, address: Any, value: Any) -> Any:
        kind = ir.IntType(bits)
        builder.store(builder.trunc(value, kind), builder.inttoptr(address, kind.as_pointer()), align=1)
        return value

    return _operation(2, emit)


def _call(builder: Any, address: Any, argument: Any) -> Any:
    return builder.call(builder.inttoptr(address, ir.FunctionType(_WORD, [_WORD]).as_pointer()), [argument])


u8, u16, u32, i64 = _load(8), _load(16), _load(32), _load(64)
i8, i16, i32 = (_load(bits, signed=True) for bits in (8, 16, 32))
put8, put64 = _store(8), _store(64)
swap_bytes = _operation(1, lambda builder, value: builder.bswap(value))
bit_length = _operation(1, lambda builder, value: builder.sub(_WORD(64), builder.ctlz(value, ir.IntType(1)(0))))
call_back = _operation(2, _call)


@compiled
def copy(to: int, source: int, count: int) -> None:
    """In whole words, so it runs over by up to 16 bytes."""
    put64(to, i64(source))
    put64(to + 8, i64(source + 8))
    done = 16
    while done < count:
        put64(to + done, i64(source + done))
        done += 8


@compiled
def digit_count(number: int) -> int:
    """Characters of the number in decimal, with its sign."""
    count = 1 + (number < 0)
    number = number if number >= 0 else -(number + 1) + (number != -(2**63))
    while number >= 10:
        number //= 10
        count += 1
    return count
