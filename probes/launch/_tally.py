"""Kernels that each add a known amount to one total, which proves how many ran and what they were given."""

from typing import Any

import numpy as np

from microbench import Cuda, Gpu, MicrobenchError, check, whole

from ._layers import cleared, take


class Tally:
    def __init__(self, gpu: Gpu, launches: int, each: int) -> None:
        self._gpu, self._launches, self._each = gpu, launches, each
        self.total = cleared(gpu, 1, np.uint64)

    def verify(self) -> None:
        """Also clears the total."""
        found, expected = int(take(self._gpu, self.total)[0]), self._launches * self._each % 2**64
        check(found == expected, f"{self._launches} launches added up to {found}, not {expected}")


def carrier(argument_bytes: int) -> Cuda:
    """The total's address takes 8 of the bytes, and a struct the rest."""
    if argument_bytes % 8 or not 16 <= argument_bytes <= 32760:
        raise MicrobenchError(f"argument_bytes must be a multiple of 8 from 16 to 32760, not {argument_bytes}.")
    return Cuda("_carry.cu", WORDS=argument_bytes // 8 - 1).expect(carry=whole(LDG=0, others=40))


def cargo(gpu: Gpu, argument_bytes: int) -> tuple[Any, int]:
    """The struct for `carrier`, and what a launch with it adds."""
    words = gpu.rng.integers(1, 2**32, argument_bytes // 8 - 1, np.uint64)
    return np.void(words.tobytes()), int(words[0]) + 3 * int(words[-1])
