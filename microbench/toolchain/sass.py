"""Disassembles cubins with nvdisasm, and parses its listings."""

import functools
import itertools
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from microbench.core.errors import MicrobenchError
from microbench.toolchain import cache
from microbench.toolchain.control_bits import Control

_SECTION = re.compile(r"\s*\.section\s+([^,\s]+)")
_INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]{4,})\*/\s+(.+?)\s*;")
_HALF_WORD = re.compile(r"/\* 0x([0-9a-f]{16}) \*/")
_RUNS_OF_SPACES = re.compile(r"  +")
_LABEL = re.compile(r"(\.L\w+):")


@dataclass(frozen=True)
class Instruction:
    address: int
    text: str
    label: str = ""
    word: int = 0  # all 128 bits, if the listing gave them

    @property
    def control(self) -> Control:
        return Control.decode(self.word)

    @functools.cached_property
    def mnemonic(self) -> str:
        """The opcode with its modifiers, such as `LDG.E.64`."""
        words = self.text.split()
        return words[1] if words[0].startswith("@") and len(words) > 1 else words[0]

    @functools.cached_property
    def opcode(self) -> str:
        return self.mnemonic.partition(".")[0]

    @property
    def is_padding(self) -> bool:
        """Whether it is a NOP, or has the always-false predicate that ptxas uses as one on Ampere."""
        return self.opcode == "NOP" or self.text.startswith(("@!PT ", "@!UPT "))

    def matches(self, pattern: str) -> bool:
        """Return whether it has the pattern's opcode and modifiers. `LDG.128` also matches `LDG.E.128`.

        `REDG|RED` matches either, for an opcode that was renamed between architectures.
        """
        opcodes, *modifiers = pattern.split(".")
        return self.opcode in opcodes.split("|") and set(modifiers) <= set(self.mnemonic.split(".")[1:])

    def __str__(self) -> str:
        line = f"{self.address:04x}  {self.text}"
        line = f"{line:<46} ; {self.control}" if self.word else line
        return f"{self.label}:\n{line}" if self.label else line


def parse(listing: str, keep_final_loop: bool = False) -> dict[str, list[Instruction]]:
    """Return each kernel's instructions from nvdisasm's listing, without the padding after its end.

    The padding starts with a branch to itself. A loop with no body looks the same, so it can be kept.
    """
    kernels: dict[str, list[Instruction]] = {}
    current: list[Instruction] | None = None
    label = ""
    for line, following in itertools.pairwise([*listing.splitlines(), ""]):
        if section := _SECTION.match(line):
            name = section[1]
            current = kernels.setdefault(name.removeprefix(".text."), []) if name.startswith(".text.") else None
            label = ""
        elif match := _LABEL.match(line):
            label = match[1]
        elif current is not None and (match := _INSTRUCTION.match(line)) and match[2].strip():
            low, high = _HALF_WORD.search(line, match.end()), _HALF_WORD.search(following)
            word = int(high[1] + low[1], 16) if low and high else 0
            current.append(Instruction(int(match[1], 16), " ".join(match[2].split()), label, word))
            label = ""
    for code in kernels.values():
        while code and (code[-1].opcode == "NOP" or (_branches_to_itself(code[-1]) and not keep_final_loop)):
            code.pop()
    return kernels


def _branches_to_itself(instruction: Instruction) -> bool:
    return instruction.text == f"BRA `({instruction.label})"


@functools.cache
def find_nvdisasm() -> Path:
    from cuda import pathfinder

    finder = getattr(pathfinder, "find_nvidia_binary_utility", shutil.which)
    if path := finder("nvdisasm") or shutil.which("nvdisasm"):
        return Path(path)
    raise MicrobenchError("nvdisasm is missing, so machine code cannot be verified. Install nvidia-cuda-nvdisasm.")


def clock_reads(code: Sequence[Instruction]) -> list[int]:
    """Return the indices of the instructions that read the cycle counter."""
    return [index for index, instruction in enumerate(code) if "SR_CLOCKLO" in instruction.text]


def nvdisasm_listing(cubin: bytes, *options: str) -> str:
    """Return nvdisasm's listing of the code, with each instruction's encoding."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [str(find_nvdisasm()), "--print-code", "--print-instruction-encoding", *options, file.name]
        process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if process.returncode:
        complaint = process.stderr.strip().replace(file.name, "the cubin")
        raise MicrobenchError(f"nvdisasm cannot read this cubin ({complaint}). Upgrade nvidia-cuda-nvdisasm.")
    return process.stdout


def cached_listing(cubin: bytes, *options: str) -> str:
    """Like `nvdisasm_listing`, through the cache. nvdisasm takes half a second to start."""
    key = ["encoded sass", cache.file_identity(find_nvdisasm()), cache.digest(cubin), *options]
    entry = cache.get_or_compute(key, lambda: {"listing": _RUNS_OF_SPACES.sub(" ", nvdisasm_listing(cubin, *options))})
    return entry["listing"]


@functools.lru_cache(maxsize=256)
def disassemble(cubin: bytes) -> dict[str, list[Instruction]]:
    return parse(cached_listing(cubin))
