"""Whether one candidate is faster than another, from times taken in turn."""

from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from microbench.stats.intervals import MIN_SAMPLES, median_interval

Verdict: TypeAlias = Literal["faster", "slower", "same", "inconclusive"]


def paired_verdict(times: ArrayLike, reference: ArrayLike, margin: float) -> Verdict:
    """Each pair is of one round, so drift cancels. The whole interval must lie beyond the margin, or within it."""
    differences = np.asarray(times, dtype=float) - np.asarray(reference, dtype=float)
    if len(differences) < MIN_SAMPLES:
        return "inconclusive"
    _, low, high = median_interval(differences)
    if -margin <= low and high <= margin:
        return "same"
    return "faster" if high < -margin else "slower" if low > margin else "inconclusive"
