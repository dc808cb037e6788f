"""Hand-made sequences, each laid out in a kernel of its own that loads and stores the registers around it."""

import copy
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
from microbench.toolchain.sass import Instruction
from microbench.toolchain.source import Cuda

QUADS = 16
MOST_THREADS = 512
_ROW_BYTES = 16 * MOST_THREADS
_LENDERS = 2  # the loads that every region is compiled with
_KERNEL = """extern "C" __global__ void {name}(const u32* before, u32* after, u32 warps, u32 rounds) {{
  bench<{room}>((const uint4*)before, (uint4*)after, warps, rounds);
}}
"""
_LOADED = re.compile(r"LDG\.E\.128\S* R(\d+), .*?(?:\+(0x[0-9a-f]+))?\]")
_STORED = re.compile(r"STG\.E\.128\S* .*?(?:\+(0x[0-9a-f]+))?\], R(\d+)")


class Bench(Edited):
    """Sequences may use `Bench.REGISTERS`. `Sequences` runs them, and each is under a contract on its exact text."""

    REGISTERS = range(16, 64)
    WARPS = MOST_THREADS // 32

    def __init__(self, sequences: Sequence[str]) -> None:
        if isinstance(sequences, str) or not sequences:
            raise MicrobenchError("Bench takes a list of sequences, each one text. Pass Bench([text]).")
        self.sequences = list(sequences)
        parsed = {kernel_name(index): tuple(assembly.parse(text)) for index, text in enumerate(self.sequences)}
        for statement in (statement for statements in parsed.values() for statement in statements):
            if not all(register in self.REGISTERS for register in statement.registers):
                first, last = self.REGISTERS[0], self.REGISTERS[-1]
                raise MicrobenchError(f"{statement.text} leaves the bench's registers. Use R{first} to R{last}.")
        kernels = "".join(_KERNEL.format(name=name, room=max(_LENDERS, len(made))) for name, made in parsed.items())
        template = Cuda(Path(__file__).with_suffix(".cu"), QUADS=QUADS, MOST_THREADS=MOST_THREADS)
        contracts = {name: _Exactly({}, 0, True, statements) for name, statements in parsed.items()}
        super().__init__(
            template.with_header("benches.cuh", kernels).expect(**contracts), _lay_out, texts=self.sequences
        )

    def only(self, *indices: int) -> Self:
        """The same code, for a point that runs only these sequences. Points that share code compile it once."""
        if strange := [index for index in indices if index not in range(len(self.sequences))]:
            raise MicrobenchError(f"There is no sequence {strange[0]}. Choose from 0 to {len(self.sequences) - 1}.")
        narrowed = copy.copy(self)
        narrowed.contracts = {name: self.contracts[name] for name in map(kernel_name, indices)}
        return narrowed

    def edit(self, cubin: bytes) -> bytes:
        key = ["bench", editor_identity(), cache.digest(cubin), self.sequences]
        return bytes.fromhex(cache.remember(key, lambda: {"cubin": Edited.edit(self, cubin).hex()})["cubin"])


def kernel_name(index: int) -> str:
    return f"sequence_{index}"


def _lay_out(editor: Editor, texts: Sequence[str]) -> None:
    for index, text in enumerate(texts):
        rows_of(editor.instructions(kernel_name(index)))
        editor.lay_out(kernel_name(index), text)


def rows_of(code: Sequence[Instruction]) -> list[int]:
    """The row of memory that each four of the bench's registers are loaded from and stored to."""
    loaded = {int(at[1]): int(at[2] or "0", 16) for item in code if (at := _LOADED.fullmatch(item.text))}
    stored = {int(at[2]): int(at[1] or "0", 16) for item in code if (at := _STORED.fullmatch(item.text))}
    firsts = Bench.REGISTERS[::4]
    if not all(first in loaded and loaded[first] == stored.get(first) for first in firsts):
        raise MicrobenchError("This compiler keeps the bench's values in other registers. Use the locked NVRTC.")
    return [loaded[first] // _ROW_BYTES for first in firsts]


@dataclass(frozen=True)
class _Exactly(Contract):
    statements: tuple[assembly.Statement, ...]

    def __str__(self) -> str:
        return f"exactly the {len(self.statements)} instructions that were laid out, with their control bits"

    def region(self, code: Sequence[Instruction]) -> Sequence[Instruction] | None:
        reads = [index for index, item in enumerate(code) if "SR_CLOCKLO" in item.text]
        return code[max(0, reads[-1] - len(self.statements)) : reads[-1]] if reads else None

    def verify(self, code: Sequence[Instruction], compiler_log: str = "") -> Proof:
        region = self.region(code) or []
        if len(region) != len(self.statements):
            return Proof("failed", f"expected {len(self.statements)} instructions before a clock read")
        for wanted, item in zip(self.statements, region, strict=True):
            borrowed = wanted.opcode == item.opcode and f" R{wanted.target}," in item.text and "[*]" in wanted.text
            if item.control != wanted.control or not (item.text == wanted.text or borrowed):
                return Proof("failed", f"expected {wanted}, found {item.text} ; {item.control}")
        return Proof("passed", str(self))
