"""Random values on an array's device. They come from pools, since drawing millions on the host is slow."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from microbench.explore.verification import arrays
from microbench.explore.verification.arrays import Array


@functools.cache
def _host_pool(is_normal: bool) -> Array:
    # The lengths are different primes, so a pool lines up with no row, with no tile and not with the other pool.
    rng = np.random.default_rng(0)
    return rng.standard_normal(1_048_573) if is_normal else rng.random(131_071)


class Noise:
    """Reads each array of values from a pool, from a random start."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self._pools: dict[tuple[bool, str], Array] = {}

    def normal(self, like: Array, shape: Sequence[int] | None = None) -> Array:
        return self._read(True, like, shape or like.shape)

    def uniform(self, low: float, high: float, like: Array, shape: Sequence[int] | None = None) -> Array:
        return low + (high - low) * self._read(False, like, shape or like.shape)

    def _read(self, is_normal: bool, like: Array, shape: Sequence[int]) -> Array:
        key = (is_normal, f"{arrays.library(like).__name__} {getattr(like, 'device', '')}")
        if key not in self._pools:
            self._pools[key] = arrays.beside(_host_pool(is_normal), like)
        pool = self._pools[key]
        start = int(self.rng.integers(len(pool)))
        indices = (start + arrays.positions(math.prod(shape), like)) % len(pool)
        return pool[indices].reshape(tuple(shape))
