"""Background work during a run: compiling the kernels, precomputing, and starting the workers that are needed later."""

import contextlib
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple, Self

from microbench.catalog.discovery import ProbeFile
from microbench.core.device import Device
from microbench.core.environment import usable_cores
from microbench.core.errors import MicrobenchError
from microbench.runner.compiling import Plan
from microbench.runner.worker import Worker

_RESERVED_CORES = 2  # for the measuring worker and for this process
_MAX_COMPILE_CORES = 16


class WorkerAssignment(NamedTuple):
    name: str  # a family, or a probe that needs new processes
    plan: Plan


def _has_spare_cores() -> bool:
    return usable_cores() >= 2 * _RESERVED_CORES


def may_overlap(probe_file: ProbeFile) -> bool:
    """Return whether background work may run during a probe. It must be timed on the device, with cores to spare."""
    return probe_file.probe.timed_on_device and _has_spare_cores()


class Preparation:
    """Owns the compiling worker and the standby workers, and shuts all of them down on exit."""

    def __init__(self) -> None:
        self._compiler = Worker()
        self._compiler.start()
        self._workers = [self._compiler]
        self._standby: dict[str, list[Worker]] = {}
        self._compiled: dict[Path, threading.Event] = {}
        self._jobs: list[Future[None]] = []
        self._threads = ThreadPoolExecutor(64)
        self._precomputer = self._new_worker()
        self._precomputing = ThreadPoolExecutor(1)  # each one uses many cores
        self._precomputed: dict[str, Future[object]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.shut_down()
        self._threads.shutdown()
        self._precomputing.shutdown(cancel_futures=True)

    def begin(self, plan: Plan, assignments: Sequence[WorkerAssignment], arch: int) -> None:
        self._compiled = {path: threading.Event() for path in plan}
        self._jobs.append(self._threads.submit(self._compile, plan, arch))
        for name, worker_plan in assignments:
            worker = self._new_worker()
            self._standby.setdefault(name, []).append(worker)
            self._jobs.append(self._threads.submit(self._prepare, worker, worker_plan, arch))

    def wait_for(self, probe_file: ProbeFile) -> None:
        """Wait for the probe's kernels. Unless it may overlap background work, wait for all of that too."""
        if may_overlap(probe_file):
            self._compiled[probe_file.path].wait()
        else:
            wait(self._jobs)

    def precompute_during_loads(self, upcoming: Sequence[ProbeFile], device: Device, store: Path) -> None:
        """Start the upcoming probes' `precompute`, if only sustained loads come before them and cores are spare."""
        waiting = [file for file in upcoming if file.probe.precompute and not file.probe.missing_feature(device)]
        # Those that follow the later loads must wait for their results.
        waiting = [file for file in waiting if file.probe.needs_cool_card == waiting[0].probe.needs_cool_card]
        loads = upcoming[: upcoming.index(waiting[0])] if waiting else []
        if loads and all(file.probe.sustained for file in loads) and _has_spare_cores():
            wait(self._jobs)
            for probe_file in waiting:
                self._start_precomputing(probe_file, device, store, usable_cores() // 2)

    def precomputed(self, probe_file: ProbeFile, device: Device, store: Path) -> object:
        """Return the result of a probe's `precompute`, once no other one is running."""
        if probe_file.probe.precompute is None:
            return None
        self._start_precomputing(probe_file, device, store, usable_cores())
        wait(self._precomputed.values())
        self._precomputer.stop()
        return self._precomputed[probe_file.id].result()

    def _start_precomputing(self, probe_file: ProbeFile, device: Device, store: Path, cores: int) -> None:
        if probe_file.id not in self._precomputed:
            request = "precompute", probe_file.path, device, store.resolve(), min(cores, _MAX_COMPILE_CORES)
            job = self._precomputing.submit(self._precomputer.ask, *request, deadline_s=probe_file.probe.deadline_s)
            self._precomputed[probe_file.id] = job

    def take(self, name: str) -> Worker:
        """Return a standby worker for this assignment, or else a new one that has not started yet."""
        standby = self._standby.get(name)
        return standby.pop(0) if standby else self._new_worker()

    def _new_worker(self) -> Worker:
        self._workers.append(Worker())
        return self._workers[-1]

    def _compile(self, plan: Plan, arch: int) -> None:
        def mark_compiled(path: Path | None) -> None:
            if path:
                self._compiled[path].set()

        reserved = _RESERVED_CORES if _has_spare_cores() else 0
        cores = min(_MAX_COMPILE_CORES, usable_cores() - reserved)
        try:
            with contextlib.suppress(MicrobenchError):  # only the faulty probe fails, when it is measured
                self._compiler.ask("compile", plan, arch, cores, on_progress=mark_compiled)
        finally:
            self._compiler.shut_down()
            for event in self._compiled.values():
                event.set()

    def _prepare(self, worker: Worker, plan: Plan, arch: int) -> None:
        """Warm a worker up while the kernels compile, then have it load its kernels. It does not open the card."""
        if _has_spare_cores():
            next(iter(self._compiled.values())).wait()  # compiling the run's first probe has priority
        with contextlib.suppress(MicrobenchError):
            worker.ask("warm_up", plan, arch)
            for path in plan:
                self._compiled[path].wait()
            worker.ask("prepare", plan, arch)
