"""One figure over many cards of one model: where its middle lies, and how far they scatter."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

FEWEST_PEERS = 5
_SIGMAS_PER_DEVIATION = 1.4826  # for a normal distribution


@dataclass(frozen=True)
class Spread:
    """Median and scaled median deviation: bad cards cannot move either far while they are a minority."""

    values: Sequence[float]
    median: float
    sigma: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        # The lower median is some card's own figure, as a count or a choice must be.
        deviation = np.median(np.abs(np.asarray(values) - np.median(values)))
        return cls(values, statistics.median_low(values), _SIGMAS_PER_DEVIATION * float(deviation))

    def far(self, value: float, sigmas: float) -> bool:
        return abs(value - self.median) > sigmas * self.sigma

    def percent(self, value: float) -> float | None:
        return 100 * (value - self.median) / abs(self.median) if self.median else None
