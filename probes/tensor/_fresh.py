"""Seeded random dot products that stress a tensor core's arithmetic.

They are built from the generator's raw bits alone, so a seed gives the same cases under any version of NumPy.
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
_WORDS = 8  # 32-bit words per operand row in one instruction


def fresh_cases(dtype: str, seed: int, first_batch: int, batches: int, instructions: int) -> Cases:
    """Return `batches * BATCH` cases, of which case i is of the kind `KINDS[i % 10]`."""
    fmt = FORMATS[dtype]
    terms = instructions * _WORDS * 32 // fmt.bits
    cases = batches * BATCH
    # The axes are operand, row and case. After a row per term come one row for c and one for other random choices.
    raw = np.random.PCG64([seed, first_batch]).random_raw((terms + 2) * cases).view(np.uint32).reshape(2, -1, cases)
    choices = raw[:, -1].astype(np.int64)
    masks = (np.arange(cases) % len(KINDS) == index for index in range(len(KINDS)))
    narrow, wide, widest, products_cancel, c_cancels, subnormal, tiny, huge, mostly_zero, one_sign = masks
    top = fmt.max_exponent
    bottom = fmt.min_exponent - fmt.fraction_bits

    # In each case, an operand's exponents are uniform over a range with its own start and width.
    widths = np.select([wide, widest, subnormal], [14, min(top - bottom, 60), 12], 4)
    starts = max(bottom, -60) + choices % np.maximum(1, min(top, 60) - max(bottom, -60) - widths + 2)
    starts[:, narrow | one_sign] = -3
    starts[0, subnormal] = bottom
    starts[:, tiny] = max(bottom, -80) + choices[:, tiny] % 14
    starts[:, huge] = min(top - 3, 62) - choices[:, huge] % 3
    a, b = (_values(fmt, raw[operand, :terms], starts[operand], widths) for operand in (0, 1))

    a[:, one_sign] = np.abs(a[:, one_sign])
    b[:, one_sign] = np.abs(b[:, one_sign])
    a[(raw[0, :terms] & 0x1800 > 0) & mostly_zero] = 0
    # Each term in the second half, except its first, cancels one in the first half.
    half = terms // 2
    a[half + 1 :, products_cancel] = -a[half - 1 : 0 : -1, products_cancel]
    b[half + 1 :, products_cancel] = b[half - 1 : 0 : -1, products_cancel]

    c_starts = np.clip(starts.sum(0) + 2 * widths - 16, -149, 103)  # close to the largest products
    c = _values(FORMATS["fp32"], raw[:1, -2], c_starts, np.full(cases, 24), raw[1:, -2])[0]
    c[tiny & (choices[0] & 1 << 20 > 0)] *= 2.0**-110
    c[choices[1] >> 29 == 0] = 0
    exact = np.zeros(c_cancels.sum())
    for a_term, b_term in zip(a[:, c_cancels], b[:, c_cancels], strict=True):
        exact += a_term.astype(np.float64) * b_term
    c[c_cancels] = -np.clip(exact, -(2.0**127), 2.0**127)
    if dtype == "tf32":  # also set the 13 bits that TF32 does not use
        a.view(np.uint32)[:, narrow] |= raw[1, :terms, :][:, narrow] >> 3 & 0x1FFF
    return Cases(a.T, b.T, c)


def _values(
    fmt: Format,
    raw: NDArray[np.uint32],
    starts: NDArray[np.int64],
    widths: NDArray[np.int64],
    fractions: NDArray[np.uint32] | None = None,
) -> NDArray[np.float32]:
    """Build values from raw words. The top bit gives the sign, the next 15 the exponent, the lowest the fraction."""
    bits = fmt.fraction_bits
    exponents = ((raw >> 16 & 0x7FFF) * widths.astype(np.uint32) >> 15).view(np.int32) + starts.astype(np.int32)
    clamped = np.clip(exponents, fmt.min_exponent, fmt.max_exponent)
    significands = (raw if fractions is None else fractions) & (1 << bits) - 1 | 1 << bits
    significands >>= np.maximum(clamped - exponents, 0).view(np.uint32)
    values: NDArray[np.float32] = np.ldexp(significands.astype(np.float32), clamped - bits)
    np.minimum(values, np.float32(fmt.max_value), out=values)
    values.view(np.uint32)[...] |= raw & 0x80000000
    return values


def digests(results: NDArray[np.float32]) -> list[int]:
    """Return the first 48 bits of the SHA-256 of each batch's results."""
    return [int.from_bytes(hashlib.sha256(batch.tobytes()).digest()[:6]) for batch in results.reshape(-1, BATCH)]
