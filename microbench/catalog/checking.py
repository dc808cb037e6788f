"""`microbench check`: contracts for each recorded target, and the notes that say which recordings are current."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.code_hash_writer import CodeHashWriter
from microbench.catalog.contracts import Checked, check_contracts
from microbench.catalog.discovery import ProbeFile
from microbench.core.device import planning_device
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Proof
from microbench.core.paths import bundled
from microbench.core.result import Result
from microbench.store.folder import DEFAULT_ROOT, Store
from microbench.store.format import StoredResult
from microbench.toolchain import nvrtc


class Checking:
    """Of these probes, against the results in `store` and the shipped ones. A damaged result is passed over."""

    def __init__(self, entries: Sequence[ProbeFile], store: Store, notes: CodeHashWriter | None = None) -> None:
        self._entries, self.notes = entries, notes or CodeHashWriter()
        users, sample = (_results_in(each) for each in (store, Store(bundled(DEFAULT_ROOT))))
        distinct = {stored.checksum: stored for stored in (*users, *(each for each in sample if each.shipped))}
        self._stored: dict[str, list[StoredResult]] = {}  # by probe, oldest first
        for stored in sorted(distinct.values(), key=lambda stored: stored.started):
            self._stored.setdefault(stored.probe, []).append(stored)

    def outcomes(self, arch: int | None = None) -> Iterator[Checked]:
        """For this architecture, or else for each that a probe was recorded on."""
        for entry in self._entries:
            results = list(self._results_of(entry))
            recorded = sorted({result.device.arch for result in results})
            for target in [arch] if arch is not None else recorded or [planning_device().arch]:
                if arch is None and (reason := _unsupported(target)):
                    yield Checked(entry.id, f"sm_{target}", Proof("not applicable", reason))
                    continue
                for checked in check_contracts([entry], target):
                    named = arch is None and recorded not in ([], [planning_device().arch])
                    yield replace(checked, point=f"sm_{target} {checked.point}".strip()) if named else checked
                self.notes.add(entry, target, results)

    def stale_recordings(self) -> Iterator[tuple[str, AnalyzedResult]]:
        """Each GPU whose newest result of a probe is stale, by the notes that have been saved."""
        for entry in self._entries:
            for gpu, stored in {stored.run.gpu: stored for stored in self._stored.get(entry.id, ())}.items():
                with contextlib.suppress(MicrobenchError):
                    if (reading := AnalyzedResult(entry, stored)).stale:
                        yield gpu, reading

    def _results_of(self, entry: ProbeFile) -> Iterator[Result]:
        for stored in self._stored.get(entry.id, ()):
            with contextlib.suppress(MicrobenchError):
                yield stored.load()


def _results_in(store: Store) -> Iterator[StoredResult]:
    for gpu in store.gpus():
        with contextlib.suppress(MicrobenchError):  # a folder whose name is no label
            yield from store.results(gpu, skip_damaged=True)


def _unsupported(arch: int) -> str | None:
    """A colleague's card may be one that this compiler does not know. Having no compiler at all is an error."""
    nvrtc.version()
    try:
        nvrtc.target_for(arch)
    except MicrobenchError as error:
        return str(error)
    return None
