"""Single loads, each with its own time. See _touch.cuh."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import Cuda, Gpu, Module, Point, check, timed

CONTRACT = timed(LDG=1, STS=1)
FAULT_OVER_LOAD = 10  # a fault takes at least this many times as long as a load that finds its page


def build(point: Point) -> Cuda:
    return Cuda("_touch.cuh").expect(touch=CONTRACT)


class Touches:
    def __init__(self, gpu: Gpu, code: Module, indices: NDArray[Any], warps: int = 1) -> None:
        self._gpu, self._code, self._warps = gpu, code, warps
        self.indices = indices
        self._on_device = gpu.upload(indices.astype(np.uint32))
        self._values, self._took = (gpu.empty(len(indices), np.uint32) for _ in range(2))
        gpu.timer(code.bind("touch", 1, 1, self._values, self._on_device, 0, self._values, self._took))

    def bound(self, array: Any) -> Callable[[], None]:
        self._gpu.poison(self._values)
        arrays = self._on_device, len(self.indices), self._values, self._took
        return self._code.bind("touch", self._warps, 1, array, *arrays)

    def checked_cycles(self, expected: NDArray[np.uint32] | int) -> NDArray[np.int64]:
        check((self._values.get() == expected).all(), "a load gave the wrong word")
        return np.asarray(self._took.get(), np.int64)

    def cycles(self, array: Any, expected: NDArray[np.uint32] | int) -> NDArray[np.int64]:
        """From a flushed L2."""
        launch = self.bound(array)
        self._gpu.flush_l2()
        launch()
        return self.checked_cycles(expected)
