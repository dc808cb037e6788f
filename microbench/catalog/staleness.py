"""Decides, without a compiler, whether a result was recorded with the probe's current version and machine code."""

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

# "unchecked" means that the source has changed, and no check has shown whether the machine code changed too.
Staleness: TypeAlias = Literal["current", "new version", "new machine code", "unchecked"]
CANNOT_BUILD = (MicrobenchError, AttributeError, LookupError)  # raised when a probe no longer has a recorded point


def code_hashes_digest(probe_folder: Path) -> tuple[str, ...]:
    """Return a value that changes whenever the code hash tables for this folder do."""
    return cache.content_digest(probe_folder / CODE_HASH_FILE), cache.content_digest(personal_path())


def code_hash_table(probe_folder: Path) -> CodeHashTable:
    """Return the folder's code hash table, merged with the user's personal table, which takes priority."""
    return _read_tables(probe_folder, personal_path(), code_hashes_digest(probe_folder))


@functools.lru_cache(maxsize=4)
def _read_tables(probe_folder: Path, personal: Path, cache_key: object) -> CodeHashTable:
    return CodeHashTable.read(probe_folder / CODE_HASH_FILE, personal)


def kernel_names(point: PointRecord) -> list[str]:
    return [listing.kernel for listing in point.listings]


def recorded_id(point: PointRecord) -> str:
    """Return the key, in a code hash table, of exactly the code that this point ran."""
    machine_code = point.code_hashes.machine_code if point.code_hashes else ""
    return source_id(point.listings[0].source_hash + machine_code, kernel_names(point))


def staleness(probe_file: ProbeFile, result: Result, table: CodeHashTable) -> Staleness:
    """Return the worst staleness among the points of a result."""
    if result.probe_version != probe_file.probe.version:
        return "new version"
    hashes: dict[Hashable, tuple[str, str]] = {}  # the points of a sweep share few sources, so each is hashed once
    verdicts: set[Staleness] = set()
    try:
        for point in (point for point in result.points if point.listings or point.status == "ok"):
            code = probe_file.code(point.axes)
            if isinstance(code, Library) or not point.listings:
                verdicts.add("current" if isinstance(code, Library) and not point.listings else "new machine code")
                continue
            if (key := code.source_key()) not in hashes:
                hashes[key] = code.source_hash(), code.source_hash(comments=False)
            verdicts.add(_point_staleness(point, result.device.arch, code, *hashes[key], table))
    except CANNOT_BUILD:
        return "new machine code"
    worst_first: tuple[Staleness, ...] = ("new machine code", "unchecked")
    return next((verdict for verdict in worst_first if verdict in verdicts), "current")


def same_source(point: PointRecord, code: Code, source_hash: str) -> bool:
    return point.listings[0].source_hash == source_hash and kernel_names(point) == list(code.contracts)


def _point_staleness(
    point: PointRecord, arch: int, code: Code, with_comments: str, without_comments: str, table: CodeHashTable
) -> Staleness:
    compiler = point.listings[0].compiler
    source_now = source_id(without_comments, code.contracts)
    source_then = point.code_hashes.source if point.code_hashes else table.same_as.get(recorded_id(point))
    codes_now = table.codes(source_now, arch)
    codes_then = table.codes(source_then, arch) | table.codes(recorded_id(point), arch)
    recorded = point.code_hashes.machine_code if point.code_hashes else codes_then.get(compiler)
    if recorded is not None and recorded == codes_now.get(compiler):
        return "current"

    # Only outputs of the same compiler are comparable. Use the recording's compiler, or else fall back to the others.
    if common := codes_now.keys() & codes_then.keys():
        compilers = [compiler] if compiler in common else common
        return "current" if all(codes_now[name] == codes_then[name] for name in compilers) else "new machine code"
    if source_now == source_then or same_source(point, code, with_comments) or recorded in codes_now.values():
        return "current"
    return "new machine code" if compiler in codes_now else "unchecked"
