"""Decodes a kernel's SASS into the records that the emulator runs."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.operands import Decoding, UnknownFormError, immediate
from microbench.kernels.launch import SassLine
from microbench.kernels.sm90 import chip
from microbench.kernels.sm90.opcodes import FEATURES, NO_PIPE, OPCODES

# What an instruction costs the emulator, relative to an integer one. Its limits count this work and not seconds, so that
# every machine samples the same blocks.
_WORK_BY_UNIT = {ops.FLOAT_UNIT: 4, ops.WARP_UNIT: 2, ops.MEMORY_UNIT: 8, ops.TENSOR_UNIT: 120}
_WORK_BY_OP = {ops.FMA32: 1, ops.FMA64: 2, ops.FMA16: 20, ops.SPECIAL: 10, ops.PACK_FLOATS: 10}
_CAS_LOOP_REACH = 24  # how far an atomic's first read may be from the compare-and-swap that confirms it


@dataclass(frozen=True)
class Program:
    records: NDArray[Any]
    pipes: list[str]
    unknown: dict[int, str]  # for each instruction that is not emulated, what the emulator does not know about it
    example_rows: int

    @property
    def shared_granule(self) -> int:
        """The narrowest write to shared memory, up to a word. The race check need not tell smaller pieces apart."""
        records = self.records
        writes = records[np.isin(records["op"], (ops.STORE, ops.ATOMIC))]
        return int(writes["width"][np.isin(writes["space"], (ops.SHARED, ops.GENERIC))].min(initial=4))


def decode(code: Sequence[SassLine], driver_constants: Collection[int]) -> Program:
    """Decode each instruction. `driver_constants` are the offsets in bank 0, before the parameters, that are known."""
    records = np.zeros(len(code), s.INSTRUCTION)
    pipes, unknown, example_rows = [], {}, 0
    for index, line in enumerate(code):
        record, pipe, unknown_part = decode_one(line.text, line.literal, line.target)
        records[index] = record
        pipes.append(pipe)
        unknown_part = unknown_part or _unknown_constant(record, driver_constants)
        if unknown_part:
            records["op"][index] = ops.UNKNOWN
            unknown[index] = unknown_part
        elif record["op"] // 100 == ops.MEMORY_UNIT and record["space"] != ops.CONSTANT:
            records["example"][index] = example_rows
            example_rows += 2  # one for global memory and one for shared
    _mark_atomic_reads(records)
    return Program(records, pipes, unknown, example_rows)


@functools.lru_cache(maxsize=2**15)
def decode_one(text: str, literal: int = 0, target: int | None = None) -> tuple[Any, str, str]:
    """Return an instruction's record, its pipe, and what about it is not known, if anything."""
    record = np.zeros((), s.INSTRUCTION)
    record["op"], record["guard"], record["reads"], record["work"] = ops.UNKNOWN, s.TRUE, s.TRUE, 1
    record["writes"] = s.DISCARD_PREDICATE
    try:
        ins = Decoding(text, literal, target)
        record["guard"] = ins.fields["guard"]
        if ins.opcode not in OPCODES:
            feature = next((name for name, starts in FEATURES.items() if ins.opcode.startswith(starts)), "")
            raise UnknownFormError(f"{ins.opcode} ({feature})" if feature else ins.opcode)
        decoder, pipe = OPCODES[ins.opcode]
        decoder(ins)
        ins.finish()
    except UnknownFormError as error:
        return record, NO_PIPE, str(error)
    except IndexError:  # too few operands
        return record, NO_PIPE, f"this form of {text}"
    op = ins.fields["op"]
    for name, value in ins.fields.items():
        record[name] = value
    record["uniform"] = ins.fields.get("uniform", pipe == "uniform")
    record["sources"] = [*ins.sources, *[immediate(0)] * (s.SOURCES - len(ins.sources))]
    record["source_count"] = len(ins.sources)
    record["reads"][: len(ins.reads)] = ins.reads
    record["writes"][: len(ins.writes)] = ins.writes
    record["work"] = _WORK_BY_OP.get(op, _WORK_BY_UNIT.get(op // 100, 1))
    return record, pipe, ""


def _unknown_constant(record: Any, known: Collection[int]) -> str:
    if record["op"] != ops.LOAD or record["space"] != ops.CONSTANT or record["table"]:
        return ""
    base, uniform = record["sources"][:2]
    offset = int(base[s.PLUS])
    if base[s.ROW] != s.ZERO or uniform[s.ROW] != s.ZERO or offset >= chip.PARAMETERS or offset in known:
        return ""
    return f"the driver's constant c[0x0][{offset:#x}]"


def _mark_atomic_reads(records: NDArray[Any]) -> None:
    """Mark the read that starts a compare-and-swap loop, which is how shared memory adds floats. It is no race."""
    swaps = (records["op"] == ops.ATOMIC) & np.isin(records["combine"], (ops.COMPARE_SWAP, ops.COMPARE_STORE))
    for swap in np.flatnonzero(swaps):
        nearby = records[max(0, swap - _CAS_LOOP_REACH) : swap]
        alike = (nearby["width"] == records["width"][swap]) & (nearby["space"] == records["space"][swap])
        nearby["variant"][np.flatnonzero(alike & (nearby["op"] == ops.LOAD))[-1:]] = True
