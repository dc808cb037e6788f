"""Runs a request: chooses the card, compiles, measures each probe, and saves each result when it is complete."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from microbench.catalog.discovery import ProbeFile
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError, NoCardError, SkipError
from microbench.core.finding import Status
from microbench.core.labels import parse_label
from microbench.core.private_paths import without_folders
from microbench.core.probe import Point
from microbench.core.result import CardState, Contention, PointRecord, Result, Run
from microbench.runner import schedule
from microbench.runner.outcome import check_physics, combined_contention, overall_status, sample_table
from microbench.runner.preparation import Preparation, may_overlap
from microbench.runner.progress import Progress
from microbench.runner.request import Request
from microbench.runner.sweep import MeasuredPoint
from microbench.runner.worker import Worker
from microbench.store.folder import Store
from microbench.store.format import StoredResult

_CARD_STATE_DEADLINE_S = 30
_OVERSUBSCRIPTION_WARNING = (
    "WARNING: oversubscribing can hang the GPU until it is reset. Allow it only on a card that you own."
)


def first_card(*, opened: bool = False) -> Device:
    """Return the card that a run without a label would use. `opened` also checks that it can run a kernel."""
    with Worker() as worker:
        index, device = _choose_card(worker.ask("devices"), None)
        if opened:
            worker.ask("open", index)
        return device


def measure(request: Request, store: Store) -> list[StoredResult]:
    """Measure and store each requested probe. If the card is absent, raise `NoCardError` and write nothing."""
    overhead = _Overhead()
    with contextlib.ExitStack() as stack:
        with overhead.timing("start"):
            worker = stack.enter_context(Worker())
            preparation = stack.enter_context(Preparation())
            index, device = _choose_card(worker.ask("devices"), request.gpu)
            history = store.results(device.label, skip_damaged=True)
            run, finished = schedule.resumable(request, device, history) or (None, {})
            if run is None or not stack.enter_context(store.writing(run)):
                run, finished = schedule.new_run(request, device), {}
                stack.enter_context(store.writing(run))
            pending = schedule.execution_order([file for file in request.probe_files if file.id not in finished])
            points = {
                file.id: file.probe.points(device, run.profile, run.overrides, oversubscribe=run.allow_oversubscription)
                for file in pending
            }
            progress = stack.enter_context(Progress(schedule.expected_seconds(points, run, history)))
            resumed = f", resumed with {len(finished)} probes done" if finished else ""
            progress.say(f"Measuring {device.name} as {device.label}: run {run.id}{resumed}")
            if run.allow_oversubscription:
                progress.say(_OVERSUBSCRIPTION_WARNING)
            session = _Session(worker, preparation, index, run, store, progress, overhead)
            session.start([file for file in pending if not file.probe.missing_feature(device)], points)

        # A result is saved in the background if the next probe may overlap other work.
        saver = stack.enter_context(ThreadPoolExecutor(1))
        saved: dict[str, Future[Path]] = {}
        for index, probe_file in enumerate(pending):
            preparation.precompute_during_loads(pending[index:], run.device, store.root)
            result = session.measure(probe_file, points[probe_file.id])
            with overhead.timing("save"):
                result = check_physics(probe_file, result)
                saved[probe_file.id] = saver.submit(store.save, result)
                overlaps = index + 1 < len(pending) and may_overlap(pending[index + 1])
                for saving in saved.values():
                    if saving.done() or not overlaps:
                        saving.result()  # a full disk ends the run
                progress.end(result)
        results = finished | {probe: StoredResult(job.result()) for probe, job in saved.items()}
        return [results[probe_file.id] for probe_file in request.probe_files]


def _choose_card(devices: Sequence[Device], gpu: str | None) -> tuple[int, Device]:
    label = None if gpu is None else parse_label(gpu, [device.label for device in devices])
    for index, device in enumerate(devices):
        if label in (None, device.label):
            return index, device
    if not devices:
        raise NoCardError("No GPU is visible.", "Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    visible = ", ".join(dict.fromkeys(f"{device.label} ({device.name})" for device in devices))
    raise NoCardError(f"No {label} is visible, only {visible}.", "Pass one of those labels, or no label.")


class _Overhead:
    """Accumulates the seconds that are spent on anything but measuring, by activity."""

    def __init__(self) -> None:
        self._spent_s: dict[str, float] = {}

    @contextlib.contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self._spent_s[activity] = self._spent_s.get(activity, 0) + time.monotonic() - began

    def take(self) -> dict[str, float]:
        """Return the seconds accumulated since the last call, and reset them."""
        spent_s, self._spent_s = self._spent_s, {}
        return {activity: round(seconds, 3) for activity, seconds in spent_s.items() if seconds >= 0.001}


class _Session:
    """Measures a run's probes on one card, and replaces the worker whenever a probe needs a new one."""

    def __init__(
        self,
        worker: Worker,
        preparation: Preparation,
        index: int,
        run: Run,
        store: Store,
        progress: Progress,
        overhead: _Overhead,
    ) -> None:
        self._worker, self._preparation, self._index, self._run = worker, preparation, index, run
        self._store, self._progress, self._overhead = store, progress, overhead
        self._usage_before: dict[str, int | None] = worker.ask("usage", index)
        self._card_state = CardState()
        self._software: dict[str, str] = {}
        self._opened = False
        self._served_families: set[str | None] = set()  # None stands for all device-timed probes

    def start(self, probe_files: Sequence[ProbeFile], points: Mapping[str, list[Point]]) -> None:
        plan = {probe_file.path: points[probe_file.id] for probe_file in probe_files}
        self._preparation.begin(plan, schedule.assignments(probe_files, points), self._run.device.arch)
        self._read_card_state()
        self._open_card()  # a card that cannot be opened ends the run, instead of failing every probe
        # A resumed run reads the link again, since it may have retrained to another speed or width.
        link = self._worker.ask("trained_link")
        self._run = dataclasses.replace(self._run, device=dataclasses.replace(self._run.device, **link))
        # The worker warms up now, since it would otherwise be idle until the first kernels are compiled.
        device_timed = {file.path: points[file.id] for file in probe_files if file.probe.timed_on_device}
        with contextlib.suppress(MicrobenchError):  # only the faulty probe fails, when it is measured
            self._worker.ask("warm_up", device_timed, self._run.device.arch)

    def measure(self, probe_file: ProbeFile, points: Sequence[Point]) -> Result:
        measured: dict[int, MeasuredPoint] = {}
        contention: list[Contention] = []
        skip_reason = probe_file.probe.missing_feature(self._run.device) or ""
        worker_error = None
        started, began = schedule.now(), time.monotonic()
        try:
            if not skip_reason:
                self._prepare_for(probe_file)
            started, began = schedule.now(), time.monotonic()
            self._progress.begin(probe_file.id)
            if not skip_reason:
                precomputed = self._preparation.precomputed(probe_file, self._run.device, self._store.root)
                contention += self._sweeps(probe_file, points, measured, precomputed)
        except SkipError as error:
            skip_reason = without_folders(str(error))
        except MicrobenchError as error:
            worker_error = without_folders(str(error))
        unmeasured: tuple[Status, str] = ("skipped", skip_reason) if worker_error is None else ("failed", worker_error)
        records = [
            measured[index].record if index in measured else PointRecord(point, *unmeasured)
            for index, point in enumerate(points)
        ]
        status, reason = overall_status(records, worker_error)
        if status == "failed":  # the CUDA context may have a sticky error
            self._close_card()
        samples = sample_table(points, measured)
        duration_s = round(time.monotonic() - began, 3)
        # A memory error may be why a probe failed. Otherwise a reading is not worth starting a worker for.
        if self._opened or status == "failed":
            self._read_card_state()
        return Result(
            probe=probe_file.id,
            probe_version=probe_file.probe.version,
            run=self._run,
            started=started,
            duration_s=duration_s,
            status=status,
            reason=reason,
            software=self._software,
            points=records,
            samples=samples,
            contention=combined_contention(contention, self._usage_before),
            card_state=self._card_state,
            overhead_s=self._overhead.take(),
        )

    def _read_card_state(self) -> None:
        """Read the card's memory errors and temperatures. If the worker fails, the previous reading stays."""
        try:
            self._card_state = self._worker.ask("card_state", self._index, deadline_s=_CARD_STATE_DEADLINE_S)
        except MicrobenchError:
            self._close_card()

    def _prepare_for(self, probe_file: ProbeFile) -> None:
        with self._overhead.timing("compile"):
            self._preparation.wait_for(probe_file)
        with self._overhead.timing("open"):
            if probe_file.probe.process_axis is not None:
                self._close_card()  # a card in exclusive-process mode allows only one process
                return
            # The driver keeps state, so one family's calls could change the host times of the next.
            family = None if probe_file.probe.timed_on_device else probe_file.family
            if self._served_families - {family}:
                self._close_card()
                self._worker = self._preparation.take(probe_file.family)
                self._served_families.clear()
            self._served_families.add(family)
            self._open_card()

    def _sweeps(
        self, probe_file: ProbeFile, points: Sequence[Point], measured: dict[int, MeasuredPoint], precomputed: object
    ) -> Iterator[Contention]:
        """Measure the points into `measured`, and yield the contention that each process observed.

        Each value of a process axis gets a new process. A batch of them starts in parallel. Once all of those are idle,
        they open the card and measure one at a time.
        """

        def receive(finished_point: MeasuredPoint | None) -> None:
            if finished_point:
                measured[finished_point.index] = finished_point
            self._progress.tick()

        def prepare(worker: Worker, group: dict[int, Point]) -> None:
            worker.ask("prepare", {probe_file.path: list(group.values())}, self._run.device.arch)

        def sweep(worker: Worker, group: dict[int, Point]) -> Any:
            request = "measure", probe_file.path, group, self._run, precomputed
            return worker.ask(*request, deadline_s=probe_file.probe.deadline_s, on_progress=receive)

        if probe_file.probe.process_axis is None:
            yield sweep(self._worker, dict(enumerate(points)))
            return
        groups = schedule.by_process(points, probe_file.probe.process_axis)
        batch_size = schedule.max_parallel_starts()
        for first in range(0, len(groups), batch_size):
            batch = groups[first : first + batch_size]
            with ThreadPoolExecutor(len(batch)) as pool, contextlib.ExitStack() as stack:
                workers = [stack.enter_context(self._preparation.take(probe_file.id)) for _ in batch]
                list(pool.map(prepare, workers, batch))
                for worker, group in zip(workers, batch, strict=True):
                    self._software = worker.ask("open", self._index)
                    yield sweep(worker, group)
                    worker.stop()

    def _close_card(self) -> None:
        self._worker.stop()
        self._opened = False

    def _open_card(self) -> None:
        if not self._opened:
            self._software = self._worker.ask("open", self._index)
            self._opened = True
