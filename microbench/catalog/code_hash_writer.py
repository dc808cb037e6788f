"""Compiles a probe as it is today, and writes what that gave into the notes that judge its recordings."""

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
    """Collects rows for each file, and writes them on `save`.

    The built-in probes' note is tracked. It takes only rows for its own compilers and targets, so that a check with
    another compiler leaves a checkout clean. `extend_tracked` lifts that limit, for a release.
    """

    def __init__(self, *, extend_tracked: bool = False) -> None:
        self._extend_tracked = extend_tracked
        tracked = CodeHashTable.read(bundled("probes") / CODE_HASH_FILE)
        self._tracked_compilers, self._tracked_architectures = tracked.compilers, tracked.architectures
        # By probe folder: every row, and those among them that belong in the folder's own note.
        self._found: defaultdict[Path, CodeHashTable] = defaultdict(CodeHashTable)
        self._shared: defaultdict[Path, CodeHashTable] = defaultdict(CodeHashTable)

    def add(self, entry: ProbeFile, arch: int, results: Iterable[Result] = ()) -> None:
        """Notes the probe's standard points for this architecture, and the points of its results there."""
        for _, code in planned_codes(entry, arch):
            self._add_code(entry, arch, code, for_everyone=True)
        distinct = {
            (staleness.recorded_id(point), point.listings[0].compiler, result.shipped): point
            for result in results
            if (result.device.arch, result.probe_version) == (arch, entry.probe.version)
            for point in result.points
            if point.listings
        }
        for (_, _, shipped), point in distinct.items():
            with contextlib.suppress(SkipError, *staleness.CANNOT_BUILD):
                self._add_recorded(entry, arch, point, for_everyone=shipped)

    def save(self) -> Sequence[Path]:
        """Returns the files that changed."""
        changed = []
        for folder, rows in self._shared.items():
            with contextlib.suppress(WriteError):  # the personal note takes them instead
                changed += [folder / CODE_HASH_FILE] if rows.add_to(folder / CODE_HASH_FILE) else []
        personal = CodeHashTable()
        for folder, rows in self._found.items():
            personal.update(rows.without(staleness.note_on(folder)))
        with contextlib.suppress(WriteError):  # the recordings then stay as they were, and the command lists them
            changed += [personal_path()] if personal.add_to(personal_path()) else []
        return changed

    def _add_code(self, entry: ProbeFile, arch: int, code: Code, *, for_everyone: bool) -> None:
        if isinstance(code, Library) or not code.contracts:
            return
        with contextlib.suppress(SkipError):
            binary = build(code, arch)
            source, machine_code = binary.hashes(code.contracts)
            for note in self._notes_for(entry, binary.compiler, arch, for_everyone):
                note.add(source, binary.compiler, arch, machine_code)

    def _add_recorded(self, entry: ProbeFile, arch: int, point: PointRecord, *, for_everyone: bool) -> None:
        """Gives the recorded code a row of its own, where the row of its source cannot speak for it."""
        code, listing = entry.code(point.axes), point.listings[0]
        self._add_code(entry, arch, code, for_everyone=for_everyone)
        binary = build(code, arch)
        today = binary.hashes(code.contracts)
        same_compiler = listing.compiler == binary.compiler
        same_text = staleness.same_text(point, code, binary.source_hash)
        same_kernels = [each.kernel for each in point.listings] == list(code.contracts)
        known = staleness.note_on(entry.folder).codes(staleness.recorded_id(point), arch).get(binary.compiler)
        if known:
            then = known
        elif point.code_hashes:
            if not same_compiler or point.code_hashes.machine_code == today.machine_code:
                return
            then = point.code_hashes.machine_code
        elif same_kernels and listing.cubin_hash == cache.digest(binary.cubin):
            then = today.machine_code
        elif not same_text:
            return
        elif same_compiler and not isinstance(code, Numba):  # Numba's launcher links a cubin of its own
            then = listing.cubin_hash[:CODE_DIGITS]  # the instructions are not known, only that they were others
        else:
            then = today.machine_code
        for note in self._notes_for(entry, binary.compiler, arch, for_everyone):
            note.add(staleness.recorded_id(point), binary.compiler, arch, then, today.source if same_text else None)

    def _notes_for(self, entry: ProbeFile, compiler: str, arch: int, for_everyone: bool) -> list[CodeHashTable]:
        covered = compiler in self._tracked_compilers and arch in self._tracked_architectures
        tracked = for_everyone and in_checkout() and (covered or self._extend_tracked)
        if tracked or not entry.built_in:
            return [self._found[entry.folder], self._shared[entry.folder]]
        return [self._found[entry.folder]]
