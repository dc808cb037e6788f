"""One launch of a kernel, with all that the emulator needs to run its blocks."""

import math
from dataclasses import dataclass

from msgspec import Struct

from microbench.core.errors import MicrobenchError
from microbench.kernels.emulator.state import LANES
from microbench.kernels.memory import GlobalMemory

Shape = tuple[int, int, int]


class SassLine(Struct, frozen=True, array_like=True):
    """An instruction, with its place in the source. A capture stores these, so new fields go at the end."""

    text: str
    encoding: str  # its 128 bits in hexadecimal
    target: int | None = None  # the index of the instruction that it names
    file: str = ""  # set unless the line is in the source that was given
    line: int | None = None
    source: str = ""
    routine: str = ""  # set in code that the kernel calls

    @property
    def literal(self) -> int:
        """The 32 bits that hold an immediate operand."""
        return int(self.encoding[-16:-8], 16)


class MachineCode(Struct, frozen=True):
    """One kernel's instructions and resources."""

    symbol: str
    instructions: list[SassLine]
    registers: int
    static_shared_bytes: int
    stack_bytes: int  # per thread, with the functions that it calls


@dataclass(frozen=True)
class Launch:
    code: MachineCode
    grid: Shape
    block: Shape
    dynamic_shared_bytes: int
    parameters: bytes
    constants: dict[int, bytes]  # the constant banks other than 0
    memory: GlobalMemory

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def threads_per_block(self) -> int:
        return math.prod(self.block)

    @property
    def warps_per_block(self) -> int:
        return -(-self.threads_per_block // LANES)

    @property
    def shared_bytes(self) -> int:
        return self.code.static_shared_bytes + self.dynamic_shared_bytes


def require_no_cluster(blocks_per_cluster: int) -> None:
    """Refuse a launch whose blocks run in clusters, since blocks are emulated one at a time."""
    if blocks_per_cluster > 1:
        raise MicrobenchError(
            f"It runs in thread block clusters of {blocks_per_cluster} blocks, which are not emulated. If the kernel "
            "is your own, explain it with one block per cluster."
        )
