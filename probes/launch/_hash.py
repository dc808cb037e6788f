"""The CPU reference for the hash that this family's kernels compute."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import Gpu

WORD_MASK = 2**32 - 1


def hash_word(words: Any) -> Any:
    """Return the hash of an integer, or of each element of an array of 32-bit words."""
    words = (words * 0x9E3779B1) & WORD_MASK
    return words ^ (words >> 15)


def draw_words(gpu: Gpu, *shape: int) -> NDArray[np.uint32]:
    """Return random nonzero 32-bit words from the probe's seeded generator."""
    return gpu.rng.integers(1, WORD_MASK, shape, np.uint32)
