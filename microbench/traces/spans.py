"""Set operations on time intervals. A set is an array of (start, end) rows, sorted and disjoint."""

import numpy as np
from numpy.typing import ArrayLike
from pandas import DataFrame


def merged(starts: ArrayLike, ends: ArrayLike) -> np.ndarray:
    """Return the union of intervals that may overlap and come in any order."""
    spans = np.column_stack([starts, ends])
    spans = spans[spans[:, 1] > spans[:, 0]]
    if not len(spans):
        return spans
    spans = spans[np.argsort(spans[:, 0], kind="stable")]
    latest_end = np.maximum.accumulate(spans[:, 1])
    starts_new = spans[1:, 0] > latest_end[:-1]
    return np.column_stack([spans[np.append(True, starts_new), 0], latest_end[np.append(starts_new, True)]])


def of(table: DataFrame) -> np.ndarray:
    """Return the intervals in which any event of a table was running."""
    return merged(table["start"].to_numpy(np.int64), table["end"].to_numpy(np.int64))


def union(*sets: np.ndarray) -> np.ndarray:
    return merged(*np.concatenate(sets).T)


def difference(spans: np.ndarray, removed: np.ndarray) -> np.ndarray:
    edges = np.unique(np.concatenate([spans, removed]))
    starts, ends = edges[:-1], edges[1:]
    kept = (overlap(spans, starts, ends) > 0) & (overlap(removed, starts, ends) == 0)
    return merged(starts[kept], ends[kept])


def intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return difference(first, difference(first, second))


def total(spans: np.ndarray) -> int:
    return int((spans[:, 1] - spans[:, 0]).sum())


def overlap(spans: np.ndarray, starts: ArrayLike, ends: ArrayLike) -> np.ndarray:
    """Return, for each start and end, how much of the time between them is inside `spans`."""
    return np.asarray(_time_before(spans, np.asarray(ends)) - _time_before(spans, np.asarray(starts)))


def _time_before(spans: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return, for each moment, the total length of `spans` before it."""
    if not len(spans):
        return np.zeros_like(moments)
    lengths = spans[:, 1] - spans[:, 0]
    latest = (np.searchsorted(spans[:, 0], moments, side="right") - 1).clip(0)
    return np.asarray((lengths.cumsum() - lengths)[latest] + (moments - spans[latest, 0]).clip(0, lengths[latest]))
