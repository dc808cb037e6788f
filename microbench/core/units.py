"""Units and their formatting. The name of a finding or a metric ends in its unit, so the two cannot disagree."""

import math
import re
from dataclasses import dataclass
from typing import Literal

from microbench.core.errors import MicrobenchError

KiB = 2**10
MiB = 2**20
GiB = 2**30
_BINARY_PREFIXES = {"GiB": GiB, "MiB": MiB, "KiB": KiB}


@dataclass(frozen=True)
class Unit:
    symbol: str
    quantity: str
    better: Literal["higher", "lower", "neither"] = "neither"
    may_be_zero: bool = True


# Longer suffixes come first, since the first match wins.
_UNITS = {
    "fma_per_cycle_per_sm": Unit("FMA/cycle/SM", "rate", "higher", may_be_zero=False),
    "bytes_per_cycle_per_sm": Unit("B/cycle/SM", "rate", "higher", may_be_zero=False),
    "results_per_cycle_per_sm": Unit("results/cycle/SM", "rate", "higher", may_be_zero=False),
    "gbps": Unit("GB/s", "rate", "higher", may_be_zero=False),
    "tflops": Unit("TFLOP/s", "rate", "higher", may_be_zero=False),
    "per_ms": Unit("per ms", "frequency", "higher", may_be_zero=False),
    "cycles": Unit("cycles", "latency", "lower"),
    "ns": Unit("ns", "latency", "lower"),
    "us": Unit("µs", "latency", "lower"),
    "ms": Unit("ms", "time", "lower"),
    "watts": Unit("W", "power reading", may_be_zero=False),
    "pj": Unit("pJ", "cost in energy", "lower"),
    "bytes": Unit("bytes", "size"),
    "ratio": Unit("ratio", "ratio", may_be_zero=False),
    "percent": Unit("%", "share"),
    "ppm": Unit("ppm", "share"),
    "count": Unit("count", "count"),
    "bits": Unit("bits", "width"),
    "exponent": Unit("exponent", "power of two"),
    "choice": Unit("choice", "choice"),
}
RATE_ENDINGS = tuple(f"_{suffix}" for suffix, unit in _UNITS.items() if unit.quantity == "rate")


def unit_of(name: str) -> Unit:
    return split_name(name)[1]


def split_name(name: str) -> tuple[str, Unit]:
    """Split a name such as `latency_cycles` into "latency" and its unit."""
    for suffix, unit in _UNITS.items():
        if name.endswith(f"_{suffix}"):
            return name.removesuffix(f"_{suffix}"), unit
    raise MicrobenchError(f"The name {name!r} does not end in a unit. End it in one of: _{', _'.join(_UNITS)}.")


def format_bytes(count: float) -> str:
    """Format a size with a binary prefix and three significant digits.

    Args:
        count: The number of bytes.

    Example:
        >>> format_bytes(1536 * KiB)
        '1.5 MiB'
    """
    for prefix, size in _BINARY_PREFIXES.items():
        if count >= size:
            rounded = float(f"{count / size:.3g}")
            return f"{rounded:g} {prefix}"
    return f"{count:g} B"


def format_number(value: float) -> str:
    """Format a number with four significant digits, and never with an exponent."""
    if value == 0:
        return "0"
    decimals = max(0, 3 - math.floor(math.log10(abs(value))))
    return f"{value:.{decimals}f}"


def format_value(value: float, symbol: str, *, with_unit: bool = True) -> str:
    if symbol == "bytes":
        return format_bytes(value)
    if symbol in ("count", "exponent", "choice", "bits"):
        return f"{value:g} bits" if with_unit and symbol == "bits" else f"{value:g}"
    # A difference of two times may be close to zero, and no timer here resolves less than a nanosecond.
    number = f"{value:z.3f}" if symbol == "µs" and abs(value) < 1 else format_number(value)
    return f"{number} {symbol}" if with_unit and symbol != "ratio" else number


def parse_count(text: str) -> int:
    """Parse an integer with an optional binary prefix, such as `4096`, `4KiB` or `1.5 GiB`."""
    match = re.fullmatch(r"\s*(-?[0-9]+(?:\.[0-9]+)?)\s*([KMG]iB)?\s*", text, re.IGNORECASE | re.ASCII)
    if match:
        number, prefix = match.groups()
        scale = _BINARY_PREFIXES[f"{prefix[0].upper()}iB"] if prefix else 1
        if "." not in number:
            return int(number) * scale
        value = float(number) * scale
        if value.is_integer():
            return int(value)
    raise MicrobenchError(f"{text!r} is not a whole number. Write it like 4096, 4KiB or 1.5GiB.")
