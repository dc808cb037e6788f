"""Times single loads one by one, which reveals the ones that take a page fault. The kernel is _touch.cuh."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import Cuda, Gpu, Module, Point, check, timed

CONTRACT = timed(LDG=1, STS=1)
MIN_FAULT_RATIO = 10  # a page fault takes at least this many times as long as a load from a mapped page


def build(point: Point) -> Cuda:
    return Cuda("_touch.cuh").expect(touch=CONTRACT)


class TimedLoads:
    def __init__(self, gpu: Gpu, code: Module, indices: NDArray[Any], warps: int = 1) -> None:
        self._gpu, self._code, self._warps = gpu, code, warps
        self.indices = indices
        self._device_indices = gpu.upload(indices.astype(np.uint32))
        self._values, self._cycles = (gpu.empty(len(indices), np.uint32) for _ in range(2))
        gpu.timer(
            code.bind("touch", 1, 1, self._values, self._device_indices, 0, self._values, self._cycles)
        )  # warm-up

    def bind(self, array: Any) -> Callable[[], None]:
        self._gpu.poison(self._values)
        arrays = self._device_indices, len(self.indices), self._values, self._cycles
        return self._code.bind("touch", self._warps, 1, array, *arrays)

    def checked_cycles(self, expected: NDArray[np.uint32] | int) -> NDArray[np.int64]:
        check((self._values.get() == expected).all(), "a load returned the wrong word")
        return np.asarray(self._cycles.get(), np.int64)

    def cycles(self, array: Any, expected: NDArray[np.uint32] | int) -> NDArray[np.int64]:
        """Flush L2, run the loads, check them, and return the cycles that each took."""
        launch = self.bind(array)
        self._gpu.flush_l2()
        launch()
        return self.checked_cycles(expected)
