"""Makes a kernel's arguments and launch shape from the words of a command line."""

import contextlib
import math
import re
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.core.paths import user_path

FORMS = "x.npy, float32[64,64], float32[64]:0, int32[64]:0..10, int32[64]:arange, int32:64 or null"
_ARGUMENT = re.compile(r"(?P<type>\w+)(?:\[(?P<shape>[^\]]*)\])?(?::(?P<value>.+))?")
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES: dict[str, np.dtype[Any]] = {
    **{name: np.dtype(name) for name in ("bool", *_INTEGERS, "float16", "float32", "float64")},
    **{name: np.dtype(getattr(ml_dtypes, name)) for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")},
}
_DEFAULT_RANGES = {"b": "0..2", "i": "0..100", "u": "0..100"}  # by NumPy's kind
_FLOAT_RANGE = "0..1"


def parse_shape(option: str, text: str) -> tuple[int, ...]:
    """Parse sizes such as "32,8"."""
    if not re.fullmatch(r"\s*[0-9]{1,18}\s*(,\s*[0-9]{1,18}\s*)*", text):
        raise MicrobenchError(f"{option} takes whole numbers with commas between them, such as 32,8, not {text!r}.")
    return tuple(int(size) for size in text.split(","))


def parse_arguments(texts: Sequence[str]) -> list[Any]:
    """Return an array, a scalar or None for each `--arg`. Its position seeds its random data."""
    return [_argument(text, seed) for seed, text in enumerate(texts)]


def _argument(text: str, seed: int) -> Any:
    if text == "null":
        return None
    if text.lower().endswith(".npy"):
        return _read_array(text)
    parts = _ARGUMENT.fullmatch(text.strip())
    if not parts or (parts["shape"] is None and parts["value"] is None):
        raise MicrobenchError(f"--arg {text!r} is not understood. Write it like {FORMS}.")
    if parts["type"] not in _TYPES:
        raise unknown_name_error("type", parts["type"], _TYPES)
    dtype = _TYPES[parts["type"]]
    if parts["shape"] is None:
        return dtype.type(_number(parts["value"], dtype))
    shape = parse_shape(f"The shape of --arg {text!r}", parts["shape"])
    fill = parts["value"] or _DEFAULT_RANGES.get(dtype.kind, _FLOAT_RANGE)
    try:
        return _array(shape, dtype, fill, seed)
    except (MemoryError, ValueError):
        raise MicrobenchError(f"--arg {text!r} does not fit in this machine's memory. Use a smaller shape.") from None


def _array(shape: tuple[int, ...], dtype: np.dtype[Any], fill: str, seed: int) -> NDArray[Any]:
    if fill == "arange":
        _number(str(max(math.prod(shape) - 1, 0)), dtype)  # refuses a type that is too narrow
        return np.arange(math.prod(shape)).astype(dtype).reshape(shape)
    if ".." not in fill:
        value = _number(fill, dtype)
        # Zeros take no memory until they are read, and the sampled blocks read few of them.
        return np.zeros(shape, dtype) if fill == "0" else np.full(shape, value, dtype)
    start, _, end = fill.partition("..")
    low, high = _number(start, dtype), _number(end, dtype, is_end=True)
    if not -math.inf < low < high < math.inf:
        raise MicrobenchError(f"The range {fill} is empty or endless. Write it like 0..10, which leaves out the 10.")
    generator = np.random.default_rng(seed)
    if _is_whole(dtype):
        return generator.integers(int(low), int(high), shape, dtype)
    values = generator.random(shape, np.float64 if dtype == np.float64 else np.float32)
    return (low + (high - low) * values).astype(dtype, copy=False)


def _is_whole(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu"


def _number(text: str, dtype: np.dtype[Any], is_end: bool = False) -> float:
    """Parse a value that the type can hold. The end of a range is left out, so it may be one more."""
    if _is_whole(dtype):
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        with contextlib.suppress(ValueError):
            whole = int(text, 16 if "x" in text.lower() else 10)
            if low <= whole <= high + is_end:
                return whole
        raise MicrobenchError(f"{dtype} cannot hold {text!r}. Give --arg a whole number from {low} to {high}.")
    largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
    with contextlib.suppress(ValueError):
        if not largest < abs(value := float(text)) < math.inf:
            return value
    raise MicrobenchError(f"{dtype} cannot hold {text!r}. Give --arg a number such as 0.5, up to {largest:g}.")


def _read_array(name: str) -> Any:
    path = user_path(name)
    try:
        # The file is mapped, since the sampled blocks read little of it. An array of pickled objects cannot be mapped.
        array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, EOFError, OverflowError) as error:
        raise MicrobenchError(
            f"{path} is not a .npy file of plain numbers ({error}). Save an array of numbers with np.save."
        ) from None
    return array if array.ndim else array[()]
