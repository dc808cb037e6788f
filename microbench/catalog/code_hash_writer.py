"""Compiles probes from their current source, and records the hashes of the machine code in the code hash tables."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from microbench.catalog import staleness
from microbench.catalog.analysis_code import CODE_HASH_FILE
from microbench.catalog.code_hashes import CodeHashTable, personal_path
from microbench.catalog.contracts import planned_codes
from microbench.catalog.discovery import ProbeFile
from microbench.core.errors import SkipError
from microbench.core.paths import bundled, in_checkout
from microbench.core.result import PointRecord, Result
from microbench.store.files import WriteError
from microbench.toolchain import cache
from microbench.toolchain.binary import CODE_DIGITS, build
from microbench.toolchain.source import Code, Library, Numba


class CodeHashWriter:
    """Collects code hashes for each probe folder, and writes them on `save`.

    The built-in probes' table is under version control. It only takes rows for the compilers and targets that it
    already has, so a check with another compiler leaves a checkout clean. A release sets `extend_tracked` to add more.
    """

    def __init__(self, *, extend_tracked: bool = False) -> None:
        self._extend_tracked = extend_tracked
        tracked = CodeHashTable.read(bundled("probes") / CODE_HASH_FILE)
        self._tracked_compilers, self._tracked_architectures = tracked.compilers, tracked.architectures
        # By probe folder: all hashes, and those among them that belong in the folder's own table.
        self._all_hashes: defaultdict[Path, CodeHashTable] = defaultdict(CodeHashTable)
        self._folder_hashes: defaultdict[Path, CodeHashTable] = defaultdict(CodeHashTable)

    def add(self, probe_file: ProbeFile, arch: int, results: Iterable[Result] = ()) -> None:
        """Collect the hashes for one architecture: of the probe's standard points, and of the points of `results`."""
        for _, code in planned_codes(probe_file, arch):
            self._add_code(probe_file, arch, code, shipped=True)
        distinct = {}
        for result in results:
            if (result.device.arch, result.probe_version) == (arch, probe_file.probe.version):
                for point in (point for point in result.points if point.listings):
                    distinct[staleness.recorded_id(point), point.listings[0].compiler, result.shipped] = point
        for (_, _, shipped), point in distinct.items():
            with contextlib.suppress(SkipError, *staleness.CANNOT_BUILD):
                self._add_recorded(probe_file, arch, point, shipped=shipped)

    def save(self) -> Sequence[Path]:
        """Write the hashes, and return the files that changed."""
        changed = []
        for folder, hashes in self._folder_hashes.items():
            with contextlib.suppress(WriteError):  # the personal table takes them instead
                if hashes.merge_into(folder / CODE_HASH_FILE):
                    changed.append(folder / CODE_HASH_FILE)
        personal = CodeHashTable()
        for folder, hashes in self._all_hashes.items():
            personal.update(hashes, unless_in=staleness.code_hash_table(folder))
        with contextlib.suppress(WriteError):  # stale recordings then stay stale, and the command lists them
            if personal.merge_into(personal_path()):
                changed.append(personal_path())
        return changed

    def _add_code(self, probe_file: ProbeFile, arch: int, code: Code, *, shipped: bool) -> None:
        if isinstance(code, Library) or not code.contracts:
            return
        with contextlib.suppress(SkipError):
            binary = build(code, arch)
            source, machine_code = binary.hashes(code.contracts)
            for table in self._tables_for(probe_file, binary.compiler, arch, shipped):
                table.add(source, binary.compiler, arch, machine_code)

    def _add_recorded(self, probe_file: ProbeFile, arch: int, point: PointRecord, *, shipped: bool) -> None:
        """Add a row for the code that a recorded point ran, if the row of its source does not already cover it."""
        code, listing = probe_file.code(point.axes), point.listings[0]
        self._add_code(probe_file, arch, code, shipped=shipped)
        binary = build(code, arch)
        current = binary.hashes(code.contracts)
        same_compiler = listing.compiler == binary.compiler
        same_source = staleness.same_source(point, code, binary.source_hash)
        row_id = staleness.recorded_id(point)
        if known := staleness.code_hash_table(probe_file.folder).codes(row_id, arch).get(binary.compiler):
            recorded = known
        elif point.code_hashes:
            if not same_compiler or point.code_hashes.machine_code == current.machine_code:
                return
            recorded = point.code_hashes.machine_code
        elif staleness.kernel_names(point) == list(code.contracts) and listing.cubin_hash == cache.digest(binary.cubin):
            recorded = current.machine_code
        elif not same_source:
            return
        elif same_compiler and not isinstance(code, Numba):  # Numba's launcher links its own cubin
            recorded = listing.cubin_hash[:CODE_DIGITS]  # the instructions are unknown, but they were different
        else:
            recorded = current.machine_code
        for table in self._tables_for(probe_file, binary.compiler, arch, shipped):
            table.add(row_id, binary.compiler, arch, recorded, current.source if same_source else None)

    def _tables_for(self, probe_file: ProbeFile, compiler: str, arch: int, shipped: bool) -> list[CodeHashTable]:
        """Return the tables that take a hash. `shipped` means that it is of a standard point or a shipped result."""
        covered = compiler in self._tracked_compilers and arch in self._tracked_architectures
        tracked = shipped and in_checkout() and (covered or self._extend_tracked)
        if tracked or not probe_file.built_in:
            return [self._all_hashes[probe_file.folder], self._folder_hashes[probe_file.folder]]
        return [self._all_hashes[probe_file.folder]]
