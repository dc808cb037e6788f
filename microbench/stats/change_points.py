"""Finds where a curve first rises, reaches a level or switches, and whether values have two modes."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from microbench.stats.intervals import Interval

_MIN_RISE = 0.01
_MIN_POINTS_PER_SIDE = 3
_MIN_VALUES_FOR_MODES = 128
_GAP_POSITIONS = np.array([0.4, 0.5, 0.6])  # as fractions of the distance from the lower mode to the upper


def first_rise(sizes: ArrayLike, values: ArrayLike) -> Interval | None:
    """Find where a curve first rises from its starting level.

    It finds steps that are too small to form a plateau, as long as they are far above the noise.

    Args:
        sizes: The x values, in increasing order.
        values: The curve's value at each size.

    Returns:
        The last size at the starting level. The upper bound is the first size from which the curve stays clearly
        above that level. `None` if there is no clear rise.

    Example:
        >>> first_rise(range(1, 9), [30, 30, 30, 30, 30, 33, 33, 33])
        Interval(value=5.0, low=5.0, high=6.0)
    """
    x, y = np.asarray(sizes, dtype=float), np.asarray(values, dtype=float)
    if len(y) < 2 * _MIN_POINTS_PER_SIDE:
        return None
    base = float(np.median(y[:_MIN_POINTS_PER_SIDE]))
    noise = float(np.median(np.abs(np.diff(y[: len(y) // 3 + 2]))))  # the usual step in the first third
    margin = max(5 * noise, _MIN_RISE / 4 * base)
    after = int(np.flatnonzero(y <= base + margin)[-1]) + 1  # from here on, the curve stays above the margin
    if min(after, len(y) - after) < _MIN_POINTS_PER_SIDE or np.abs(y[:after] - base).max() > margin:
        return None
    # The rise must be quick and large, or a steady slope would count as one.
    if np.median(y[after:][: 2 * _MIN_POINTS_PER_SIDE]) - base < max(2.5 * margin, _MIN_RISE * base):
        return None
    # A gradual rise starts before the curve exceeds the margin.
    last_flat = int(np.flatnonzero(y[:after] <= np.median(y[:after]) + margin / 2)[-1])
    return Interval(float(x[last_flat]), float(x[last_flat]), float(x[after]))


def reaching(sizes: ArrayLike, values: ArrayLike, share: float) -> Interval | None:
    """Find where a saturating curve first reaches a fraction of its maximum.

    Args:
        sizes: The x values, in increasing order.
        values: The curve's value at each size.
        share: The fraction of the maximum, such as 0.9.

    Returns:
        The interpolated size, bounded by the sizes on either side. `None` unless the curve starts at no more than
        half of its maximum and levels off.

    Example:
        >>> reaching(range(1, 8), [20, 40, 60, 80, 100, 100, 100], 0.9)
        Interval(value=4.5, low=4.0, high=5.0)
    """
    x, y = np.asarray(sizes, dtype=float), np.asarray(values, dtype=float)
    if len(y) < 2 * _MIN_POINTS_PER_SIDE:
        return None
    target = share * y.max()
    after = int(np.argmax(y >= target))
    if y[0] > y.max() / 2 or len(y) - after < _MIN_POINTS_PER_SIDE or y[after:].min() < 0.95 * target:
        return None
    if y[-1] > (1 + (1 - share) / 2) * y[-_MIN_POINTS_PER_SIDE]:  # it is still climbing at the end
        return None
    pair = slice(after - 1, after + 1)
    return Interval(float(np.interp(target, y[pair], x[pair])), *x[pair].tolist())


def switch(sizes: ArrayLike, flags: ArrayLike) -> Interval | None:
    """Find where a series of flags changes from false to true.

    Args:
        sizes: The x values, in increasing order.
        flags: The flag at each size.

    Returns:
        The first size whose flag is true, with the size before it as the lower bound. `None` unless the flags start
        false and change exactly once.

    Example:
        >>> switch([1, 2, 4, 8], [False, False, True, True])
        Interval(value=4.0, low=2.0, high=4.0)
    """
    x, on = np.asarray(sizes, dtype=float), np.asarray(flags, dtype=bool)
    changes = np.flatnonzero(np.diff(on))
    if len(changes) != 1 or on[0]:
        return None
    before, after = x[changes[0] :][:2].tolist()
    return Interval(after, before, after)


def upper_mode(values: ArrayLike) -> NDArray[np.bool_] | None:
    """Split values that have two modes, such as the latencies of near and far L2 partitions.

    Args:
        values: At least 128 positive values, in an array of any shape.

    Returns:
        A mask that is true for the values in the upper mode. `None` unless a nearly empty gap separates two modes.

    Example:
        >>> int(upper_mode([200] * 100 + [400] * 60).sum())
        60
    """
    data = np.asarray(values, dtype=float)
    ordered = np.sort(data, axis=None)
    if len(ordered) < _MIN_VALUES_FOR_MODES:
        return None
    # Otsu's method, on a log scale: find the split that minimises the variance within the two parts.
    below = np.arange(1, len(ordered))
    excess = np.cumsum(np.log(ordered) - np.log(ordered).mean())[:-1]
    split = 1 + int(np.argmax(excess**2 / (below * below[::-1])))
    low, high = np.median(ordered[:split]), np.median(ordered[split:])
    # The gap is off centre if one mode is wider than the other, so several positions are tried.
    centres = low + (high - low) * _GAP_POSITIONS
    gap_count = min(np.sum(np.abs(ordered - centre) < (high - low) / 8) for centre in centres)
    smaller_count = min(split, len(ordered) - split)
    if (
        high < 1.1 * low
        or gap_count > 0.1 * smaller_count
        or smaller_count < max(_MIN_POINTS_PER_SIDE, 0.03 * len(ordered))
    ):
        return None
    upper: NDArray[np.bool_] = data >= ordered[split]
    return upper
