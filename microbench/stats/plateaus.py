"""Finds the plateaus of a curve over size, and the edges between them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from microbench.stats.intervals import Interval, median_interval

_BAND = np.log(1.04)  # a plateau's highest and lowest point differ by less than this
_MIN_STEP = np.log(1.12)  # neighbouring plateaus that differ by less are merged
_MAX_SLOPE = 0.1  # d log y / d log x
_MIN_POINTS = 3


@dataclass(frozen=True)
class Plateau:
    """A flat part of a curve, such as the footprints that fit in one cache level.

    Attributes:
        sizes: The x values of its points, in increasing order.
        level: The median of the curve over those points.

    Example:
        >>> Plateau((1.0, 2.0, 4.0), Interval(30, 29, 31)).last
        4.0
    """

    sizes: tuple[float, ...]
    level: Interval

    @property
    def first(self) -> float:
        """The smallest size on the plateau."""
        return self.sizes[0]

    @property
    def last(self) -> float:
        """The largest size on the plateau."""
        return self.sizes[-1]


def find_plateaus(sizes: ArrayLike, values: ArrayLike) -> list[Plateau]:
    """Return the plateaus of a curve in order of size. A sloping or noisy curve has none.

    A plateau has at least three points within 4 % of each other, and differs from its neighbours by at least 12 %.

    Args:
        sizes: The positive x values, in increasing order.
        values: The curve's positive value at each size.

    Example:
        >>> [plateau.level.value for plateau in find_plateaus(range(1, 9), [30] * 4 + [200] * 4)]
        [30.0, 200.0]
    """
    x, y = np.asarray(sizes, dtype=float), np.asarray(values, dtype=float)
    log_x, log_y = np.log(x), np.log(y)
    if len(x) < _MIN_POINTS or np.median(np.abs(np.diff(log_y))) > _BAND / 2:
        return []
    groups: list[list[int]] = []
    previous_level = np.inf
    for segment in _flat_segments(log_x, log_y, 0, len(x)):
        level = float(np.median(log_y[segment]))
        if abs(level - previous_level) < _MIN_STEP:
            groups[-1] += segment
        else:
            groups.append(segment)
        previous_level = level
    plateaus = [_points_at_level(group, log_y) for group in groups]
    return [Plateau(tuple(x[indices].tolist()), median_interval(y[indices])) for indices in plateaus if indices]


def crossing(sizes: ArrayLike, values: ArrayLike, lower: Plateau, upper: Plateau) -> Interval | None:
    """Find where a curve passes halfway between the levels of two plateaus, which may be those of another curve.

    Args:
        sizes: The positive x values, in increasing order.
        values: The curve's value at each size.
        lower: The plateau at smaller sizes.
        upper: The plateau at larger sizes.

    Returns:
        The size, interpolated on a log scale and bounded by the sizes on either side. `None` unless the curve
        crosses exactly once.

    Example:
        >>> sizes, cycles = geometric(1, 128, per_octave=1), [30] * 4 + [200] * 4
        >>> round(crossing(sizes, cycles, *find_plateaus(sizes, cycles)).value, 1)
        11.3
    """
    x, y = np.asarray(sizes, dtype=float), np.asarray(values, dtype=float)
    halfway = (lower.level.value + upper.level.value) / 2
    crossings = np.flatnonzero(np.diff(y >= halfway))
    if len(crossings) != 1:
        return None
    before, after = x[crossings[0] :][:2].tolist()
    value_before, value_after = y[crossings[0] :][:2].tolist()
    fraction = (halfway - value_before) / (value_after - value_before)
    return Interval(min(after, before * (after / before) ** fraction), before, after)


def edge(sizes: ArrayLike, values: ArrayLike, lower: Plateau, upper: Plateau) -> Interval | None:
    """Find the edge between two plateaus of a curve, such as the capacity of a cache.

    Args:
        sizes: The positive x values, in increasing order.
        values: The curve's value at each size.
        lower: The plateau at smaller sizes.
        upper: The plateau at larger sizes.

    Returns:
        The size at which the curve is halfway between the levels, bounded by the last size of `lower` and the first
        of `upper`. `None` unless the curve crosses exactly once between them.

    Example:
        >>> sizes, cycles = geometric(1, 256, per_octave=1), [30] * 4 + [115] + [200] * 4
        >>> edge(sizes, cycles, *find_plateaus(sizes, cycles))
        Interval(value=16.0, low=8.0, high=32.0)
    """
    x, y = np.asarray(sizes, dtype=float), np.asarray(values, dtype=float)
    between = (x >= lower.last) & (x <= upper.first)
    middle = crossing(x[between], y[between], lower, upper)
    return None if middle is None else Interval(middle.value, lower.last, upper.first)


def _flat_segments(log_x: NDArray[np.float64], log_y: NDArray[np.float64], start: int, stop: int) -> list[list[int]]:
    """Return the indices of each flat segment, by taking the longest one and recursing on both sides of it."""
    best_first = best_end = start
    for first in range(start, stop):
        spread = np.maximum.accumulate(log_y[first:stop]) - np.minimum.accumulate(log_y[first:stop])
        for end in range(first + int(np.sum(spread <= _BAND)), first + _MIN_POINTS - 1, -1):
            if end - first <= best_end - best_first:
                break
            slope, _ = np.polyfit(log_x[first:end], log_y[first:end], 1)
            if abs(slope) <= _MAX_SLOPE:
                best_first, best_end = first, end
    if best_first == best_end:
        return []
    left, right = _flat_segments(log_x, log_y, start, best_first), _flat_segments(log_x, log_y, best_end, stop)
    return [*left, list(range(best_first, best_end)), *right]


def _points_at_level(group: list[int], log_y: NDArray[np.float64]) -> list[int]:
    """Return the points of a group that are near its median, or none if too few are, as on a long gentle slope."""
    level = np.median(log_y[group])
    near = [index for index in group if abs(log_y[index] - level) <= _BAND / 2]
    return near if len(near) >= max(_MIN_POINTS, 0.6 * len(group)) else []
