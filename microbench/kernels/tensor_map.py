"""Defines `tensor_map`, which stands for a CUtensorMap among the arguments of a kernel that is given as code."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench.core.errors import MicrobenchError
from microbench.kernels.emulator.state import MAX_RANK
from microbench.kernels.sm90.tensor_maps import ALIGNMENT, MAX_BOX, SWIZZLES, TYPES, TensorMap


@dataclass(frozen=True, eq=False)
class TensorMapArgument:
    """A tensor map whose array has no address yet."""

    array: NDArray[Any]
    box: tuple[int, ...]
    swizzle: int

    def at(self, address: int) -> TensorMap:
        array = self.array
        # A copy only moves bits, so a type that TMA lacks is an unsigned integer of its size.
        element_type = array.dtype.name if array.dtype.name in TYPES else f"uint{8 * array.itemsize}"
        sizes = array.shape[::-1]
        strides = tuple(array.itemsize * int(count) for count in np.cumprod(sizes[:-1]))
        return TensorMap(address, element_type, sizes, strides, self.box[::-1], (1,) * array.ndim, self.swizzle)


def tensor_map(array: NDArray[Any], box: Sequence[int], swizzle: int = 0) -> TensorMapArgument:
    """Describe a NumPy array to TMA, for a `const __grid_constant__ CUtensorMap` parameter of a kernel in `explain`.

    It stands for what cuTensorMapEncodeTiled gives, with no interleave, element strides of 1, and zeros out of bounds.

    Args:
        array: The tensor, in C order, with one to five dimensions.
        box: The shape of one copy, in the array's order. The driver and the kernel's coordinates use the reverse.
        swizzle: The swizzle in shared memory, in bytes: 0, 32, 64 or 128.

    Raises:
        MicrobenchError: cuTensorMapEncodeTiled would refuse the array or the box.

    Example:
        a_map = microbench.tensor_map(np.zeros((4096, 4096), np.float16), (128, 64), swizzle=128)
        report = microbench.explain("gemm.cu", "gemm", (32, 32), 384, (c, a_map, b_map), shared_bytes=200_000)
    """
    is_plain = isinstance(array, np.ndarray) and array.dtype.isnative and not array.dtype.hasobject
    if not (is_plain and array.flags.c_contiguous and array.size and array.itemsize in TYPES.values()):
        raise MicrobenchError("A tensor map needs a NumPy array of numbers of 1 to 8 bytes, in C order and not empty.")
    if not 1 <= array.ndim <= MAX_RANK:
        raise MicrobenchError(f"A tensor map has 1 to {MAX_RANK} dimensions, not {array.ndim}. Reshape the array.")
    sizes = list(box) if isinstance(box, tuple | list) else [box]
    if len(sizes) != array.ndim or not all(isinstance(n, numbers.Integral) and 1 <= int(n) <= MAX_BOX for n in sizes):
        raise MicrobenchError(f"The box must be {array.ndim} whole numbers from 1 to {MAX_BOX}, not {box!r}.")
    if swizzle not in SWIZZLES:
        raise MicrobenchError(f"swizzle must be one of {SWIZZLES}, in bytes, not {swizzle!r}.")
    shape = tuple(np.array(sizes).tolist())
    box_row, array_row = shape[-1] * array.itemsize, array.shape[-1] * array.itemsize
    if box_row % ALIGNMENT or (array.ndim > 1 and array_row % ALIGNMENT):
        raise MicrobenchError(
            f"The rows of the array have {array_row} bytes, and those of the box {box_row}. Pad both to multiples of "
            f"{ALIGNMENT}."
        )
    if 0 < swizzle < box_row:
        raise MicrobenchError(f"The box's rows have {box_row} bytes. With this swizzle, use at most {swizzle}.")
    return TensorMapArgument(array, shape, int(swizzle))
