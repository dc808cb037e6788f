"""Run the custom sequences of a `cubin.Bench` on a GPU."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from microbench.core.errors import MicrobenchError
from microbench.families.sm_core.cubin.bench import MAX_THREADS, QUADS, Bench, kernel_name, rows_of
from microbench.gpu.card import Gpu
from microbench.gpu.module import Module
from microbench.toolchain import sass

Words = NDArray[np.uint32]
_MAX_ROUNDS = 1000


class Outcome(NamedTuple):
    """The state of the warps after a sequence has run."""

    registers: Words  # by register number, position in the list of warps, and lane
    warp_slots: Words  # each warp's %warpid


class Sequences:
    """Runs the sequences of a `cubin.Bench` on one SM, from given register values.

    Args:
        gpu: The GPU to run on.
        code: The bench, loaded with `gpu.load`.
        registers: The initial uint32 values, by register number, warp and lane. The shape is `Sequences.SHAPE`.
        memory: The uint32 word that every load returns, by warp and lane.

    Example:
        code = gpu.load(cubin.Bench(["FADD R16, R17, R18 ; stall=4"]))
        registers = np.ones(Sequences.SHAPE, np.float32).view(np.uint32)
        after = Sequences(gpu, code, registers, memory=registers[0]).run(0).registers
    """

    SHAPE = (Bench.REGISTERS.stop, Bench.WARPS, 32)

    def __init__(self, gpu: Gpu, code: Module, registers: Words, memory: Words) -> None:
        shapes_fit = registers.shape == self.SHAPE and memory.shape == self.SHAPE[1:]
        if not (shapes_fit and registers.dtype == memory.dtype == np.uint32):
            raise MicrobenchError(f"Give uint32 registers of shape {self.SHAPE}, and memory of {self.SHAPE[1:]}.")
        self._gpu, self._code, self._registers, self._memory = gpu, code, registers, memory
        self._before: dict[tuple[int, ...], object] = {}  # the input buffer for each order of rows
        self._rows: dict[int, tuple[int, ...]] = {}  # by sequence
        self._after = gpu.empty((QUADS + 1, Bench.WARPS, 32, 4), np.uint32)

    def run(self, index: int, warps: Iterable[int] = (0,), *, rounds: int = 3) -> Outcome:
        """Run one sequence.

        Args:
            index: The sequence's index in the bench.
            warps: The indices of the warps that run it. They start each round together.
            rounds: How often the sequence runs. The registers carry over from one round to the next.

        Returns:
            The final `registers`, by register number, position in `warps` and lane, and the hardware `warp_slots`.
        """
        warps = list(warps)
        distinct = set(warps) & set(range(Bench.WARPS))
        if not warps or len(distinct) != len(warps) or not 1 <= rounds <= _MAX_ROUNDS:
            raise MicrobenchError(f"Choose distinct warps under {Bench.WARPS}, and 1 to {_MAX_ROUNDS} rounds.")
        kernel = kernel_name(index)
        if index not in self._rows:
            symbol = self._code.binary.symbol(kernel)
            self._rows[index] = tuple(rows_of(sass.disassemble(self._code.binary.cubin)[symbol]))
        rows = self._rows[index]
        self._gpu.poison(self._after)
        mask = sum(1 << int(warp) for warp in warps)
        self._code.launch(kernel, 1, MAX_THREADS, self._input_buffer(rows), self._after, mask, rounds)
        after = self._after.get()[:, warps]
        registers = self._registers[:, warps]
        registers[Bench.REGISTERS.start :] = after[list(rows)].transpose(0, 3, 1, 2).reshape(-1, len(warps), 32)
        return Outcome(registers, after[QUADS, :, 0, 0])

    def _input_buffer(self, rows: tuple[int, ...]) -> object:
        if rows not in self._before:
            before = np.zeros((QUADS + 1, MAX_THREADS, 4), np.uint32)
            before[list(rows)] = self._registers[Bench.REGISTERS.start :].reshape(-1, 4, MAX_THREADS).transpose(0, 2, 1)
            before[QUADS].reshape(-1)[:MAX_THREADS] = self._memory.ravel()
            self._before[rows] = self._gpu.upload(before)
        return self._before[rows]
