"""Seeded random dot products that strain a tensor core's arithmetic. They come from a generator's raw bits alone, so
a seed gives the same cases under any version of NumPy.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray

from microbench.families.tensor.formats import FORMATS, Format

from ._dots import Cases

BATCH = 1000
KINDS = (
    "narrow",
    "wide",
    "widest",
    "products cancel",
    "c cancels",
    "subnormal",
    "tiny",
    "huge",
    "mostly zero",
    "one sign",
)
_WORDS = 8  # of an operand, in one instruction


def fresh_cases(dtype: str, seed: int, first_batch: int, batches: int, instructions: int) -> Cases:
    """Case i is of the kind `KINDS[i % 10]`."""
    number = FORMATS[dtype]
    terms, cases = instructions * _WORDS * 32 // number.bits, batches * BATCH
    raw = np.random.PCG64([seed, first_batch]).random_raw((terms + 2) * cases).view(np.uint32).reshape(2, -1, cases)
    kind = {name: np.arange(cases) % len(KINDS) == index for index, name in enumerate(KINDS)}
    least, greatest = number.least_exponent, number.greatest_exponent
    bottom = least - number.fraction_bits

    # Each operand's exponents are spread evenly over a range of the case's own.
    widths = np.select([kind["wide"], kind["widest"], kind["subnormal"]], [14, min(greatest - bottom, 60), 12], 4)
    luck = raw[:, -1].astype(np.int64)
    starts = max(bottom, -60) + luck % np.maximum(1, min(greatest, 60) - max(bottom, -60) - widths + 2)
    starts[:, kind["narrow"] | kind["one sign"]] = -3
    starts[0, kind["subnormal"]] = bottom
    starts[:, kind["tiny"]] = max(bottom, -80) + luck[:, kind["tiny"]] % 14
    starts[:, kind["huge"]] = min(greatest - 3, 62) - luck[:, kind["huge"]] % 3
    a, b = (_values(number, raw[side, :terms], starts[side], widths) for side in (0, 1))

    a[:, kind["one sign"]], b[:, kind["one sign"]] = np.abs(a[:, kind["one sign"]]), np.abs(b[:, kind["one sign"]])
    a[(raw[0, :terms] & 0x1800 > 0) & kind["mostly zero"]] = 0
    # The later terms undo the earlier ones, but for one.
    half, undone = terms // 2, kind["products cancel"]
    a[half + 1 :, undone], b[half + 1 :, undone] = -a[half - 1 : 0 : -1, undone], b[half - 1 : 0 : -1, undone]

    near = starts.sum(0) + 2 * widths - 16
    c = _values(FORMATS["fp32"], raw[:1, -2], np.clip(near, -149, 103), np.full(cases, 24), raw[1:, -2])[0]
    c[kind["tiny"] & (luck[0] & 1 << 20 > 0)] *= 2.0**-110
    c[luck[1] >> 29 == 0] = 0
    exact = np.zeros(kind["c cancels"].sum())
    for left, right in zip(a[:, kind["c cancels"]], b[:, kind["c cancels"]], strict=True):
        exact += left.astype(np.float64) * right
    c[kind["c cancels"]] = -np.clip(exact, -(2.0**127), 2.0**127)
    if dtype == "tf32":  # with bits that TF32 does not use
        a.view(np.uint32)[:, kind["narrow"]] |= raw[1, :terms, :][:, kind["narrow"]] >> 3 & 0x1FFF
    return Cases(a.T, b.T, c)


def _values(
    number: Format,
    raw: NDArray[np.uint32],
    starts: NDArray[np.int64],
    widths: NDArray[np.int64],
    fractions: NDArray[np.uint32] | None = None,
) -> NDArray[np.float32]:
    """From each word's top bit a sign, from the next 15 an exponent, and from the lowest a fraction."""
    bits = number.fraction_bits
    exponents = ((raw >> 16 & 0x7FFF) * widths.astype(np.uint32) >> 15).view(np.int32) + starts.astype(np.int32)
    floored = np.clip(exponents, number.least_exponent, number.greatest_exponent)
    significands = (raw if fractions is None else fractions) & (1 << bits) - 1 | 1 << bits
    significands >>= np.maximum(floored - exponents, 0).view(np.uint32)
    values: NDArray[np.float32] = np.ldexp(significands.astype(np.float32), floored - bits)
    np.minimum(values, np.float32(number.largest), out=values)
    values.view(np.uint32)[...] |= raw & 0x80000000
    return values


def digests(results: NDArray[np.float32]) -> list[int]:
    """48 bits of the SHA-256 of each batch's results."""
    return [int.from_bytes(hashlib.sha256(batch.tobytes()).digest()[:6]) for batch in results.reshape(-1, BATCH)]
