"""Compiles probes and checks their machine code against their contracts. It needs no GPU."""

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
class ContractCheck:
    """The outcome of checking one distinct piece of a probe's code."""

    probe: str
    point: str  # the first point that builds this code
    proof: Proof
    listings: Sequence[Listing] = ()


def planned_codes(probe_file: ProbeFile, arch: int) -> list[tuple[str, Code]]:
    """Return each distinct piece of code in any profile, with the first point that builds it."""
    device = planning_device(arch)
    if probe_file.probe.missing_feature(device):
        return []
    distinct: dict[tuple[str, str], tuple[str, Code]] = {}
    source_hashes: dict[Hashable, str] = {}
    for point in (point for profile in PROFILES for point in probe_file.probe.points(device, profile)):
        code = probe_file.code(point)
        if (key := code.source_key()) not in source_hashes:
            source_hashes[key] = code.source_hash()
        distinct.setdefault((source_hashes[key], repr(code.contracts)), (str(point), code))
    return list(distinct.values())


def check_contracts(probe_files: Sequence[ProbeFile], arch: int) -> Iterator[ContractCheck]:
    for probe_file in probe_files:
        if reason := probe_file.probe.missing_feature(planning_device(arch)):
            yield ContractCheck(probe_file.id, "", Proof("not applicable", reason))
        planned = planned_codes(probe_file, arch)
        build_ahead([code for _, code in planned], arch)
        for point, code in planned:
            try:
                module = Module(code, arch)
                yield ContractCheck(probe_file.id, point, module.proof(after_measuring=False), module.listings)
            except SkipError as error:
                yield ContractCheck(probe_file.id, point, Proof("not applicable", str(error)))
