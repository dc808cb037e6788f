"""Infers groups of SMs from maps of latency. Each function gives a group's number for each SM, or None."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from microbench import upper_mode

Groups: TypeAlias = NDArray[np.intp]
Map: TypeAlias = NDArray[np.float64]  # a row for each SM


def linked(links: NDArray[np.bool_]) -> Groups:
    """Groups that are joined by any chain of links, numbered in the order of their first members."""
    from scipy.sparse.csgraph import connected_components

    groups: Groups = connected_components(links, directed=False)[1]
    return groups


def partitions(latencies: Map) -> Groups | None:
    """SMs that are near to the same lines, if each line is near to just one such group."""
    far = upper_mode(latencies)
    if far is None:
        return None
    groups = linked((far[:, None] != far[None]).mean(axis=2) < 0.1)
    near_to = np.array([(~far[groups == group]).mean(axis=0) > 0.5 for group in range(groups.max() + 1)])
    one_home = (near_to.sum(axis=0) == 1).mean() >= 0.95
    return groups if one_home and 1 < len(near_to) <= len(groups) // 4 and near_to.any(axis=1).all() else None


def twins(repeats: NDArray[np.float64], most: int) -> Groups | None:
    """SMs whose rows differ no more than repeats of one row do, if all others differ clearly more.

    Noise merges small groups into the larger ones around them, so groups of over `most` SMs are not believed.
    """
    if len(repeats) < 2:
        return None
    noise = max(float(np.median(np.sqrt(((repeats[0] - repeats[1]) ** 2).mean(axis=1)))), 1e-9)
    rows = np.median(repeats, axis=0)
    distances = np.sqrt(((rows[:, None] - rows[None]) ** 2).mean(axis=2))
    groups = linked(distances < 1.2 * noise)
    together = groups[:, None] == groups[None]
    if not 0 < groups.max() < len(groups) - 1 or distances[~together].min() < 1.3 * distances[together].max():
        return None
    return groups if np.bincount(groups).max() <= most else None


def sharers(latencies: Map) -> Groups | None:
    """SMs that hit on each other's words, if that is so for every pair within a group."""
    missed = upper_mode(latencies)
    if missed is None:
        return None
    groups = linked(~missed & ~missed.T)
    together = groups[:, None] == groups[None]
    agree = missed[together].mean() < 0.05 and missed[~together].sum() > 0.99 * (~together).sum()
    return groups if agree and 0 < groups.max() < len(groups) - 1 else None


def members(groups: Groups) -> str:
    """Such as "0-1, 4; 2-3"."""

    def ranges(sms: Groups) -> str:
        runs = np.split(sms, np.flatnonzero(np.diff(sms) > 1) + 1)
        return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)

    return "; ".join(ranges(np.flatnonzero(groups == group)) for group in range(groups.max() + 1))
