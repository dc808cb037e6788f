"""Runs the hand-made sequences of a `cubin.Bench`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from microbench.core.errors import MicrobenchError
from microbench.families.sm_core.cubin.bench import MOST_THREADS, QUADS, Bench, kernel_name, rows_of
from microbench.gpu.card import Gpu
from microbench.gpu.module import Module
from microbench.toolchain import sass

Words = NDArray[np.uint32]
_MOST_ROUNDS = 1000


class Outcome(NamedTuple):
    registers: Words  # by register number, place in the list of warps, and lane
    warp_slots: Words  # where the SM put each warp


class Sequences:
    """`registers` is by register number, warp and lane. A load gives each thread its word of `memory`."""

    SHAPE = (Bench.REGISTERS.stop, Bench.WARPS, 32)

    def __init__(self, gpu: Gpu, code: Module, registers: Words, memory: Words) -> None:
        if (registers.shape, memory.shape) != (self.SHAPE, self.SHAPE[1:]) or {registers.dtype, memory.dtype} != {
            np.dtype(np.uint32)
        }:
            raise MicrobenchError(f"Give uint32 registers of shape {self.SHAPE}, and memory of {self.SHAPE[1:]}.")
        self._gpu, self._code, self._registers, self._memory = gpu, code, registers, memory
        self._before: dict[tuple[int, ...], object] = {}
        self._rows: dict[int, tuple[int, ...]] = {}
        self._after = gpu.empty((QUADS + 1, Bench.WARPS, 32, 4), np.uint32)

    def run(self, index: int, warps: Iterable[int] = (0,), *, rounds: int = 3) -> Outcome:
        """On one SM. Each round starts the warps together, and takes up the registers as the last left them."""
        chosen, kernel = list(warps), kernel_name(index)
        if not chosen or len(set(chosen) & set(range(Bench.WARPS))) != len(chosen) or not 1 <= rounds <= _MOST_ROUNDS:
            raise MicrobenchError(f"Choose distinct warps under {Bench.WARPS}, and 1 to {_MOST_ROUNDS} rounds.")
        if index not in self._rows:
            symbol = self._code.binary.symbol(kernel)
            self._rows[index] = tuple(rows_of(sass.disassemble(self._code.binary.cubin)[symbol]))
        rows = self._rows[index]
        self._gpu.poison(self._after)
        mask = sum(1 << int(warp) for warp in chosen)
        self._code.launch(kernel, 1, MOST_THREADS, self._uploaded(rows), self._after, mask, rounds)
        after = self._after.get()[:, chosen]
        registers = self._registers[:, chosen]
        registers[Bench.REGISTERS.start :] = after[list(rows)].transpose(0, 3, 1, 2).reshape(-1, len(chosen), 32)
        return Outcome(registers, after[QUADS, :, 0, 0])

    def _uploaded(self, rows: tuple[int, ...]) -> object:
        if rows not in self._before:
            before = np.zeros((QUADS + 1, MOST_THREADS, 4), np.uint32)
            before[list(rows)] = (
                self._registers[Bench.REGISTERS.start :].reshape(-1, 4, MOST_THREADS).transpose(0, 2, 1)
            )
            before[QUADS].reshape(-1)[:MOST_THREADS] = self._memory.ravel()
            self._before[rows] = self._gpu.upload(before)
        return self._before[rows]
