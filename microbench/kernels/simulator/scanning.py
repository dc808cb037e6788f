"""Picks words out of a trace, whose instructions differ in length."""

import numpy as np
from numpy.typing import NDArray

from microbench.kernels.emulator import tracing
from microbench.kernels.emulator.native import cached


def following_words(words: NDArray[np.uint32], chosen: NDArray[np.bool_], *, lines: bool) -> NDArray[np.uint32]:
    """Return the details of each run of the chosen instructions, or else their lines."""
    found = np.zeros(len(words) * chosen.any(), np.uint32)
    return found[: _scan(words, chosen, lines, found)] if len(found) else found


@cached
def _scan(words: NDArray[np.uint32], chosen: NDArray[np.bool_], lines: bool, found: NDArray[np.uint32]) -> int:
    at = count = 0
    while at < len(words):
        end = at + 1 + (words[at] >> tracing.FOLLOWING_SHIFT & tracing.MOST_FOLLOWING)
        if chosen[words[at] & tracing.PC_MASK]:
            for index in range(at + 2 if lines else at + 1, end if lines else min(at + 2, end)):
                found[count] = words[index]
                count += 1
        at = end
    return count
