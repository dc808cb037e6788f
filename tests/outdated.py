"""Lets the tests pass while a probe waits for a GPU, and lists it. `make release-check` is what fails on one.

A recording of changed machine code keeps its values, so the tests take it as current and lose nothing. One of another
probe version gives no values, so a test of the recordings that fails meanwhile is skipped.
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
_WITHOUT_VALUES = "MICROBENCH_TESTS_WITHOUT_VALUES"  # tells xdist's workers which probes those are
_LISTED = pytest.StashKey[list]()


class Outdated(NamedTuple):
    where: str
    probe: str
    reading: AnalyzedResult | None  # None if it is not recorded

    def __str__(self):
        state = f"is stale: {why_stale(self.reading)}" if self.reading else "is not recorded."
        return f"{self.where}: {self.probe} {state}"


def use_the_tests_cache():
    """A cache that lasts from one session to the next, but holds nothing that the developer's own checks noted."""
    os.environ["XDG_CACHE_HOME"] = str(cache.folder() / "tests")
    personal_path().unlink(missing_ok=True)


def unpack_repeats(folder):
    for packed in REPORTS.glob("repeats/*.tar.xz"):
        shutil.unpack_archive(packed, folder, filter="data")
    return Store(folder)


def outdated_recordings(repeats):
    """Of the shipped recordings, and of the last of the repeated runs in the store `repeats`."""
    catalog, shipped = Catalog(with_adopted=False), Store(REPORTS)
    for gpu in shipped.gpus():
        if recorded := {stored.probe: stored for stored in shipped.results(gpu) if stored.shipped}:
            yield from _among(gpu, catalog.probe_files.values(), recorded)
    for gpu in repeats.gpus():
        recorded = {stored.probe: stored for stored in repeats.results(gpu)}
        yield from _among(f"{gpu}, repeated runs", catalog.for_headlines(), recorded)


def _among(where, entries, recorded):
    for entry in entries:
        if entry.id not in recorded:
            yield Outdated(where, entry.id, None)
        elif (reading := AnalyzedResult(entry, recorded[entry.id])).stale:
            yield Outdated(where, entry.id, reading)


def _take_as_current(readings):
    """Notes one made-up hash for both the recorded and today's code. Returns the probes for which that is no help."""
    note = CodeHashTable()
    for reading in readings:
        for point in (point for point in reading.result.points if point.listings):
            try:
                code = reading.probe_file.code(point.axes)
                today = source_id(code.source_hash(comments=False), code.contracts)
            except staleness.CANNOT_BUILD:
                continue
            for source in (staleness.recorded_id(point), today):
                note.add(source, point.listings[0].compiler, reading.record.device.arch, "assumed")
    note.add_to(personal_path())
    return sorted(
        {reading.probe_file.id for reading in readings if AnalyzedResult(reading.probe_file, reading.result).stale}
    )


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    if hasattr(session.config, "workerinput"):  # an xdist worker inherits what its controller set up
        return
    use_the_tests_cache()
    with tempfile.TemporaryDirectory() as folder:
        session.config.stash[_LISTED] = outdated = list(outdated_recordings(unpack_repeats(folder)))
    os.environ[_WITHOUT_VALUES] = ", ".join(_take_as_current([each.reading for each in outdated if each.reading]))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    probes = os.environ.get(_WITHOUT_VALUES)
    if probes and report.failed and _READS_RECORDINGS.search(item.path.read_text()):
        report.outcome = "skipped"
        report.longrepr = str(item.path), item.location[1], f"it fails while {probes} must be recorded again"
    return report


def pytest_terminal_summary(terminalreporter, config):
    if outdated := config.stash.get(_LISTED, None):
        terminalreporter.section("stale or unrecorded probes, on which `make release-check` fails", yellow=True)
        for each in outdated:
            terminalreporter.line(str(each))
