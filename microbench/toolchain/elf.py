"""Reads a cubin's ELF container: where each kernel's instructions are, and how many registers it has."""

import io
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from microbench.core.errors import MicrobenchError

WORD_BYTES = 16
_SIZED_FORMAT = 0x04  # EIFMT_SVAL
_REGISTER_COUNT = 0x2F  # EIATTR_REGCOUNT
_ARCH_SHIFT = {7: 0, 8: 8}  # where each version of the ABI keeps the architecture in e_flags
_RESERVED_SHARED_BYTES = 1024  # from sm_90 on, a cubin counts the system's part of shared memory too
_CUDA_13_FLAGS = 0x06000004  # the rest of e_flags, as NVRTC 13 writes it


class CubinFile:
    def __init__(self, cubin: bytes) -> None:
        from elftools.common.exceptions import ELFError
        from elftools.elf.elffile import ELFFile

        self.cubin = cubin
        try:
            self._read(ELFFile(io.BytesIO(cubin)))
        except (ELFError, LookupError, TypeError, ValueError, OverflowError, struct.error) as error:
            raise MicrobenchError(f"This cannot be read as a cubin ({error}). Pass a compiled cubin's bytes.") from None

    def _read(self, elf: Any) -> None:
        if elf["e_machine"] != "EM_CUDA":
            raise ValueError(f"it is for {elf['e_machine']}")
        version = elf["e_ident"]["EI_ABIVERSION"]
        if version not in _ARCH_SHIFT:
            raise ValueError(f"version {version} of its ABI is not known")
        self.arch: int = elf["e_flags"] >> _ARCH_SHIFT[version] & 0xFF
        sections = {section.name: section for section in elf.iter_sections()}
        self.sections: dict[str, Any] = sections
        self._code_ranges = {
            name.removeprefix(".text."): (section["sh_offset"], section["sh_size"])
            for name, section in sections.items()
            if name.startswith(".text.")
        }
        # These kernels have relocations: the driver patches their code at fixed offsets when it loads them.
        self.relocated = {
            name.partition(".text.")[2]
            for name, section in sections.items()
            if name.startswith((".rel.text.", ".rela.text.")) and section["sh_size"]
        }
        self.register_counts: dict[str, int] = {
            sections[".symtab"].get_symbol(symbol).name: count
            for symbol, count in register_counts(sections[".nv.info"].data())
        }
        self.kernels = [name for name in self._code_ranges if name in self.register_counts]

    def static_shared_bytes(self, kernel: str) -> int:
        reserved = _RESERVED_SHARED_BYTES if ".nv.shared.reserved.0" in self.sections else 0
        section = self.sections.get(f".nv.shared.{kernel}")
        return 0 if section is None else max(0, int(section["sh_size"]) - reserved)

    def words(self, kernel: str) -> list[int]:
        """Return each instruction of a kernel as a 128-bit integer."""
        offset, size = self._code_ranges[kernel]
        starts = range(offset, offset + size, WORD_BYTES)
        return [int.from_bytes(self.cubin[start : start + WORD_BYTES], "little") for start in starts]

    def with_words(self, kernels: Mapping[str, Sequence[int]]) -> bytes:
        """Return the cubin with these kernels' instructions replaced by the same number of others, so nothing moves."""
        cubin = bytearray(self.cubin)
        for kernel, words in kernels.items():
            offset, size = self._code_ranges[kernel]
            memoryview(cubin)[offset : offset + size] = b"".join(word.to_bytes(WORD_BYTES, "little") for word in words)
        return bytes(cubin)


def with_newer_header(cubin: bytes) -> bytes:
    """Return the same code under CUDA 13's ELF header, for nvdisasm only. Under CUDA 12's, it traces no data flow."""
    if cubin[7:9] != b"\x33\x07":  # the ABI and its version
        return cubin
    relabelled = bytearray(cubin)
    relabelled[7:9] = b"\x41\x08"
    struct.pack_into("<I", relabelled, 20, 1)  # e_version
    struct.pack_into("<I", relabelled, 48, _CUDA_13_FLAGS | CubinFile(cubin).arch << _ARCH_SHIFT[8])
    return bytes(relabelled)


def attributes(section: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the number and value of each attribute in an .nv.info section.

    Each is stored as a format, a number and 16 bits. Those bits are the value, or in the sized format its length.
    """
    offset = 0
    while offset < len(section):
        value_format, number, length = struct.unpack_from("<BBH", section, offset)
        start, end = (offset + 4, offset + 4 + length) if value_format == _SIZED_FORMAT else (offset + 2, offset + 4)
        yield number, section[start:end]
        offset = end


def register_counts(section: bytes) -> Iterator[tuple[int, int]]:
    """Yield each function's index in the symbol table, and its register count."""
    return (struct.unpack_from("<II", value) for number, value in attributes(section) if number == _REGISTER_COUNT)
