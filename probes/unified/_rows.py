"""Gathers rows of a table into a contiguous array. The kernel is _rows.cu."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from microbench import Cuda, Gpu, MiB, MicrobenchError, Module, format_bytes, whole

from ._words import host_words

PACKED_BYTES = 4 * MiB
THREADS = 256
CODE = Cuda("_rows.cu").expect(pack=whole(LDG=2, STG=1, others=40))


def count_rows(row_bytes: int) -> int:
    if row_bytes < 4 or PACKED_BYTES % row_bytes:
        raise MicrobenchError(f"row_bytes must be a power of two from 4 up to {format_bytes(PACKED_BYTES)}.")
    return PACKED_BYTES // row_bytes


def packed_checksum(gpu: Gpu, table_bytes: int, starts: NDArray[np.int64]) -> int:
    """Return the checksum of the packed rows, from a CPU reference. `starts` are offsets in words."""
    rows = sliding_window_view(host_words(gpu, table_bytes), PACKED_BYTES // 4 // len(starts))
    return gpu.checksum(rows[starts].ravel())


def packer(
    gpu: Gpu, code: Module, packed: Any, table: Any, starts: NDArray[np.int64], rotate: bool = False
) -> Callable[[], None]:
    row_shift = (packed.size // len(starts)).bit_length() - 1
    arguments = packed, table, gpu.upload(starts.astype(np.uint32)), row_shift, int(rotate)
    return code.bind("pack", packed.size // THREADS, THREADS, *arguments)
