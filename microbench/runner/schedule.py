"""Plans a run: whether it resumes an earlier one, the order of its probes, their processes and their durations."""

import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.discovery import ProbeFile
from microbench.core.contention import card_sharing
from microbench.core.device import Device
from microbench.core.environment import usable_cores
from microbench.core.probe import Point
from microbench.core.result import Run
from microbench.runner.preparation import WorkerAssignment
from microbench.runner.request import Request
from microbench.store.format import StoredResult

_RESUME_WITHIN = timedelta(days=1)

_GUESSED_POINT_S = 0.07
_MAX_PARALLEL_STARTS = 10  # each process takes about 300 MB


def execution_order(probe_files: Sequence[ProbeFile]) -> list[ProbeFile]:
    """Order the probes so that compiling and precomputing overlap with those that do not notice.

    Device-timed probes come first, then host-timed ones, sustained loads, probes that precompute from all of those, and
    last those that need new processes. Those that need a cool card come before the other sustained loads.
    """

    def place(file: ProbeFile) -> tuple[bool, ...]:
        probe = file.probe
        loads = probe.precompute is not None, probe.sustained
        stage = probe.process_axis is not None, any(loads) and not probe.needs_cool_card, probe.needs_cool_card
        return *stage, *loads, not probe.timed_on_device, probe.disturbs_card

    return sorted(probe_files, key=place)


def max_parallel_starts() -> int:
    return min(_MAX_PARALLEL_STARTS, usable_cores())


def by_process(points: Sequence[Point], axis: str) -> list[dict[int, Point]]:
    """Group the points by their value on the process axis. Each group maps indices in the sweep to points."""
    groups: dict[object, dict[int, Point]] = {}
    for index, point in enumerate(points):
        groups.setdefault(point[axis], {})[index] = point
    return list(groups.values())


def assignments(probe_files: Sequence[ProbeFile], points: Mapping[str, list[Point]]) -> list[WorkerAssignment]:
    """Return the workers to start early: one per family with host-timed probes, and the first batch of new ones."""
    families: dict[str, dict[Path, list[Point]]] = {}
    processes = []
    first_worker_used = False
    for probe_file in probe_files:
        if probe_file.probe.process_axis is not None:
            for group in by_process(points[probe_file.id], probe_file.probe.process_axis):
                processes.append(WorkerAssignment(probe_file.id, {probe_file.path: list(group.values())}))
        elif probe_file.probe.timed_on_device:
            first_worker_used = True
        else:
            families.setdefault(probe_file.family, {})[probe_file.path] = points[probe_file.id]
    by_family = [WorkerAssignment(family, plan) for family, plan in families.items()]
    if not first_worker_used:  # the run's first worker then serves the first family
        by_family = by_family[1:]
    return by_family + processes[: max_parallel_starts()]


def expected_seconds(
    points: Mapping[str, Sequence[Point]], run: Run, history: Sequence[StoredResult]
) -> dict[str, float]:
    """Return each probe's duration in a comparable earlier run, or else a guess from its number of points."""
    previous_s = {
        stored.probe: stored.duration_s
        for stored in history
        if stored.status == "ok" and (stored.run.profile, stored.run.overrides) == (run.profile, run.overrides)
    }
    return {probe: previous_s.get(probe, _GUESSED_POINT_S * len(points[probe])) for probe in points}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def new_run(request: Request, device: Device) -> Run:
    name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    probes = [probe_file.id for probe_file in request.probe_files]
    options = request.profile, request.seed, request.overrides, request.allow_oversubscription
    return Run(name, now(), device, probes, *options)


def resumable(
    request: Request, device: Device, history: Sequence[StoredResult]
) -> tuple[Run, dict[str, StoredResult]] | None:
    """Return the latest run of this request on this card and its reusable results, or None if it should not resume."""
    wanted = _settings(new_run(request, device))
    matching = [stored for stored in history if _settings(stored.run) == wanted and not stored.shipped]
    if request.resume == "no" or not matching:
        return None
    run = matching[-1].run
    attempts = {stored.probe: stored for stored in matching if stored.run.id == run.id}
    interrupted = len(attempts) < len(run.probes)
    recent = datetime.now(UTC) - datetime.fromisoformat(run.started) < _RESUME_WITHIN
    if request.resume == "yes" or (interrupted and recent):
        done = [file for file in request.probe_files if file.id in attempts]
        return run, {file.id: attempts[file.id] for file in done if _reusable(AnalyzedResult(file, attempts[file.id]))}
    return None


def _settings(run: Run) -> tuple[object, ...]:
    return run.device, list(run.probes), run.profile, run.seed, run.overrides, run.allow_oversubscription


def _reusable(analyzed: AnalyzedResult) -> bool:
    return analyzed.record.status != "failed" and not analyzed.stale and card_sharing(analyzed.record).state != "shared"
