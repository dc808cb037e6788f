"""Decides whether one candidate is faster than another, from interleaved timings."""

from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from microbench.stats.intervals import MIN_SAMPLES, median_interval

Verdict: TypeAlias = Literal["faster", "slower", "same", "inconclusive"]


def paired_verdict(times: ArrayLike, reference: ArrayLike, margin: float) -> Verdict:
    """Compare times with the reference times of the same rounds, so that drift cancels.

    The whole interval of the median difference must be beyond the margin, or within it. Otherwise it is inconclusive.
    """
    differences = np.asarray(times, dtype=float) - np.asarray(reference, dtype=float)
    if len(differences) < MIN_SAMPLES:
        return "inconclusive"
    _, low, high = median_interval(differences)
    if -margin <= low and high <= margin:
        return "same"
    if high < -margin:
        return "faster"
    return "slower" if low > margin else "inconclusive"
