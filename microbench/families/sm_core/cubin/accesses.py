"""Find the registers that each instruction reads and writes, from nvdisasm's table of register life ranges."""

import re
from dataclasses import dataclass

from microbench.core.errors import MicrobenchError
from microbench.toolchain import sass
from microbench.toolchain.elf import with_newer_header

_REGISTER_PREFIXES = {"GPR": "R", "PRED": "P", "UGPR": "UR", "UPRED": "UP"}
_ADDRESS = re.compile(r"\s*/\*([0-9a-f]{4,})\*/")
_REGISTER = re.compile(r"(?<![\w.])U?[RP][0-9]+\b")
_TABLE_START = "// |"
_READ_MARKS, _WRITE_MARKS = "vx", "^x"


@dataclass(frozen=True)
class Access:
    """An instruction, with the names of the registers that it reads and writes."""

    instruction: sass.Instruction
    reads: frozenset[str]
    writes: frozenset[str]


def accesses(cubin: bytes) -> dict[str, list[Access]]:
    """Return the register accesses of each kernel's instructions, in order."""
    listing = sass.nvdisasm_listing(with_newer_header(cubin), "--print-life-ranges", "--life-range-mode", "narrow")
    kernels = {}
    for section in re.split(r"(?m)^(?=\s*\.section\s)", listing):
        for kernel, code in sass.parse(section).items():
            table = _parse_life_ranges(section)
            for instruction in code:
                # A table that missed one of the instruction's registers could let a harmful edit pass.
                if set(_REGISTER.findall(instruction.text)).difference(*table.get(instruction.address, ())):
                    raise MicrobenchError(
                        f"nvdisasm's life ranges of {kernel} have gaps. Upgrade nvidia-cuda-nvdisasm."
                    )
            kernels[kernel] = [Access(instruction, *table[instruction.address]) for instruction in code]
    return kernels


def _parse_life_ranges(section: str) -> dict[int, tuple[frozenset[str], frozenset[str]]]:
    """Return the registers that are read and those that are written, by instruction address."""
    lines = [line for line in section.splitlines() if _TABLE_START in line]
    rows = [line.rpartition(_TABLE_START)[2] for line in lines]
    header_length = next((index + 1 for index, row in enumerate(rows) if "#" in row), 0)
    registers = _column_registers(rows[:header_length]) if header_length else {}

    def marked(row: str, marks: str) -> frozenset[str]:
        return frozenset(registers[mark.start()] for mark in re.finditer(f"[{re.escape(marks)}]", row))

    # An instruction takes two lines. The first has its address, and the second has its marks.
    return {
        int(address[1], 16): (marked(row, _READ_MARKS), marked(row, _WRITE_MARKS))
        for address, row in zip(map(_ADDRESS.match, lines), rows[1:], strict=False)
        if address
    }


def _column_registers(header: list[str]) -> dict[int, str]:
    """Return each column's register. The first row names the register files, and the numbers run down the others."""
    registers = {}
    for title in re.finditer(r"[^|]+(?=\|)", header[0]):
        prefix = _REGISTER_PREFIXES.get(title[0].strip(), title[0].strip())
        for column in range(*title.span()):
            if header[-1][column].isdigit():
                registers[column] = f"{prefix}{int(''.join(row[column] for row in header[1:]))}"
    return registers
