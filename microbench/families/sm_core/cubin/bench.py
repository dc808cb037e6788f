"""Wrap custom SASS sequences in kernels that load the registers before them and store the registers after."""

import copy
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from microbench.core.errors import MicrobenchError
from microbench.core.finding import Proof
from microbench.families.sm_core import assembly
from microbench.families.sm_core.cubin.edited import Edited, editor_identity
from microbench.families.sm_core.cubin.editor import Editor
from microbench.toolchain import cache
from microbench.toolchain.contract import Contract
from microbench.toolchain.sass import Instruction, clock_reads
from microbench.toolchain.source import Cuda

QUADS = 16  # groups of four registers, each of which is one 128-bit load and store
MAX_THREADS = 512
_ROW_BYTES = 16 * MAX_THREADS
_MIN_SLOTS = 2  # every region is compiled with an LDS and an LDG, for the sequence's loads to copy
# Recordings hash bench.cu, its macros, `_KERNEL` and the text of `_lay_out`. Changing any of them makes those stale.
_KERNEL = """extern "C" __global__ void {name}(const u32* before, u32* after, u32 warps, u32 rounds) {{
  bench<{room}>((const uint4*)before, (uint4*)after, warps, rounds);
}}
"""
_QUAD_LOAD = re.compile(r"LDG\.E\.128\S* R(?P<register>\d+), .*?(?:\+(?P<offset>0x[0-9a-f]+))?\]")
_QUAD_STORE = re.compile(r"STG\.E\.128\S* .*?(?:\+(?P<offset>0x[0-9a-f]+))?\], R(?P<register>\d+)")


class Bench(Edited):
    """Code with one kernel for each custom SASS sequence. `Sequences` runs the kernels.

    Each sequence is under a contract on its exact text and control bits.

    Args:
        sequences: The SASS of each sequence, with one instruction per line.

    Attributes:
        REGISTERS: The registers that a sequence may use, R16 to R63.
        WARPS: The number of warps in the block.

    Example:
        >>> code = cubin.Bench(["FADD R16, R17, R18 ; stall=4", "LDS R16, [*] ; write=0"]).only(1)
    """

    REGISTERS = range(16, 64)
    WARPS = MAX_THREADS // 32

    def __init__(self, sequences: Sequence[str]) -> None:
        if isinstance(sequences, str) or not sequences:
            raise MicrobenchError("Bench takes a list of sequences, each of which is a string. Pass Bench([text]).")
        self.sequences = list(sequences)
        parsed = {kernel_name(index): tuple(assembly.parse(text)) for index, text in enumerate(self.sequences)}
        for statement in itertools.chain(*parsed.values()):
            if not all(register in self.REGISTERS for register in statement.registers):
                first, last = self.REGISTERS[0], self.REGISTERS[-1]
                raise MicrobenchError(f"{statement.text} uses a register outside the bench. Use R{first} to R{last}.")
        kernels = "".join(_KERNEL.format(name=name, room=max(_MIN_SLOTS, len(body))) for name, body in parsed.items())
        contracts = {name: _ExactSequence({}, 0, True, body) for name, body in parsed.items()}
        template = Cuda(Path(__file__).with_suffix(".cu"), QUADS=QUADS, MOST_THREADS=MAX_THREADS)
        code = template.with_header("benches.cuh", kernels).expect(**contracts)
        super().__init__(code, _lay_out, texts=self.sequences)

    def only(self, *indices: int) -> Self:
        """Return the same code with only some sequences under contract, so that a sweep's points can share a cubin.

        Args:
            *indices: The indices of the sequences that the point runs.
        """
        if missing := [index for index in indices if index not in range(len(self.sequences))]:
            raise MicrobenchError(f"There is no sequence {missing[0]}. Choose from 0 to {len(self.sequences) - 1}.")
        narrowed = copy.copy(self)
        narrowed.contracts = {name: self.contracts[name] for name in map(kernel_name, indices)}
        return narrowed

    def edit(self, cubin: bytes) -> bytes:
        key = ["bench", editor_identity(), cache.digest(cubin), self.sequences]
        return bytes.fromhex(cache.get_or_compute(key, lambda: {"cubin": Edited.edit(self, cubin).hex()})["cubin"])


def kernel_name(index: int) -> str:
    return f"sequence_{index}"


def _lay_out(editor: Editor, texts: Sequence[str]) -> None:
    for index, text in enumerate(texts):
        rows_of(editor.instructions(kernel_name(index)))
        editor.lay_out(kernel_name(index), text)


def rows_of(code: Sequence[Instruction]) -> list[int]:
    """Return the buffer row of each quad of registers, which must be the same for its load and its store."""

    def offsets(pattern: re.Pattern[str]) -> dict[int, int]:
        matches = (pattern.fullmatch(instruction.text) for instruction in code)
        return {int(match["register"]): int(match["offset"] or "0", 16) for match in matches if match}

    loaded, stored = offsets(_QUAD_LOAD), offsets(_QUAD_STORE)
    quads = Bench.REGISTERS[::4]
    if not all(quad in loaded and loaded[quad] == stored.get(quad) for quad in quads):
        raise MicrobenchError("This compiler keeps the bench's values in other registers. Use the locked NVRTC.")
    return [loaded[quad] // _ROW_BYTES for quad in quads]


@dataclass(frozen=True)
class _ExactSequence(Contract):
    statements: tuple[assembly.Statement, ...]

    def __str__(self) -> str:
        return f"exactly the {len(self.statements)} instructions that were laid out, with their control bits"

    def region(self, code: Sequence[Instruction]) -> Sequence[Instruction] | None:
        reads = clock_reads(code)
        return code[max(0, reads[-1] - len(self.statements)) : reads[-1]] if reads else None

    def verify(self, code: Sequence[Instruction], compiler_log: str = "") -> Proof:
        region = self.region(code) or []
        if len(region) != len(self.statements):
            return Proof("failed", f"expected {len(self.statements)} instructions before a clock read")
        for expected, actual in zip(self.statements, region, strict=True):
            same_destination = expected.opcode == actual.opcode and f" R{expected.destination}," in actual.text
            same_text = actual.text == expected.text or ("[*]" in expected.text and same_destination)
            if actual.control != expected.control or not same_text:
                return Proof("failed", f"expected {expected}, found {actual.text} ; {actual.control}")
        return Proof("passed", str(self))
