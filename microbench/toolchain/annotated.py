"""Disassembles a cubin to SASS, annotated with the source line of each block of instructions. It needs no GPU."""

import contextlib
import functools
import itertools
import linecache
import re
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from microbench.toolchain import elf, sass
from microbench.toolchain.demangle import demangle
from microbench.toolchain.user_source import Built, Source, first_lines

_SECTION = re.compile(r"\s*\.section\s+\.text\.([^,\s]+)")
_TARGET = re.compile(r"^\s*\.target\s+(sm_\w+)", re.MULTILINE)
_FILE_AND_LINE = re.compile(r'"([^"]+)", line (\d+)')
_ADDRESS = re.compile(r"\s*/\*([0-9a-f]{4,})\*/")
_LABEL = re.compile(r"(\S+):")
_ROUTINE = re.compile(r"\$\S*\$(\w+):")
_STATISTICS = re.compile(r"^ptxas info|bytes stack frame|^Remark: The warnings")
_Location = tuple[str, int | None, str]  # a file, a line in it, and the name of a called routine
_SHARED, _STACK = "bytes of shared memory", "bytes of stack"
_RESOURCES = {
    "registers": r"Used (\d+) registers",
    _SHARED: r"(\d+) bytes smem",
    _STACK: r"(\d+) bytes stack frame",
    "bytes spilled": r"(\d+) bytes spill stores",
}
_FRAME_SIZE = 0x11  # EIATTR_FRAME_SIZE


@dataclass(frozen=True)
class SourceBlock:
    """Consecutive instructions from one source line. Code inlined from another file counts as its caller's line."""

    line: int | None
    source: str
    code: list[sass.Instruction]
    routine: str = ""  # set in code that the kernel calls, such as the slow path of a division
    file: str = ""  # set unless the line is in the source that was given

    @property
    def heading(self) -> str:
        routine = f"in {self.routine}" if self.routine else ""
        place = f"{self.file}:{self.line}" if self.file else str(self.line)
        line = ": ".join(filter(None, (place, self.source))) if self.line else ""
        return ", ".join(filter(None, (routine, line)))


@dataclass(frozen=True)
class Kernel:
    symbol: str
    resources: dict[str, int]
    blocks: list[SourceBlock]
    variant: str = ""  # what sets it apart from other builds of the same function

    @property
    def name(self) -> str:
        return " ".join(filter(None, (demangle(self.symbol).removeprefix("void "), self.variant)))

    @property
    def opcodes(self) -> Counter[str]:
        """The count of each opcode, outside the routines that the kernel calls."""
        blocks = (block for block in self.blocks if not block.routine)
        return Counter(instruction.opcode for block in blocks for instruction in block.code)


@dataclass(frozen=True)
class Compiled:
    target: str
    compiler: str
    warnings: str
    kernels: list[Kernel]
    notes: Sequence[str] = ()


def function_name(symbol: str) -> str:
    """Return a kernel's C++ name with its template arguments, and without its parameters."""
    declaration = demangle(symbol).removeprefix("void ").replace("(anonymous namespace)::", "")
    depth = 0
    for index in reversed(range(len(declaration))):
        depth += {")": 1, "(": -1}.get(declaration[index], 0)
        if not depth:
            return declaration[:index] if declaration[index] == "(" else declaration
    return declaration


def annotate(built: Built, source: Source | None = None, built_at: float | None = None) -> Compiled:
    """Return the annotated SASS of each kernel. A file that was edited after `built_at` is not quoted."""
    cubin = built.cubin
    listing = sass.nvdisasm_listing(cubin, "--print-line-info-inline") if cubin else ""
    functions = sass.parse(listing)
    if not functions:
        return Compiled("", built.compiler, "", [])
    locations = _source_locations(listing)
    lines_of = functools.cache(lambda file: _lines_of(file, source, built_at))
    resources = {name: _logged_resources(name, built.log) for name in functions} if built.log else _resources(cubin)
    kernels = [
        Kernel(name, resources.get(name, {}), _source_blocks(code, locations[name], lines_of))
        for name, code in functions.items()
    ]
    target = match[1] if (match := _TARGET.search(listing)) else f"sm_{elf.CubinFile(cubin).arch}"
    warnings = first_lines("\n".join(itertools.filterfalse(_STATISTICS.search, built.log.splitlines())))
    return Compiled(target, built.compiler, warnings, kernels, built.notes)


