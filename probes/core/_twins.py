"""What NumPy lacks for a host twin of each instruction. The last axis is the lanes of a warp."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._form import LANES, Array

LANE = np.arange(LANES, dtype=np.uint32)


def wide(x: Array) -> Array:
    """In a type that holds a product of two."""
    if x.dtype.kind in "iu":
        return x.astype(f"{x.dtype.kind}8")
    return x.astype(np.longdouble if x.itemsize == 8 else np.float64)


def rounded(exact: Array, dtype: Any, mode: str = "rn") -> Array:
    near = exact.astype(dtype)
    if mode == "rn":
        return near
    towards = {"rz": 0, "rm": -np.inf, "rp": np.inf}[mode]
    overshot = np.abs(near) > np.abs(exact) if mode == "rz" else near > exact if mode == "rm" else near < exact
    return np.where(overshot, np.nextafter(near, np.array(towards, dtype)), near)


def fma(x: Array, a: Any, b: Any, mode: str = "rn") -> Array:
    return rounded(wide(x) * a + b, x.dtype, mode)


def applied(function: Callable[[Array], Array], x: Array) -> Array:
    return function(x.astype(np.float64)).astype(x.dtype)


def high(x: Array, a: Array) -> Array:
    """The upper half of a product."""
    if x.itemsize < 8:
        return np.asarray(wide(x) * a >> 8 * x.itemsize).astype(x.dtype)
    x0, x1, a0, a1 = x & 0xFFFFFFFF, x >> 32, a & 0xFFFFFFFF, a >> 32
    middle = x1 * a0 + (x0 * a0 >> 32)
    return np.asarray(x1 * a1 + (middle >> 32) + (x0 * a1 + (middle & 0xFFFFFFFF) >> 32))


def saturated(exact: Array, dtype: Any) -> Array:
    return np.asarray(np.clip(exact, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype))


def dot(x: Array, a: Array, b: Array, part: str) -> Array:
    """`dp4a` for parts of one byte, and `dp2a.lo` for parts of two."""
    left = x.view(part).reshape(*x.shape, -1).astype(np.int64)
    right = a.view(f"{part[0]}1").reshape(*a.shape, 4)[..., : left.shape[-1]]
    return np.asarray((np.einsum("...i,...i", left, right) + b).astype(x.dtype))


def bit_length(x: Array) -> Array:
    return np.asarray(np.frexp(x.astype(np.float64))[1].astype(x.dtype))


_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


def reversed_bits(x: Array) -> Array:
    return np.asarray(_REVERSED_BYTES[x.view(np.uint8)].view(x.dtype).byteswap())


def joined(low: Array, upper: Array) -> Array:
    return np.asarray(upper.astype(np.uint64) << 32 | low)


def permuted(x: Array, y: Array, selector: int) -> Array:
    both = joined(x, y).view(np.uint8).reshape(*x.shape, 8)
    return np.ascontiguousarray(both[..., [selector >> shift & 7 for shift in (0, 4, 8, 12)]]).view(x.dtype)[..., 0]


def everywhere(x: Array, value: Array) -> Array:
    """One value for each warp, in all of its lanes."""
    return np.repeat(value.astype(x.dtype)[..., None], LANES, -1)


def mask(truths: Array) -> Array:
    return np.packbits(truths, axis=-1, bitorder="little").view(np.uint32)[..., 0]


def upper_word(x: Array) -> Array:
    return (x.view(np.uint64) >> 32).astype(np.uint32)


def narrowed(x: Array, dtype: Any, mode: str = "rn") -> Array:
    """FP32 to the bits of a 16-bit type, in a 32-bit word."""
    return rounded(x, dtype, mode).view(np.uint16).astype(np.uint32)
