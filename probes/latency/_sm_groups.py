"""Infers groups of SMs from latency matrices. An inference returns None if the matrix shows no clear groups."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from microbench import upper_mode

Groups: TypeAlias = NDArray[np.intp]  # the group number of each SM
LatencyMatrix: TypeAlias = NDArray[np.float64]  # one row per SM


def connected_groups(adjacency: NDArray[np.bool_]) -> Groups:
    """Return the connected components of a graph, numbered in the order of their first members."""
    from scipy.sparse.csgraph import connected_components

    groups: Groups = connected_components(adjacency, directed=False)[1]
    return groups


def l2_partitions(latencies: LatencyMatrix) -> Groups | None:
    """Group the SMs that are near to the same cache lines, provided that each line is near to exactly one group."""
    far = upper_mode(latencies)
    if far is None:
        return None
    disagreement = (far[:, None] != far[None]).mean(axis=2)
    groups = connected_groups(disagreement < 0.1)
    near_lines = np.array([(~far[groups == group]).mean(axis=0) > 0.5 for group in range(groups.max() + 1)])
    one_home_per_line = (near_lines.sum(axis=0) == 1).mean() >= 0.95
    plausible_count = 1 < len(near_lines) <= len(groups) // 4
    return groups if one_home_per_line and plausible_count and near_lines.any(axis=1).all() else None


def matching_rows(repeats: NDArray[np.float64], max_size: int) -> Groups | None:
    """Group the SMs whose rows agree within the noise, provided that all other rows are clearly further apart.

    `repeats` holds several measurements of one latency matrix. Noise merges small groups into the larger ones around
    them, so a result with a group of more than `max_size` SMs is rejected.
    """
    if len(repeats) < 2:
        return None
    noise = max(float(np.median(np.sqrt(((repeats[0] - repeats[1]) ** 2).mean(axis=1)))), 1e-9)
    rows = np.median(repeats, axis=0)
    distances = np.sqrt(((rows[:, None] - rows[None]) ** 2).mean(axis=2))
    groups = connected_groups(distances < 1.2 * noise)
    same_group = groups[:, None] == groups[None]
    if _is_trivial(groups) or distances[~same_group].min() < 1.3 * distances[same_group].max():
        return None
    return groups if np.bincount(groups).max() <= max_size else None


def shared_cache_groups(latencies: LatencyMatrix) -> Groups | None:
    """Group the SMs that hit on each other's words, provided that pairs hit within groups and miss between them."""
    missed = upper_mode(latencies)
    if missed is None:
        return None
    groups = connected_groups(~missed & ~missed.T)
    same_group = groups[:, None] == groups[None]
    consistent = missed[same_group].mean() < 0.05 and missed[~same_group].sum() > 0.99 * (~same_group).sum()
    return groups if consistent and not _is_trivial(groups) else None


def _is_trivial(groups: Groups) -> bool:
    """Return whether all SMs are in one group, or each is alone."""
    return groups.max() in (0, len(groups) - 1)


def format_members(groups: Groups) -> str:
    """Return the SMs of each group as text, such as "0-1, 4; 2-3"."""

    def ranges(sms: NDArray[np.intp]) -> str:
        runs = np.split(sms, np.flatnonzero(np.diff(sms) > 1) + 1)
        return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)

    return "; ".join(ranges(np.flatnonzero(groups == group)) for group in range(groups.max() + 1))
