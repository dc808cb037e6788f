"""Sustained windows: their samples, and the rate and the power that those give."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import Gpu, Interval, Sample, Sampling, median_interval

from ._bursts import Load

WINDOW_S = 1.0
WINDOW = f"the last {WINDOW_S:g} s of the load"
IN_WINDOW = {"in_window": 1}
TO_THE_END = Sampling(min_samples=10**4, max_samples=10**4, warmup_limit_s=0)
NO_ENERGY = "NVML's energy counter is missing, or moved too seldom in the window"
_PART_MS = 100
_FEWEST_PARTS = 6


def sustained_samples(gpu: Gpu, load: Load, *, rest_s: float, settle_s: float) -> Iterator[Sample]:
    load.poison()
    for piece in gpu.sustain(load.queue, settle_s + WINDOW_S, rest_s=rest_s):
        moved = piece.energy
        yield {
            "rate_tflops": piece.calls * load.operations / piece.seconds / 1e12,
            "time_ms": 1000 * piece.end_s,
            "in_window": piece.end_s > settle_s,
            **({"energy_joules": moved.joules, "energy_seen_ms": 1000 * moved.seen_s} if moved else {}),
        }
    load.check_again()


def window_rate(rows: DataFrame) -> Interval | None:
    """One point's median slice. Neighbouring slices move together, so the interval is over tenths of a second."""
    window = rows[rows["in_window"] == 1] if len(rows) else rows
    if window.empty or len(parts := window.groupby(window["time_ms"] // _PART_MS)) < _FEWEST_PARTS:
        return None
    middle, (_, low, high) = window["rate_tflops"].median(), median_interval(parts["rate_tflops"].median())
    return Interval(middle, min(low, middle), max(high, middle))


def counter_moves(rows: DataFrame) -> NDArray[np.float64]:
    """When one point saw the energy counter move, in ms, and the joules that it then showed."""
    seen = rows.reindex(columns=["energy_seen_ms", "energy_joules"]).dropna().drop_duplicates()
    moves: NDArray[np.float64] = seen.to_numpy(float).T
    return moves


def counter_watts(rows: DataFrame) -> DataFrame:
    """The power between each two moves of the counter within one point's window."""
    settled_ms = rows.loc[rows["in_window"] == 0, "time_ms"].max() if len(rows) else 0
    seen_ms, joules = (moves := counter_moves(rows))[:, moves[0] >= settled_ms]
    gaps_ms = np.diff(seen_ms)
    # The counter keeps its period, but a reading can be held up. So a gap counts as a whole number of periods.
    period_ms = np.median(gaps_ms) if len(gaps_ms) else 1
    spans_ms = period_ms * np.maximum(1, np.round(gaps_ms / period_ms))
    return DataFrame({"time_ms": seen_ms[1:] - spans_ms / 2, "power_watts": 1000 * np.diff(joules) / spans_ms})


def window_watts(rows: DataFrame) -> Interval | None:
    watts = counter_watts(rows)["power_watts"]
    return median_interval(watts) if len(watts) >= _FEWEST_PARTS and watts.min() > 0 else None
