"""The driver's copies, and work on several streams at once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_EITHER_WAY = 4  # cudaMemcpyDefault: the addresses tell the direction


def copier(target: Any, source: Any) -> Callable[[], None]:
    """A function that queues the copy on the current stream. A side with gaps between its rows makes it a 2D copy."""
    import cupy

    if target.nbytes != source.nbytes:
        raise ValueError(f"cannot copy {source.nbytes} bytes into {target.nbytes}")
    sides = (target, source)
    to, start = (side.ctypes.data if isinstance(side, np.ndarray) else side.data.ptr for side in sides)
    if all(side.flags.c_contiguous for side in sides):
        call, arguments = cupy.cuda.runtime.memcpyAsync, [to, start, source.nbytes]
    elif target.shape == source.shape and all(side.strides[1:] == (source.itemsize,) for side in sides):
        call, (rows, columns) = cupy.cuda.runtime.memcpy2DAsync, source.shape
        arguments = [to, target.strides[0], start, source.strides[0], columns * source.itemsize, rows]
    else:
        raise ValueError("a copy needs contiguous arrays, or two tables of one shape whose rows are contiguous")
    current_stream = cupy.cuda.get_current_stream

    def queue(_kept_alive: tuple[Any, ...] = sides) -> None:
        call(*arguments, _EITHER_WAY, current_stream().ptr)

    return queue


def at_once(main: Any, works: Sequence[Callable[[], object]]) -> Callable[[], None]:
    """A function that queues each work on a stream of its own. They start after `main`'s work, and it waits for all."""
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
