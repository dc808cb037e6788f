"""The order of a run's probes, the processes that they need, and how long they should take."""

from collections.abc import Mapping, Sequence

from microbench.catalog.discovery import ProbeFile
from microbench.core.environment import usable_cores
from microbench.core.probe import Point
from microbench.core.result import Run
from microbench.runner.preparation import WorkerAssignment
from microbench.store.format import StoredResult

_GUESSED_POINT_S = 0.07
_STARTED_TOGETHER = 10  # each holds about 300 MB


def in_order(entries: Sequence[ProbeFile]) -> list[ProbeFile]:
    """Those that need no quiet host come first, while the rest compile; those that need new processes, last."""
    return sorted(entries, key=lambda entry: (entry.probe.process_axis is not None, not entry.probe.timed_on_device))


def together() -> int:
    return min(_STARTED_TOGETHER, usable_cores())


def by_process(points: Sequence[Point], axis: str) -> list[dict[int, Point]]:
    groups: dict[object, dict[int, Point]] = {}
    for index, point in enumerate(points):
        groups.setdefault(point[axis], {})[index] = point
    return list(groups.values())


def duties(entries: Sequence[ProbeFile], points: Mapping[str, list[Point]]) -> list[WorkerAssignment]:
    """A worker for each family that the host has a part in timing, and the first of the new processes."""
    sharing = [entry for entry in entries if entry.probe.process_axis is None]
    with_host = [entry for entry in sharing if not entry.probe.timed_on_device]
    families = [
        WorkerAssignment(family, {entry.path: points[entry.id] for entry in with_host if entry.family == family})
        for family in dict.fromkeys(entry.family for entry in with_host)
    ]
    if with_host == sharing:
        families = families[1:]  # the run's first worker is still unused when the first of them begins
    processes = [
        WorkerAssignment(entry.id, {entry.path: list(group.values())})
        for entry in entries
        if entry.probe.process_axis is not None
        for group in by_process(points[entry.id], entry.probe.process_axis)
    ]
    return families + processes[: together()]


def expected_seconds(
    points: Mapping[str, Sequence[Point]], run: Run, history: Sequence[StoredResult]
) -> dict[str, float]:
    took = {
        stored.probe: stored.duration_s
        for stored in history
        if stored.status == "ok" and (stored.run.profile, stored.run.overrides) == (run.profile, run.overrides)
    }
    return {probe: took.get(probe, _GUESSED_POINT_S * len(points[probe])) for probe in points}
