"""Turns the reader's Python into an object file, with Numba. Only `native` imports this, and only if it has none."""

from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload, register_jitable

from scans.rdb import checksum, grouping, layout, machine, records

# Without Numba's runtime or wrappers, the code needs nothing of Numba to run.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_ENTRY_OPTIONS: Any = {**_OPTIONS, "no_cpython_wrapper": True}
_INLINE_OPTIONS: Any = {**_OPTIONS, "forceinline": True}
_WORD = ir.IntType(64)
_ENTRY_POINTS: dict[Any, tuple[Any, ...]] = {
    records.walk: (numba.from_dtype(layout.CURSOR), numba.from_dtype(layout.KEY), types.int64),
    grouping.count: (numba.from_dtype(grouping.COUNTER), numba.from_dtype(layout.KEY), types.int64),
    checksum.update: (types.int64,) * 3,
}
Emit = Callable[[Any, Any, Any], Any]


def object_code(target: Any) -> bytes:
    """Each entry point is exported as `keywatch_NAME`."""
    _teach_numba()
    whole = llvm.parse_assembly("")
    for function, signature in _ENTRY_POINTS.items():
        jitted: Any = numba.njit(types.int64(*signature), **_ENTRY_OPTIONS)(function)
        module = llvm.parse_assembly(jitted.inspect_llvm(signature))
        entry = module.get_function(jitted.overloads[signature].fndesc.llvm_func_name)
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration:
                symbol.linkage = "internal"
        entry.name, entry.linkage = f"keywatch_{function.__name__}", "external"
        whole.link_in(module)
    passes = llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(whole, passes)
    return bytes(target.emit_object(whole))


def _load(bits: int, *, signed: bool) -> Emit:
    def emit(builder: Any, address: Any, _: Any) -> Any:
        value = builder.load(builder.inttoptr(address, ir.IntType(bits).as_pointer()), align=1)
        return (builder.sext if signed else builder.zext)(value, _WORD)

    return emit


def _store(bits: int) -> Emit:
    def emit(builder: Any, address: Any, value: Any) -> Any:
        kind = ir.IntType(bits)
        builder.store(builder.trunc(value, kind), builder.inttoptr(address, kind.as_pointer()), align=1)
        return value

    return emit


def _call(builder: Any, address: Any, argument: Any) -> Any:
    return builder.call(builder.inttoptr(address, ir.FunctionType(_WORD, [_WORD]).as_pointer()), [argument])


_EMITTERS: dict[str, Emit] = {
    **{f"{sign}{bits}": _load(bits, signed=sign == "i") for sign in "ui" for bits in (8, 16, 32, 64)},
    "put8": _store(8),
    "put64": _store(64),
    "swap_bytes": lambda builder, value, _: builder.bswap(value),
    "bit_length": lambda builder, value, _: builder.sub(_WORD(64), builder.ctlz(value, ir.IntType(1)(0))),
    "call_back": _call,
    "row_after": lambda builder, record, places: builder.gep(record, [places]),
}


def _teach_numba() -> None:
    for name, operation in machine.OPERATIONS.items():
        _define(operation, _EMITTERS[name])
    for function, is_inlined in machine.FUNCTIONS.items():
        register_jitable(forceinline=is_inlined, **_OPTIONS)(function)


def _define(operation: Any, emit: Emit) -> None:
    def typing(context: Any, first: Any, second: Any) -> Any:
        kind = first if isinstance(first, types.Record) else types.int64
        return kind(kind, types.int64), lambda context, builder, signature, values: emit(builder, *values)

    instruction: Any = intrinsic(typing)
    define = overload(operation, jit_options=_INLINE_OPTIONS)
    define(lambda first, second=0: lambda first, second=0: instruction(first, second))
