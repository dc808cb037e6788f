"""One checked pass of each kernel in _kernels.cu, over a whole array or a part of it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from microbench import Cuda, Gpu, Module, RandomWords, check, whole

from ._chase import CHASE_LOADS, CONTRACT, Chase
from ._words import WORD_RANGE, host_words, source, zeroed_sums

THREADS = 256
FACTOR = 3
KERNELS = {"read": "i", "write": "o", "triad": "oii", "chase": "i"}  # the array's equal parts: inputs and outputs
_CONTRACTS = {
    "read": whole({"LDG.128": 1}, others=40),
    "write": whole({"STG.128": 1}, others=72),
    "triad": whole({"LDG.128": 2, "STG.128": 1}, others=36),
    "chase": CONTRACT,
}


def code_of(kernel: str) -> Cuda:
    return Cuda("_kernels.cu", CHASE_LOADS=CHASE_LOADS).expect(**{kernel: _CONTRACTS[kernel]})


def split(array: Any, count: int) -> list[Any]:
    return [array[part * len(array) // count : (part + 1) * len(array) // count] for part in range(count)]


class Pass:
    """Over an array that holds the source's words of that size, or zeros."""

    def __init__(self, gpu: Gpu, code: Module, kernel: str, size: int, *, zeros: bool = False) -> None:
        self._gpu, self._code, self._kernel, self._size, self._zeros = gpu, code, kernel, size, zeros
        self._sums = zeroed_sums(gpu)
        self._chase = Chase(gpu, size, None if zeros else host_words(gpu, size)) if kernel == "chase" else None

    @property
    def written(self) -> RandomWords:
        """What the write kernel leaves."""
        return self._gpu.keep(("written", self._size), lambda: self._gpu.random_words(self._size // 4))

    def operands(self, array: Any, chunk: int = 0, chunks: int = 1) -> list[Any]:
        return [split(operand, chunks)[chunk] for operand in split(array, len(KERNELS[self._kernel]))]

    def bound(self, array: Any, chunk: int = 0, chunks: int = 1) -> Callable[[], None]:
        if self._chase:
            return self._chase.bound(self._code, array)
        operands = self.operands(array, chunk, chunks)
        words = operands[0].size
        rest: list[Any] = [FACTOR]
        if self._kernel == "read":
            rest = [self._sums]
            self._gpu.fill_bytes(self._sums, 0)
        elif self._kernel == "write":
            rest = [chunk * words, self.written.seed]
        return self._code.bind(self._kernel, words // (4 * THREADS), THREADS, *operands, *rest)

    def check(self, array: Any) -> None:
        """It reads no page that the pass did not touch."""
        gpu, size = self._gpu, self._size
        if self._chase:
            self._chase.checked_ns()
        elif self._kernel == "read":
            total = size // 16 + (0 if self._zeros else source(gpu, size).total)
            check(self._sums.get().sum(dtype=np.uint32) == total % WORD_RANGE, "the words read add up wrongly")
        elif self._kernel == "write":
            check(gpu.checksum(array) == self.written.checksum, "the kernel wrote wrong words")
        else:
            b, c = (0 if self._zeros else _checksum_of_third(gpu, size, third) for third in (1, 2))
            ones = (size // 12) ** 2  # the checksum of that many ones
            expected = (b + FACTOR * (c + ones)) % WORD_RANGE
            check(gpu.checksum(self.operands(array)[0]) == expected, "the triad left wrong words")


def _checksum_of_third(gpu: Gpu, size: int, third: int) -> int:
    """As if it stood alone, which lowers each of its weights by twice the words before it."""
    before, through = (source(gpu, thirds * size // 3) for thirds in (third, third + 1))
    return through.checksum - before.checksum - 2 * (third * size // 12) * (through.total - before.total)
