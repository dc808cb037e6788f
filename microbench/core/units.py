"""Units and their formatting. The name of a finding or a metric ends in its unit, so the two cannot disagree."""

import math
import re
from collections.abc import Mapping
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
    "celsius": Unit("°C", "temperature"),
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
# The units that a value can be shown in. Each group gives the size of its units in terms of one of them.
_SECONDS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0}
SIZE_UNITS = {"bytes": 1, "KiB": KiB, "MiB": MiB, "GiB": GiB}
_SCALES: tuple[Mapping[str, float], ...] = (
    _SECONDS,
    SIZE_UNITS,
    {"MB/s": 1e6, "GB/s": 1e9, "TB/s": 1e12, "GiB/s": GiB, "TiB/s": 1024 * GiB},
    {"GFLOP/s": 1e9, "TFLOP/s": 1e12, "PFLOP/s": 1e15},
    {"W": 1, "kW": 1e3},
    {"pJ": 1, "nJ": 1e3},
)
_SPELLINGS = {"us": "µs", "b": "bytes", **{f"{prefix}flops": f"{prefix.upper()}FLOP/s" for prefix in "gtp"}}


def parse_unit(text: str) -> str:
    """Return the symbol of a unit that a user typed, in any letter case, such as "µs" for "us"."""
    symbols = ["cycles", *(symbol for scale in _SCALES for symbol in scale)]
    if re.fullmatch(r"[KMGT]i?b(/s)?", text.strip()):
        raise MicrobenchError(f"The unit {text!r} may count bits. Write {text.strip().replace('b', 'B')} for bytes.")
    by_spelling = {symbol.casefold(): symbol for symbol in symbols} | _SPELLINGS
    if symbol := by_spelling.get(text.strip().casefold()):
        return symbol
    raise MicrobenchError(f"Unknown unit {text!r}. Choose from: {', '.join(symbols)}.")


def convertible_units(symbol: str) -> list[str]:
    """Return the units that a value in this unit can be shown in, starting with its own."""
    scale = _SECONDS if symbol == "cycles" else next((scale for scale in _SCALES if symbol in scale), {})
    return list(dict.fromkeys([symbol, *scale]))


def needs_clock(symbol: str, target: str) -> bool:
    return symbol == "cycles" and target in _SECONDS


def conversion_factor(symbol: str, target: str, clock_mhz: float | None = None) -> float:
    """Return the factor from one unit to another. Cycles become a time at the given SM clock."""
    if target not in convertible_units(symbol):
        raise MicrobenchError(
            f"A value in {symbol} cannot be shown in {target}. Choose from: {', '.join(convertible_units(symbol))}."
        )
    if needs_clock(symbol, target):
        if not clock_mhz:
            raise MicrobenchError(
                f"The SM clock is not known, so cycles cannot be shown in {target}. Leave out `unit`."
            )
        return 1 / (1e6 * clock_mhz * _SECONDS[target])
    return next((scale[symbol] / scale[target] for scale in _SCALES if symbol in scale), 1.0)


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


def format_joules(joules: float) -> str:
    """Return an energy in J, mJ or µJ, whichever suits it."""
    size, unit = (1, "J") if abs(joules) >= 1 else (1e-3, "mJ") if abs(joules) >= 1e-3 else (1e-6, "µJ")
    return f"{format_number(joules / size)} {unit}"
