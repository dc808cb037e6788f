"""The clock, power and throttling that samples were taken under. These qualify a figure; they never erase it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from pandas import DataFrame

_DIP = 0.03
HOST_SLOWDOWN = "host_slowdown_ratio"  # a column of the probes that ask for a quiet host
CONTENTION_NOTE = "another load was on the card"  # how that flag starts
SLOW_HOST = 1.35  # a busy twin thread gives about 2


def summarize(samples: DataFrame) -> dict[str, Any]:
    """Lowest, median and highest of each reading, and every throttle reason seen. None where unavailable."""
    summary: dict[str, Any] = {}
    for column in ("clock_mhz", "nvml_clock_mhz", "power_w", "temperature_c"):
        values = samples[column].dropna().astype(float)
        figures = {"min": values.min(), "median": values.median(), "max": values.max()}
        summary[column] = {name: round(float(value), 1) for name, value in figures.items()} if len(values) else None
    known = samples["throttle"].dropna()
    return {**summary, "throttle": _reasons(known.unique()) if len(known) else None}


def flags(samples: DataFrame, rated_clock_mhz: float | None, mean_clock_mhz: float | None = None) -> list[str]:
    """What a reader of a figure from these samples should know."""
    found = []
    clocks = samples["clock_mhz"].dropna().to_numpy(float)
    if len(clocks):
        usual = mean_clock_mhz or np.median(clocks)
        if dips := int((clocks < (1 - _DIP) * usual).sum()):
            found.append(f"the clock dipped, to {clocks.min():.0f} MHz, in {dips} of {len(clocks)} samples")
        if rated_clock_mhz and usual < (1 - _DIP) * rated_clock_mhz:
            found.append(f"ran at {usual:.0f} MHz of the card's {rated_clock_mhz:.0f}")
    if throttled := [joined for joined in samples["throttle"].dropna().tolist() if joined and _reasons([joined])]:
        found.append(f"throttled ({', '.join(_reasons(throttled))}) in {len(throttled)} of {len(samples)} samples")
    if slow := slow_host_samples(samples):
        found.append(f"the host's core ran slowly in {slow} of {len(samples)} samples")
    return found


def slow_host_samples(samples: DataFrame) -> int:
    """How many ended on a slow core; 0 unless they are over a quarter, since fewer hardly move a median."""
    slow = int((samples[HOST_SLOWDOWN] > SLOW_HOST).sum()) if HOST_SLOWDOWN in samples else 0
    return slow if slow > len(samples) / 4 else 0


def _reasons(readings: Iterable[str]) -> list[str]:
    """A clock event that has no name is stored as its bit, in hex. It is not known to be throttling."""
    events = {event for joined in set(readings) for event in joined.split("+")}
    return sorted(event for event in events if event and not event.startswith("0x"))
