"""Draws figures in parallel worker processes."""

import multiprocessing
import sys
from collections.abc import Mapping
from concurrent.futures import Future, ProcessPoolExecutor

from microbench.core.environment import exit_with_parent, usable_cores
from microbench.paper import figures, fonts
from microbench.paper.manifest import FigureEntry
from microbench.paper.sources import Sources

_MAX_WORKERS = 8
_sources: list[Sources] = []  # set once in each worker


def start(entries: Mapping[str, FigureEntry], sources: Sources) -> dict[str, Future[figures.RenderedFigure]]:
    """Start drawing and return at once. The workers exit after the last figure."""
    if not entries:
        return {}
    fonts.install()
    # A forked worker need not import and load everything again, but only Linux forks safely.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(min(len(entries), usable_cores(), _MAX_WORKERS), context, _start_worker, (sources,))
    jobs = {name: pool.submit(_draw, name, entry) for name, entry in entries.items()}
    pool.shutdown(wait=False)
    return jobs


def _start_worker(sources: Sources) -> None:
    _sources.append(sources)
    exit_with_parent()


def _draw(name: str, entry: FigureEntry) -> figures.RenderedFigure:
    return figures.draw(name, entry, _sources[0])
