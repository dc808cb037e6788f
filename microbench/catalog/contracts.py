"""Compiles probes and checks their machine code, with no GPU."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from microbench.catalog.discovery import ProbeFile
from microbench.core.device import planning_device
from microbench.core.errors import SkipError
from microbench.core.finding import Proof
from microbench.core.probe import PROFILES
from microbench.core.result import Listing
from microbench.gpu.module import Module
from microbench.toolchain.binary import build_ahead
from microbench.toolchain.source import Code


@dataclass(frozen=True)
class Checked:
    probe: str
    point: str  # the first that builds this code
    proof: Proof
    listings: Sequence[Listing] = ()


def planned_codes(entry: ProbeFile, arch: int) -> list[tuple[str, Code]]:
    """Each distinct piece of code over every profile, with the first point that builds it."""
    device = planning_device(arch)
    if entry.probe.lacks(device):
        return []
    distinct: dict[tuple[str, str], tuple[str, Code]] = {}
    source_hashes: dict[Hashable, str] = {}
    for point in (point for profile in PROFILES for point in entry.probe.points(device, profile)):
        code = entry.code(point)
        if (key := code.source_key()) not in source_hashes:
            source_hashes[key] = code.source_hash()
        distinct.setdefault((source_hashes[key], repr(code.contracts)), (str(point), code))
    return list(distinct.values())


def check_contracts(entries: Sequence[ProbeFile], arch: int) -> Iterator[Checked]:
    """One outcome for each distinct piece of code."""
    for entry in entries:
        if reason := entry.probe.lacks(planning_device(arch)):
            yield Checked(entry.id, "", Proof("not applicable", reason))
        planned = planned_codes(entry, arch)
        build_ahead([code for _, code in planned], arch)
        for place, code in planned:
            try:
                module = Module(code, arch)
                yield Checked(entry.id, place, module.proof(after_measuring=False), module.listings)
            except SkipError as error:
                yield Checked(entry.id, place, Proof("not applicable", str(error)))
