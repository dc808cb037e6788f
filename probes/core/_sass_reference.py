"""The CPU reference for SASS sequences. It computes, bit for bit, what they give when every hazard is guarded."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import assembly

Array = NDArray[Any]


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return the rounded sum and its exact rounding error."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _sum_to_odd(a: Array, b: Array) -> Array:
    """Return the sum rounded to odd. Rounding that again to fewer bits gives the same as rounding the exact sum."""
    total, error = _two_sum(a, b)
    nudged = (error != 0) & np.isfinite(total) & (total.view(np.uint64) % 2 == 0)
    return np.where(nudged, np.nextafter(total, np.copysign(np.inf, error)), total)


def _split(value: Array) -> tuple[Array, Array]:
    """Split a double into two halves whose products are exact."""
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    """Return a * b + c with one rounding. Doubles use Boldo and Melquiond's method, which must not overflow."""
    if a.dtype != np.float64:
        return _sum_to_odd(a.astype(float) * b.astype(float), c.astype(float)).astype(a.dtype)
    a_high, a_low = _split(a)
    b_high, b_low = _split(b)
    product = a * b
    product_error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, total_error = _two_sum(c, product)
    return np.asarray(total + _sum_to_odd(total_error, product_error))


def _funnel_shift(low: Array, shift: Array, high: Array) -> Array:
    both = high.astype(np.uint64) << 32 | low
    return np.asarray((both << (shift % 32)) >> 32).astype(np.uint32)


OPERATIONS: dict[str, tuple[Any, Callable[..., Array]]] = {
    "FADD": (np.float32, np.add),
    "FMUL": (np.float32, np.multiply),
    "FFMA": (np.float32, fused_multiply_add),
    "FMNMX": (np.float32, np.fmin),
    "IMAD": (np.uint32, lambda a, b, c: a * b + c),
    "IADD3": (np.uint32, lambda a, b, c: a + b + c),
    "LOP3": (np.uint32, lambda a, b, c: a ^ b ^ c),
    "SHF": (np.uint32, _funnel_shift),
    "MOV": (np.uint32, np.copy),
    "POPC": (np.uint32, lambda a: np.bitwise_count(a).astype(np.uint32)),
    "HADD2": (np.float16, np.add),
    "HFMA2": (np.float16, fused_multiply_add),
    "DADD": (np.float64, np.add),
    "DMUL": (np.float64, np.multiply),
    "DFMA": (np.float64, fused_multiply_add),
}


def execute(statements: Sequence[assembly.Statement], registers: Array, memory: Array, rounds: int) -> Array:
    """Return the registers after some rounds of the sequence. A clock read leaves its register unchanged."""
    state = registers.copy()
    with np.errstate(all="ignore"):
        for statement in list(statements) * rounds:
            if statement.opcode in assembly.LOADS:
                state[statement.destination] = memory
            elif statement.opcode in OPERATIONS:
                dtype, operation = OPERATIONS[statement.opcode]
                operands = [state[source.register :][: statement.form.width] for source in statement.sources]
                result = operation(*(np.stack(list(words), -1).view(dtype) for words in operands))
                state[statement.written] = np.moveaxis(_with_canonical_nan(result).view(np.uint32), -1, 0)
    return state


def _with_canonical_nan(result: Array) -> Array:
    if result.dtype not in (np.float16, np.float32):
        return result
    bits = result.view(f"u{result.itemsize}")
    return np.where(np.isnan(result), np.iinfo(bits.dtype).max >> 1, bits).astype(bits.dtype)
