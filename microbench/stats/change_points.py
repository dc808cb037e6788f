"""Where a curve first rises, first reaches a level or switches, and whether values fall into two modes."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from microbench.stats.intervals import Interval

_LEAST_RISE = 0.01
_FEWEST_ON_A_SIDE = 3
_FEWEST_FOR_MODES = 128
_GAP_PLACES = np.array([0.4, 0.5, 0.6])


def first_rise(sizes: ArrayLike, values: ArrayLike) -> Interval | None:
    """The last size at which a curve is at its starting level, bounded by the first from which it is clearly above.

    It finds steps too small to make a plateau of their own, if they stand far out of the noise.
    """
    x, y = np.asarray(sizes, dtype=float), np.asarray(values, dtype=float)
    if len(y) < 2 * _FEWEST_ON_A_SIDE:
        return None
    base = float(np.median(y[:_FEWEST_ON_A_SIDE]))
    margin = max(5 * float(np.median(np.abs(np.diff(y[: len(y) // 3 + 2])))), _LEAST_RISE / 4 * base)
    after = int(np.flatnonzero(y <= base + margin)[-1]) + 1
    if min(after, len(y) - after) < _FEWEST_ON_A_SIDE or np.abs(y[:after] - base).max() > margin:
        return None
    # The rise must be soon and clear, or a steady slope would pass for one.
    if np.median(y[after:][: 2 * _FEWEST_ON_A_SIDE]) - base < max(2.5 * margin, _LEAST_RISE * base):
        return None
    level = int(np.flatnonzero(y[:after] <= np.median(y[:after]) + margin / 2)[-1])  # a soft rise starts early
    return Interval(float(x[level]), float(x[level]), float(x[after]))


def reaching(sizes: ArrayLike, values: ArrayLike, share: float) -> Interval | None:
    """Where a curve that levels off first has this share of its top, between the sizes on either side."""
    x, y = np.asarray(sizes, dtype=float), np.asarray(values, dtype=float)
    if len(y) < 2 * _FEWEST_ON_A_SIDE:
        return None
    wanted = share * y.max()
    after = int(np.argmax(y >= wanted))
    if y[0] > y.max() / 2 or len(y) - after < _FEWEST_ON_A_SIDE or y[after:].min() < 0.95 * wanted:
        return None
    if y[-1] > (1 + (1 - share) / 2) * y[-_FEWEST_ON_A_SIDE]:
        return None
    pair = slice(after - 1, after + 1)
    return Interval(float(np.interp(wanted, y[pair], x[pair])), *x[pair].tolist())


def switch(sizes: ArrayLike, flags: ArrayLike) -> Interval | None:
    """The first size at which the flags turn true, bounded by the size before; None unless they stay so."""
    x, on = np.asarray(sizes, dtype=float), np.asarray(flags, dtype=bool)
    turns = np.flatnonzero(np.diff(on))
    if len(turns) != 1 or on[0]:
        return None
    before, after = x[turns[0] :][:2].tolist()
    return Interval(after, before, after)


def upper_mode(values: ArrayLike) -> NDArray[np.bool_] | None:
    """Which positive values lie in the upper of two modes. None unless a nearly empty gap parts them."""
    given = np.asarray(values, dtype=float)
    ordered = np.sort(given, axis=None)
    if len(ordered) < _FEWEST_FOR_MODES:
        return None
    # The split that leaves the least variance within the two parts (Otsu's method), on a log scale.
    below = np.arange(1, len(ordered))
    excess = np.cumsum(np.log(ordered) - np.log(ordered).mean())[:-1]
    split = 1 + int(np.argmax(excess**2 / (below * below[::-1])))
    low, high = np.median(ordered[:split]), np.median(ordered[split:])
    # The gap lies off centre where one mode is wider than the other.
    between = min(np.sum(np.abs(ordered - at) < (high - low) / 8) for at in low + (high - low) * _GAP_PLACES)
    fewer = min(split, len(ordered) - split)
    if high < 1.1 * low or between > 0.1 * fewer or fewer < max(_FEWEST_ON_A_SIDE, 0.03 * len(ordered)):
        return None
    upper: NDArray[np.bool_] = given >= ordered[split]
    return upper
