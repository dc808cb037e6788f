"""Levels and steps in the time that a warp takes over code of growing size."""

import itertools

from pandas import Series

from microbench import Interval, KiB, Plateau, find_plateaus, switch

LEAST_SPAN = 1.7  # of a level, from its first size to its last. A few sets that overflow early make a shorter shelf
MOSTLY_HITS = 0.2  # of the way from one level to the next


def levels_of(curve: Series) -> list[Plateau]:
    """Empty unless they start with the smallest code and rise from there, or one could pass for another."""
    if (curve <= 0).any():
        return []
    levels = [each for each in find_plateaus(curve.index, curve) if each.last >= LEAST_SPAN * each.first]
    rising = all(lower.level.high < upper.level.low for lower, upper in itertools.pairwise(levels))
    return levels if levels and rising and levels[0].first <= KiB else []


def end_of(curve: Series, lower: Plateau, upper: Plateau) -> Interval | None:
    """The last size at which most lines still hit, bounded by the last on one level and the first on the next."""
    between = curve[(curve.index >= lower.last) & (curve.index <= upper.first)]
    share = (between - lower.level.value) / (upper.level.value - lower.level.value)
    step = switch(between.index, share > MOSTLY_HITS)
    return Interval(step.low, lower.last, upper.first) if step else None
