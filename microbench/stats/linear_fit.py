"""Fits a time as a fixed overhead plus a cost per byte."""

from typing import NamedTuple

import numpy as np
from pandas import DataFrame

from microbench.stats.intervals import MIN_SAMPLES, Interval, median_interval

_MIN_SIZES = 5
_MAX_MEDIAN_RESIDUAL = 0.2
_MIN_DOMINANCE = 4  # each term must outweigh the other by this factor at one end, or it is not determined


class Line(NamedTuple):
    overhead_us: Interval
    rate_gbps: Interval
    max_residual: float  # the largest relative residual of a size's median time


def toll_and_slope(samples: DataFrame, size: str, time_us: str) -> Line | None:
    """Fit transfer times as a fixed overhead plus a cost per byte, by least relative error.

    One line is fitted to the first sample of every size, another to the second, and so on. The intervals are over
    those lines.

    Args:
        samples: The table of samples, with at least five sizes and six samples of each.
        size: The column that holds the size in bytes.
        time_us: The column that holds the time in microseconds.

    Returns:
        The intervals `overhead_us` and `rate_gbps`, and the largest relative residual `max_residual`. `None` if no
        line describes the samples, or if the sizes do not determine both terms.

    Example:
        >>> sizes = np.tile(geometric(KiB, GiB, per_octave=0.5), 6)
        >>> line = toll_and_slope(pd.DataFrame({"size": sizes, "us": 8 + sizes / 50e3}), "size", "us")
        >>> round(line.overhead_us.value), round(line.rate_gbps.value)
        (8, 50)
    """
    if samples.empty:
        return None
    rounds = samples.assign(round=samples.groupby(size).cumcount()).pivot(index="round", columns=size, values=time_us)
    sizes, times = rounds.columns.to_numpy(float), rounds.dropna().to_numpy()
    if len(sizes) < _MIN_SIZES or len(times) < MIN_SAMPLES:
        return None
    terms = np.stack([np.ones_like(sizes), sizes / sizes[-1]], axis=1)
    # The largest size weighs as much as all others. Otherwise the medium sizes, which a cache speeds up, set the slope.
    weights = np.where(sizes == sizes[-1], np.sqrt(len(sizes)), 1)
    fits = [np.linalg.lstsq(terms * (weights / row)[:, None], weights)[0] for row in times]
    overheads, largest_transfer_us = np.transpose(fits)
    if min(overheads.min(), largest_transfer_us.min()) <= 0:
        return None
    overhead, slope = np.median(overheads), np.median(largest_transfer_us) / sizes[-1]
    residuals = np.abs((overhead + slope * sizes) / np.median(times, axis=0) - 1)
    determined = _MIN_DOMINANCE * sizes[0] < overhead / slope < sizes[-1] / _MIN_DOMINANCE
    if np.median(residuals) > _MAX_MEDIAN_RESIDUAL or not determined:
        return None
    rates_gbps = sizes[-1] / largest_transfer_us / 1000
    return Line(median_interval(overheads), median_interval(rates_gbps), float(residuals.max()))
