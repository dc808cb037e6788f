"""How a tensor core adds up a dot product, as a model that is exact to the bit.

Products are exact. Within a block they and the accumulator are aligned to the largest exponent, cut to a fixed number
of bits below it, summed exactly and normalised once. FP64 holds every one of those values without rounding.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from microbench.core.errors import MicrobenchError, unknown
from microbench.core.finding import Finding
from microbench.families.tensor.formats import FORMATS, Format

DTYPES = ("fp16", "bf16", "tf32", "e4m3", "e5m2")
PATHS = {"wgmma": "wgmma", "mma": "mma.sync", "wmma": "wmma"}  # each one's name in findings; the newest first
CRAFTED_MATCH, FRESH_MATCH = "crafted_match_percent", "fresh_match_percent"
NAN_BITS = 0x7FFFFFFF
_ROUNDINGS: dict[str, Callable[..., Any]] = {"toward zero": np.trunc, "to nearest even": np.rint, "down": np.floor}
# A finding of a choice has its place in these lists as its value, so new options go at the end.
CHOICES = {
    "alignment_rounding": tuple(_ROUNDINGS),
    "result_rounding": tuple(_ROUNDINGS),
    "accumulator": ("in the first block", "after the products, to nearest", "in the last block"),
    "subnormal_operands": ("kept", "kept and normalised", "flushed"),
    "subnormal_sums": ("kept", "flushed"),
    "overflow": ("to infinity", "to the largest finite value"),
    "spare_bits": ("ignored", "rounded"),
}
_NO_EXPONENT = -1000  # of a zero, which takes no part in alignment
_CASES_AT_ONCE = 2048  # so that the working arrays stay in the host's cache


@dataclass(frozen=True)
class Arithmetic:
    dtype: str
    depth: int  # terms in one instruction
    block: int  # terms that are summed at once
    alignment_bits: int  # kept below the largest exponent
    run: int = 0  # where an instruction's blocks take turns, the neighbouring terms that stay together
    result_bits: int = 23  # of the result's fraction
    alignment_rounding: str = "toward zero"
    result_rounding: str = "toward zero"
    accumulator: str = "in the first block"
    subnormal_operands: str = "kept"
    subnormal_sums: str = "kept"
    overflow: str = "to infinity"
    spare_bits: str = "ignored"  # the 13 bits of an FP32 word that TF32 does not use
    lowest_exponent: int = -149  # that a block is aligned to

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise unknown("dtype", self.dtype, DTYPES)
        for name, options in CHOICES.items():
            if getattr(self, name) not in options:
                raise unknown(name, getattr(self, name), options)
        if self.block < 1 or self.depth % self.block or self.block % (self.run or self.block):
            raise MicrobenchError("The run must divide the block, and the block the depth.")

    @classmethod
    def from_findings(cls, findings: Mapping[str, Finding], family: str, dtype: str) -> "Arithmetic":
        """`family` is how the findings name the instruction: mma, wgmma or wmma."""
        values: dict[str, Any] = {}
        for parameter in parameters(dtype):
            found = Finding.required(findings, finding_name(family, dtype, parameter))
            values[parameter] = found.meaning or int(found.value or 0)
        return cls(dtype, **{**values, "run": values["run"] % values["block"]})

    def dot(self, a: ArrayLike, b: ArrayLike, c: ArrayLike) -> NDArray[np.float32]:
        """`a[i] . b[i] + c[i]` for each row. Operands are first rounded to the format, and rows padded with zeros."""
        left, right, sums = _checked(a, b, c)
        for name, values, dtype in (("a", left, self.dtype), ("b", right, self.dtype), ("c", sums, "fp32")):
            _refuse_raw_bits(name, values, FORMATS[dtype])
        result = np.empty(len(sums), np.float32)
        with np.errstate(all="ignore"):
            for start in range(0, len(sums), _CASES_AT_ONCE):
                cases = slice(start, start + _CASES_AT_ONCE)
                result[cases] = self._chain(left[cases], right[cases], sums[cases].astype(np.float32))
        result.view(np.uint32)[np.isnan(result)] = NAN_BITS
        return result

    def _chain(self, a: NDArray[Any], b: NDArray[Any], c: NDArray[np.float32]) -> NDArray[np.float32]:
        (left, left_exponents), (right, right_exponents) = self._operands(a), self._operands(b)
        run = self.run or self.block
        # Instruction, run within a block, block, term within a run, case.
        shape = (-1, self.block // run, self.depth // self.block, run, len(c))
        products, exponents = (left * right).reshape(shape), (left_exponents + right_exponents).reshape(shape)
        tops, blocks = exponents.max((1, 3)), self.depth // self.block
        entry = {"in the first block": 0, "in the last block": blocks - 1}.get(self.accumulator)
        for instruction, top in zip(products, tops, strict=True):
            addends = []
            for block in range(blocks):
                addends += [c] * (block == entry)
                addends = [self._block(instruction[:, block], top[block], addends)]
            c = self._flushed(addends[0] + self._flushed(c)) if entry is None else addends[0]
        return c

    def _operands(self, values: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.int16]]:
        """Values and exponents, a row for each term, in whole instructions."""
        number = FORMATS[self.dtype]
        if self.spare_bits == "rounded":
            values = (values.astype(np.float32).view(np.uint32) + np.uint32(0x1000)).view(np.float32)
        terms = np.zeros((values.shape[1] + -values.shape[1] % self.depth, len(values)))
        terms[: values.shape[1]] = number.rounded(values).T
        if self.subnormal_operands == "flushed":
            terms[np.abs(terms) < 2.0**number.least_exponent] = 0
        return terms, _exponents(terms, None if self.subnormal_operands == "kept and normalised" else number)

    def _block(
        self, products: NDArray[np.float64], top: NDArray[np.int16], addends: list[NDArray[np.float32]]
    ) -> NDArray[np.float32]:
        fp32, cut = FORMATS["fp32"], _ROUNDINGS[self.alignment_rounding]
        wide = [self._flushed(addend.astype(np.float64)) for addend in addends]
        for addend in wide:
            top = np.maximum(top, _exponents(addend, fp32))
        scale = _power_of_two(self.alignment_bits - np.maximum(top, self.lowest_exponent))
        total = (cut(products * scale).sum((0, 1)) + sum(cut(addend * scale) for addend in wide)) / scale
        scale = _power_of_two(self.result_bits - np.maximum(_exponents(total, None), fp32.least_exponent))
        total = self._flushed(_ROUNDINGS[self.result_rounding](total * scale) / scale)
        if self.overflow != "to infinity":
            total = np.where(np.isinf(total), total, np.clip(total, -fp32.largest, fp32.largest))
        result: NDArray[np.float32] = (total + 0.0).astype(np.float32)  # a zero is never negative
        return result

    def _flushed(self, sums: NDArray[Any]) -> NDArray[Any]:
        return sums if self.subnormal_sums == "kept" else np.where(np.abs(sums) < 2.0**-126, 0, sums)


def parameters(dtype: str) -> list[str]:
    """Those that can show in a result. Only products with FP32's range can overflow it, or reach its lowest bits."""
    hidden = ["dtype", *(() if dtype == "tf32" else ["spare_bits"])]
    hidden += [] if dtype in ("bf16", "tf32") else ["overflow", "lowest_exponent"]
    return [field.name for field in fields(Arithmetic) if field.name not in hidden]


