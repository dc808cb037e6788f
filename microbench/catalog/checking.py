"""Implements `microbench check`, which checks contracts for each recorded target and updates the code hash tables."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.code_hash_writer import CodeHashWriter
from microbench.catalog.contracts import ContractCheck, check_contracts
from microbench.catalog.discovery import ProbeFile
from microbench.core.device import planning_device
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Proof
from microbench.core.paths import bundled
from microbench.core.result import Result
from microbench.store.folder import DEFAULT_ROOT, Store
from microbench.store.format import StoredResult
from microbench.toolchain import nvrtc


class ProbeChecker:
    """Checks probes against the results in `store` and the shipped ones. Damaged results are skipped."""

    def __init__(self, probe_files: Sequence[ProbeFile], store: Store, writer: CodeHashWriter | None = None) -> None:
        self._probe_files = probe_files
        self.notes = writer or CodeHashWriter()
        shipped = [stored for stored in _results_in(Store(bundled(DEFAULT_ROOT))) if stored.shipped]
        distinct = {stored.checksum: stored for stored in (*_results_in(store), *shipped)}
        self._stored: dict[str, list[StoredResult]] = {}  # by probe, oldest first
        for stored in sorted(distinct.values(), key=lambda stored: stored.started):
            self._stored.setdefault(stored.probe, []).append(stored)

    def outcomes(self, arch: int | None = None) -> Iterator[ContractCheck]:
        """Yield the contract checks for `arch`, or by default for each architecture that a probe was recorded on."""
        for probe_file in self._probe_files:
            results = list(self._results_of(probe_file))
            recorded = sorted({result.device.arch for result in results})
            default = [planning_device().arch]
            targets = (recorded or default) if arch is None else [arch]
            show_target = arch is None and targets != default
            for target in targets:
                if arch is None and (reason := _why_unsupported(target)):
                    yield ContractCheck(probe_file.id, f"sm_{target}", Proof("not applicable", reason))
                    continue
                for checked in check_contracts([probe_file], target):
                    yield replace(checked, point=f"sm_{target} {checked.point}".strip()) if show_target else checked
                self.notes.add(probe_file, target, results)

    def stale_recordings(self) -> Iterator[tuple[str, AnalyzedResult]]:
        """Yield each GPU's newest result of each probe if, according to the saved code hashes, it is stale."""
        for probe_file in self._probe_files:
            for gpu, stored in {stored.run.gpu: stored for stored in self._stored.get(probe_file.id, ())}.items():
                with contextlib.suppress(MicrobenchError):
                    if (analyzed := AnalyzedResult(probe_file, stored)).stale:
                        yield gpu, analyzed

    def _results_of(self, probe_file: ProbeFile) -> Iterator[Result]:
        for stored in self._stored.get(probe_file.id, ()):
            with contextlib.suppress(MicrobenchError):
                yield stored.load()


def _results_in(store: Store) -> Iterator[StoredResult]:
    for gpu in store.gpus():
        with contextlib.suppress(MicrobenchError):  # a folder whose name is not a GPU label
            yield from store.results(gpu, skip_damaged=True)


def _why_unsupported(arch: int) -> str | None:
    """Return why this compiler cannot target an architecture, such as that of a colleague's newer card."""
    nvrtc.version()  # having no compiler at all is an error
    try:
        nvrtc.target_for(arch)
    except MicrobenchError as error:
        return str(error)
    return None
