"""Workers that start during the compile step, and then wait for their turn, idle and without the card."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple, Self

from microbench.core.errors import MicrobenchError
from microbench.core.probe import Point
from microbench.runner.worker import SET_UP_DEADLINE_S, Worker


class Duty(NamedTuple):
    name: str  # a family, or a probe that needs new processes
    plan: dict[Path, list[Point]]


class Standby:
    def __init__(self) -> None:
        self._waiting: dict[str, list[Worker]] = {}
        self._all: list[Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._all:
            worker.stop()

    @contextlib.contextmanager
    def starting(self, duties: Sequence[Duty], arch: int) -> Iterator[None]:
        """They warm up while the block compiles, and then read what it built. All are idle when it has ended."""

        def ask(worker: Worker, request: str, duty: Duty) -> None:
            with contextlib.suppress(MicrobenchError):  # the probe at fault will fail again, alone
                worker.ask(request, duty.plan, arch, deadline_s=SET_UP_DEADLINE_S)

        hired = [(self._new(), duty) for duty in duties]
        with ThreadPoolExecutor(len(hired) or 1) as pool:
            try:
                warming = [pool.submit(ask, worker, "warm_up", duty) for worker, duty in hired]
                yield
                wait(warming)
                wait([pool.submit(ask, worker, "compile", duty) for worker, duty in hired])
            except BaseException:
                self.__exit__()  # or an interrupted run would wait for the pool
                raise
        for worker, duty in hired:
            self._waiting.setdefault(duty.name, []).append(worker)

    def has(self, name: str) -> bool:
        return bool(self._waiting.get(name))

    def take(self, name: str) -> Worker:
        """One that waits for this duty, or else one that has yet to start."""
        return self._waiting[name].pop(0) if self.has(name) else self._new()

    def _new(self) -> Worker:
        self._all.append(Worker())
        return self._all[-1]
