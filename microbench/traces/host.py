"""Finds what the host was doing at a given time."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from pandas import concat

from microbench.traces import spans
from microbench.traces.events import DATA_LOADER, Events, name_matches

_MIN_SHARE = 0.1  # an activity that fills less of a gap than this does not explain it


@dataclass(frozen=True)
class HostActivity:
    name: str  # of a CUDA call, an operator or an annotation
    time_ns: int


class Host:
    """The CUDA calls, operators and annotations of all threads."""

    def __init__(self, events: Events) -> None:
        tables = (events.calls, events.operators, events.annotations)
        self._events = concat([table[["name", "start", "end", "thread"]] for table in tables], ignore_index=True)
        self._start, self._end, self._thread = (self._events[key].to_numpy() for key in ("start", "end", "thread"))
        self._codes = self._events["name"].cat.codes.to_numpy()
        self._names = self._events["name"].cat.categories
        self.first_ns, self.last_ns = int(self._start.min(initial=0)), int(self._end.max(initial=0))

    def time_in(self, pattern: str) -> np.ndarray:
        """Return the intervals covered by the events whose name matches the pattern."""
        rows = name_matches(self._events, pattern)
        return spans.merged(self._start[rows], self._end[rows])

    def activity(self, during: np.ndarray, threads: ArrayLike) -> HostActivity | None:
        """Return the innermost event that fills half of the given intervals, or else the one that fills the most.

        `threads` are those that the GPU was waiting for. They take priority over background threads.
        """
        total_ns = spans.total(during)
        rows = np.flatnonzero((self._start < during[-1, 1]) & (self._end > during[0, 0]))
        rows = rows[spans.overlap(during, self._start[rows], self._end[rows]) > 0]
        for candidates in (rows[np.isin(self._thread[rows], threads)], rows):
            activities = self._activities(candidates, during)
            if dominant := [activity for activity in activities if 2 * activity.time_ns >= total_ns]:
                # The data loader is a better explanation than the operators with which it collates a batch.
                return next((activity for activity in dominant if re.search(DATA_LOADER, activity.name)), dominant[0])
        notable = [activity for activity in activities if activity.time_ns >= _MIN_SHARE * total_ns]
        return max(notable, key=lambda activity: activity.time_ns, default=None)

    def _activities(self, rows: np.ndarray, during: np.ndarray) -> list[HostActivity]:
        """Return one activity per event name, innermost first. Nested events of the same name count once."""
        if not len(rows):
            return []
        rows = rows[np.argsort(self._codes[rows], kind="stable")]
        activities = []
        for same_name in np.split(rows, np.flatnonzero(np.diff(self._codes[rows])) + 1):
            start, end = self._start[same_name], self._end[same_name]
            time_ns = int(spans.overlap(during, *spans.merged(start, end).T).sum())
            activities.append(((end - start).max(), HostActivity(self._names[self._codes[same_name[0]]], time_ns)))
        return [activity for _, activity in sorted(activities, key=lambda pair: pair[0])]
