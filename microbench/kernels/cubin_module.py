"""Takes a kernel out of its cubin, and links it as the driver would: its constant banks and its module's variables."""

import contextlib
import functools
import math
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from microbench.core.errors import MicrobenchError
from microbench.kernels.emulator.state import OTHER_SYSTEM_CALL, SYSTEM_CALLS
from microbench.kernels.launch import MachineCode, SassLine, Shape, require_no_cluster
from microbench.kernels.memory import FIRST_VARIABLE, SPACING, Region
from microbench.kernels.sm90 import chip
from microbench.toolchain import annotated, elf, kernel_objects, user_source
from microbench.toolchain.demangle import demangle
from microbench.toolchain.user_source import Source

# The attributes of .nv.info sections, without their prefix EIATTR_.
_MAX_THREADS, _REQNTID, _MIN_STACK_SIZE, _KPARAM_INFO, _KPARAM_INFO_V2 = 0x05, 0x10, 0x12, 0x17, 0x45
_CTA_PER_CLUSTER = 0x3D
_ENTRY = 0x10  # STO_CUDA_ENTRY, in a symbol's st_other
_SYMBOL = struct.Struct("<IBBHQQ")
_BANK = re.compile(r"\.nv\.constant(\d+)(?:\.(.+))?")
_LABEL = re.compile(r"`\((.+?)\)")
_NEVER_FALLS_THROUGH = re.compile(r"EXIT$|RET|BRA `|BRX|BPT")
_UNBOUNDED_STACK = 0xFFFFFFFF  # of a recursive kernel

# Returns the address and the content of a variable of the loaded module, or None if the driver does not know it.
FindVariable = Callable[[str], Region | None]


class Symbol(NamedTuple):
    name: str
    kind: int
    other: int
    section: int
    value: int
    size: int


class Parameter(NamedTuple):
    offset: int
    size: int


