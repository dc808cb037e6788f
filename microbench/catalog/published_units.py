"""Converts the units that published sources use to the units of our findings."""

import re

from microbench.core.units import GiB, KiB, MiB

BYTES_PER_CYCLE = "B/cycle"  # of the whole card. It is not converted to GB/s, since no source gives the actual clock
_NANOSECONDS = {"ns": 1, "µs": 1e3, "us": 1e3, "ms": 1e6, "s": 1e9}
_FLOPS = {"G": 1e-3, "T": 1, "P": 1e3}
# For each unit of a finding: the other units that a source may use, and their conversion factors.
_FACTORS: dict[str, dict[str, float]] = {
    "GB/s": {"MB/s": 1e-3, "TB/s": 1000, "MiB/s": MiB / 1e9, "GiB/s": GiB / 1e9, "TiB/s": 1024 * GiB / 1e9, "GBps": 1},
    "TFLOP/s": {prefix + unit: factor for prefix, factor in _FLOPS.items() for unit in ("FLOP/s", "FLOPS", "OPS")},
    BYTES_PER_CYCLE: {"B/clk": 1},
    "B/cycle/SM": {"B/clk/SM": 1},
    "FMA/cycle/SM": {"FMA/clk/SM": 1, "FLOP/clk/SM": 0.5},
    "results/cycle/SM": {"results/clk/SM": 1, "thread-ops/clk/SM": 1, "packed-thread-ops/clk/SM": 2},
    "count": {"products": 1, "instructions": 1},
    "cycles": {"cycle": 1, "clk": 1, "clocks": 1},
    **{to: {unit: ns / _NANOSECONDS[to] for unit, ns in _NANOSECONDS.items()} for to in ("µs", "ns", "ms")},
    # NVIDIA writes KB, MB and GB of memory for powers of two.
    "bytes": {"B": 1, "KB": KiB, "KiB": KiB, "MB": MiB, "MiB": MiB, "GB": GiB, "GiB": GiB},
    "ratio": {"x": 1},
}
_BITS = re.compile(r"[KMGT]i?b(/s|ps)?")


def to_finding_unit(value: float, source_unit: str, finding_unit: str) -> tuple[float, str]:
    """Return the converted value and its unit, or raise ValueError. With no `finding_unit`, any unit is accepted."""
    if (source_unit, finding_unit) == ("%", "ratio"):  # a gain
        return 1 + value / 100, finding_unit
    if not source_unit:
        return value, finding_unit
    if _BITS.fullmatch(source_unit):
        raise ValueError(f"{source_unit} may count bits; give the value in bytes, as {source_unit.replace('b', 'B')}")
    targets = [finding_unit] if finding_unit else list(_FACTORS)
    if finding_unit == "GB/s":
        targets.append(BYTES_PER_CYCLE)
    accepted = []
    for target in targets:
        for name, factor in {target: 1, **_FACTORS.get(target, {})}.items():
            if name.casefold().replace(" ", "") == source_unit.casefold().replace(" ", ""):
                return value * factor, target
            accepted.append(name)
    if not finding_unit:
        return value, source_unit
    raise ValueError(f"{source_unit!r} cannot be converted to {finding_unit}; use one of {', '.join(accepted)}")


def with_unit(value: str, unit: str) -> str:
    return value if unit in ("", "count", "ratio", "choice", "exponent") else f"{value} {unit}"
