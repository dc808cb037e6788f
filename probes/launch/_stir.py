"""The host's twin of the arithmetic that this family's kernels do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import Gpu

WORD = 2**32 - 1


def stir(words: Any) -> Any:
    """Of a whole number, or of an array of 32-bit words."""
    words = (words * 0x9E3779B1) & WORD
    return words ^ (words >> 15)


def new_words(gpu: Gpu, *shape: int) -> NDArray[np.uint32]:
    return gpu.rng.integers(1, WORD, shape, np.uint32)
