"""Compiles one pass of a snippet that cannot be timed, to show its SASS. The kernel is never launched."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from microbench.core.errors import MicrobenchError
from microbench.explore.snippets.loops import load_and_store, rejection, storage
from microbench.explore.snippets.parser import Snippet
from microbench.toolchain import nvrtc
from microbench.toolchain.annotated import SourceBlock, annotate
from microbench.toolchain.user_source import Built, Source

_HEADINGS = ("set-up", "set-up", "the lines", "keeping the results", "keeping the results")  # by source line
_SNIPPET_LINE = 3
# These take their operands from uniform registers. Operands that differ by lane would get a loop over the lanes.
_UNIFORM = ("cp.async.bulk", "cp.reduce", "mbarrier", "tcgen05", "tensormap", "wgmma", "clusterlaunchcontrol")


@dataclass(frozen=True)
class SinglePass:
    target: str
    blocks: list[SourceBlock]
    exits: bool  # whether the snippet itself can end the thread

    @property
    def mnemonics(self) -> Counter[str]:
        """The instructions that the compiler's line table gives to the snippet."""
        blocks = (block for block in self.blocks if block.line == _SNIPPET_LINE and not block.routine)
        code = (one for block in blocks for one in block.code if not one.is_padding)
        # A branch to the snippet's end becomes the kernel's own EXIT, which the line table then gives to the snippet.
        return Counter(one.mnemonic for one in code if self.exits or one.opcode != "EXIT")

    @property
    def passages(self) -> list[tuple[str, SourceBlock]]:
        """Each block of the kernel, with a heading that says what it is for."""
        return [(block.routine or _HEADINGS[(block.line or 1) - 1], block) for block in self.blocks]


def compile_once(snippet: Snippet, arch: int) -> SinglePass:
    """Compile a kernel that loads every register, runs the lines, and stores their results."""
    registers = {name: f"user{index}" for index, name in enumerate(snippet.types)}
    loads = [f".reg .{storage(snippet.types[name])} {register};" for name, register in registers.items()]
    stores = []
    results = snippet.results
    for index, (name, register) in enumerate(registers.items()):
        load, store = load_and_store(register, snippet.types[name], f"[%0+{16 * index}]")
        loads.append(load)
        if name in results:
            stores.append(store)
    lines = " ".join([*snippet.directives, *(str(line.renamed(registers)) for line in snippet.lines)])
    offset = "0" if any(line.mnemonic.startswith(_UNIFORM) for line in snippet.lines) else "threadIdx.x"
    text = "\n".join(
        [
            'extern "C" __global__ void once(const uint4* in, uint4* out) {',
            f'asm volatile("{" ".join(loads)}" :: "l"(in + {offset}) : "memory");',
            f'asm volatile("{lines.replace("%", "%%")}" :: "n"(0) : "memory");',
            f'asm volatile("{" ".join(stores)}" :: "l"(out + threadIdx.x) : "memory");',
            "}",
        ]
    )
    source, target = Source(text, "snippet.cu", Path()), nvrtc.target_for(arch)
    try:
        result = nvrtc.compile_text(source.name, text, target, ["--generate-line-info"], ())
    except MicrobenchError as error:
        raise rejection(error, snippet, arch) from None
    (kernel,) = annotate(Built(bytes.fromhex(result["cubin"]), result["compiler"], result["log"]), source).kernels
    exits = any(line.mnemonic.startswith(("exit", "ret")) for line in snippet.lines)
    return SinglePass(target, kernel.blocks, exits)
