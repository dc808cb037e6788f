"""What a sequence computes when every instruction sees the results of those before it, bit for bit."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import assembly

Array = NDArray[Any]


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _sum_to_odd(a: Array, b: Array) -> Array:
    """Rounded to odd, which a second rounding to fewer bits cannot tell from the exact sum."""
    total, error = _two_sum(a, b)
    nudged = (error != 0) & np.isfinite(total) & (total.view(np.uint64) % 2 == 0)
    return np.where(nudged, np.nextafter(total, np.copysign(np.inf, error)), total)


def _halves(value: Array) -> tuple[Array, Array]:
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def fused(a: Array, b: Array, c: Array) -> Array:
    """a * b + c with one rounding. For doubles by the method of Boldo and Melquiond, short of overflow."""
    if a.dtype != np.float64:
        return _sum_to_odd(a.astype(float) * b.astype(float), c.astype(float)).astype(a.dtype)
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    product_error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, total_error = _two_sum(c, product)
    return np.asarray(total + _sum_to_odd(total_error, product_error))


def _funnel(low: Array, shift: Array, high: Array) -> Array:
    both = high.astype(np.uint64) << 32 | low
    return np.asarray((both << (shift % 32)) >> 32).astype(np.uint32)


OPERATIONS: dict[str, tuple[Any, Callable[..., Array]]] = {
    "FADD": (np.float32, np.add),
    "FMUL": (np.float32, np.multiply),
    "FFMA": (np.float32, fused),
    "FMNMX": (np.float32, np.fmin),
    "IMAD": (np.uint32, lambda a, b, c: a * b + c),
    "IADD3": (np.uint32, lambda a, b, c: a + b + c),
    "LOP3": (np.uint32, lambda a, b, c: a ^ b ^ c),
    "SHF": (np.uint32, _funnel),
    "MOV": (np.uint32, np.copy),
    "POPC": (np.uint32, lambda a: np.bitwise_count(a).astype(np.uint32)),
    "HADD2": (np.float16, np.add),
    "HFMA2": (np.float16, fused),
    "DADD": (np.float64, np.add),
    "DMUL": (np.float64, np.multiply),
    "DFMA": (np.float64, fused),
}


def execute(statements: Sequence[assembly.Statement], registers: Array, memory: Array, rounds: int) -> Array:
    """The registers afterwards. Those that take a clock read are left as they were."""
    state = registers.copy()
    with np.errstate(all="ignore"):
        for statement in list(statements) * rounds:
            if statement.opcode in assembly.LOADS:
                state[statement.target] = memory
            elif statement.opcode in OPERATIONS:
                dtype, operation = OPERATIONS[statement.opcode]
                spans = [state[source.register :][: statement.form.width] for source in statement.sources]
                result = operation(*(np.stack(list(span), -1).view(dtype) for span in spans))
                state[statement.written] = np.moveaxis(_with_canonical_nan(result).view(np.uint32), -1, 0)
    return state


def _with_canonical_nan(result: Array) -> Array:
    if result.dtype not in (np.float16, np.float32):
        return result
    bits = result.view(f"u{result.itemsize}")
    return np.where(np.isnan(result), np.iinfo(bits.dtype).max >> 1, bits).astype(bits.dtype)
