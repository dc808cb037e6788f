"""Medians with 95 % intervals that assume nothing about the distribution, and means for totals over time."""

import functools
from typing import NamedTuple

import numpy as np
import scipy  # its submodules load on first use, which cached findings never come to
from numpy.typing import ArrayLike

MIN_SAMPLES = 6  # with five, even the whole range covers the median only 94 % of the time


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def relative_half_width(self) -> float:
        reach = max(self.high - self.value, self.value - self.low)
        return reach / abs(self.value) if self.value else (np.inf if reach else 0.0)

    def scaled(self, factor: float) -> "Interval":
        return Interval(self.value * factor, self.low * factor, self.high * factor)

    def minus(self, other: "Interval") -> "Interval":
        """The difference, with the widest bounds that the two intervals allow."""
        return Interval(self.value - other.value, self.low - other.high, self.high - other.low)

    def divided_by(self, other: "Interval") -> "Interval":
        """The ratio of two positive figures, with the widest bounds that their intervals allow."""
        return Interval(self.value / other.value, self.low / other.high, self.high / other.low)


@functools.cache
def _trimmed(count: int) -> int:
    """How many samples at each end may lie outside the interval."""
    return int(np.searchsorted(scipy.special.bdtr(np.arange(count), count, 0.5), 0.025, side="right")) - 1


def median_interval(values: ArrayLike) -> Interval:
    """The median between two order statistics. Under `FEWEST_SAMPLES` the bounds are the range, and cover less."""
    ordered = np.sort(np.asarray(values, dtype=float))
    trim = max(0, _trimmed(len(ordered)))
    median = (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
    unknown = np.isnan(ordered[-1])  # NaN sorts last
    return Interval(np.nan if unknown else float(median), float(ordered[trim]), float(ordered[-1 - trim]))


def mean_interval(values: ArrayLike, weights: ArrayLike) -> Interval:
    """The weighted mean of two or more values of about equal weight, with Student's interval."""
    given = np.asarray(values, dtype=float)
    mean = float(np.average(given, weights=np.asarray(weights, dtype=float)))
    margin = float(scipy.special.stdtrit(len(given) - 1, 0.975) * given.std(ddof=1) / np.sqrt(len(given)))
    return Interval(mean, mean - margin, mean + margin)


def bootstrap_mean(values: ArrayLike) -> Interval | None:
    """The mean of independent cases, with a bootstrap interval. None if they are too few."""
    cases = np.asarray(values, dtype=float)
    if len(cases) < MIN_SAMPLES:
        return None
    # Plain percentiles are too narrow for few cases. These reach as far as Student's interval would.
    outside = scipy.special.ndtr(-np.sqrt(len(cases) / (len(cases) - 1)) * scipy.special.stdtrit(len(cases) - 1, 0.975))
    means = np.random.default_rng(0).choice(cases, (2000, len(cases))).mean(1)
    low, high = np.quantile(means, [outside, 1 - outside])
    return Interval(cases.mean(), min(low, cases.mean()), max(high, cases.mean()))


def mean_error(predicted: ArrayLike, measured: ArrayLike) -> Interval | None:
    """The mean absolute error in percent, with a bootstrap interval over the cases. None if they are too few."""
    return bootstrap_mean(100 * np.abs(np.asarray(predicted, dtype=float) / np.asarray(measured, dtype=float) - 1))


def quantile_interval(values: ArrayLike, groups: ArrayLike, share: float) -> Interval | None:
    """A high quantile between two order statistics. None on too few values.

    Slow values come in runs, so the values count as fewer: by as much as the slowest of them cluster in groups.
    """
    given = np.asarray(values, dtype=float)
    _, group_of, sizes = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    if len(sizes) < MIN_SAMPLES or len(given) * (1 - share) < MIN_SAMPLES:
        return None
    slow = given > np.quantile(given, 1 - 5 * (1 - share))
    strays = np.bincount(group_of, slow) - slow.mean() * sizes
    clustering = len(sizes) * strays.var(ddof=1) / (len(given) * slow.var()) if slow.any() else 1
    count = len(given) / max(1, clustering)
    under, over = share * count, (1 - share) * count
    shares = share, scipy.special.betaincinv(under, over + 1, 0.025), scipy.special.betaincinv(under + 1, over, 0.975)
    return Interval(*np.quantile(given, shares, method="inverted_cdf").tolist())
