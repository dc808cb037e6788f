"""Any CUDA C++ as machine code, with the source line behind each run of instructions. Needs no GPU."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from microbench.core.errors import MicrobenchError
from microbench.toolchain import nvrtc, sass
from microbench.toolchain.source import TEXT_NAME, Cuda

_SECTION = re.compile(r"\s*\.section\s+\.text\.([^,\s]+)")
_PLACE = re.compile(r'"([^"]+)", line (\d+)')
_ADDRESS = re.compile(r"\s*/\*([0-9a-f]{4,})\*/")
_ROUTINE = re.compile(r"\$\S*\$(\w+):")
_HOSTED = Path(__file__).with_name("include") / "hosted"
_Place = tuple[int | None, str]  # a line, and a routine
_RESOURCES = {
    "registers": r"Used (\d+) registers",
    "bytes of shared memory": r"(\d+) bytes smem",
    "bytes of stack": r"(\d+) bytes stack frame",
    "bytes spilled": r"(\d+) bytes spill stores",
}


@dataclass(frozen=True)
class SourceBlock:
    """Consecutive instructions of one source line. Those of an inlined header count as their caller's."""

    line: int | None
    source: str
    code: list[sass.Instruction]
    routine: str = ""  # of code that the kernel calls, such as a division's slow path

    @property
    def heading(self) -> str:
        return ", ".join(
            [f"in {self.routine}"] * bool(self.routine) + [f"{self.line}: {self.source}"] * bool(self.line)
        )


@dataclass(frozen=True)
class Kernel:
    name: str
    resources: dict[str, int]
    passages: list[SourceBlock]

    @property
    def opcodes(self) -> Counter[str]:
        return Counter(item.opcode for passage in self.passages if not passage.routine for item in passage.code)


@dataclass(frozen=True)
class Compiled:
    target: str
    compiler: str
    warnings: str
    kernels: list[Kernel]


def annotate(source: str, arch: int, flags: Sequence[str] = ()) -> Compiled:
    if not re.search(r"\S", source):
        raise MicrobenchError("There is no source. Write a __global__ function.")
    target = nvrtc.target_for(arch)
    flags = [flag for flag in flags if not re.fullmatch(r"-O\d", flag)]  # nvcc's, for the host's code alone
    made = nvrtc.compile_cuda(Cuda.of_text(source, flags=["--generate-line-info", *_includes(), *flags]), target)
    listing = sass.printed(bytes.fromhex(made["cubin"]), "--print-line-info-inline") if made["cubin"] else ""
    lines, text = _source_lines(listing), source.split("\n")
    kernels = [
        Kernel(name, _resources(name, made["log"]), _passages(code, lines[name], text))
        for name, code in sass.parse(listing).items()
    ]
    if not kernels:
        raise MicrobenchError(
            "The source compiles to no kernel. Write a __global__ function; "
            "instantiate a template, as in `template __global__ void scale<float>(float*);`."
        )
    said = [line for line in made["log"].splitlines() if not re.search(r"^ptxas info|bytes stack frame", line)]
    return Compiled(target, made["compiler"], "\n".join(said).strip(), kernels)


def _includes() -> list[str]:
    """So that <cuda_fp16.h> and <cuda/std/...> are found, where they are installed."""
    from cuda import pathfinder

    folders = [*map(pathfinder.find_nvidia_header_directory, ("cudart", "cccl", "nvcc")), _HOSTED]
    return [f"--include-path={folder}" for folder in folders if folder]


def _source_lines(listing: str) -> dict[str, dict[int, _Place]]:
    """By kernel and address. nvdisasm lists a place and then each of its callers, before the first instruction."""
    kernels: dict[str, dict[int, _Place]] = {}
    current: dict[int, _Place] = {}
    places: list[tuple[str, str]] = []
    line, routine = None, ""
    for row in listing.splitlines():
        if section := _SECTION.match(row):
            current, line, routine = kernels.setdefault(section[1], {}), None, ""
        elif called := _ROUTINE.match(row):
            line, routine = None, called[1]
        elif row.lstrip().startswith("//## File"):
            places += _PLACE.findall(row)
        elif address := _ADDRESS.match(row):
            if places:
                line = next((int(number) for file, number in places if Path(file).name == TEXT_NAME), None)
            current[int(address[1], 16)], places = (line, routine), []
    return kernels


def _passages(code: Sequence[sass.Instruction], lines: dict[int, _Place], text: Sequence[str]) -> list[SourceBlock]:
    passages: list[SourceBlock] = []
    for item in code:
        line, routine = lines[item.address]
        if not passages or (passages[-1].line, passages[-1].routine) != (line, routine):
            passages.append(
                SourceBlock(line, text[line - 1].strip() if line and line <= len(text) else "", [], routine)
            )
        passages[-1].code.append(item)
    return passages


def _resources(kernel: str, log: str) -> dict[str, int]:
    own = log.partition(f"Function properties for {kernel}\n")[2].partition("Compiling entry function")[0]
    return {name: int(found[1]) for name, pattern in _RESOURCES.items() if (found := re.search(pattern, own))}
