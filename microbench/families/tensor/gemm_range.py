"""The shapes that the GEMM model was built from, and what bounds a GEMM that runs longer than any of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench.families.tensor.gemm_model import Numbers


@dataclass(frozen=True)
class FittedRange:
    sides: dict[str, tuple[int, int]]  # the least and the greatest m, n and k
    longest_us: float = np.inf

    @classmethod
    def of(cls, shapes: DataFrame, longest_us: float = np.inf) -> Self:
        return cls({side: (int(shapes[side].min()), int(shapes[side].max())) for side in "mnk"}, longest_us)

    def violations(self, sides: list[Numbers], time_us: Numbers) -> dict[str, NDArray[np.bool_]]:
        """For each limit in words, which of the shapes pass it."""
        by_side = {
            f"{name} from {least} to {greatest}": (side < least) | (side > greatest)
            for (name, (least, greatest)), side in zip(self.sides.items(), sides, strict=True)
        }
        return {**by_side, f"at most {self.longest_us:.0f} µs": time_us > self.longest_us}


@dataclass(frozen=True)
class LongRun:
    """The work that cuBLAS got done on large cubes, against the time since a rested card began.

    The clock falls once the power limit bites, so the rate of a short GEMM does not last.
    """

    final_tflops: float
    sustained: bool = False  # otherwise that rate is of one launch, and a longer run is slower
    times_us: tuple[float, ...] = (0,)
    operations: tuple[float, ...] = (0,)

    @classmethod
    def of_slices(cls, slices: DataFrame, sustained_tflops: float) -> Self:
        """From the slices of a sustained load that come before the window in which its rate is taken."""
        times_us = np.append(0, 1000 * slices["time_ms"])
        operations = np.append(0, np.cumsum(1e6 * slices["rate_tflops"].to_numpy() * np.diff(times_us)))
        return cls(sustained_tflops, True, tuple(times_us), tuple(operations))

    def least_us(self, operations: Numbers) -> Numbers:
        later_us = np.maximum(0, operations - self.operations[-1]) / self.final_tflops / 1e6
        total: Numbers = np.interp(operations, self.operations, self.times_us) + later_us
        return total
