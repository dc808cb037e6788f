"""Medians with 95 % intervals that assume nothing about the distribution, and means for totals over time."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, stdtrit

FEWEST_SAMPLES = 6  # with five, even the whole range covers the median only 94 % of the time
_RESAMPLES = 1000


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def relative_half_width(self) -> float:
        reach = max(self.high - self.value, self.value - self.low)
        return reach / abs(self.value) if self.value else (np.inf if reach else 0.0)

    def times(self, factor: float) -> "Interval":
        return Interval(self.value * factor, self.low * factor, self.high * factor)

    def less(self, other: "Interval") -> "Interval":
        """The difference, with the widest bounds that the two intervals allow."""
        return Interval(self.value - other.value, self.low - other.high, self.high - other.low)

    def over(self, other: "Interval") -> "Interval":
        """The ratio of two positive figures, with the widest bounds that their intervals allow."""
        return Interval(self.value / other.value, self.low / other.high, self.high / other.low)


@functools.cache
def _trimmed(count: int) -> int:
    """How many samples at each end may lie outside the interval."""
    return int(np.searchsorted(bdtr(np.arange(count), count, 0.5), 0.025, side="right")) - 1


def median_interval(values: ArrayLike) -> Interval:
    """The median between two order statistics. Under `FEWEST_SAMPLES` the bounds are the range, and cover less."""
    ordered = np.sort(np.asarray(values, dtype=float))
    trim = max(0, _trimmed(len(ordered)))
    return Interval(float(np.median(ordered)), float(ordered[trim]), float(ordered[-1 - trim]))


def mean_interval(values: ArrayLike, weights: ArrayLike) -> Interval:
    """The weighted mean of two or more values of about equal weight, with Student's interval."""
    given = np.asarray(values, dtype=float)
    mean = float(np.average(given, weights=np.asarray(weights, dtype=float)))
    margin = float(stdtrit(len(given) - 1, 0.975) * given.std(ddof=1) / np.sqrt(len(given)))
    return Interval(mean, mean - margin, mean + margin)


def bootstrap_mean(values: ArrayLike) -> Interval | None:
    """The mean of independent cases, with a percentile bootstrap interval. None if they are too few."""
    cases = np.asarray(values, dtype=float)
    if len(cases) < FEWEST_SAMPLES:
        return None
    return _around(cases.mean(), np.random.default_rng(0).choice(cases, (_RESAMPLES, len(cases))).mean(1))


def mean_error(predicted: ArrayLike, measured: ArrayLike) -> Interval | None:
    """The mean absolute error in percent, with a bootstrap interval over the cases. None if they are too few."""
    return bootstrap_mean(100 * np.abs(np.asarray(predicted, dtype=float) / np.asarray(measured, dtype=float) - 1))


def quantile_interval(values: ArrayLike, groups: ArrayLike, share: float) -> Interval | None:
    """A high quantile. The bootstrap draws whole groups, since slow values come in runs. None on too few values."""
    order = np.argsort(given := np.asarray(values, dtype=float))
    names, group_of = np.unique(np.asarray(groups)[order], return_inverse=True)
    if len(names) < FEWEST_SAMPLES or len(given) * (1 - share) < FEWEST_SAMPLES:
        return None
    draws = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), _RESAMPLES // 2)
    counted = np.vstack([np.ones(len(names), int), draws])[:, group_of].cumsum(axis=1)
    value, *resampled = given[order][(counted < share * counted[:, -1:]).sum(axis=1)]
    return _around(value, resampled)


def _around(value: float, resampled: ArrayLike) -> Interval:
    low, high = np.percentile(np.asarray(resampled), [2.5, 97.5])
    return Interval(value, min(low, value), max(high, value))
