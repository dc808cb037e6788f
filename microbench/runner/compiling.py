"""Fills the compile cache on many cores. Runs in a worker that never touches the card, so that it may fork."""

import contextlib
import multiprocessing
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from microbench.catalog.discovery import load_entry
from microbench.core.errors import MicrobenchError
from microbench.core.probe import Point
from microbench.gpu.card import SUPPORT
from microbench.toolchain import nvrtc
from microbench.toolchain.binary import fill_cache
from microbench.toolchain.source import Code, Library, Numba

Plan = Mapping[Path, Sequence[Point]]
_inherited: list[Code] = []  # by the forked processes, since code cannot be pickled


def codes_of(plan: Plan) -> list[Code]:
    """Each distinct one. A fault in one is reported when its point is measured."""
    distinct: dict[str, Code] = {}
    for path, points in plan.items():
        with contextlib.suppress(Exception):
            for code in map(load_entry(path).code, points):
                if not isinstance(code, Library):
                    distinct.setdefault(code.source_hash(), code)
    return list(distinct.values())


def compile_plan(plan: Plan, arch: int, cores: int) -> Iterator[Path | None]:
    """Yields each probe once its kernels are in the cache, in the plan's order, and None after each kernel."""
    places: dict[str, int] = {SUPPORT.source_hash(): 0}
    _inherited[:] = [SUPPORT]
    needs: dict[Path, list[int]] = {}
    for path, points in plan.items():
        needs[path] = [0]
        for code in codes_of({path: points}):
            if (place := places.setdefault(code.source_hash(), len(places))) == len(_inherited):
                _inherited.append(code)
            needs[path].append(place)
    with contextlib.suppress(MicrobenchError):
        nvrtc.version()  # loads it once for all
    # A process's first Numba kernel takes ten times as long as a later one, so one process takes them all, at once.
    in_python = [place for place, code in enumerate(_inherited) if isinstance(code, Numba)]
    others = [[place] for place in range(len(_inherited)) if place not in in_python]
    batches = [in_python, *others] if in_python else others
    with ProcessPoolExecutor(min(cores, len(batches)), multiprocessing.get_context("fork")) as pool:
        jobs = {place: job for batch in batches for job in [pool.submit(_compile, batch, arch)] for place in batch}
        for path, needed in needs.items():
            for place in needed:
                jobs[place].exception()  # waits
                yield None
            yield path


def _compile(places: Sequence[int], arch: int) -> None:
    for place in places:
        fill_cache(_inherited[place], arch)
