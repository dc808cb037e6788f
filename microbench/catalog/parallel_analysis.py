"""Fills the findings cache on every core, for a command that needs all of a recording's findings."""

import contextlib
import multiprocessing
import signal
import sys
from concurrent.futures import ProcessPoolExecutor, wait

from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.recording import Recording
from microbench.core.environment import exit_with_parent, usable_cores
from microbench.toolchain import cache

_MOST_WORKERS = 12
_PROBES_A_WORKER = 4  # fewer would not repay its start
_readings: dict[str, AnalyzedResult] = {}  # a worker's own


def analyze_ahead(recording: Recording) -> Recording:
    """It forks, so it is not for a notebook's kernel. Whatever fails here is left for the caller to meet."""
    readings = {
        probe: reading
        for probe, reading in recording.analyzed.items()
        if reading.can_be_cached and not reading.is_analysed
    }
    workers = min(usable_cores(), _MOST_WORKERS, len(readings) // _PROBES_A_WORKER)
    if workers < 2 or sys.platform != "linux" or not cache.writable():
        return recording
    # A model waits for other probes' findings and then fits, so it would end last unless both came early.
    uses = {probe: reading.probe_file.probe.uses for probe, reading in readings.items()}
    used = {probe for others in uses.values() for probe in others}
    ordered = sorted(readings, key=lambda probe: (probe not in used, not uses[probe]))
    with contextlib.suppress(Exception):
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _adopt, (readings,))
        try:
            wait([pool.submit(_analyse, probe) for probe in ordered])
        finally:
            pool.shutdown(cancel_futures=True)
    return recording


def _adopt(readings: dict[str, AnalyzedResult]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    exit_with_parent()
    _readings.update(readings)


def _analyse(probe: str) -> None:
    _ = _readings[probe].findings
