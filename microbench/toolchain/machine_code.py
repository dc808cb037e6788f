"""Hashes a cubin's machine code, ignoring names, line tables and the order of the kernels.

Stored results and machine_code.csv hold these hashes, so their inputs must not change.
"""

import functools
import io
from typing import Any

from microbench.toolchain import cache
from microbench.toolchain.elf import attributes, register_counts

# Sections that a kernel's behaviour depends on: its instructions, constants, and static memory.
_CODE_AND_DATA = (".text.", ".nv.constant", ".nv.shared", ".nv.local", ".nv.global")
# Attributes that hold symbol numbers or the toolkit's version: EIATTR_PARAM_CBANK, EXTERNS and CUDA_API_VERSION.
_NOT_CODE = (0x0A, 0x0F, 0x37)
MODULE = ""  # the key for what belongs to no kernel, such as the initial values of a __constant__ array


@functools.lru_cache(maxsize=256)
def kernel_hashes(cubin: bytes) -> dict[str, str]:
    """Return a hash for each kernel by its symbol, and one for the rest of the module under `MODULE`."""
    key = ["kernel hashes", cache.content_digest(__file__), cache.digest(cubin)]
    return cache.get_or_compute(key, lambda: _hashes(cubin))


def _hashes(cubin: bytes) -> dict[str, str]:
    from elftools.elf.elffile import ELFFile

    elf: Any = ELFFile(io.BytesIO(cubin))
    sections = {section.name: section for section in elf.iter_sections()}
    parts: dict[str, list[str]] = {name.removeprefix(".text."): [] for name in sections if name.startswith(".text.")}
    parts[MODULE] = []
    for name, section in sections.items():
        kind, _, owner = name.rpartition(".")
        if owner not in parts:
            kind, owner = name, MODULE
        if name.startswith(_CODE_AND_DATA):
            content = section["sh_size"] if section["sh_type"] == "SHT_NOBITS" else cache.digest(section.data())
            parts[owner].append(f"{kind} {content}")
        elif kind == ".nv.info" and owner != MODULE:  # launch bounds, cluster shape and the layout of the parameters
            kept = ((number, value) for number, value in attributes(section.data()) if number not in _NOT_CODE)
            parts[owner] += (f"attribute {number} {value.hex()}" for number, value in kept)
    if ".nv.info" in sections:
        for symbol, count in register_counts(sections[".nv.info"].data()):
            function = sections[".symtab"].get_symbol(symbol).name
            parts.get(function, parts[MODULE]).append(f"{count} registers")
    return {owner: cache.digest(sorted(inputs)) for owner, inputs in parts.items()}
