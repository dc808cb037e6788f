"""The ELF file around the kernels: where each one's instructions lie, and how many registers it has."""

import io
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from microbench.core.errors import MicrobenchError

WORD_BYTES = 16
_SIZED_ATTRIBUTE, _REGISTER_COUNT = 0x04, 0x2F
_ARCH_SHIFT = {7: 0, 8: 8}  # where each version of the ABI keeps the architecture in e_flags
_CUDA_13_FLAGS = 0x06000004  # the rest of e_flags, as NVRTC 13 writes it


class CubinFile:
    def __init__(self, cubin: bytes) -> None:
        from elftools.common.exceptions import ELFError
        from elftools.elf.elffile import ELFFile

        self.cubin = cubin
        try:
            self._read(ELFFile(io.BytesIO(cubin)))
        except (ELFError, LookupError, TypeError, ValueError, OverflowError, struct.error) as error:
            raise MicrobenchError(
                f"This is no cubin that can be read ({error}). Pass a compiled one's bytes."
            ) from None

    def _read(self, elf: Any) -> None:
        if elf["e_machine"] != "EM_CUDA":
            raise ValueError(f"it is for {elf['e_machine']}")
        if (version := elf["e_ident"]["EI_ABIVERSION"]) not in _ARCH_SHIFT:
            raise ValueError(f"version {version} of its ABI is not known")
        self.arch: int = elf["e_flags"] >> _ARCH_SHIFT[version] & 0xFF
        sections = {section.name: section for section in elf.iter_sections()}
        self._places = {
            name.removeprefix(".text."): (section["sh_offset"], section["sh_size"])
            for name, section in sections.items()
            if name.startswith(".text.")
        }
        # The driver writes into such a kernel's code as it loads it, at fixed places.
        self.relocated = {
            name.partition(".text.")[2]
            for name, section in sections.items()
            if name.startswith((".rel.text.", ".rela.text.")) and section["sh_size"]
        }
        self.register_counts: dict[str, int] = {
            sections[".symtab"].get_symbol(symbol).name: count
            for symbol, count in register_counts(sections[".nv.info"].data())
        }

    @property
    def kernels(self) -> list[str]:
        return [name for name in self._places if name in self.register_counts]

    def words(self, kernel: str) -> list[int]:
        offset, size = self._places[kernel]
        starts = range(offset, offset + size, WORD_BYTES)
        return [int.from_bytes(self.cubin[start : start + WORD_BYTES], "little") for start in starts]

    def with_words(self, kernels: Mapping[str, Sequence[int]]) -> bytes:
        """The cubin with these kernels' instructions replaced by as many others. Nothing moves."""
        cubin = bytearray(self.cubin)
        for kernel, words in kernels.items():
            offset, size = self._places[kernel]
            memoryview(cubin)[offset : offset + size] = b"".join(word.to_bytes(WORD_BYTES, "little") for word in words)
        return bytes(cubin)


def with_newer_header(cubin: bytes) -> bytes:
    """For nvdisasm alone, which follows no data flow under the header that CUDA 12 writes. The code is untouched."""
    if cubin[7:9] != b"\x33\x07":  # the ABI and its version
        return cubin
    relabelled = bytearray(cubin)
    relabelled[7:9] = b"\x41\x08"
    struct.pack_into("<I", relabelled, 20, 1)  # e_version
    struct.pack_into("<I", relabelled, 48, _CUDA_13_FLAGS | CubinFile(cubin).arch << _ARCH_SHIFT[8])
    return bytes(relabelled)


def attributes(section: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and value of each attribute in an .nv.info section.

    Each is stored as a kind, a number and 16 bits. Those are the value, or for the sized kind the value's length.
    """
    at = 0
    while at < len(section):
        kind, number, length = struct.unpack_from("<BBH", section, at)
        start, end = (at + 4, at + 4 + length) if kind == _SIZED_ATTRIBUTE else (at + 2, at + 4)
        yield number, section[start:end]
        at = end


def register_counts(section: bytes) -> Iterator[tuple[int, int]]:
    """Each function's place in the symbol table, and how many registers it has."""
    return (struct.unpack_from("<II", value) for number, value in attributes(section) if number == _REGISTER_COUNT)
