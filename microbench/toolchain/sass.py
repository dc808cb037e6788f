"""Disassembly, by NVIDIA's own nvdisasm."""

import functools
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from microbench.core.errors import MicrobenchError
from microbench.toolchain import cache

_SECTION = re.compile(r"\s*\.section\s+([^,\s]+)")
_INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]{4,})\*/\s+(.+?)\s*;")
_LABEL = re.compile(r"(\.L\w+):")


@dataclass(frozen=True)
class Instruction:
    address: int
    text: str
    label: str = ""

    @functools.cached_property
    def mnemonic(self) -> str:
        words = self.text.split()
        return words[1] if words[0].startswith("@") and len(words) > 1 else words[0]

    @functools.cached_property
    def opcode(self) -> str:
        return self.mnemonic.partition(".")[0]

    @property
    def is_padding(self) -> bool:
        """A NOP, or an instruction that its predicate never lets run, as Ampere's assembler uses for one."""
        return self.opcode == "NOP" or self.text.startswith(("@!PT ", "@!UPT "))

    def matches(self, pattern: str) -> bool:
        """`LDG.128` matches any LDG that has the modifier 128."""
        opcode, *modifiers = pattern.split(".")
        return opcode == self.opcode and set(modifiers) <= set(self.mnemonic.split(".")[1:])

    def __str__(self) -> str:
        line = f"{self.address:04x}  {self.text}"
        return f"{self.label}:\n{line}" if self.label else line


def parse(listing: str) -> dict[str, list[Instruction]]:
    """Each kernel's instructions, without the padding after its end."""
    kernels: dict[str, list[Instruction]] = {}
    current: list[Instruction] | None = None
    label = ""
    for line in listing.splitlines():
        if section := _SECTION.match(line):
            name = section[1]
            current = kernels.setdefault(name.removeprefix(".text."), []) if name.startswith(".text.") else None
            label = ""
        elif found := _LABEL.match(line):
            label = found[1]
        elif current is not None and (found := _INSTRUCTION.match(line)) and found[2].strip():
            current.append(Instruction(int(found[1], 16), " ".join(found[2].split()), label))
            label = ""
    for code in kernels.values():
        while code and (code[-1].opcode == "NOP" or _branches_to_itself(code[-1])):
            code.pop()
    return kernels


def _branches_to_itself(instruction: Instruction) -> bool:
    return instruction.text == f"BRA `({instruction.label})"


@functools.cache
def find_nvdisasm() -> Path:
    from cuda import pathfinder

    finder = getattr(pathfinder, "find_nvidia_binary_utility", shutil.which)
    if found := finder("nvdisasm") or shutil.which("nvdisasm"):
        return Path(found)
    raise MicrobenchError("nvdisasm is missing, so machine code cannot be verified. Install nvidia-cuda-nvdisasm.")


@functools.lru_cache(maxsize=256)
def disassemble(cubin: bytes) -> dict[str, list[Instruction]]:
    tool = find_nvdisasm()

    def run_tool() -> dict[str, str]:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(cubin)
            file.flush()
            done = subprocess.run([tool, "--print-code", file.name], capture_output=True, text=True, timeout=120)
        if done.returncode:
            said = done.stderr.strip().replace(file.name, "the cubin")
            raise MicrobenchError(f"nvdisasm cannot read this cubin ({said}). Upgrade nvidia-cuda-nvdisasm.")
        return {"listing": done.stdout}

    return parse(cache.remember(["sass", cache.file_identity(tool), cache.digest(cubin)], run_tool)["listing"])
