"""Numba's compiler, and the CPU instructions that the emulator needs and Python lacks.

Every integer in compiled code is an int64, because Numba turns a sum of signed and unsigned integers into a float.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from microbench.toolchain import cache

Function = TypeVar("Function", bound=Callable[..., Any])
Record = Any  # an element of a structured array, which compiled code passes by address

# Compiled code allocates nothing, so it can do without reference counts, which would triple its time.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INT64 = ir.IntType(64)


def compiled(function: Function) -> Function:
    """Compile a function when it is first called."""
    return cast(Function, numba.njit(**_OPTIONS)(function))


def internal(function: Function) -> Function:
    """Compile a function that only compiled code calls. Leaving out its Python wrapper saves much of the time."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Like `internal`, for a function that is called for every lane. LLVM inlines few of them unless told to."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def cached(function: Function) -> Function:
    """Compile a function, and keep it in Numba's cache.

    Numba only notices edits to the function's own file, so the cache entry is named after all the files beside it
    and all the emulator's.
    """
    folders = {Path(__file__).parent, Path(function.__code__.co_filename).parent}
    sources = sorted(path for folder in folders for path in folder.iterdir() if path.is_file())
    function.__qualname__ += f"_{cache.digest([cache.content_digest(path) for path in sources])[:12]}"
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # no folder is writable, which only costs time
        return compiled(function)


def is_cached(function: Any) -> bool:
    """Return whether Numba's cache holds a function that `cached` returned."""
    folder = function.stats.cache_path
    return bool(folder and any(Path(folder).glob(f"*{function.py_func.__qualname__}*.nbc")))


def _operation(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM instructions into one that compiled code can call."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(builder, *arguments)

        typed = result(*parameters), generate
        by_count = [lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed]
        return intrinsic(by_count[len(parameters) - 1])

    return define


@_operation(types.float32, types.int64)
def as_f32(builder: Any, bits: Any) -> Any:
    return builder.bitcast(builder.trunc(bits, ir.IntType(32)), ir.FloatType())


@_operation(types.float64, types.int64)
def as_f64(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, ir.DoubleType())


@_operation(types.int64, types.float32)
def f32_bits(builder: Any, value: Any) -> Any:
    return builder.zext(builder.bitcast(value, ir.IntType(32)), _INT64)


@_operation(types.int64, types.float64)
def f64_bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, _INT64)


@_operation(types.float32, types.float32, types.float32, types.float32)
def fma_f32(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fma(a, b, c)


@_operation(types.float64, types.float64, types.float64, types.float64)
def fma_f64(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fma(a, b, c)


@_operation(types.int64, types.int64, types.int64)
def shift_right(builder: Any, value: Any, count: Any) -> Any:
    """A logical shift, by fewer than 64 bits."""
    return builder.lshr(value, count)


@_operation(types.boolean, types.int64, types.int64)
def unsigned_less(builder: Any, a: Any, b: Any) -> Any:
    return builder.icmp_unsigned("<", a, b)


@_operation(types.int64, types.int64)
def count_ones(builder: Any, value: Any) -> Any:
    return builder.ctpop(value)


@_operation(types.int64, types.int64)
def lowest_bit(builder: Any, value: Any) -> Any:
    """The position of the lowest set bit, or 64 if there is none."""
    return builder.cttz(value, ir.Constant(ir.IntType(1), 0))


@_operation(types.int64, types.int64)
def highest_bit(builder: Any, value: Any) -> Any:
    """The position of the highest set bit, or -1 if there is none."""
    return builder.sub(ir.Constant(_INT64, 63), builder.ctlz(value, ir.Constant(ir.IntType(1), 0)))


@_operation(types.int64, types.int64)
def set_rounding(builder: Any, mode: Any) -> Any:
    """Set the CPU's rounding mode. No load or store moves across this, so neither does arithmetic between them."""
    nothing = ir.FunctionType(ir.VoidType(), [])
    setter = builder.module.declare_intrinsic("llvm.set.rounding", (), ir.FunctionType(ir.VoidType(), [ir.IntType(32)]))
    builder.asm(nothing, "", "~{memory}", [], side_effect=True)
    builder.call(setter, [builder.trunc(mode, ir.IntType(32))])
    builder.asm(nothing, "", "~{memory}", [], side_effect=True)
    return mode
