"""Compiles any CUDA C++ to SASS, annotated with the source line of each block of instructions. It needs no GPU."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from microbench.core.errors import MicrobenchError
from microbench.toolchain import nvrtc, sass
from microbench.toolchain.source import TEXT_NAME, Cuda

_SECTION = re.compile(r"\s*\.section\s+\.text\.([^,\s]+)")
_FILE_AND_LINE = re.compile(r'"([^"]+)", line (\d+)')
_ADDRESS = re.compile(r"\s*/\*([0-9a-f]{4,})\*/")
_ROUTINE = re.compile(r"\$\S*\$(\w+):")
_HOSTED = Path(__file__).with_name("include") / "hosted"
_Location = tuple[int | None, str]  # a source line, and the name of a called routine
_RESOURCES = {
    "registers": r"Used (\d+) registers",
    "bytes of shared memory": r"(\d+) bytes smem",
    "bytes of stack": r"(\d+) bytes stack frame",
    "bytes spilled": r"(\d+) bytes spill stores",
}


@dataclass(frozen=True)
class SourceBlock:
    """Consecutive instructions from one source line. Code inlined from a header counts as its caller's line."""

    line: int | None
    source: str
    code: list[sass.Instruction]
    routine: str = ""  # set in code that the kernel calls, such as the slow path of a division

    @property
    def heading(self) -> str:
        routine = f"in {self.routine}" if self.routine else ""
        line = f"{self.line}: {self.source}" if self.line else ""
        return ", ".join(filter(None, (routine, line)))


@dataclass(frozen=True)
class Kernel:
    name: str
    resources: dict[str, int]
    blocks: list[SourceBlock]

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


def annotate(source: str, arch: int, flags: Sequence[str] = ()) -> Compiled:
    """Compile source text for an architecture such as 90, and return the annotated SASS of each kernel."""
    if not source.strip():
        raise MicrobenchError("There is no source. Write a __global__ function.")
    target = nvrtc.target_for(arch)
    flags = [flag for flag in flags if not re.fullmatch(r"-O\d", flag)]  # in nvcc, -O only affects host code
    cuda = Cuda.of_text(source, flags=["--generate-line-info", *_include_flags(), *flags])
    compiled = nvrtc.compile_cuda(cuda, target)
    listing = (
        sass.nvdisasm_listing(bytes.fromhex(compiled["cubin"]), "--print-line-info-inline") if compiled["cubin"] else ""
    )
    locations = _source_locations(listing)
    kernels = [
        Kernel(name, _resources(name, compiled["log"]), _source_blocks(code, locations[name], source.split("\n")))
        for name, code in sass.parse(listing).items()
    ]
    if not kernels:
        raise MicrobenchError(
            "The source compiles to no kernel. Write a __global__ function; "
            "instantiate a template, as in `template __global__ void scale<float>(float*);`."
        )
    warnings = [line for line in compiled["log"].splitlines() if not re.search(r"^ptxas info|bytes stack frame", line)]
    return Compiled(target, compiled["compiler"], "\n".join(warnings).strip(), kernels)


def _include_flags() -> list[str]:
    """Return the flags that let NVRTC find <cuda_fp16.h> and <cuda/std/...>, if they are installed."""
    from cuda import pathfinder

    folders = [*map(pathfinder.find_nvidia_header_directory, ("cudart", "cccl", "nvcc")), _HOSTED]
    return [f"--include-path={folder}" for folder in folders if folder]


def _source_locations(listing: str) -> dict[str, dict[int, _Location]]:
    """Return the source location of each instruction, by kernel and address.

    Before the first instruction from a location, nvdisasm lists that location and then each of its callers.
    """
    kernels: dict[str, dict[int, _Location]] = {}
    current: dict[int, _Location] = {}
    call_stack: list[tuple[str, str]] = []
    line, routine = None, ""
    for row in listing.splitlines():
        if section := _SECTION.match(row):
            current = kernels.setdefault(section[1], {})
            line, routine = None, ""
        elif called := _ROUTINE.match(row):
            line, routine = None, called[1]
        elif row.lstrip().startswith("//## File"):
            call_stack += _FILE_AND_LINE.findall(row)
        elif address := _ADDRESS.match(row):
            if call_stack:
                line = next((int(number) for file, number in call_stack if Path(file).name == TEXT_NAME), None)
            current[int(address[1], 16)] = line, routine
            call_stack = []
    return kernels


def _source_blocks(code: list[sass.Instruction], locations: dict[int, _Location], text: list[str]) -> list[SourceBlock]:
    blocks = []
    for (line, routine), instructions in itertools.groupby(code, lambda instruction: locations[instruction.address]):
        source = text[line - 1].strip() if line and line <= len(text) else ""
        blocks.append(SourceBlock(line, source, list(instructions), routine))
    return blocks


def _resources(kernel: str, log: str) -> dict[str, int]:
    section = log.partition(f"Function properties for {kernel}\n")[2].partition("Compiling entry function")[0]
    return {name: int(match[1]) for name, pattern in _RESOURCES.items() if (match := re.search(pattern, section))}
