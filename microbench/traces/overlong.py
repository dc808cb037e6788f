"""Finds overlong kernels. Their recorded end must be wrong, since later work on the same stream finished before it."""

import numpy as np
from pandas import DataFrame

from microbench.traces import spans
from microbench.traces.events import ABSENT

# Under programmatic dependent launch, a kernel starts before the one ahead of it ends, and a short one may end first.
_MIN_COVERED = 2


def covered_counts(work: DataFrame) -> np.ndarray:
    """Return how many later rows on its stream each overlong row covers entirely, and 0 for all other rows."""
    counts = np.zeros(len(work), dtype=np.int64)
    start, end, launch = (work[column].to_numpy() for column in ("start", "end", "correlation"))
    known = work["stream"].to_numpy() != ABSENT
    for rows in work.groupby(["device", "stream"]).indices.values():
        ends_last = end[rows] == np.maximum.accumulate(end[rows])
        cover = np.maximum.accumulate(np.where(ends_last, rows, 0))
        # The parallel branches of one graph may all be filed under the stream that it was launched on.
        covered = (end[rows] < end[cover]) & (start[rows] > start[cover]) & (launch[rows] != launch[cover])
        np.add.at(counts, cover[covered & known[rows]], 1)
    return np.where(counts >= _MIN_COVERED, counts, 0)


def hidden_ns(work: DataFrame) -> int:
    """Return the time in which a device looks busy only because an overlong kernel outlasts the next one's start."""
    overlong = work["covers"] > 0
    if not overlong.any():
        return 0
    successor = work.groupby("stream")["start"].shift(-1, fill_value=0)
    shortened = work.assign(end=work["end"].where(~overlong, successor))
    return spans.total(spans.of(work)) - spans.total(spans.of(shortened))
