"""Launches and checks one pass of each kernel in _kernels.cu, over a whole array or over a chunk of it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from microbench import Cuda, Gpu, Module, RandomWords, check, whole

from ._chase import CHASE_LOADS, CONTRACT, Chase
from ._words import WORD_RANGE, host_words, source_words, zeroed_sums

THREADS = 256
FACTOR = 3
# The array is split into equal parts, one for each of a kernel's operands.
KERNELS = {"read": ["input"], "write": ["output"], "triad": ["output", "input", "input"], "chase": ["input"]}
_CONTRACTS = {
    "read": whole({"LDG.128": 1}, others=40),
    "write": whole({"STG.128": 1}, others=72),
    "triad": whole({"LDG.128": 2, "STG.128": 1}, others=36),
    "chase": CONTRACT,
}


def kernel_code(kernel: str) -> Cuda:
    return Cuda("_kernels.cu", CHASE_LOADS=CHASE_LOADS).expect(**{kernel: _CONTRACTS[kernel]})


def split(array: Any, count: int) -> list[Any]:
    return [array[part * len(array) // count : (part + 1) * len(array) // count] for part in range(count)]


class Pass:
    """One pass of a kernel over an array of `size` bytes that holds the source words, or zeros."""

    def __init__(self, gpu: Gpu, code: Module, kernel: str, size: int, *, zeros: bool = False) -> None:
        self._gpu, self._code, self._kernel, self._size, self._zeros = gpu, code, kernel, size, zeros
        self._sums = zeroed_sums(gpu)
        self._chase = Chase(gpu, size, None if zeros else host_words(gpu, size)) if kernel == "chase" else None

    @property
    def written(self) -> RandomWords:
        """The words that the write kernel stores."""
        return self._gpu.keep(("written", self._size), lambda: self._gpu.random_words(self._size // 4))

    def operands(self, array: Any, chunk: int = 0, chunks: int = 1) -> list[Any]:
        return [split(operand, chunks)[chunk] for operand in split(array, len(KERNELS[self._kernel]))]

    def bind(self, array: Any, chunk: int = 0, chunks: int = 1) -> Callable[[], None]:
        if self._chase:
            return self._chase.bind(self._code, array)
        operands = self.operands(array, chunk, chunks)
        words = operands[0].size
        arguments: list[Any] = [FACTOR]
        if self._kernel == "read":
            arguments = [self._sums]
            self._gpu.fill_bytes(self._sums, 0)
        elif self._kernel == "write":
            arguments = [chunk * words, self.written.seed]
        return self._code.bind(self._kernel, words // (4 * THREADS), THREADS, *operands, *arguments)

    def check(self, array: Any) -> None:
        """Check the pass's result, without reading any page that the pass did not touch."""
        gpu, size = self._gpu, self._size
        if self._chase:
            self._chase.checked_ns()
        elif self._kernel == "read":
            total = size // 16 + (0 if self._zeros else source_words(gpu, size).total)
            check(self._sums.get().sum(dtype=np.uint32) == total % WORD_RANGE, "the sum of the words read is wrong")
        elif self._kernel == "write":
            check(gpu.checksum(array) == self.written.checksum, "the kernel wrote the wrong words")
        else:
            b, c = (0 if self._zeros else _checksum_of_third(gpu, size, third) for third in (1, 2))
            ones = (size // 12) ** 2  # the checksum of that many ones
            expected = (b + FACTOR * (c + ones)) % WORD_RANGE
            check(gpu.checksum(self.operands(array)[0]) == expected, "the triad wrote the wrong words")


def _checksum_of_third(gpu: Gpu, size: int, third: int) -> int:
    """Return the checksum of one third of the source words, as if that third were an array by itself."""
    before, through = (source_words(gpu, thirds * size // 3) for thirds in (third, third + 1))
    # Moving the third to the start lowers each word's weight by twice the number of words before it.
    return through.checksum - before.checksum - 2 * (third * size // 12) * (through.total - before.total)
