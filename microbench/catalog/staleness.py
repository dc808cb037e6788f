"""Whether today's probe still means what a result recorded, and builds the same machine code. Needs no compiler."""

import functools
from collections.abc import Hashable
from pathlib import Path
from typing import Literal, TypeAlias

from microbench.catalog.analysis_code import CODE_HASH_FILE
from microbench.catalog.code_hashes import CodeHashTable, personal_path
from microbench.catalog.discovery import ProbeFile
from microbench.core.errors import MicrobenchError
from microbench.core.result import PointRecord, Result
from microbench.toolchain import cache
from microbench.toolchain.source import Code, Library, source_id

# "unchecked": the source has changed, and no check has shown what that did to the machine code.
Staleness: TypeAlias = Literal["current", "new version", "new machine code", "unchecked"]
CANNOT_BUILD = (MicrobenchError, AttributeError, LookupError)  # today's probe no longer has a recorded point


def note_paths(probe_folder: Path) -> tuple[Path, Path]:
    """The user's own check has the last word."""
    return probe_folder / CODE_HASH_FILE, personal_path()


def note_state(probe_folder: Path) -> tuple[str, ...]:
    """Changes whenever the notes on this folder's probes do."""
    return tuple(map(cache.content_digest, note_paths(probe_folder)))


def note_on(probe_folder: Path) -> CodeHashTable:
    return _note(note_paths(probe_folder), note_state(probe_folder))


@functools.lru_cache(maxsize=4)
def _note(paths: tuple[Path, ...], state: object) -> CodeHashTable:
    return CodeHashTable.read(*paths)


def recorded_id(point: PointRecord) -> str:
    """The row of a note that speaks of exactly what this point ran."""
    kernels = [listing.kernel for listing in point.listings]
    machine_code = point.code_hashes.machine_code if point.code_hashes else ""
    return source_id(point.listings[0].source_hash + machine_code, kernels)


def staleness(entry: ProbeFile, result: Result, note: CodeHashTable) -> Staleness:
    if result.probe_version != entry.probe.version:
        return "new version"
    hashes: dict[Hashable, tuple[str, str]] = {}  # a sweep's points share few sources, and each is hashed once
    verdicts: set[Staleness] = set()
    try:
        for point in (point for point in result.points if point.listings or point.status == "ok"):
            code = entry.code(point.axes)
            if isinstance(code, Library) or not point.listings:
                verdicts.add("current" if isinstance(code, Library) and not point.listings else "new machine code")
                continue
            if (key := code.source_key()) not in hashes:
                hashes[key] = code.source_hash(), code.source_hash(comments=False)
            verdicts.add(_of_point(point, result.device.arch, code, *hashes[key], note))
    except CANNOT_BUILD:
        return "new machine code"
    worst_first: tuple[Staleness, ...] = ("new machine code", "unchecked")
    return next((verdict for verdict in worst_first if verdict in verdicts), "current")


def same_text(point: PointRecord, code: Code, source_hash: str) -> bool:
    kernels = [listing.kernel for listing in point.listings]
    return (point.listings[0].source_hash, kernels) == (source_hash, list(code.contracts))


def _of_point(
    point: PointRecord, arch: int, code: Code, with_comments: str, without: str, note: CodeHashTable
) -> Staleness:
    compiler = point.listings[0].compiler
    source_now = source_id(without, code.contracts)
    source_then = point.code_hashes.source if point.code_hashes else note.same_as(recorded_id(point))
    codes_now = note.codes(source_now, arch)
    codes_then = note.codes(source_then, arch) | note.codes(recorded_id(point), arch)
    ran = point.code_hashes.machine_code if point.code_hashes else codes_then.get(compiler)
    if ran is not None and ran == codes_now.get(compiler):
        return "current"

    # Only one compiler's outputs can be compared. The recording's own decides, and any other stands in for it.
    if common := codes_now.keys() & codes_then.keys():
        judges = [compiler] if compiler in common else common
        return "current" if all(codes_now[judge] == codes_then[judge] for judge in judges) else "new machine code"
    if source_now == source_then or same_text(point, code, with_comments) or ran in codes_now.values():
        return "current"
    return "new machine code" if compiler in codes_now else "unchecked"
