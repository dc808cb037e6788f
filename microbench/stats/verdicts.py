"""Decides whether one candidate is faster than another."""

from typing import Literal, TypeAlias

from microbench.stats.intervals import Interval

Verdict: TypeAlias = Literal["faster", "slower", "same", "inconclusive"]


def verdict_on(difference: Interval, margin: float) -> Verdict:
    """Judge a time minus its baseline. The whole interval must be beyond the margin, or within it."""
    if -margin <= difference.low and difference.high <= margin:
        return "same"
    if difference.high < -margin:
        return "faster"
    return "slower" if difference.low > margin else "inconclusive"