class CubinModule:
    def __init__(self, cubin: bytes) -> None:
        self.cubin = cubin
        self._file = elf.CubinFile(cubin)
        self._sections = self._file.sections
        self._section_names = list(self._sections)
        # pyelftools takes a second for the symbols of a large library's cubin.
        names = self._sections[".strtab"].data()
        self._symbols = [
            Symbol(names[start : names.index(0, start)].decode(errors="replace"), info & 15, *rest)
            for start, info, *rest in _SYMBOL.iter_unpack(self._sections[".symtab"].data())
        ]
        self.kernels = {symbol.name: index for index, symbol in enumerate(self._symbols) if symbol.other & _ENTRY}

    def require_supported(self, kernel: str) -> None:
        if self._file.arch != chip.ARCH:
            raise MicrobenchError(
                f"This code is for sm_{self._file.arch}, and only sm_{chip.ARCH} is emulated. "
                f"Pass its source, or a cubin for sm_{chip.ARCH}."
            )
        if kernel in self._file.relocated:
            raise MicrobenchError(
                f"{demangle(kernel)} calls separately compiled code, which is not emulated. Put the functions that it "
                "calls in the same source, and compile it without -rdc or -G."
            )
        for number, value in self._attributes(kernel):
            if number == _CTA_PER_CLUSTER:
                require_no_cluster(math.prod(struct.unpack("<III", value)))

    def machine_code(self, kernel: str, source: Source | None = None) -> MachineCode:
        self.require_supported(kernel)
        blocks, labels = annotated.annotate_kernel(self.cubin, kernel, self.kernels[kernel], source)
        instructions = []
        for block in blocks:
            for instruction in block.code:
                label = _LABEL.search(instruction.text)
                address = labels.get(label[1]) if label else None
                target = None if address is None else address // elf.WORD_BYTES
                where = block.file, block.line, block.source, block.routine
                instructions.append(SassLine(instruction.text, f"{instruction.word:032x}", target, *where))
        last = len(instructions) - 1
        is_padding = [pc for pc, line in enumerate(instructions) if line.target == last] == [last]
        if is_padding and last and _NEVER_FALLS_THROUGH.match(instructions[last - 1].text):
            instructions.pop()
        sizes = (value for number, value in elf.attributes(self._data(".nv.info")) if number == _MIN_STACK_SIZE)
        stack_bytes = dict(struct.unpack("<II", value) for value in sizes).get(self.kernels[kernel], 0)
        return MachineCode(
            kernel,
            instructions,
            self._file.register_counts[kernel],
            self._file.static_shared_bytes(kernel),
            0 if stack_bytes == _UNBOUNDED_STACK else stack_bytes,
        )

    def parameters(self, kernel: str) -> list[Parameter]:
        found = {}
        for number, value in self._attributes(kernel):
            if number in (_KPARAM_INFO, _KPARAM_INFO_V2):
                ordinal, offset, packed = struct.unpack("<4xHHI", value)
                found[ordinal] = Parameter(offset, packed >> 18 if number == _KPARAM_INFO else packed & 0xFFFF)
        return [found[ordinal] for ordinal in sorted(found)]

    def block_bounds(self, kernel: str) -> tuple[Shape | None, Shape | None]:
        """Return the largest block that the kernel was compiled for, and the exact one, where it has them."""
        shapes: dict[int, Any] = {
            number: struct.unpack("<III", value)
            for number, value in self._attributes(kernel)
            if number in (_MAX_THREADS, _REQNTID)
        }
        return shapes.get(_MAX_THREADS), shapes.get(_REQNTID)

    def link(self, kernel: str, find: FindVariable = lambda _: None) -> tuple[dict[int, bytes], list[Region]]:
        """Return the kernel's constant banks, and the `__device__` variables that they point to.

        A variable that `find` does not know has the value that it is initialised with.
        """
        variables: dict[int, Region] = {}

        @functools.cache
        def relocated(name: str) -> bytearray:
            content = bytearray(self._data(name))
            for offset, index, addend in self._relocations(name, content):
                struct.pack_into("<Q", content, offset, address_of(index) + addend)
            return content

        def address_of(index: int) -> int:
            symbol = self._symbols[index]
            if not symbol.section:
                return SYSTEM_CALLS.get(symbol.name, OTHER_SYSTEM_CALL)
            section = self._section_names[symbol.section]
            if not section.startswith(".nv.global"):  # a function or a constant, which is named by its offset
                return symbol.value
            if index not in variables:
                start = FIRST_VARIABLE + (index + 2) * SPACING // 256

                def read(address: int, size: int) -> Any:  # not before it is needed, since variables may form a cycle
                    offset = symbol.value + address - start
                    return Region.holding(0, relocated(section), "").read(offset, size)

                variables[index] = find(symbol.name) or Region(start, start + symbol.size, demangle(symbol.name), read)
            return variables[index].start

        banks = {}
        for index, name in enumerate(self._section_names):
            if (bank := _BANK.fullmatch(name)) and bank[1] != "0" and bank[2] in (None, kernel):
                content = banks[int(bank[1])] = relocated(name)
                for symbol in self._symbols if int(bank[1]) == chip.USER_CONSTANT_BANK else ():
                    if symbol.section == index and symbol.size and (loaded := find(symbol.name)):
                        content[symbol.value : symbol.value + symbol.size] = bytes(
                            loaded.read(loaded.start, symbol.size)
                        )
        if ".nv.global.init" in self._sections:
            relocated(".nv.global.init")  # finds the variables that only other variables point to
        return {number: bytes(content) for number, content in banks.items()}, list(variables.values())

    def _relocations(self, section: str, content: bytearray) -> list[tuple[int, int, int]]:
        """Return the offset, symbol and addend of each address in a section."""
        with_addends = struct.iter_unpack("<Q4xIq", self._data(f".rela{section}"))
        in_place = struct.iter_unpack("<Q4xI", self._data(f".rel{section}"))
        return [*with_addends, *((at, index, *struct.unpack_from("<q", content, at)) for at, index in in_place)]

    def _attributes(self, kernel: str) -> list[tuple[int, bytes]]:
        return list(elf.attributes(self._data(f".nv.info.{kernel}")))

    def _data(self, section: str) -> bytes:
        return bytes(self._sections[section].data()) if section in self._sections else b""


def with_source_lines(code: MachineCode, cupy_kernels: Sequence[Any]) -> MachineCode:
    """Return a kernel with the lines of the CuPy source that it was compiled from, if that is among `cupy_kernels`.

    CuPy leaves out line information unless asked, and deletes the file that it refers to. So the source is compiled
    again, and is accepted only if it gives the same instructions.
    """
    if any(line.source for line in code.instructions):
        return code
    name = annotated.function_name(code.symbol).partition("<")[0].rpartition("::")[2]
    sources = (kernel_objects.code_of(kernel)[0].code for kernel in cupy_kernels if name in kernel.code)
    for source in {repr(source): source for source in sources if isinstance(source, Source)}.values():
        with contextlib.suppress(MicrobenchError):
            module = CubinModule(user_source.compile_source(source, f"sm_{chip.ARCH}").cubin)
            if code.symbol in module.kernels:
                again = module.machine_code(code.symbol, source)
                if [line.encoding for line in again.instructions] == [line.encoding for line in code.instructions]:
                    return again
    return code
