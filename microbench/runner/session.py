"""A run from start to end: pick the card, compile, measure probe by probe, and save each result as it comes."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from microbench.catalog.discovery import ProbeFile
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError, NoCardError
from microbench.core.finding import Status
from microbench.core.labels import parse_label
from microbench.core.private_paths import without_folders
from microbench.core.probe import Point
from microbench.core.result import Contention, PointRecord, Result, Run
from microbench.runner import schedule
from microbench.runner.outcome import combined_contention, held_to_physics, overall_status, sample_table
from microbench.runner.preparation import Preparation, may_overlap
from microbench.runner.progress import Progress
from microbench.runner.request import Request
from microbench.runner.runs import new_run, now, resumable
from microbench.runner.sweep import Measured
from microbench.runner.worker import SET_UP_DEADLINE_S, Worker
from microbench.store.folder import Store
from microbench.store.format import StoredResult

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


def measure(request: Request, store: Store) -> list[StoredResult]:
    """One result for each requested probe. Raises `NoCardError`, having written nothing, if the card is not here."""
    overhead = _Overhead()
    with contextlib.ExitStack() as stack:
        with overhead.on("start"):
            worker, preparation = stack.enter_context(Worker()), stack.enter_context(Preparation())
            index, device = _choose_card(worker.ask("devices", deadline_s=SET_UP_DEADLINE_S), request.gpu)
            history = store.results(device.label, skip_damaged=True)
            run, finished = resumable(request, device, history) or (None, {})
            if run is None or not stack.enter_context(store.writing(run)):
                run, finished = new_run(request, device), {}
                stack.enter_context(store.writing(run))
            entries = schedule.in_order([entry for entry in request.probe_files if entry.id not in finished])
            wide = run.allow_oversubscription
            points = {e.id: e.probe.points(device, run.profile, run.overrides, oversubscribe=wide) for e in entries}
            progress = stack.enter_context(Progress(schedule.expected_seconds(points, run, history)))
            resumed = f", resumed with {len(finished)} probes done" if finished else ""
            progress.say(f"Measuring {device.name} as {device.label}: run {run.id}{resumed}")
            if run.allow_oversubscription:
                progress.say(_OVERSUBSCRIPTION_WARNING)
            session = _Session(worker, preparation, index, run, progress, overhead)
            session.start([entry for entry in entries if not entry.probe.lacks(device)], points)

        saver, saving = stack.enter_context(ThreadPoolExecutor(1)), None
        saved = {}
        for entry, following in itertools.zip_longest(entries, entries[1:]):
            result = session.measure(entry, points[entry.id])
            with overhead.on("save"):
                result = held_to_physics(entry, result)
                if saving:
                    saving.result()
                saved[entry.id] = saving = saver.submit(store.save, result)
                if not (following and may_overlap(following)):
                    saving.result()
                progress.end(result)
        results = finished | {probe: StoredResult(job.result()) for probe, job in saved.items()}
        return [results[entry.id] for entry in request.probe_files]


def _choose_card(devices: Sequence[Device], gpu: str | None) -> tuple[int, Device]:
    label = None if gpu is None else parse_label(gpu, [device.label for device in devices])
    for index, device in enumerate(devices):
        if label in (None, device.label):
            return index, device
    if not devices:
        raise NoCardError("No GPU is visible.", "Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    seen = ", ".join(dict.fromkeys(f"{device.label} ({device.name})" for device in devices))
    raise NoCardError(f"No {label} is visible, only {seen}.", "Name that label, or none.")


class _Overhead:
    """The seconds that go on anything but measuring."""

    def __init__(self) -> None:
        self._spent_s: dict[str, float] = {}

    @contextlib.contextmanager
    def on(self, what: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self._spent_s[what] = self._spent_s.get(what, 0) + time.monotonic() - began

    def since_last_asked(self) -> dict[str, float]:
        spent_s, self._spent_s = self._spent_s, {}
        return {what: round(seconds, 3) for what, seconds in spent_s.items() if seconds >= 0.001}


class _Session:
    def __init__(
        self, worker: Worker, preparation: Preparation, index: int, run: Run, progress: Progress, overhead: _Overhead
    ) -> None:
        self._worker, self._preparation, self._index, self._run = worker, preparation, index, run
        self._progress, self._overhead = progress, overhead
        self._use_before: dict[str, int | None] = worker.ask("use", index, deadline_s=SET_UP_DEADLINE_S)
        self._software: dict[str, str] = {}
        self._opened = False
        self._served: set[str | None] = set()  # the worker's families; None for any that is timed on the device

    def start(self, entries: Sequence[ProbeFile], points: Mapping[str, list[Point]]) -> None:
        plan = {entry.path: points[entry.id] for entry in entries}
        self._preparation.begin(plan, schedule.duties(entries, points), self._run.device.arch)
        self._open_card()  # a card that cannot be opened ends the run, rather than failing each probe in turn
        # Read anew for a resumed run too, since the link may have trained otherwise meanwhile.
        link = self._worker.ask("trained_link", deadline_s=SET_UP_DEADLINE_S)
        self._run = dataclasses.replace(self._run, device=dataclasses.replace(self._run.device, **link))
        # It would otherwise be idle until the first kernels are compiled.
        first = {entry.path: points[entry.id] for entry in entries if entry.probe.timed_on_device}
        with contextlib.suppress(MicrobenchError):  # the probe at fault will fail again, alone
            self._worker.ask("warm_up", first, self._run.device.arch, deadline_s=SET_UP_DEADLINE_S)

    def measure(self, entry: ProbeFile, points: Sequence[Point]) -> Result:
        measured: dict[int, Measured] = {}
        contention: list[Contention] = []
        rest: tuple[Status, str] = "skipped", entry.probe.lacks(self._run.device) or ""
        started, began = now(), time.monotonic()
        try:
            if not rest[1]:
                self._get_ready_for(entry)
            started, began = now(), time.monotonic()
            self._progress.begin(entry.id)
            if rest[1]:
                pass
            elif entry.probe.process_axis is None:
                contention.append(self._sweep(self._worker, entry, dict(enumerate(points)), measured))
            else:
                contention += self._in_new_processes(entry, points, entry.probe.process_axis, measured)
        except MicrobenchError as error:
            rest = "failed", without_folders(str(error))
        records = [measured[i].record if i in measured else PointRecord(axes, *rest) for i, axes in enumerate(points)]
        status, reason = overall_status(records, rest)
        if status == "failed":  # the CUDA context may be spoilt
            self._close_card()
        samples = sample_table(points, measured)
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
            samples=samples,
            contention=combined_contention(contention, self._use_before),
            overhead_s=self._overhead.since_last_asked(),
        )

    def _get_ready_for(self, entry: ProbeFile) -> None:
        with self._overhead.on("compile"):
            self._preparation.wait_for(entry)
        with self._overhead.on("open"):
            if entry.probe.process_axis is not None:
                self._close_card()  # a card in exclusive mode admits one process
                return
            # The driver keeps state, and one family's use of it would change the next's host times.
            family = None if entry.probe.timed_on_device else entry.family
            if self._served - {family}:
                self._close_card()
                self._worker, self._served = self._preparation.take(entry.family), set()
            self._served.add(family)
            self._open_card()

    def _sweep(
        self, worker: Worker, entry: ProbeFile, points: dict[int, Point], measured: dict[int, Measured]
    ) -> Contention:
        def receive(part: Measured | None) -> None:
            if part:
                measured[part.index] = part
            self._progress.tick()

        arguments = entry.path, points, self._run
        contention: Contention = worker.ask("measure", *arguments, deadline_s=entry.probe.deadline_s, on_part=receive)
        return contention

    def _in_new_processes(
        self, entry: ProbeFile, points: Sequence[Point], axis: str, measured: dict[int, Measured]
    ) -> Iterator[Contention]:
        """Several start together. Once all of those are idle, each in turn has the card to itself."""
        waiting, together = schedule.by_process(points, axis), schedule.together()

        def prepare(worker: Worker, group: dict[int, Point]) -> None:
            plan = {entry.path: list(group.values())}
            worker.ask("prepare", plan, self._run.device.arch, deadline_s=SET_UP_DEADLINE_S)

        while waiting:
            batch, waiting = waiting[:together], waiting[together:]
            with ThreadPoolExecutor(len(batch)) as pool, contextlib.ExitStack() as stack:
                workers = [stack.enter_context(self._preparation.take(entry.id)) for _ in batch]
                list(pool.map(prepare, workers, batch))
                for worker, group in zip(workers, batch, strict=True):
                    self._software = worker.ask("open", self._index, deadline_s=SET_UP_DEADLINE_S)
                    yield self._sweep(worker, entry, group, measured)
                    worker.stop()

    def _close_card(self) -> None:
        self._worker.stop()
        self._opened = False

    def _open_card(self) -> None:
        if not self._opened:
            self._software = self._worker.ask("open", self._index, deadline_s=SET_UP_DEADLINE_S)
            self._opened = True
