"""What gets ready behind the measuring worker: the kernels, and the workers whose turn comes later."""

import contextlib
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple, Self

from microbench.catalog.discovery import ProbeFile
from microbench.core.environment import usable_cores
from microbench.core.errors import MicrobenchError
from microbench.core.probe import Point
from microbench.runner.worker import SET_UP_DEADLINE_S, Worker

_SPARED_CORES = 2  # for the measuring worker and for this process
_MOST_CORES = 16


class WorkerAssignment(NamedTuple):
    name: str  # a family, or a probe that needs new processes
    plan: dict[Path, list[Point]]


def _cores_to_spare() -> bool:
    return usable_cores() >= 2 * _SPARED_CORES


def may_overlap(entry: ProbeFile) -> bool:
    """Only a timing that the host has no part in may go on beside other work, and only with cores to spare."""
    return entry.probe.timed_on_device and _cores_to_spare()


class Preparation:
    def __init__(self) -> None:
        self._compiler = Worker()
        self._compiler.start()
        self._all = [self._compiler]
        self._waiting: dict[str, list[Worker]] = {}
        self._compiled: dict[Path, threading.Event] = {}
        self._jobs: list[Future[None]] = []
        self._threads = ThreadPoolExecutor(64)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._all:
            worker.dismiss()
        self._threads.shutdown()

    def begin(self, plan: dict[Path, list[Point]], duties: Sequence[WorkerAssignment], arch: int) -> None:
        self._compiled = {path: threading.Event() for path in plan}
        self._jobs.append(self._threads.submit(self._compile, plan, arch))
        for duty in duties:
            self._waiting.setdefault(duty.name, []).append(worker := self._new())
            self._jobs.append(self._threads.submit(self._stand_by, worker, duty, arch))

    def wait_for(self, entry: ProbeFile) -> None:
        """For its own kernels, or else until everything is ready and idle."""
        if may_overlap(entry):
            self._compiled[entry.path].wait()
        else:
            wait(self._jobs)

    def has(self, name: str) -> bool:
        return bool(self._waiting.get(name))

    def take(self, name: str) -> Worker:
        """One that waits for this duty, or else one that has yet to start."""
        return self._waiting[name].pop(0) if self.has(name) else self._new()

    def _new(self) -> Worker:
        self._all.append(Worker())
        return self._all[-1]

    def _compile(self, plan: dict[Path, list[Point]], arch: int) -> None:
        def note(probe: Path | None) -> None:
            if probe:
                self._compiled[probe].set()

        share = min(_MOST_CORES, usable_cores() - _SPARED_CORES * _cores_to_spare())
        try:
            with contextlib.suppress(MicrobenchError):  # the probe at fault will fail again, alone
                self._compiler.ask("compile", plan, arch, share, deadline_s=SET_UP_DEADLINE_S, on_part=note)
        finally:
            self._compiler.dismiss()
            for event in self._compiled.values():
                event.set()

    def _stand_by(self, worker: Worker, duty: WorkerAssignment, arch: int) -> None:
        """It warms up while the kernels compile, then reads its own, and is idle and without the card after that."""
        if _cores_to_spare():
            next(iter(self._compiled.values())).wait()  # the first probe has the cores first
        with contextlib.suppress(MicrobenchError):
            worker.ask("warm_up", duty.plan, arch, deadline_s=SET_UP_DEADLINE_S)
            for probe in duty.plan:
                self._compiled[probe].wait()
            worker.ask("prepare", duty.plan, arch, deadline_s=SET_UP_DEADLINE_S)
