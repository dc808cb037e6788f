"""Helpers for the CPU references of the PTX forms, where NumPy has no equivalent. The last axis is a warp's lanes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._form import LANES, Array

LANE = np.arange(LANES, dtype=np.uint32)


def widened(x: Array) -> Array:
    """Convert to a type that can hold the product of two such values."""
    if x.dtype.kind in "iu":
        return x.astype(f"{x.dtype.kind}8")
    return x.astype(np.longdouble if x.itemsize == 8 else np.float64)


def rounded(exact: Array, dtype: Any, mode: str = "rn") -> Array:
    """Round to `dtype` in a PTX rounding mode: rn, rz, rm or rp."""
    nearest = exact.astype(dtype)
    if mode == "rn":
        return nearest
    if mode == "rz":
        towards, overshot = 0.0, np.abs(nearest) > np.abs(exact)
    elif mode == "rm":
        towards, overshot = -np.inf, nearest > exact
    else:
        towards, overshot = np.inf, nearest < exact
    return np.where(overshot, np.nextafter(nearest, np.array(towards, dtype)), nearest)


def fma(x: Array, a: Any, b: Any, mode: str = "rn") -> Array:
    return rounded(widened(x) * a + b, x.dtype, mode)


def via_fp64(function: Callable[[Array], Array], x: Array) -> Array:
    return function(x.astype(np.float64)).astype(x.dtype)


def mul_hi(x: Array, a: Array) -> Array:
    """Return the upper half of a product."""
    if x.itemsize < 8:
        return np.asarray(widened(x) * a >> 8 * x.itemsize).astype(x.dtype)
    x0, x1 = x & 0xFFFFFFFF, x >> 32
    a0, a1 = a & 0xFFFFFFFF, a >> 32
    middle = x1 * a0 + (x0 * a0 >> 32)
    return np.asarray(x1 * a1 + (middle >> 32) + (x0 * a1 + (middle & 0xFFFFFFFF) >> 32))


def saturated(exact: Array, dtype: Any) -> Array:
    return np.asarray(np.clip(exact, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype))


def dot(x: Array, a: Array, b: Array, part: str) -> Array:
    """Compute `dp4a` if `part` is a one-byte type, and `dp2a.lo` if it is a two-byte type."""
    left = x.view(part).reshape(*x.shape, -1).astype(np.int64)
    right = a.view(f"{part[0]}1").reshape(*a.shape, 4)[..., : left.shape[-1]]
    return np.asarray((np.einsum("...i,...i", left, right) + b).astype(x.dtype))


def bit_length(x: Array) -> Array:
    return np.asarray(np.frexp(x.astype(np.float64))[1].astype(x.dtype))


_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


def reversed_bits(x: Array) -> Array:
    return np.asarray(_REVERSED_BYTES[x.view(np.uint8)].view(x.dtype).byteswap())


def join_words(low: Array, upper: Array) -> Array:
    return np.asarray(upper.astype(np.uint64) << 32 | low)


def prmt(x: Array, y: Array, selector: int) -> Array:
    both = join_words(x, y).view(np.uint8).reshape(*x.shape, 8)
    return np.ascontiguousarray(both[..., [selector >> shift & 7 for shift in (0, 4, 8, 12)]]).view(x.dtype)[..., 0]


def broadcast(x: Array, value: Array) -> Array:
    """Copy each warp's value to all of its lanes."""
    return np.repeat(value.astype(x.dtype)[..., None], LANES, -1)


def ballot(predicates: Array) -> Array:
    return np.packbits(predicates, axis=-1, bitorder="little").view(np.uint32)[..., 0]


def upper_word(x: Array) -> Array:
    return (x.view(np.uint64) >> 32).astype(np.uint32)


def narrowed_bits(x: Array, dtype: Any) -> Array:
    """Round FP32 to a 16-bit type, and return its bits in a 32-bit word."""
    return rounded(x, dtype).view(np.uint16).astype(np.uint32)
