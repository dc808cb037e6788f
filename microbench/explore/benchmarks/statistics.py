"""A candidate's mean time per call, from its samples.

It is a mean, because a median hides work that is done only in some of the calls.
"""

import numpy as np
from pandas import DataFrame, Series

from microbench.stats.intervals import Interval, mean_interval

BLOCKS = 12
_OUTLIER_SHARE, _MIN_OUTLIER_US = 0.25, 1.0  # how far from the median a call must be to count as different
_MIN_UNEVEN_SHARE = 0.01  # of the total time


def is_uneven(samples: DataFrame) -> bool:
    """Return whether a candidate's calls differ in time, apart from the effect of what ran before on the cache."""
    times = samples["time_us"]
    medians = times.groupby(samples["follows"]).transform("median")
    distances = (times - medians).abs()
    outlying = distances > np.maximum(_OUTLIER_SHARE * medians, _MIN_OUTLIER_US)
    return bool(distances[outlying].sum() > _MIN_UNEVEN_SHARE * times.abs().sum())


def counted(samples: DataFrame, cache: str) -> DataFrame:
    """Return the calls that count towards a candidate's time.

    A call that follows another candidate is not warm. It still counts if the calls are uneven, because
    leaving calls out of a recurring pattern would shift the mean by more than a cold cache does.
    """
    if cache == "cold" or is_uneven(samples):
        return samples
    return samples[samples["follows"] == samples["candidate"]]


def block_means(samples: DataFrame) -> DataFrame:
    """Return the `mean` time and the `count` of calls in each of `BLOCKS` runs of consecutive rounds.

    Neighbouring calls are not independent, since clocks drift and patterns recur. Long blocks nearly are.
    """
    blocks = samples["round"] * BLOCKS // (samples["round"].max() + 1)
    return samples["time_us"].groupby(blocks).agg(["mean", "count"])


def mean_time(blocks: DataFrame) -> Interval:
    return mean_interval(blocks["mean"], blocks["count"])


def paired_difference(blocks: DataFrame, baseline_blocks: DataFrame) -> Interval:
    """Return the difference of two mean times. Its width comes from the differences within blocks, so drift cancels."""
    differences: Series = blocks["mean"] - baseline_blocks["mean"]
    within = mean_interval(differences, np.ones(len(differences)))
    value = mean_time(blocks).value - mean_time(baseline_blocks).value
    return Interval(value, value - (within.value - within.low), value + (within.high - within.value))
