"""Copies by the driver, and work on concurrent streams."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_MEMCPY_DEFAULT = 4  # the driver infers the direction from the addresses


def copier(target: Any, source: Any) -> Callable[[], None]:
    """Prepare a copy, and return a function that queues it on the current stream.

    Args:
        target: A device or NumPy array. If either array has gaps between its rows, the copy is a 2D copy.
        source: A device or NumPy array of the same size.
    """
    import cupy

    if target.nbytes != source.nbytes:
        raise ValueError(f"cannot copy {source.nbytes} bytes into {target.nbytes}")
    arrays = (target, source)
    dst, src = (array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr for array in arrays)
    if all(array.flags.c_contiguous for array in arrays):
        call, arguments = cupy.cuda.runtime.memcpyAsync, [dst, src, source.nbytes]
    elif target.shape == source.shape and all(array.strides[1:] == (source.itemsize,) for array in arrays):
        call = cupy.cuda.runtime.memcpy2DAsync
        rows, columns = source.shape
        arguments = [dst, target.strides[0], src, source.strides[0], columns * source.itemsize, rows]
    else:
        raise ValueError("a copy needs contiguous arrays, or two 2D arrays of the same shape whose rows are contiguous")
    current_stream = cupy.cuda.get_current_stream

    def queue(_kept_alive: tuple[Any, ...] = arrays) -> None:
        call(*arguments, _MEMCPY_DEFAULT, current_stream().ptr)

    return queue


def at_once(main: Any, works: Sequence[Callable[[], object]]) -> Callable[[], None]:
    """Return a function that forks from `main`, queues each work on a separate stream, and joins them again."""
    import cupy

    fork = cupy.cuda.Event(disable_timing=True)
    sides = [(cupy.cuda.Stream(non_blocking=True), cupy.cuda.Event(disable_timing=True)) for _ in works[1:]]

    def queue() -> None:
        fork.record(main)
        works[0]()
        for work, (stream, join) in zip(works[1:], sides, strict=True):
            stream.wait_event(fork)
            stream.use()
            try:
                work()
            finally:
                main.use()
            join.record(stream)
            main.wait_event(join)

    return queue
