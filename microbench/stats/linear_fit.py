"""A time as a fixed toll plus so much a byte."""

from typing import NamedTuple

import numpy as np
from pandas import DataFrame

from microbench.stats.intervals import MIN_SAMPLES, Interval, median_interval

_FEWEST_SIZES = 5
_USUAL_MISFIT = 0.2
_DOMINANT = 4  # each term must outweigh the other by this much at one end, or the sizes do not determine it


class Line(NamedTuple):
    overhead_us: Interval
    rate_gbps: Interval
    worst_misfit: float  # the line's largest distance from a size's median, as a share of that


def toll_and_slope(samples: DataFrame, size: str, time_us: str) -> Line | None:
    """The line of least relative error, or None if no line describes the samples.

    A line is fitted to the first sample of every size, another to the second, and so on. The intervals are over those.
    """
    if samples.empty:
        return None
    rounds = samples.assign(round=samples.groupby(size).cumcount()).pivot(index="round", columns=size, values=time_us)
    sizes, times = rounds.columns.to_numpy(float), rounds.dropna().to_numpy()
    if len(sizes) < _FEWEST_SIZES or len(times) < MIN_SAMPLES:
        return None
    terms = np.stack([np.ones_like(sizes), sizes / sizes[-1]], axis=1)
    weights = np.where(sizes == sizes[-1], np.sqrt(len(sizes)), 1)  # or a cache's help at middling sizes sets the slope
    tolls, at_largest = np.transpose([np.linalg.lstsq(terms * (weights / row)[:, None], weights)[0] for row in times])
    if min(tolls.min(), at_largest.min()) <= 0:
        return None
    toll, slope = np.median(tolls), np.median(at_largest) / sizes[-1]
    misfits = np.abs((toll + slope * sizes) / np.median(times, axis=0) - 1)
    if np.median(misfits) > _USUAL_MISFIT or not _DOMINANT * sizes[0] < toll / slope < sizes[-1] / _DOMINANT:
        return None
    return Line(median_interval(tolls), median_interval(sizes[-1] / at_largest / 1000), float(misfits.max()))
