"""The number formats of tensor cores: how values are rounded to them and how they are stored in memory."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from microbench.core.choices import choice, normalized_word
from microbench.core.errors import MicrobenchError


@dataclass(frozen=True)
class Format:
    name: str
    title: str
    ptx: str
    bits: int  # the size of a value in memory
    storage_name: str  # the NumPy or ml_dtypes type that stores a value
    fraction_bits: int = 0  # 0 for integer formats

    @property
    def storage(self) -> Any:
        return getattr(np, self.storage_name, None) or getattr(_ml_dtypes(), self.storage_name)

    @property
    def is_float(self) -> bool:
        return self.fraction_bits > 0

    @property
    def min_exponent(self) -> int:
        """The exponent of the smallest normal value."""
        return int(_ml_dtypes().finfo(self.storage).minexp)

    @property
    def max_exponent(self) -> int:
        return int(_ml_dtypes().finfo(self.storage).maxexp) - 1

    @property
    def max_value(self) -> float:
        return float(self.rounded(_ml_dtypes().finfo(self.storage).max))

    def rounded(self, values: ArrayLike) -> NDArray[Any]:
        """Round to this format and return float32 or wider. TF32 is truncated instead, as tensor cores truncate it."""
        with np.errstate(over="ignore", invalid="ignore"):
            stored = np.asarray(values).astype(self.storage)
        if self.name == "tf32":
            return np.asarray(stored.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
        return stored.astype(np.float64 if self.bits == 64 or not self.is_float else np.float32)

    def packed(self, values: ArrayLike) -> NDArray[np.uint8]:
        """Return each row's bytes, with the first value in the lowest bits. TF32 keeps all 32 bits of its input."""
        with np.errstate(over="ignore", invalid="ignore"):
            raw = np.ascontiguousarray(np.asarray(values).astype(self.storage)).view(np.uint8)
        if self.bits == 1:
            return np.packbits(raw, axis=-1, bitorder="little")
        return (raw[..., ::2] & 15 | raw[..., 1::2] << 4).astype(np.uint8) if self.bits == 4 else raw


def _ml_dtypes() -> Any:
    import ml_dtypes  # imported late, because it takes over a second

    return ml_dtypes


FORMATS = {
    fmt.name: fmt
    for fmt in (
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

# Other names for a number format, each with the choices that the user may have meant.
_FORMAT_SYNONYMS = {
    **dict.fromkeys(("fp8", "float8"), ("e4m3", "e5m2", "fp8")),
    **dict.fromkeys(("e4m3", "float8_e4m3fn"), ("e4m3", "fp8")),
    **dict.fromkeys(("e5m2", "float8_e5m2"), ("e5m2", "fp8")),
    **dict.fromkeys(("half", "float16", "f16"), ("fp16",)),
    **dict.fromkeys(("float", "float32", "f32"), ("fp32",)),
    **dict.fromkeys(("double", "float64", "f64"), ("fp64",)),
    "bfloat16": ("bf16",),
    "fp6": (),
    "fp4": (),
}


def format_choice(kind: str, given: object, choices: Collection[str]) -> str:
    """Return the chosen number format, like `choice`, but suggest by meaning: fp8 is not a misspelling of fp16."""
    word = normalized_word(given).removeprefix("torch.")
    if word in choices or (word not in FORMATS and word not in _FORMAT_SYNONYMS):
        return choice(kind, given, choices)
    meant = " or ".join(repr(name) for name in _FORMAT_SYNONYMS.get(word, ()) if name in choices)
    hint = f" Did you mean {meant}?" if meant else ""
    raise MicrobenchError(f"Unknown {kind} {str(given)!r}.{hint} Choose from: {', '.join(sorted(choices))}.")
