"""A card's findings, kept beside its samples so that a check need not work them out for each of 1,600 cards.

The samples stay the record. A summary counts only while its seal fits every stored byte and the analysis code.
"""

import contextlib
import dataclasses
import functools
import hashlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from microbench.catalog import findings_cache
from microbench.catalog.analysis_code import imported_files
from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.code_hashes import personal_path
from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import Recording
from microbench.core.conditions import CONTENTION_NOTE
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding, Status
from microbench.fleet.folder import write_whole
from microbench.stats.intervals import Interval
from microbench.store.folder import Store
from microbench.store.format import StoredResult
from microbench.toolchain.cache import content_digest

FILE = "findings.json"
_PACKAGE = Path(__file__).resolve().parents[1]
_NOT_ANALYSIS = ("cli", "comparison", "explore", "fleet", "notebooks", "paper", "probes", "report", "runner", "traces")
_SOURCES = (".py", ".cu", ".cuh", ".h", ".csv")
_RETUNED = ("spreads.csv", "tolerances.csv")  # these change verdicts, and no finding


class Figure(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a verdict needs of a finding."""

    probe: str
    status: Status
    value: float | None = None
    low: float | None = None
    high: float | None = None
    ceiling: float | None = None
    headline: bool = False
    stale: bool = False
    disproved: bool = False  # withheld since a proof failed
    reason: str = ""
    conditions: tuple[str, ...] = ()
    clock_mhz: float | None = None

    @classmethod
    def of(cls, finding: Finding) -> "Figure":
        numbers = (finding.value, finding.low, finding.high, finding.ceiling, finding.clock_mhz)
        value, low, high, ceiling, clock_mhz = (None if number is None else float(number) for number in numbers)
        disproved = any(proof.outcome == "failed" for proof in finding.proofs.values())
        marks = bool(finding.headline), bool(finding.stale), disproved
        remarks = finding.reason, finding.conditions
        return cls(finding.probe, finding.status, value, low, high, ceiling, *marks, *remarks, clock_mhz)

    @property
    def interval(self) -> Interval:
        assert self.value is not None
        assert self.low is not None
        assert self.high is not None
        return Interval(self.value, self.low, self.high)

    @property
    def other_load(self) -> str | None:
        return next((flag for flag in self.conditions if flag.startswith(CONTENTION_NOTE)), None)


class Attempt(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    probe: str
    status: Status
    reason: str = ""
    stale: bool = False
    wrong_output: bool = False


class Summary(msgspec.Struct, frozen=True):
    """Of the card's newest run."""

    run: str
    started: str
    profile: str
    device: Device
    tries: dict[str, Attempt]  # the last of each probe
    failures: list[Attempt]  # every try that failed, in any run
    figures: dict[str, Figure]

    @property
    def other_load(self) -> str | None:
        return next(filter(None, (figure.other_load for figure in self.figures.values())), None)


class _Sealed(msgspec.Struct):
    seal: str
    summary: msgspec.Raw


def code_digest(catalog: Catalog) -> str:
    """Of all that turns samples into findings. It does not depend on where that is installed."""
    library = (path for path in _sources(_PACKAGE) if path.relative_to(_PACKAGE).parts[0] not in _NOT_ANALYSIS)
    digest = hashlib.sha256()
    for path in (*library, Path(__file__), *(path for folder in catalog.folders for path in _sources(folder))):
        digest.update(hashlib.sha256(path.name.encode() + path.read_bytes()).digest())
    imported = (path for folder in catalog.own_folders for path in imported_files(folder))
    for other in (str(personal_path()), *imported):
        digest.update(content_digest(other).encode())
    return digest.hexdigest()


def _sources(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("[!.]*") if path.suffix in _SOURCES and path.name not in _RETUNED)
    return sorted(path for path in found if ".ipynb_checkpoints" not in path.parts)


def sealed(folder: Path, code: str) -> Summary | None:
    """The stored summary, if it still fits."""
    with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        stored = msgspec.json.decode((folder / FILE).read_bytes(), type=_Sealed)
        if stored.seal == _seal(code, _results_digest(folder), bytes(stored.summary)):
            return msgspec.json.decode(stored.summary, type=Summary)
    return None


def renewed(folder: Path, catalog: Catalog, code: str) -> Summary | None:
    """Worked out from the samples, and stored if the folder allows. None if the card has no result."""
    results = _results_digest(folder)  # first: what arrives meanwhile must break the seal
    summary = _summarize(Store(folder), catalog)
    if summary is not None:
        with contextlib.suppress(OSError):
            save(folder, summary, code, results)
    return summary


def save(folder: Path, summary: Summary, code: str, results: bytes | None = None) -> None:
    content = msgspec.json.encode(summary)
    seal = _seal(code, results or _results_digest(folder), content)
    write_whole(folder / FILE, msgspec.json.encode(_Sealed(seal, msgspec.Raw(content))))


def _seal(code: str, results: bytes, summary: bytes) -> str:
    return hashlib.sha256(code.encode() + results + summary).hexdigest()


def _results_digest(folder: Path) -> bytes:
    digest, root = hashlib.sha256(), str(folder)
    for path in _files(root) if folder.is_dir() else ():
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib would double the time of a check)
            content = file.readall()
        # The seal has no key, so it guards against accidents only. SHA-256 of the contents was a third of a check.
        digest.update(b"%b %d %d\n" % (os.fsencode(path.removeprefix(root)), len(content), zlib.crc32(content)))
    return digest.digest()


def _files(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if not entry.name.startswith(".") and entry.name != FILE:
            yield from _files(entry.path) if entry.is_dir() else [entry.path]


def _summarize(store: Store, catalog: Catalog) -> Summary | None:
    every = sorted((stored for gpu in store.gpus() for stored in store.results(gpu)), key=lambda stored: stored.started)
    if not every:
        return None
    run = every[-1].run
    if run.overrides:
        raise MicrobenchError(f"Run {run.id} in {store.root} has axes of its own. Move it out of the fleet's folder.")
    last = {stored.probe: stored for stored in every if stored.run.id == run.id}
    recording = Recording.of(list(last.values()), catalog)
    tries = {
        probe: Attempt(probe, reading.record.status, reading.record.reason, reading.stale)
        for probe, reading in recording.analyzed.items()
    }
    failures = [_failure(stored) for stored in every if stored.status == "failed"]
    figures = {finding.name: Figure.of(finding) for finding in recording.findings}
    return Summary(
        run.id, run.started, run.profile, _with_trained_link(run.device, recording), tries, failures, figures
    )


def _with_trained_link(device: Device, recording: Recording) -> Device:
    """Where the record lacks the link as trained, the samples of a transfer have it."""
    if device.pcie_current_generation and device.pcie_current_lanes:
        return device
    for reading in recording.analyzed.values():
        if link := reading.cached("trained link", functools.partial(_sampled_link, reading), findings_cache.JSON):
            return dataclasses.replace(device, pcie_current_generation=link[0], pcie_current_lanes=link[1])
    return device


def _sampled_link(reading: AnalyzedResult) -> list[int]:
    """The best that was seen, since a sound link too slows down when it is idle."""
    seen = reading.result.samples.reindex(columns=["link_generation", "link_lanes"]).dropna()
    return [] if seen.empty else [int(best) for best in seen.max()]


def _failure(stored: StoredResult) -> Attempt:
    proofs = (point.proofs.get("output") for point in stored.load().points)
    wrong = any(proof is not None and proof.outcome == "failed" for proof in proofs)
    return Attempt(stored.probe, "failed", stored.reason, wrong_output=wrong)
