"""Fills the compile cache on many cores. Runs in a worker that never touches the card, so that it may fork."""

import contextlib
import multiprocessing
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path

from microbench.catalog.discovery import load_probe_file
from microbench.core.probe import Point
from microbench.toolchain.binary import fill_cache
from microbench.toolchain.source import Code, Library, Numba

Plan = Mapping[Path, Sequence[Point]]
_NICENESS = 10  # the worker that measures meanwhile has the cores first


def distinct_codes(path: Path, points: Sequence[Point]) -> dict[str, tuple[Point, Code]]:
    """By source hash, each with a point that builds it. A fault in one is reported when its point is measured."""
    found: dict[str, tuple[Point, Code]] = {}
    with contextlib.suppress(Exception):
        entry = load_probe_file(path)
        for point in points:
            if not isinstance(code := entry.code(point), Library):
                found.setdefault(code.source_hash(), (point, code))
    return found


def codes_of(plan: Plan) -> list[Code]:
    return [code for path, points in plan.items() for _, code in distinct_codes(path, points).values()]


def compile_plan(plan: Plan, arch: int, cores: int) -> Iterator[Path | None]:
    """Yields each probe once its kernels are in the cache, in the plan's order, and None after each kernel."""
    jobs: dict[str, Future[None]] = {}
    waiting: deque[tuple[Path, list[Future[None]]]] = deque()
    with ProcessPoolExecutor(cores, multiprocessing.get_context("fork"), os.nice, (_NICENESS,)) as pool:
        for path, points in plan.items():
            needed = distinct_codes(path, points)
            new = [key for key in needed if key not in jobs]
            # A process's first Numba kernel takes ten times as long as a later one, so one process takes them all.
            in_python = [key for key in new if isinstance(needed[key][1], Numba)]
            for batch in filter(None, [in_python, *([key] for key in new if key not in in_python)]):
                jobs |= dict.fromkeys(batch, pool.submit(_compile, path, [needed[key][0] for key in batch], arch))
            waiting.append((path, [jobs[key] for key in needed]))
            while waiting and all(job.done() for job in waiting[0][1]):
                yield waiting.popleft()[0]
        for path, own in waiting:
            for job in own:
                job.exception()  # waits
                yield None
            yield path


def _compile(path: Path, points: Sequence[Point], arch: int) -> None:
    """From points, since code cannot be pickled."""
    for code in codes_of({path: points}):
        fill_cache(code, arch)
