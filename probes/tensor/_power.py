"""Samples a sustained load, and computes its rate and power over the measurement window.

The values are means over whole seconds. At the power limit the clock can oscillate about once per second, and a median
would report the high side of that oscillation.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import Gpu, Interval, Sample, Sampling, mean_interval

from ._bursts import TensorLoad

SETTLE_S = 0.3
WINDOW_METHOD = f"the mean from {SETTLE_S:g} s into the load"
IN_WINDOW = {"in_window": 1}
WHOLE_WINDOW = Sampling(min_samples=10**4, max_samples=10**4, warmup_limit_s=0)
NO_ENERGY = "NVML's energy counter is missing, or was updated too rarely in the window"
_PARTS = 10  # the window is split into this many parts for an interval
_MIN_PARTS = 6


def sustained_samples(gpu: Gpu, load: TensorLoad, *, rest_s: float, window_s: float) -> Iterator[Sample]:
    load.poison()
    for time_slice in gpu.sustain(load.queue, SETTLE_S + window_s, rest_s=rest_s):
        energy = time_slice.energy
        yield {
            "rate_tflops": time_slice.calls * load.operations / time_slice.seconds / 1e12,
            "time_ms": 1000 * time_slice.end_s,
            "in_window": time_slice.end_s > SETTLE_S,
            **({"energy_joules": energy.joules, "energy_seen_ms": 1000 * energy.observed_s} if energy else {}),
        }
    load.verify()


def window_mean(rows: DataFrame, column: str = "rate_tflops") -> Interval | None:
    """Return the time-weighted mean of a column over one point's window."""
    window = _window(rows).dropna(subset=column) if len(rows) else rows
    if len(window) < _PARTS:
        return None
    # Every slice does the same work, so its duration is inversely proportional to its rate.
    return _time_weighted_mean(window[column].to_numpy(), 1 / window["rate_tflops"].to_numpy())


def window_clock_mhz(rows: DataFrame) -> float | None:
    clock = window_mean(rows, "clock_mhz")
    return clock.value if clock else None


def counter_updates(rows: DataFrame) -> NDArray[np.float64]:
    """Return two rows for one point: when each update of the energy counter was seen, in ms, and its joules."""
    seen = rows.reindex(columns=["energy_seen_ms", "energy_joules"]).dropna().drop_duplicates()
    updates: NDArray[np.float64] = seen.to_numpy(float).T
    return updates


def counter_watts(rows: DataFrame) -> DataFrame:
    """Return the power over each step of the energy counter that ends within one point's window."""
    seen_ms, joules = counter_updates(_window(rows))
    gaps_ms = np.diff(seen_ms)
    # The counter's period is constant, but a read can be delayed, so each gap is rounded to whole periods.
    period_ms = np.median(gaps_ms) if len(gaps_ms) else 1
    spans_ms = period_ms * np.maximum(1, np.round(gaps_ms / period_ms))
    watts = 1000 * np.diff(joules) / spans_ms
    return DataFrame({"time_ms": seen_ms[1:] - spans_ms / 2, "span_ms": spans_ms, "power_watts": watts})


def window_watts(rows: DataFrame) -> Interval | None:
    steps = counter_watts(rows)
    if len(steps) < _MIN_PARTS or steps["power_watts"].min() <= 0:
        return None
    return _time_weighted_mean(steps["power_watts"].to_numpy(), steps["span_ms"].to_numpy())


def _window(rows: DataFrame) -> DataFrame:
    return rows[rows["in_window"] == 1] if len(rows) else rows


def _time_weighted_mean(values: NDArray[np.float64], times: NDArray[np.float64]) -> Interval:
    # Neighbouring slices are correlated, so the interval comes from the means of longer parts.
    parts = np.array_split(np.arange(len(values)), min(_PARTS, len(values)))
    means = [np.average(values[part], weights=times[part]) for part in parts]
    return mean_interval(means, [times[part].sum() for part in parts])
