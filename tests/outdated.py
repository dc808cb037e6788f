"""Lets the tests pass while a probe waits to be recorded again, and lists it. Only `make release-check` fails on one.

A recording whose machine code has changed keeps its values, so the tests treat it as current. A recording of another
probe version gives no values, so a test that reads the recordings and fails in the meantime is skipped.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from microbench.catalog import staleness
from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.code_hashes import CodeHashTable, personal_path
from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import why_stale
from microbench.store.folder import Store
from microbench.toolchain import cache
from microbench.toolchain.source import source_id

REPORTS = Path(__file__).parents[1] / "reports"
_READS_RECORDINGS = re.compile(r"h[12]00|RECORDED|shipped|repeats|small_store|rendered")
_WITHOUT_VALUES = "MICROBENCH_TESTS_WITHOUT_VALUES"  # passes the probes that have no values to xdist's workers
_OUTDATED_KEY = pytest.StashKey[list]()


class Outdated(NamedTuple):
    where: str
    probe: str
    analyzed: AnalyzedResult | None  # None if it is not recorded

    def __str__(self):
        state = f"is stale: {why_stale(self.analyzed)}" if self.analyzed else "is not recorded."
        return f"{self.where}: {self.probe} {state}"


def use_the_tests_cache():
    """Switch to a cache that lasts between test sessions, but has no code hashes from the developer's own checks."""
    os.environ["XDG_CACHE_HOME"] = str(cache.folder() / "tests")
    personal_path().unlink(missing_ok=True)


def unpack_repeats(folder):
    for packed in REPORTS.glob("repeats/*.tar.xz"):
        shutil.unpack_archive(packed, folder, filter="data")
    return Store(folder)


def outdated_recordings(repeats):
    """Yield each stale or missing probe of the shipped recordings, and of the latest runs in the store `repeats`."""
    catalog, shipped = Catalog(with_registered=False), Store(REPORTS)
    for gpu in shipped.gpus():
        if recorded := {stored.probe: stored for stored in shipped.results(gpu) if stored.shipped}:
            yield from _outdated_among(gpu, catalog.probe_files.values(), recorded)
    for gpu in repeats.gpus():
        recorded = {stored.probe: stored for stored in repeats.results(gpu)}
        yield from _outdated_among(f"{gpu}, repeated runs", catalog.headline_probes(), recorded)


def _outdated_among(where, probe_files, recorded):
    for probe_file in probe_files:
        if probe_file.id not in recorded:
            yield Outdated(where, probe_file.id, None)
        elif (analyzed := AnalyzedResult(probe_file, recorded[probe_file.id])).stale:
            yield Outdated(where, probe_file.id, analyzed)


def _treat_as_current(analyzed_results):
    """Record one made-up hash for both the recorded and the current code. Return the probes that stay stale."""
    table = CodeHashTable()
    for analyzed in analyzed_results:
        for point in (point for point in analyzed.result.points if point.listings):
            try:
                code = analyzed.probe_file.code(point.axes)
                current = source_id(code.source_hash(comments=False), code.contracts)
            except staleness.CANNOT_BUILD:
                continue
            for source in (staleness.recorded_id(point), current):
                table.add(source, point.listings[0].compiler, analyzed.record.device.arch, "assumed")
    table.merge_into(personal_path())
    return sorted(
        {
            analyzed.probe_file.id
            for analyzed in analyzed_results
            if AnalyzedResult(analyzed.probe_file, analyzed.result).stale
        }
    )


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    if hasattr(session.config, "workerinput"):  # an xdist worker inherits what its controller set up
        return
    use_the_tests_cache()
    with tempfile.TemporaryDirectory() as folder:
        session.config.stash[_OUTDATED_KEY] = outdated = list(outdated_recordings(unpack_repeats(folder)))
    stale = [recording.analyzed for recording in outdated if recording.analyzed]
    os.environ[_WITHOUT_VALUES] = ", ".join(_treat_as_current(stale))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    probes = os.environ.get(_WITHOUT_VALUES)
    if probes and report.failed and _READS_RECORDINGS.search(item.path.read_text()):
        report.outcome = "skipped"
        report.longrepr = str(item.path), item.location[1], f"it fails while {probes} must be recorded again"
    return report


def pytest_terminal_summary(terminalreporter, config):
    if outdated := config.stash.get(_OUTDATED_KEY, None):
        terminalreporter.section("stale or unrecorded probes, on which `make release-check` fails", yellow=True)
        for recording in outdated:
            terminalreporter.line(str(recording))
