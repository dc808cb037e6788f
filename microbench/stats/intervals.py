"""Computes 95 % intervals: distribution-free ones for medians and quantiles, and others for means."""

import functools
from typing import NamedTuple

import numpy as np
import scipy  # its submodules load on first use, so reading cached findings never loads them
from numpy.typing import ArrayLike

MIN_SAMPLES = 6  # with five, even the whole range covers the median only 94 % of the time


class Interval(NamedTuple):
    """A value with its lower and upper bounds.

    Attributes:
        value: The estimate.
        low: The lower bound.
        high: The upper bound.

    Example:
        >>> Interval(10, 9, 11).minus(Interval(4, 3, 5))
        Interval(value=6, low=4, high=8)
    """

    value: float
    low: float
    high: float

    @property
    def relative_half_width(self) -> float:
        """The distance from the value to the further bound, as a fraction of the value."""
        half_width = max(self.high - self.value, self.value - self.low)
        if not self.value:
            return np.inf if half_width else 0.0
        return half_width / abs(self.value)

    def scaled(self, factor: float) -> "Interval":
        """Return the value and its bounds multiplied by a constant.

        Args:
            factor: A positive number.
        """
        return Interval(self.value * factor, self.low * factor, self.high * factor)

    def minus(self, other: "Interval") -> "Interval":
        """Return the difference, with the widest bounds that the two intervals allow.

        Args:
            other: The interval to subtract.
        """
        return Interval(self.value - other.value, self.low - other.high, self.high - other.low)

    def divided_by(self, other: "Interval") -> "Interval":
        """Return the ratio of two positive intervals, with the widest bounds that they allow.

        Args:
            other: The denominator.
        """
        return Interval(self.value / other.value, self.low / other.high, self.high / other.low)


@functools.cache
def _count_outside(count: int) -> int:
    """Return how many of `count` sorted samples lie outside the median's interval at each end."""
    return int(np.searchsorted(scipy.special.bdtr(np.arange(count), count, 0.5), 0.025, side="right")) - 1


def median_interval(values: ArrayLike) -> Interval:
    """Return the median with a 95 % interval between two order statistics, which holds for any distribution.

    Args:
        values: Independent samples. With fewer than `MIN_SAMPLES`, the bounds are their range and cover less.

    Example:
        >>> median_interval(range(1, 12))
        Interval(value=6.0, low=2.0, high=10.0)
    """
    ordered = np.sort(np.asarray(values, dtype=float))
    trim = max(0, _count_outside(len(ordered)))
    median = (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
    has_nan = np.isnan(ordered[-1])  # NaN sorts last
    return Interval(np.nan if has_nan else float(median), float(ordered[trim]), float(ordered[-1 - trim]))


def mean_interval(values: ArrayLike, weights: ArrayLike) -> Interval:
    """Return the weighted mean with Student's 95 % interval, as for a rate over several time slices.

    Args:
        values: Two or more values.
        weights: The weight of each. The interval assumes that they are about equal.

    Example:
        >>> mean_interval([690, 700, 710], weights=[1, 1, 1]).value
        700.0
    """
    data = np.asarray(values, dtype=float)
    mean = float(np.average(data, weights=np.asarray(weights, dtype=float)))
    margin = float(scipy.special.stdtrit(len(data) - 1, 0.975) * data.std(ddof=1) / np.sqrt(len(data)))
    return Interval(mean, mean - margin, mean + margin)


def bootstrap_mean(values: ArrayLike) -> Interval | None:
    """Return the mean with a 95 % bootstrap interval, or `None` for fewer than `MIN_SAMPLES` values.

    Args:
        values: One value for each independent case.

    Example:
        >>> float(bootstrap_mean([1, 2, 3, 4, 5, 6]).value)
        3.5
    """
    cases = np.asarray(values, dtype=float)
    if len(cases) < MIN_SAMPLES:
        return None
    # Plain percentiles are too narrow for few cases. These are expanded to be as wide as Student's interval.
    degrees = len(cases) - 1
    tail_probability = scipy.special.ndtr(-np.sqrt(len(cases) / degrees) * scipy.special.stdtrit(degrees, 0.975))
    means = np.random.default_rng(0).choice(cases, (2000, len(cases))).mean(1)
    low, high = np.quantile(means, [tail_probability, 1 - tail_probability])
    return Interval(cases.mean(), min(low, cases.mean()), max(high, cases.mean()))


def mean_error(predicted: ArrayLike, measured: ArrayLike) -> Interval | None:
    """Return a model's mean absolute error in percent, as `bootstrap_mean` does over the cases.

    Args:
        predicted: The model's value for each case.
        measured: The measured value for each case.

    Example:
        >>> round(mean_error([110, 90] * 3, [100] * 6).value)
        10
    """
    return bootstrap_mean(100 * np.abs(np.asarray(predicted, dtype=float) / np.asarray(measured, dtype=float) - 1))


def quantile_interval(values: ArrayLike, groups: ArrayLike, quantile: float) -> Interval | None:
    """Return a high quantile with an interval between two order statistics, or `None` if there are too few values.

    Slow values come in bursts, so they are not independent. The effective sample size is therefore reduced by the
    factor by which the slowest values cluster within the `groups`.
    """
    data = np.asarray(values, dtype=float)
    _, group_of, sizes = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    if len(sizes) < MIN_SAMPLES or len(data) * (1 - quantile) < MIN_SAMPLES:
        return None
    slow = data > np.quantile(data, 1 - 5 * (1 - quantile))
    excess_slow = np.bincount(group_of, slow) - slow.mean() * sizes
    clustering = len(sizes) * excess_slow.var(ddof=1) / (len(data) * slow.var()) if slow.any() else 1
    effective_count = len(data) / max(1, clustering)
    below, above = quantile * effective_count, (1 - quantile) * effective_count
    low, high = scipy.special.betaincinv([below, below + 1], [above + 1, above], [0.025, 0.975])
    return Interval(*np.quantile(data, [quantile, low, high], method="inverted_cdf").tolist())
