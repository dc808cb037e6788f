"""The number formats of tensor cores: how values are rounded to them, and how they lie in memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Format:
    name: str
    title: str
    ptx: str
    bits: int  # that a value takes in memory
    holder_name: str  # of the type that stores it, in NumPy or ml_dtypes
    fraction_bits: int = 0  # none for integers

    @property
    def holder(self) -> Any:
        return getattr(np, self.holder_name, None) or getattr(_ml_dtypes(), self.holder_name)

    @property
    def _limits(self) -> Any:
        return _ml_dtypes().finfo(self.holder)

    @property
    def is_float(self) -> bool:
        return self.fraction_bits > 0

    @property
    def least_exponent(self) -> int:
        """Of a normal value."""
        return int(self._limits.minexp)

    @property
    def greatest_exponent(self) -> int:
        return int(self._limits.maxexp) - 1

    @property
    def largest(self) -> float:
        return float(self.rounded(self._limits.max))

    def rounded(self, values: ArrayLike) -> NDArray[Any]:
        """The nearest values of this format, as float32 or wider. TF32 is cut off instead, as tensor cores read it."""
        with np.errstate(over="ignore", invalid="ignore"):
            held = np.asarray(values).astype(self.holder)
        if self.name == "tf32":
            return np.asarray(held.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
        return held.astype(np.float64 if self.bits == 64 or not self.is_float else np.float32)

    def packed(self, values: ArrayLike) -> NDArray[np.uint8]:
        """The bytes of each row, first value lowest. TF32 keeps all the bits that it is given."""
        with np.errstate(over="ignore", invalid="ignore"):
            held = np.ascontiguousarray(np.asarray(values).astype(self.holder)).view(np.uint8)
        if self.bits == 1:
            return np.packbits(held, axis=-1, bitorder="little")
        return (held[..., ::2] & 15 | held[..., 1::2] << 4).astype(np.uint8) if self.bits == 4 else held


def _ml_dtypes() -> Any:
    import ml_dtypes  # it takes over a second to import

    return ml_dtypes


FORMATS = {
    known.name: known
    for known in (
        Format("fp16", "FP16", "f16", 16, "float16", 10),
        Format("bf16", "BF16", "bf16", 16, "bfloat16", 7),
        Format("tf32", "TF32", "tf32", 32, "float32", 10),
        Format("e4m3", "E4M3", "e4m3", 8, "float8_e4m3fn", 3),
        Format("e5m2", "E5M2", "e5m2", 8, "float8_e5m2", 2),
        Format("fp32", "FP32", "f32", 32, "float32", 23),
        Format("fp64", "FP64", "f64", 64, "float64", 52),
        Format("int32", "INT32", "s32", 32, "int32"),
        Format("int8", "INT8", "s8", 8, "int8"),
        Format("int4", "INT4", "s4", 4, "int8"),
        Format("b1", "binary", "b1", 1, "uint8"),
    )
}
