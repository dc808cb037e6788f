"""Plateaus of a curve over size, and the edges between them."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from microbench.stats.intervals import Interval, median_interval

_BAND = np.log(1.04)  # a plateau's highest and lowest point differ by less than this
_STEP = np.log(1.12)  # neighbouring plateaus that differ by less are one
_STEEPEST = 0.1  # d log y / d log x
_FEWEST_POINTS = 3


@dataclass(frozen=True)
class Plateau:
    sizes: tuple[float, ...]
    level: Interval  # the median over its points

    @property
    def first(self) -> float:
        return self.sizes[0]

    @property
    def last(self) -> float:
        return self.sizes[-1]


def find_plateaus(sizes: ArrayLike, values: ArrayLike) -> list[Plateau]:
    """The flat stretches of a positive curve, given in order of size. A slope or a noisy curve has none."""
    x, y = np.asarray(sizes, dtype=float), np.asarray(values, dtype=float)
    log_x, log_y = np.log(x), np.log(y)
    if len(x) < _FEWEST_POINTS or _roughness(log_y) > _BAND / 2:
        return []
    groups: list[list[int]] = []
    previous_level = np.inf
    for stretch in _flat_stretches(log_x, log_y, 0, len(x)):
        level = float(np.median(log_y[stretch]))
        if abs(level - previous_level) < _STEP:
            groups[-1] += stretch
        else:
            groups.append(stretch)
        previous_level = level
    cores = [_core(group, log_y) for group in groups]
    return [Plateau(tuple(x[core].tolist()), median_interval(y[core])) for core in cores if core]


def crossing(sizes: ArrayLike, values: ArrayLike, lower: Plateau, upper: Plateau) -> Interval | None:
    """Where a curve passes halfway between two levels, with the sizes on either side; None unless exactly once."""
    x, y = np.asarray(sizes, dtype=float), np.asarray(values, dtype=float)
    halfway = (lower.level.value + upper.level.value) / 2
    passes = np.flatnonzero(np.diff(y >= halfway))
    if len(passes) != 1:
        return None
    (before, after), (start, end) = x[passes[0] :][:2].tolist(), y[passes[0] :][:2].tolist()
    return Interval(min(after, before * (after / before) ** ((halfway - start) / (end - start))), before, after)


def edge(sizes: ArrayLike, values: ArrayLike, lower: Plateau, upper: Plateau) -> Interval | None:
    """The halfway size, bounded by the last size on one plateau and the first on the next."""
    x, y = np.asarray(sizes, dtype=float), np.asarray(values, dtype=float)
    between = (x >= lower.last) & (x <= upper.first)
    middle = crossing(x[between], y[between], lower, upper)
    return None if middle is None else Interval(middle.value, lower.last, upper.first)


def _roughness(log_y: NDArray[np.float64]) -> float:
    return float(np.median(np.abs(np.diff(log_y))))


def _flat_stretches(log_x: NDArray[np.float64], log_y: NDArray[np.float64], start: int, stop: int) -> list[list[int]]:
    """Takes the longest flat stretch, then looks on each side of it."""
    longest = (start, start)
    for first in range(start, stop):
        spread = np.maximum.accumulate(log_y[first:stop]) - np.minimum.accumulate(log_y[first:stop])
        for end in range(first + int(np.sum(spread <= _BAND)), first + _FEWEST_POINTS - 1, -1):
            if end - first <= longest[1] - longest[0]:
                break
            if abs(np.polyfit(log_x[first:end], log_y[first:end], 1)[0]) <= _STEEPEST:
                longest = (first, end)
    first, end = longest
    if first == end:
        return []
    sides = (_flat_stretches(log_x, log_y, *side) for side in ((start, first), (end, stop)))
    return list(itertools.chain(next(sides), [list(range(first, end))], next(sides)))


def _core(group: list[int], log_y: NDArray[np.float64]) -> list[int]:
    """The points of a group that lie at its level; none if most do not, as on a long gentle slope."""
    level = np.median(log_y[group])
    near = [index for index in group if abs(log_y[index] - level) <= _BAND / 2]
    return near if len(near) >= max(_FEWEST_POINTS, 0.6 * len(group)) else []
