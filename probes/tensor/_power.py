"""Sustained windows: their samples, and the rate and the power that those give.

Figures are means over whole seconds. At the power limit the clock can swing about once a second, and a median would
quote the high side of that swing.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import Gpu, Interval, Sample, Sampling, mean_interval

from ._bursts import Load

SETTLE_S = 0.3
WINDOW = f"the mean from {SETTLE_S:g} s into the load"
IN_WINDOW = {"in_window": 1}
TO_THE_END = Sampling(min_samples=10**4, max_samples=10**4, warmup_limit_s=0)
NO_ENERGY = "NVML's energy counter is missing, or moved too seldom in the window"
_FEWEST_PARTS, _PARTS = 6, 10


def sustained_samples(gpu: Gpu, load: Load, *, rest_s: float, window_s: float) -> Iterator[Sample]:
    load.poison()
    for piece in gpu.sustain(load.queue, SETTLE_S + window_s, rest_s=rest_s):
        moved = piece.energy
        yield {
            "rate_tflops": piece.calls * load.operations / piece.seconds / 1e12,
            "time_ms": 1000 * piece.end_s,
            "in_window": piece.end_s > SETTLE_S,
            **({"energy_joules": moved.joules, "energy_seen_ms": 1000 * moved.seen_s} if moved else {}),
        }
    load.check_again()


def window_mean(rows: DataFrame, column: str = "rate_tflops") -> Interval | None:
    """Over one point's time. Neighbouring slices move together, so the interval is over tenths of the window."""
    window = _window(rows).dropna(subset=column) if len(rows) else rows
    if len(window) < _PARTS:
        return None
    # Every slice does the same work, so its time is in inverse to its rate.
    return _over_time(window[column].to_numpy(), 1 / window["rate_tflops"].to_numpy())


def window_clock_mhz(rows: DataFrame) -> float | None:
    clock = window_mean(rows, "clock_mhz")
    return clock.value if clock else None


def counter_moves(rows: DataFrame) -> NDArray[np.float64]:
    """When one point saw the energy counter move, in ms, and the joules that it then showed."""
    seen = rows.reindex(columns=["energy_seen_ms", "energy_joules"]).dropna().drop_duplicates()
    moves: NDArray[np.float64] = seen.to_numpy(float).T
    return moves


def counter_watts(rows: DataFrame) -> DataFrame:
    """The power of each of the counter's steps that ends within one point's window."""
    seen_ms, joules = counter_moves(_window(rows))
    gaps_ms = np.diff(seen_ms)
    # The counter keeps its period, but a reading can be held up. So a gap counts as a whole number of periods.
    period_ms = np.median(gaps_ms) if len(gaps_ms) else 1
    spans_ms = period_ms * np.maximum(1, np.round(gaps_ms / period_ms))
    watts = 1000 * np.diff(joules) / spans_ms
    return DataFrame({"time_ms": seen_ms[1:] - spans_ms / 2, "span_ms": spans_ms, "power_watts": watts})


def window_watts(rows: DataFrame) -> Interval | None:
    steps = counter_watts(rows)
    if len(steps) < _FEWEST_PARTS or steps["power_watts"].min() <= 0:
        return None
    return _over_time(steps["power_watts"].to_numpy(), steps["span_ms"].to_numpy())


def _window(rows: DataFrame) -> DataFrame:
    return rows[rows["in_window"] == 1] if len(rows) else rows


def _over_time(values: NDArray[np.float64], times: NDArray[np.float64]) -> Interval:
    parts = np.array_split(np.arange(len(values)), min(_PARTS, len(values)))
    means = [np.average(values[part], weights=times[part]) for part in parts]
    return mean_interval(means, [times[part].sum() for part in parts])
