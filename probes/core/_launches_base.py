"""The record of one launch of the validation suite, and quick ways to make its arrays."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Arguments = tuple[Any, ...]
Generator = np.random.Generator

STREAMING = "streaming"
STRIDED = "strided"
TRANSPOSE = "transpose"
REDUCTION = "reduction"
SCAN = "scan"
STENCIL = "stencil"
SOFTMAX_AND_NORM = "softmax and norm"
PLAIN_PRODUCT = "plain matrix product"
TILED_PRODUCT = "tiled matrix product"
TENSOR_PRODUCT = "tensor-core matrix product"
QUANTISED_PRODUCT = "quantised matrix-vector product"
N_BODY = "N-body"
FP64 = "FP64"
TRANSCENDENTAL = "transcendental"
INTEGER = "integer"
DIVERGENCE = "divergence"
ATOMICS = "histogram and atomics"
SPARSE = "sparse and gather"
SORTING = "sorting"
SMALL_GRID = "small grid"

UNCOALESCED = "uncoalesced"
BANK_CONFLICTS = "bank conflicts"
OCCUPANCY = "occupancy"

# Large arrays repeat this many random values. It is a prime, so that rows of any usual width differ.
_PERIOD = 65_521


@dataclass(frozen=True)
class Launch:
    """A kernel with its launch shape and its arguments. Launching it again on the same arrays repeats the same work."""

    name: str
    kind: str
    source: str  # a .cu file in this folder
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: Callable[[Generator], Arguments]  # C-contiguous arrays for pointers, and NumPy scalars for values
    shared_bytes: int = 0  # dynamic
    mends: str = ""  # the naive launch that does the same job on the same sizes
    cause: str = ""  # the one thing that was mended

    def build_arguments(self) -> Arguments:
        """Return new arguments, whose values depend only on the launch's name."""
        return self.arguments(np.random.default_rng(zlib.crc32(self.name.encode())))


@dataclass(frozen=True)
class Source:
    """A .cu file in this folder."""

    name: str

    def launch(
        self,
        kernel: str,
        kind: str,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        arguments: Callable[[Generator], Arguments],
        shared_bytes: int = 0,
    ) -> Launch:
        """Return a launch of one of the file's kernels, named after it."""
        return Launch(kernel, kind, self.name, kernel, grid, block, arguments, shared_bytes)


def pair(naive: Launch, cause: str, kernel: str, **changes: Any) -> tuple[Launch, Launch]:
    """Return a naive launch, and the launch of the kernel that mends it."""
    return naive, replace(naive, name=kernel, kernel=kernel, mends=naive.name, cause=cause, **changes)


def occupancy_pair(mended: Launch, oversized_bytes: int) -> tuple[Launch, Launch]:
    """Return a launch twice: with more dynamic shared memory than it needs, and as it is."""
    naive = replace(mended, name=f"{mended.name}_oversized", shared_bytes=oversized_bytes)
    return naive, replace(mended, mends=naive.name, cause=OCCUPANCY)


def blocks_for(items: int, per_block: int) -> int:
    return -(-items // per_block)


def int32s(*values: int) -> tuple[np.int32, ...]:
    return tuple(map(np.int32, values))


def repeated(pattern: Array, *shape: int) -> Array:
    """Fill an array of some shape with copies of a pattern."""
    return np.resize(pattern, math.prod(shape)).reshape(shape)


def normal(rng: Generator, *shape: int, dtype: DTypeLike = np.float32) -> Array:
    return repeated(rng.standard_normal(_PERIOD).astype(dtype), *shape)


def normal_bf16(rng: Generator, *shape: int) -> Array:
    """Return the bits of normally distributed BF16 values."""
    return normal(rng, *shape, dtype=ml_dtypes.bfloat16).view(np.uint16)


def normal_fp16(rng: Generator, *shape: int) -> Array:
    """Return the bits of normally distributed FP16 values."""
    return normal(rng, *shape, dtype=np.float16).view(np.uint16)


def uniform(rng: Generator, low: float, high: float, *shape: int) -> Array:
    return repeated(rng.uniform(low, high, _PERIOD).astype(np.float32), *shape)


def integers(rng: Generator, low: int, high: int, *shape: int, dtype: DTypeLike = np.int32) -> Array:
    """Return values from `low` to `high` - 1. They repeat, so they are data, and not indices to gather by."""
    return repeated(rng.integers(low, high, _PERIOD).astype(dtype), *shape)


def zeros(*shape: int, dtype: DTypeLike = np.float32) -> Array:
    return np.zeros(shape, dtype)
