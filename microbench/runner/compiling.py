"""Fills the compile cache on many cores. It runs in a worker that never opens the card, and can therefore fork."""

import contextlib
import multiprocessing
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from pathlib import Path

from microbench.catalog.discovery import ProbeFile
from microbench.core.probe import Point
from microbench.toolchain.binary import fill_cache
from microbench.toolchain.source import Code, Library, Numba

Plan = Mapping[Path, Sequence[Point]]  # the points to measure, by the path of their probe
_HEARTBEAT_S = 1
NICENESS = 10  # the measuring worker has priority


def _distinct_codes(path: Path, points: Sequence[Point]) -> dict[str, tuple[Point, Code]]:
    """Return each distinct code by its source hash, with a point that builds it."""
    codes: dict[str, tuple[Point, Code]] = {}
    with contextlib.suppress(Exception):  # an error in build() is reported when its point is measured
        probe_file = ProbeFile(path)
        for point in points:
            if not isinstance(code := probe_file.code(point), Library):
                codes.setdefault(code.source_hash(), (point, code))
    return codes


def codes_of(plan: Plan) -> list[Code]:
    return [code for path, points in plan.items() for _, code in _distinct_codes(path, points).values()]


def compile_plan(plan: Plan, arch: int, cores: int) -> Iterator[Path | None]:
    """Yield each probe's path once its kernels are cached, in the plan's order, and None as a heartbeat per kernel."""
    jobs: dict[str, Future[None]] = {}
    waiting: deque[tuple[Path, list[Future[None]]]] = deque()
    with ProcessPoolExecutor(cores, multiprocessing.get_context("fork"), os.nice, (NICENESS,)) as pool:
        set_ups = _start_set_ups(pool, plan)  # first, as they are long
        for path, points in plan.items():
            needed = _distinct_codes(path, points)
            new = {key: point for key, (point, _) in needed.items() if key not in jobs}
            # A process's first Numba kernel takes ten times as long as a later one, so one process compiles them all.
            numba_keys = [key for key, (_, code) in needed.items() if key in new and isinstance(code, Numba)]
            batches = [numba_keys] + [[key] for key in new if key not in numba_keys]
            for batch in filter(None, batches):
                jobs |= dict.fromkeys(batch, pool.submit(_compile, path, [new[key] for key in batch], arch))
            waiting.append((path, [jobs[key] for key in needed] + set_ups.get(path, [])))
            while waiting and all(job.done() for job in waiting[0][1]):
                finished_path, _ = waiting.popleft()
                yield finished_path
        for path, probe_jobs in waiting:
            for job in probe_jobs:
                while path in set_ups and wait([job], _HEARTBEAT_S).not_done:
                    yield None
                job.exception()  # waits without raising
                yield None
            yield path


def _start_set_ups(pool: ProcessPoolExecutor, plan: Plan) -> dict[Path, list[Future[None]]]:
    """Return the job of each probe that has a `set_up`. Probes that have the same function share one job."""
    by_function: dict[object, Future[None]] = {}
    by_probe = {}
    for path in plan:
        with contextlib.suppress(Exception):  # an error in the probe's file is reported when it is measured
            if set_up := ProbeFile(path).probe.set_up:
                if set_up not in by_function:
                    by_function[set_up] = pool.submit(_set_up, path)
                by_probe[path] = [by_function[set_up]]
    return by_probe


def _set_up(path: Path) -> None:
    if set_up := ProbeFile(path).probe.set_up:
        set_up()


def _compile(path: Path, points: Sequence[Point], arch: int) -> None:
    """Rebuild the points' code, which cannot be pickled, and compile it."""
    for code in codes_of({path: points}):
        fill_cache(code, arch)
