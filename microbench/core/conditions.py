"""The clock, power and throttling that samples were taken under. They flag a finding, but never withhold it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from microbench.core.result import TELEMETRY_COLUMNS

if TYPE_CHECKING:
    from pandas import DataFrame

_MAX_CLOCK_DROP = 0.03
HOST_SLOWDOWN = "host_slowdown_ratio"  # a sample column of the probes that ask for a quiet host
SLOW_HOST_RATIO = 1.35  # a higher slowdown ratio is slow; a busy SMT sibling gives about 2


def summarize(samples: DataFrame) -> dict[str, Any]:
    """Return the range and median of each telemetry column and all throttle reasons, with None for missing data."""
    summary: dict[str, Any] = {}
    for column in TELEMETRY_COLUMNS:
        values = samples[column].dropna().astype(float)
        stats = {"min": values.min(), "median": values.median(), "max": values.max()}
        summary[column] = {name: round(float(value), 1) for name, value in stats.items()} if len(values) else None
    throttle = samples["throttle"].dropna()
    return {**summary, "throttle": _throttle_reasons(throttle.unique()) if len(throttle) else None}


def flags(samples: DataFrame, rated_clock_mhz: float | None, mean_clock_mhz: float | None = None) -> list[str]:
    """Return the warnings that a finding from these samples must carry: a low clock, throttling or a slow host."""
    warnings = []
    clocks = samples["clock_mhz"].dropna().to_numpy(float)
    if len(clocks):
        usual_mhz = mean_clock_mhz or np.median(clocks)
        if dips := int((clocks < (1 - _MAX_CLOCK_DROP) * usual_mhz).sum()):
            warnings.append(f"the clock dipped, to {clocks.min():.0f} MHz, in {dips} of {len(clocks)} samples")
        if rated_clock_mhz and usual_mhz < (1 - _MAX_CLOCK_DROP) * rated_clock_mhz:
            warnings.append(f"ran at {usual_mhz:.0f} MHz, below the card's rated {rated_clock_mhz:.0f} MHz")
    throttled = [events for events in samples["throttle"].dropna().tolist() if events and _throttle_reasons([events])]
    if throttled:
        reasons = ", ".join(_throttle_reasons(throttled))
        warnings.append(f"throttled ({reasons}) in {len(throttled)} of {len(samples)} samples")
    if slow := slow_host_samples(samples):
        warnings.append(f"the host's core ran slowly in {slow} of {len(samples)} samples")
    return warnings


def slow_host_samples(samples: DataFrame) -> int:
    """Count the samples that ended on a slow CPU core. Up to a quarter hardly move a median, and count as 0."""
    slow = int((samples[HOST_SLOWDOWN] > SLOW_HOST_RATIO).sum()) if HOST_SLOWDOWN in samples else 0
    return slow if slow > len(samples) / 4 else 0


def _throttle_reasons(column: Iterable[str]) -> list[str]:
    events = {event for joined in set(column) for event in joined.split("+")}
    # An unnamed clock event is stored as its bit, in hex. It is not known to be throttling.
    return sorted(event for event in events if event and not event.startswith("0x"))
