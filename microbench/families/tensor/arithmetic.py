"""A bit-exact model of how a tensor core accumulates a dot product.

Products are exact. Within a block of terms, the products and the accumulator are aligned to the largest exponent, cut
to a fixed number of bits below it, summed exactly and normalised once. FP64 holds all those values without rounding.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.core.finding import Finding
from microbench.families.tensor.formats import FORMATS, Format

DTYPES = ("fp16", "bf16", "tf32", "e4m3", "e5m2")
PATHS = {"wgmma": "wgmma", "mma": "mma.sync", "wmma": "wmma"}  # finding-name prefix to instruction, newest first
CRAFTED_MATCH, FRESH_MATCH = "crafted_match_percent", "fresh_match_percent"
NAN_BITS = 0x7FFFFFFF
_FP32 = FORMATS["fp32"]
_ROUNDINGS: dict[str, Callable[..., Any]] = {"toward zero": np.trunc, "to nearest even": np.rint, "down": np.floor}
# A `_choice` finding stores an index into these tuples, so new options must go at the end.
CHOICES = {
    "alignment_rounding": tuple(_ROUNDINGS),
    "result_rounding": tuple(_ROUNDINGS),
    "accumulator": ("in the first block", "after the products, to nearest", "in the last block"),
    "subnormal_operands": ("kept", "kept and normalised", "flushed"),
    "subnormal_sums": ("kept", "flushed"),
    "overflow": ("to infinity", "to the largest finite value"),
    "spare_bits": ("ignored", "rounded"),
}
_EXPONENT_OF_ZERO = -1000  # so low that a zero takes no part in alignment
_CHUNK_CASES = 2048  # keeps the working arrays in the CPU's cache


@dataclass(frozen=True)
class Arithmetic:
    """The parameters of one instruction's arithmetic for one operand format, with an FP32 accumulator."""

    dtype: str
    depth: int  # terms per instruction, which is its K
    block: int  # terms that are summed at once
    alignment_bits: int  # bits kept below the largest exponent
    run: int = 0  # if an instruction's blocks are interleaved, how many adjacent terms go to the same block
    result_bits: int = 23  # fraction bits of the result
    alignment_rounding: str = "toward zero"
    result_rounding: str = "toward zero"
    accumulator: str = "in the first block"
    subnormal_operands: str = "kept"
    subnormal_sums: str = "kept"
    overflow: str = "to infinity"
    spare_bits: str = "ignored"  # the 13 bits of an FP32 word that TF32 does not use
    lowest_exponent: int = -149  # the lowest exponent that a block can be aligned to

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise unknown_name_error("dtype", self.dtype, DTYPES)
        for name, options in CHOICES.items():
            if getattr(self, name) not in options:
                raise unknown_name_error(name, getattr(self, name), options)
        if self.block < 1 or self.depth % self.block or self.block % (self.run or self.block):
            raise MicrobenchError("The run must divide the block, and the block must divide the depth.")

    @classmethod
    def from_findings(cls, findings: Mapping[str, Finding], family: str, dtype: str) -> "Arithmetic":
        """Build the model from measured parameters. `family` is a key of `PATHS`."""
        values: dict[str, Any] = {}
        for parameter in parameters(dtype):
            finding = Finding.required(findings, finding_name(family, dtype, parameter))
            values[parameter] = finding.meaning or int(finding.value or 0)
        values["run"] %= values["block"]  # a run of a whole block means no interleaving
        return cls(dtype, **values)

    def dot(self, a: ArrayLike, b: ArrayLike, c: ArrayLike) -> NDArray[np.float32]:
        """Return `a[i] . b[i] + c[i]` for each row, after rounding the operands to the format."""
        a, b, c = _checked_arrays(a, b, c)
        for name, values, dtype in (("a", a, self.dtype), ("b", b, self.dtype), ("c", c, "fp32")):
            _refuse_raw_bits(name, values, FORMATS[dtype])
        result = np.empty(len(c), np.float32)
        with np.errstate(all="ignore"):
            for start in range(0, len(c), _CHUNK_CASES):
                cases = slice(start, start + _CHUNK_CASES)
                result[cases] = self._chain(a[cases], b[cases], c[cases].astype(np.float32))
        result.view(np.uint32)[np.isnan(result)] = NAN_BITS
        return result

    def _chain(self, a: NDArray[Any], b: NDArray[Any], c: NDArray[np.float32]) -> NDArray[np.float32]:
        """Run a chain of instructions, each of which adds to the result of the previous one."""
        a_values, a_exponents = self._operands(a)
        b_values, b_exponents = self._operands(b)
        run = self.run or self.block
        blocks = self.depth // self.block
        # The axes are: instruction, run within a block, block, term within a run, case.
        shape = (-1, self.block // run, blocks, run, len(c))
        products = (a_values * b_values).reshape(shape)
        max_exponents = (a_exponents + b_exponents).reshape(shape).max((1, 3))
        block_with_c = {"in the first block": 0, "in the last block": blocks - 1}.get(self.accumulator)
        for instruction, exponents in zip(products, max_exponents, strict=True):
            addends = []
            for block in range(blocks):
                if block == block_with_c:
                    addends.append(c)
                addends = [self._sum_block(instruction[:, block], exponents[block], addends)]
            c = self._flushed(addends[0] + self._flushed(c)) if block_with_c is None else addends[0]
        return c

    def _operands(self, values: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.int16]]:
        """Return the rounded values and their exponents, one row per term, zero-padded to whole instructions."""
        fmt = FORMATS[self.dtype]
        if self.spare_bits == "rounded":
            values = (values.astype(np.float32).view(np.uint32) + np.uint32(0x1000)).view(np.float32)
        cases, k = values.shape
        terms = np.zeros((k + -k % self.depth, cases))
        terms[:k] = fmt.rounded(values).T
        if self.subnormal_operands == "flushed":
            terms[np.abs(terms) < 2.0**fmt.min_exponent] = 0
        return terms, _exponents(terms, None if self.subnormal_operands == "kept and normalised" else fmt)

    def _sum_block(
        self, products: NDArray[np.float64], max_exponent: NDArray[np.int16], addends: list[NDArray[np.float32]]
    ) -> NDArray[np.float32]:
        cut = _ROUNDINGS[self.alignment_rounding]
        wide_addends = [self._flushed(addend.astype(np.float64)) for addend in addends]
        for addend in wide_addends:
            max_exponent = np.maximum(max_exponent, _exponents(addend, _FP32))
        scale = _power_of_two(self.alignment_bits - np.maximum(max_exponent, self.lowest_exponent))
        total = (cut(products * scale).sum((0, 1)) + sum(cut(addend * scale) for addend in wide_addends)) / scale
        scale = _power_of_two(self.result_bits - np.maximum(_exponents(total, None), _FP32.min_exponent))
        total = self._flushed(_ROUNDINGS[self.result_rounding](total * scale) / scale)
        if self.overflow != "to infinity":
            total = np.where(np.isinf(total), total, np.clip(total, -_FP32.max_value, _FP32.max_value))
        return np.asarray(total + 0.0, np.float32)  # adding 0.0 turns -0 into +0, as the hardware does

    def _flushed(self, sums: NDArray[Any]) -> NDArray[Any]:
        return sums if self.subnormal_sums == "kept" else np.where(np.abs(sums) < 2.0**-126, 0, sums)


