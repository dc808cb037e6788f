"""Finds the levels of the memory hierarchy as plateaus in a curve of latency against footprint."""

from collections.abc import Iterator, Mapping
from typing import Any

from pandas import DataFrame, Series

from microbench import Finding, Plateau, find_plateaus, inferred, median_interval, medians


def latency_curve(samples: DataFrame, **where: Any) -> Series:
    """Return the median latency in cycles by footprint. `where` fixes the other axes."""
    return medians(samples, "latency_cycles", "footprint_bytes", **where)


def latency_plateaus(samples: DataFrame, **where: Any) -> list[Plateau]:
    curve = latency_curve(samples, **where)
    return find_plateaus(curve.index, curve)


def level_findings(
    name: str, samples: DataFrame, where: Mapping[str, Any], plateau: Plateau | None, *, headline: bool, **fields: Any
) -> Iterator[Finding]:
    """Yield the median latency over a plateau's footprints, in cycles and in ns. Only the first can be a headline."""
    if plateau:
        where = {**where, "footprint_bytes": plateau.sizes}
    for unit in ("cycles", "ns"):
        yield inferred(
            f"latency.{name}_{unit}",
            median_interval(medians(samples, f"latency_{unit}", "footprint_bytes", **where)) if plateau else None,
            "the curve has no plateau at this level",
            headline=headline and unit == "cycles",
            where=where,
            **fields,
        )
