"""Launches the pointer chase in _chase.cuh, and checks it against a CPU reference."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import Gpu, Module, check, timed

from ._words import WORD_RANGE

CHASE_LOADS = 256
LINE_BYTES = 128
CONTRACT = timed(LDG=1, others=24)


class Chase:
    """One chase from a new seed, over an array that holds `words`, or zeros if `words` is None."""

    def __init__(self, gpu: Gpu, size: int, words: NDArray[np.uint32] | None) -> None:
        self._gpu = gpu
        self._lines_per_slot = size // LINE_BYTES // CHASE_LOADS
        self._end, self._span = gpu.keep("chase", lambda: (gpu.empty(1, np.uint32), gpu.spans(1)))
        self._seed = state = int(gpu.rng.integers(WORD_RANGE))
        for load in range(CHASE_LOADS):
            line_in_slot = state * 0x9E3779B1 % WORD_RANGE * self._lines_per_slot // WORD_RANGE
            line = load * 157 % CHASE_LOADS * self._lines_per_slot + line_in_slot
            word = 0 if words is None else int(words[line * LINE_BYTES // 4])
            state = (state + 1 + word) % WORD_RANGE
        self._expected = state

    def bind(self, code: Module, array: Any) -> Callable[[], None]:
        self._gpu.poison(self._end)
        return code.bind("chase", 1, 1, array, self._lines_per_slot, self._seed, self._end, self._span)

    def checked_ns(self) -> float:
        """Check the chase's result, and return the time per load as measured inside the kernel."""
        check(self._end.get()[0] == self._expected, "the chase ended on the wrong word")
        return float(self._gpu.read_spans(self._span).ns[0]) / CHASE_LOADS
