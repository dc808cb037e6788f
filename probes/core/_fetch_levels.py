"""Find the instruction cache levels in a curve of time per line against code size."""

import itertools

from pandas import Series

from microbench import Interval, KiB, Plateau, find_plateaus, switch

MIN_LEVEL_SPAN = 1.7  # a level's last size over its first. A few cache sets that overflow early make a shorter plateau
MAX_MISS_SHARE = 0.2


def cache_levels(curve: Series) -> list[Plateau]:
    """Return the curve's plateaus if they start at the smallest code and rise, since their order identifies them."""
    if (curve <= 0).any():
        return []
    plateaus = find_plateaus(curve.index, curve)
    levels = [plateau for plateau in plateaus if plateau.last >= MIN_LEVEL_SPAN * plateau.first]
    rising = all(lower.level.high < upper.level.low for lower, upper in itertools.pairwise(levels))
    return levels if levels and rising and levels[0].first <= KiB else []


def capacity(curve: Series, lower: Plateau, upper: Plateau) -> Interval | None:
    """Return the largest size at which most lines still hit, bounded by the end of `lower` and the start of `upper`."""
    between = curve[(curve.index >= lower.last) & (curve.index <= upper.first)]
    miss_share = (between - lower.level.value) / (upper.level.value - lower.level.value)
    step = switch(between.index, miss_share > MAX_MISS_SHARE)
    return Interval(step.low, lower.last, upper.first) if step else None
