"""A run from start to end: pick the card, compile, measure probe by probe, and save each result as it comes."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from microbench.catalog.discovery import Entry
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError, NoCardError
from microbench.core.finding import Status
from microbench.core.probe import Point
from microbench.core.result import PointRecord, Result, Run
from microbench.runner.outcome import held_to_physics, overall_status, sample_table
from microbench.runner.progress import Progress
from microbench.runner.request import Request
from microbench.runner.runs import new_run, now, resumable
from microbench.runner.standby import Duty, Standby
from microbench.runner.sweep import Measured
from microbench.runner.worker import SET_UP_DEADLINE_S, Worker, WorkerLostError
from microbench.store.folder import Store
from microbench.store.format import StoredResult

_GUESSED_POINT_S = 0.15
_STARTED_TOGETHER = 10  # each holds about 300 MB
_OVERSUBSCRIPTION_WARNING = (
    "WARNING: oversubscribing can hang the GPU until it is reset. Allow it only on a card that you own."
)


def first_card(*, opened: bool = False) -> Device:
    """The card that a run with no label would use. `opened` also checks that it can run our kernels."""
    with Worker() as worker:
        index, device = _choose_card(worker.ask("devices", deadline_s=SET_UP_DEADLINE_S), None)
        if opened:
            worker.ask("open", index, deadline_s=SET_UP_DEADLINE_S)
        return device


def measure(request: Request, store: Store) -> list[Result]:
    """One result for each requested probe. Raises `NoCardError`, having written nothing, if the card is not here."""
    with contextlib.ExitStack() as stack:
        worker = stack.enter_context(Worker())
        index, device = _choose_card(worker.ask("devices", deadline_s=SET_UP_DEADLINE_S), request.gpu)
        history = store.results(device.label, skip_damaged=True)
        run, finished = resumable(request, device, history) or (None, {})
        if run is None or not stack.enter_context(store.writing(run)):
            run, finished = new_run(request, device), {}
            stack.enter_context(store.writing(run))
        entries = [entry for entry in request.entries if entry.id not in finished]
        points = {
            entry.id: entry.probe.points(device, run.profile, run.overrides, oversubscribe=run.allow_oversubscription)
            for entry in entries
        }
        progress = stack.enter_context(Progress(_expected_seconds(points, run, history)))
        resumed = f", resumed with {len(finished)} probes done" if finished else ""
        progress.say(f"Measuring {device.name} as {device.label}: run {run.id}{resumed}")
        if run.allow_oversubscription:
            progress.say(_OVERSUBSCRIPTION_WARNING)

        # Those that need new processes come last, so that the first worker need not start again.
        entries.sort(key=lambda entry: entry.probe.process_axis is not None)
        session = _Session(worker, stack.enter_context(Standby()), index, run, progress)
        session.start([entry for entry in entries if not entry.probe.lacks(device)], points)
        results = dict(finished)
        for entry in entries:
            progress.begin(entry.id)
            results[entry.id] = held_to_physics(entry, session.measure(entry, points[entry.id]))
            store.save(results[entry.id])
            progress.end(results[entry.id])
        return [results[entry.id] for entry in request.entries]


def _choose_card(devices: Sequence[Device], label: str | None) -> tuple[int, Device]:
    for index, device in enumerate(devices):
        if label in (None, device.label):
            return index, device
    if not devices:
        raise NoCardError("No GPU is visible.", "Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    seen = ", ".join(dict.fromkeys(f"{device.label} ({device.name})" for device in devices))
    raise NoCardError(f"No {label} is visible, only {seen}.", "Name that label, or none.")


def _expected_seconds(
    points: Mapping[str, Sequence[Point]], run: Run, history: Sequence[StoredResult]
) -> dict[str, float]:
    took = {
        stored.probe: stored.duration_s
        for stored in history
        if stored.status == "ok" and (stored.run.profile, stored.run.overrides) == (run.profile, run.overrides)
    }
    return {probe: took.get(probe, _GUESSED_POINT_S * len(points[probe])) for probe in points}


def _by_process(points: Sequence[Point], axis: str) -> list[dict[int, Point]]:
    groups: dict[object, dict[int, Point]] = {}
    for index, point in enumerate(points):
        groups.setdefault(point[axis], {})[index] = point
    return list(groups.values())


def _together() -> int:
    return min(_STARTED_TOGETHER, len(os.sched_getaffinity(0)))


def _duties(entries: Sequence[Entry], points: Mapping[str, list[Point]]) -> list[Duty]:
    """The workers that are slow to start: that of a family which times the host, and the first of the new processes."""
    sharing = [entry for entry in entries if entry.probe.process_axis is None]
    families = [
        Duty(family, {entry.path: points[entry.id] for entry in sharing if entry.family == family})
        for family in dict.fromkeys(entry.family for entry in sharing if entry.probe.sampling.quiet_host)
    ]
    processes = [
        Duty(entry.id, {entry.path: list(group.values())})
        for entry in entries
        if entry.probe.process_axis is not None
        for group in _by_process(points[entry.id], entry.probe.process_axis)
    ]
    return families + processes[: _together()]


class _Session:
    def __init__(self, worker: Worker, standby: Standby, index: int, run: Run, progress: Progress) -> None:
        self._worker, self._standby, self._index, self._run, self._progress = worker, standby, index, run, progress
        self._software: dict[str, str] = {}
        self._opened = False
        self._family: str | None = None

    def start(self, entries: Sequence[Entry], points: Mapping[str, list[Point]]) -> None:
        """Compiles all at once and before any timing, which it would otherwise disturb."""
        began, arch = time.monotonic(), self._run.device.arch
        plan = {entry.path: points[entry.id] for entry in entries}
        # If the worker is lost, the probe at fault will fail again, alone.
        with self._standby.starting(_duties(entries, points), arch), contextlib.suppress(WorkerLostError):
            self._worker.ask("compile", plan, arch, deadline_s=SET_UP_DEADLINE_S)
        if entries:
            self._turn_to(entries[0].family)
        self._open_card()
        self._progress.say(f"  {'compile and start':<32}{time.monotonic() - began:5.1f} s")

    def measure(self, entry: Entry, points: Sequence[Point]) -> Result:
        measured: dict[int, Measured] = {}
        started, began = now(), time.monotonic()
        rest: tuple[Status, str] = "skipped", entry.probe.lacks(self._run.device) or ""
        if not rest[1]:
            self._turn_to(entry.family)
            try:
                if entry.probe.process_axis is None:
                    self._open_card()
                    self._sweep(self._worker, entry, dict(enumerate(points)), measured)
                else:
                    self._in_new_processes(entry, points, entry.probe.process_axis, measured)
            except MicrobenchError as error:
                rest = "failed", str(error)
        records = [measured[i].record if i in measured else PointRecord(axes, *rest) for i, axes in enumerate(points)]
        status, reason = overall_status(records, rest)
        if status == "failed":  # the CUDA context may be spoilt
            self._close_card()
        return Result(
            probe=entry.id,
            probe_version=entry.probe.version,
            run=self._run,
            started=started,
            duration_s=round(time.monotonic() - began, 3),
            status=status,
            reason=reason,
            software=self._software,
            points=records,
            samples=sample_table(points, measured),
        )

    def _sweep(self, worker: Worker, entry: Entry, points: dict[int, Point], measured: dict[int, Measured]) -> None:
        def receive(part: Measured | None) -> None:
            if part:
                measured[part.index] = part
            self._progress.tick()

        worker.ask("measure", entry.path, points, self._run, deadline_s=entry.probe.deadline_s, on_part=receive)

    def _in_new_processes(
        self, entry: Entry, points: Sequence[Point], axis: str, measured: dict[int, Measured]
    ) -> None:
        """Several start together. Once all of those are idle, each in turn has the card to itself."""
        self._close_card()  # a card in exclusive mode admits one process
        waiting, together = _by_process(points, axis), _together()

        def prepare(worker: Worker, group: dict[int, Point]) -> None:
            plan = {entry.path: list(group.values())}
            worker.ask("prepare", plan, self._run.device.arch, deadline_s=SET_UP_DEADLINE_S)

        while waiting:
            batch, waiting = waiting[:together], waiting[together:]
            with ThreadPoolExecutor(len(batch)) as pool, contextlib.ExitStack() as stack:
                workers = [stack.enter_context(self._standby.take(entry.id)) for _ in batch]
                list(pool.map(prepare, workers, batch))
                for worker, group in zip(workers, batch, strict=True):
                    self._software = worker.ask("open", self._index, deadline_s=SET_UP_DEADLINE_S)
                    self._sweep(worker, entry, group, measured)
                    worker.stop()

    def _turn_to(self, family: str) -> None:
        """The driver keeps state, and one family's use of it would change the next's times."""
        if self._family not in (None, family) or self._standby.has(family):
            self._close_card()
            self._worker = self._standby.take(family)
        self._family = family

    def _close_card(self) -> None:
        self._worker.stop()
        self._opened = False

    def _open_card(self) -> None:
        if not self._opened:
            self._software = self._worker.ask("open", self._index, deadline_s=SET_UP_DEADLINE_S)
            self._opened = True
