"""Kernels that each add a known amount to one total, which proves how many ran and what they were given."""

from typing import Any

import numpy as np

from microbench import Cuda, Gpu, MicrobenchError, check, whole

from ._layers import read_and_reset, reused_zeros


class LaunchTotal:
    """A device counter, `array`, to which each of `launches` kernels adds `increment`."""

    def __init__(self, gpu: Gpu, launches: int, increment: int) -> None:
        self._gpu, self._launches = gpu, launches
        self._expected = launches * increment % 2**64
        self.array = reused_zeros(gpu, 1, np.uint64)

    def verify(self) -> None:
        """Check the total, and clear it."""
        total = int(read_and_reset(self._gpu, self.array)[0])
        check(total == self._expected, f"{self._launches} launches added up to {total}, not {self._expected}")


def struct_kernel(argument_bytes: int) -> Cuda:
    """Return a kernel with `argument_bytes` of parameters: 8 for the total's address, and the rest for a struct."""
    if argument_bytes % 8 or not 16 <= argument_bytes <= 32760:
        raise MicrobenchError(f"argument_bytes must be a multiple of 8 from 16 to 32760, not {argument_bytes}.")
    return Cuda("_carry.cu", WORDS=argument_bytes // 8 - 1).expect(carry=whole(LDG=0, others=40))


def random_struct(gpu: Gpu, argument_bytes: int) -> tuple[Any, int]:
    """Return a struct for `struct_kernel`, and the amount that a launch with it adds to the total."""
    words = gpu.rng.integers(1, 2**32, argument_bytes // 8 - 1, np.uint64)
    return np.void(words.tobytes()), int(words[0]) + 3 * int(words[-1])