def finding_name(family: str, dtype: str, parameter: str) -> str:
    has_unit = parameter.endswith(("_bits", "_exponent", "_percent"))
    unit = "_choice" if parameter in CHOICES else "" if has_unit else "_count"
    return f"tensor.{family}_{dtype}_{parameter}{unit}"


def _exponents(values: NDArray[np.float64], number: Format | None) -> NDArray[np.int16]:
    """A subnormal of `number` counts as its least exponent. Infinities and NaN count as large but harmless."""
    found = ((values.view(np.uint16)[..., 3::4] >> 4) & 0x7FF).view(np.int16) - np.int16(1023)
    bounded: NDArray[np.int16] = np.clip(found, number.least_exponent if number else -400, 400)
    bounded[found == -1023] = _NO_EXPONENT
    return bounded


def _power_of_two(exponents: NDArray[np.int16]) -> NDArray[np.float64]:
    return ((exponents.astype(np.int64) + 1023) << 52).view(np.float64)


def _checked(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> list[NDArray[Any]]:
    valid = "a and b must be float32 arrays of one shape (n, k) with k at least 1, and c of shape (n,)"
    try:
        arrays = [np.asarray(given) for given in (a, b, c)]
    except (ValueError, TypeError):
        raise MicrobenchError(f"{valid}; these are not arrays on the host with rows of one length.") from None
    shapes = [array.shape for array in arrays]
    if len(shapes[0]) != 2 or shapes[0] != shapes[1] or shapes[2] != shapes[0][:1] or not shapes[0][1]:
        raise MicrobenchError(f"{valid}, not {shapes[0]}, {shapes[1]} and {shapes[2]}.")
    if odd := [array.dtype for array in arrays if not np.can_cast(array.dtype, np.float64)]:
        raise MicrobenchError(f"{valid}. Other real types are converted, but not {odd[0]}.")
    return arrays


def _refuse_raw_bits(name: str, values: NDArray[Any], number: Format) -> None:
    """Integers as wide as the format are how its bits get stored. PyTorch hands them over as signed ones.

    Those count as numbers only within the format's run of exact integers, where the bits of no ordinary value lie.
    """
    if values.dtype.kind not in "iu" or 8 * values.itemsize != number.bits:
        return
    if values.dtype.kind == "u" or (np.abs(values.astype(np.int64)) > 2 ** (number.fraction_bits + 1)).any():
        holder = f"{'np' if hasattr(np, number.holder_name) else 'ml_dtypes'}.{number.holder_name}"
        raise MicrobenchError(
            f"{name} is an array of {values.dtype}, which may hold the raw bits of {number.title} values. If it does, "
            f"pass {name}.view({holder}). If it holds numbers, pass {name}.astype(np.float32)."
        )
