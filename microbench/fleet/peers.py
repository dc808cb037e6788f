"""Robust statistics of one finding over peers: cards with the same model and number of SMs."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from microbench.stats.intervals import Interval

MIN_PEERS = 5
_SIGMAS_PER_MAD = 1.4826  # for a normal distribution


@dataclass(frozen=True)
class Spread:
    """The median and the scaled median absolute deviation (MAD). A minority of bad cards cannot move either far."""

    values: Sequence[float]
    median: float
    sigma: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        mad = np.median(np.abs(np.asarray(values) - np.median(values)))
        # The lower median is a value that some card really has, which matters for a count or a choice.
        return cls(values, statistics.median_low(values), _SIGMAS_PER_MAD * float(mad))

    def is_outlier(self, value: float, sigmas: float) -> bool:
        return abs(value - self.median) > sigmas * self.sigma

    def percent_from_median(self, value: float) -> float | None:
        return 100 * (value - self.median) / abs(self.median) if self.median else None


def exact(value: float) -> Interval:
    return Interval(value, value, value)
