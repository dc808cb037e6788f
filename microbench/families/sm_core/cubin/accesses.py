"""Which registers each instruction reads and writes, from nvdisasm's own table of life ranges."""

import itertools
import re
from dataclasses import dataclass

from microbench.core.errors import MicrobenchError
from microbench.toolchain import sass
from microbench.toolchain.elf import with_newer_header

_FILES = {"GPR": "R", "PRED": "P", "UGPR": "UR", "UPRED": "UP"}
_ADDRESS = re.compile(r"\s*/\*([0-9a-f]{4,})\*/")
_REGISTER = re.compile(r"(?<![\w.])U?[RP][0-9]+\b")
_MARK = re.compile(r"[v^x]")


@dataclass(frozen=True)
class Access:
    instruction: sass.Instruction
    reads: frozenset[str]
    writes: frozenset[str]


def accesses(cubin: bytes) -> dict[str, list[Access]]:
    """Of each kernel's instructions, in order."""
    listing = sass.printed(with_newer_header(cubin), "--print-life-ranges", "--life-range-mode", "narrow")
    kernels = {}
    for section in re.split(r"(?m)^(?=\s*\.section\s)", listing):
        for kernel, code in sass.parse(section).items():
            marks = _marks(section)
            if not all(_named(item) <= set().union(*marks.get(item.address, ())) for item in code):
                raise MicrobenchError(
                    f"nvdisasm gives no life ranges for all of {kernel}. Upgrade nvidia-cuda-nvdisasm."
                )
            kernels[kernel] = [Access(item, *marks[item.address]) for item in code]
    return kernels


def _named(item: sass.Instruction) -> set[str]:
    """A table that lacked one of these would let a harmful edit pass."""
    return set(_REGISTER.findall(item.text))


def _marks(section: str) -> dict[int, tuple[frozenset[str], frozenset[str]]]:
    rows = [line.rpartition("// |") for line in section.splitlines() if "// |" in line]
    header = [table for _, _, table in rows[: next((at + 1 for at, row in enumerate(rows) if "#" in row[2]), 0)]]
    names = _column_names(header) if header else {}
    marks = {}
    for (code, _, _), (_, _, table) in itertools.pairwise(rows):  # the marks stand beside a word's second half
        if address := _ADDRESS.match(code):
            found = [(names[mark.start()], mark[0]) for mark in _MARK.finditer(table)]
            reads, writes = (frozenset(name for name, mark in found if mark in kinds) for kinds in ("vx", "^x"))
            marks[int(address[1], 16)] = reads, writes
    return marks


def _column_names(header: list[str]) -> dict[int, str]:
    """The first row names the register files, and each column's number is written downwards in the others."""
    names = {}
    for title in re.finditer(r"[^|]+(?=\|)", header[0]):
        file = _FILES.get(title[0].strip(), title[0].strip())
        for column in range(*title.span()):
            if header[-1][column].isdigit():
                names[column] = f"{file}{int(''.join(row[column] for row in header[1:]))}"
    return names
