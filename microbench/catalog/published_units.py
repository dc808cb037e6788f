"""The units that sources print, and their conversion to those of our findings."""

import re

from microbench.core.units import GiB, KiB, MiB

WHOLE_CARD_CYCLE = "B/cycle"  # has no rate in GB/s, since no source gives the clock that really ran
_NANOSECONDS = {"ns": 1, "µs": 1e3, "us": 1e3, "ms": 1e6, "s": 1e9}
_FLOPS = {"G": 1e-3, "T": 1, "P": 1e3}
# For each of our units, a source's others and their factors.
_FACTORS: dict[str, dict[str, float]] = {
    "GB/s": {"MB/s": 1e-3, "TB/s": 1000, "MiB/s": MiB / 1e9, "GiB/s": GiB / 1e9, "TiB/s": 1024 * GiB / 1e9, "GBps": 1},
    "TFLOP/s": {prefix + unit: factor for prefix, factor in _FLOPS.items() for unit in ("FLOP/s", "FLOPS", "OPS")},
    WHOLE_CARD_CYCLE: {"B/clk": 1},
    "B/cycle/SM": {"B/clk/SM": 1},
    "FMA/cycle/SM": {"FMA/clk/SM": 1, "FLOP/clk/SM": 0.5},
    "results/cycle/SM": {"results/clk/SM": 1, "thread-ops/clk/SM": 1, "packed-thread-ops/clk/SM": 2},
    "count": {"products": 1, "instructions": 1},
    "cycles": {"cycle": 1, "clk": 1, "clocks": 1},
    **{ours: {unit: ns / _NANOSECONDS[ours] for unit, ns in _NANOSECONDS.items()} for ours in ("µs", "ns", "ms")},
    # NVIDIA writes KB, MB and GB of memory for powers of two.
    "bytes": {"B": 1, "KB": KiB, "KiB": KiB, "MB": MiB, "MiB": MiB, "GB": GiB, "GiB": GiB},
    "ratio": {"x": 1},
}
_BITS = re.compile(r"[KMGT]i?b(/s|ps)?")


def to_finding_unit(value: float, theirs: str, ours: str) -> tuple[float, str]:
    """The value and its unit. Raises unless it fits `ours`, where that is given."""
    if (theirs, ours) == ("%", "ratio"):  # a gain
        return 1 + value / 100, ours
    if not theirs:
        return value, ours
    if _BITS.fullmatch(theirs):
        raise ValueError(f"{theirs} may count bits; give the value in bytes, as {theirs.replace('b', 'B')}")
    fitting = [ours, WHOLE_CARD_CYCLE] if ours == "GB/s" else [ours] if ours else list(_FACTORS)
    choices = [(name, unit, factor) for unit in fitting for name, factor in {unit: 1, **_FACTORS.get(unit, {})}.items()]
    for name, unit, factor in choices:
        if name.casefold().replace(" ", "") == theirs.casefold().replace(" ", ""):
            return value * factor, unit
    if not ours:
        return value, theirs
    names = ", ".join(name for name, _, _ in choices)
    raise ValueError(f"{theirs!r} cannot be converted to {ours}, the finding's unit; give the value in one of {names}")


def as_printed(value: str, unit: str) -> str:
    return f"{value} {unit}" if unit not in ("", "count", "ratio", "choice", "exponent") else value
