"""From a curve of latency over footprint to its levels."""

from collections.abc import Iterator, Mapping
from typing import Any

from pandas import DataFrame

from microbench import Finding, Plateau, find_plateaus, inferred, median_interval, medians


def plateaus(samples: DataFrame, **curve: Any) -> list[Plateau]:
    """`curve` holds the other axes' values."""
    cycles = medians(samples, "latency_cycles", "footprint_bytes", **curve)
    return find_plateaus(cycles.index, cycles)


def level_findings(
    name: str, samples: DataFrame, curve: Mapping[str, Any], plateau: Plateau | None, *, headline: bool, **about: Any
) -> Iterator[Finding]:
    """The median over a plateau's footprints, in cycles and in ns. Only the first can be a headline."""
    where = {**curve, "footprint_bytes": plateau.sizes} if plateau else curve
    for unit in ("cycles", "ns"):
        yield inferred(
            f"latency.{name}_{unit}",
            median_interval(medians(samples, f"latency_{unit}", "footprint_bytes", **where)) if plateau else None,
            "the curve has no plateau at this level",
            headline=headline and unit == "cycles",
            where=where,
            **about,
        )