def annotate_kernel(
    cubin: bytes, symbol: str, index: int, source: Source | None = None
) -> tuple[list[SourceBlock], dict[str, int]]:
    """Return the annotated SASS of the kernel at this index of the symbol table, and the address of each label."""
    listing = sass.cached_listing(cubin, "--print-line-info-inline", f"--cuda-function-index={index}")
    lines_of = functools.cache(lambda file: _lines_of(file, source, None))
    blocks = _source_blocks(
        sass.parse(listing, keep_final_loop=True)[symbol], _source_locations(listing)[symbol], lines_of
    )
    labels: dict[str, int] = {}
    pending = []
    for row in listing.partition(f".text.{symbol},")[2].splitlines():
        if _SECTION.match(row):
            break
        if label := _LABEL.fullmatch(row):
            pending.append(label[1])
        elif pending and (address := _ADDRESS.match(row)):
            labels |= dict.fromkeys(pending, int(address[1], 16))
            pending = []
    return blocks, labels


def _source_locations(listing: str) -> dict[str, dict[int, _Location]]:
    """Return the source location of each instruction, by kernel and address.

    Before the first instruction from a location, nvdisasm lists that location and then each of its callers.
    It does not repeat the location for a kernel that starts where the last one ended, as a template's instances may.
    """
    kernels: dict[str, dict[int, _Location]] = {}
    current: dict[int, _Location] = {}
    call_stack: list[tuple[str, str]] = []
    last_listed: tuple[str, int | None] = "", None
    (file, line), routine = last_listed, ""
    for row in listing.splitlines():
        if section := _SECTION.match(row):
            current = kernels.setdefault(section[1], {})
            file, line = ("", None) if section[1].startswith("__cuda") else last_listed  # the compiler's have no lines
            routine = ""
        elif called := _ROUTINE.match(row):
            file, line, routine = "", None, demangle(called[1])
        elif row.lstrip().startswith("//## File"):
            call_stack += _FILE_AND_LINE.findall(row)
        elif address := _ADDRESS.match(row):
            if call_stack:
                file = call_stack[-1][0]
                line = next(int(number) for other, number in call_stack if other == file)
                last_listed = file, line
            current[int(address[1], 16)] = file, line, routine
            call_stack = []
    return kernels


def _lines_of(file: str, source: Source | None, built_at: float | None) -> tuple[str, list[str]]:
    """Return the name to show for a file that the line table names, and its lines if they can be read."""
    # nvcc saw the source's folder through a link, which is gone by now.
    path = Path(re.sub(r".*/microbench-\w+/folder0/", "", file))
    if source and path.name == source.name:
        return "", source.text.split("\n")
    path = source.folder / path if source else path
    with contextlib.suppress(OSError):
        if path.is_file() and (built_at is None or path.stat().st_mtime <= built_at):
            return path.name, path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    return path.name, [] if path.is_file() else linecache.getlines(file)  # a notebook cell has no file


def _source_blocks(
    code: list[sass.Instruction], locations: dict[int, _Location], lines_of: Callable[[str], tuple[str, list[str]]]
) -> list[SourceBlock]:
    blocks = []
    for (file, line, routine), group in itertools.groupby(code, lambda instruction: locations[instruction.address]):
        name, text = lines_of(file)
        source = text[line - 1].strip() if line and line <= len(text) else ""
        blocks.append(SourceBlock(line, source, list(group), routine, name))
    return blocks


def _logged_resources(kernel: str, log: str) -> dict[str, int]:
    section = log.partition(f"Function properties for {kernel}\n")[2].partition("Function properties for")[0]
    matches = {name: re.search(pattern, section) for name, pattern in _RESOURCES.items()}
    return {name: int(match[1]) if match else 0 for name, match in matches.items()} if section else {}


def _resources(cubin: bytes) -> dict[str, dict[str, int]]:
    """Return each function's resources as the cubin records them. It does not record spills."""
    container = elf.CubinFile(cubin)
    sections = container.sections
    attributes = elf.attributes(sections[".nv.info"].data())
    frames = (struct.unpack_from("<II", value) for number, value in attributes if number == _FRAME_SIZE)
    stack = {sections[".symtab"].get_symbol(symbol).name: size for symbol, size in frames}
    return {
        name: {"registers": registers, _SHARED: container.static_shared_bytes(name), _STACK: stack.get(name, 0)}
        for name, registers in container.register_counts.items()
    }