def parameters(dtype: str) -> list[str]:
    """Return the names of the parameters that can affect a result in this format."""
    hidden = {"dtype"} if dtype == "tf32" else {"dtype", "spare_bits"}
    if dtype not in ("bf16", "tf32"):  # only products with FP32's range can overflow it or reach its lowest bits
        hidden |= {"overflow", "lowest_exponent"}
    return [field.name for field in fields(Arithmetic) if field.name not in hidden]


def finding_name(family: str, dtype: str, parameter: str) -> str:
    name = f"tensor.{family}_{dtype}_{parameter}"
    if parameter in CHOICES:
        return f"{name}_choice"
    return name if name.endswith(("_bits", "_exponent", "_percent")) else f"{name}_count"


def _exponents(values: NDArray[np.float64], fmt: Format | None) -> NDArray[np.int16]:
    """Return the exponents. A subnormal of `fmt` gets its minimum exponent, and infinity and NaN get a harmless 400."""
    unbiased = ((values.view(np.uint16)[..., 3::4] >> 4) & 0x7FF).view(np.int16) - np.int16(1023)
    exponents: NDArray[np.int16] = np.clip(unbiased, fmt.min_exponent if fmt else -400, 400)
    exponents[unbiased == -1023] = _EXPONENT_OF_ZERO
    return exponents


def _power_of_two(exponents: NDArray[np.int16]) -> NDArray[np.float64]:
    return ((exponents.astype(np.int64) + 1023) << 52).view(np.float64)


def _checked_arrays(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> tuple[NDArray[Any], ...]:
    rule = "a and b must be float32 arrays of the same shape (n, k) with k at least 1, and c must have shape (n,)"
    try:
        a, b, c = np.asarray(a), np.asarray(b), np.asarray(c)
    except (ValueError, TypeError):
        raise MicrobenchError(f"{rule}. These are not host arrays with rows of equal length.") from None
    if a.ndim != 2 or a.shape != b.shape or c.shape != a.shape[:1] or not a.shape[1]:
        raise MicrobenchError(f"{rule}. The shapes are {a.shape}, {b.shape} and {c.shape}.")
    for array in (a, b, c):
        if not np.can_cast(array.dtype, np.float64):
            raise MicrobenchError(f"{rule}. Other real types are converted, but not {array.dtype}.")
    return a, b, c


def _refuse_raw_bits(name: str, values: NDArray[Any], fmt: Format) -> None:
    """Refuse an integer array that probably holds the format's raw bits instead of its values.

    Raw bits come in integers as wide as the format, and PyTorch hands them over as signed ones. Signed integers count
    as numbers only within the range that the format holds exactly, since no ordinary value has such a bit pattern.
    """
    if values.dtype.kind not in "iu" or 8 * values.itemsize != fmt.bits:
        return
    if values.dtype.kind == "u" or (np.abs(values.astype(np.int64)) > 2 ** (fmt.fraction_bits + 1)).any():
        view_type = f"{'np' if hasattr(np, fmt.storage_name) else 'ml_dtypes'}.{fmt.storage_name}"
        raise MicrobenchError(
            f"{name} is an array of {values.dtype}, which may hold the raw bits of {fmt.title} values. If it does, "
            f"pass {name}.view({view_type}). If it holds numbers, pass {name}.astype(np.float32)."
        )
