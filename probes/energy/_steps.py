"""Samples the steps of NVML's energy counter, and turns them into watts."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from microbench import Gpu, Interval, Sample, Sampling, SkipError, median_interval

EVERY_STEP = Sampling(min_samples=10**4, max_samples=10**4, warmup_limit_s=0)
NO_COUNTER = "NVML's energy counter is missing, as on a MIG instance, or is updated too rarely"
IDLE, BRIEF, SUSTAINED = "idle", "brief", "sustained"
AGREEMENT = 0.015
_MOST_BRIEF_STEPS, _SUSTAINED_STEPS = 5, 15
# At the power limit the clock dips about once per second, so the window is the last whole second.
_WINDOW_STEPS = 10

Times = TypeVar("Times", NDArray[np.float64], "Series[float]")


def step_samples(gpu: Gpu, work: Callable[[], object] | None, duration: str, **more: float) -> Iterator[Sample]:
    """Yield a sample for each step. A brief load ends once two in a row agree, since a late update distorts a step."""
    before = None
    for step in gpu.energy_steps(work, _SUSTAINED_STEPS if duration == SUSTAINED else _MOST_BRIEF_STEPS):
        times = {"step_ms": 1000 * (step.end_s - step.begin_s), "time_ms": 1000 * step.end_s}
        yield {"step_joules": step.joules, **times, "launches_per_s": step.calls_per_s, **more}
        if duration == BRIEF and before and abs(step.joules / before - 1) < AGREEMENT:
            return
        before = step.joules
    if before is None:
        raise SkipError(NO_COUNTER)


def whole_periods(gaps_ms: Times, period_ms: float) -> Times:
    """Round the times between updates to whole periods. The period is constant, but a read can be late."""
    return period_ms * np.maximum(1, np.round(gaps_ms / period_ms))


def with_watts(samples: DataFrame) -> DataFrame:
    """Add each step's `power_watts`."""
    if samples.empty:
        return samples.assign(power_watts=[])
    period_ms = samples["step_ms"].median()
    return samples.assign(power_watts=1000 * samples["step_joules"] / whole_periods(samples["step_ms"], period_ms))


def watts_of(rows: DataFrame) -> Interval | None:
    """Return the median power of some steps. A few can agree by chance, so the interval is never narrower than that."""
    if len(rows) < 2:
        return None
    value, low, high = median_interval(rows["power_watts"])
    return Interval(value, min(low, value * (1 - AGREEMENT / 2)), max(high, value * (1 + AGREEMENT / 2)))


def celsius_of(rows: DataFrame) -> float | None:
    """Return the median temperature of some steps."""
    known = rows.reindex(columns=["temperature_c"])["temperature_c"].dropna()
    return float(known.median()) if len(known) else None


def window(rows: DataFrame) -> DataFrame:
    """Return the steps of a sustained load that its means are taken over. There are none if it ended early."""
    return rows.tail(_WINDOW_STEPS if len(rows) == _SUSTAINED_STEPS else 0)
