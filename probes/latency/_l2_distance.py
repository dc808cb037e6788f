"""Measures the latency from SMs to the home of addresses in L2. The kernel is _l2_distance.cu.

A line's home is the place in L2 that its address maps to. Other partitions hold at most a copy.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from microbench import Cuda, Gpu, MiB, Module, Sample, check, timed

from ._one_sm import launch_on

CHAIN_LENGTH = 16  # dependent atomics per address
SECTOR_BYTES = 32
PAGE_BYTES = 2 * MiB


def l2_distance_code() -> Cuda:
    return Cuda("_l2_distance.cu", CHAIN_LENGTH=CHAIN_LENGTH).expect(time_atomics=timed({"ATOMG.ADD": CHAIN_LENGTH}))


def measure_l2_distances(gpu: Gpu, code: Module, sms: Sequence[int], offsets: NDArray[np.int64]) -> Iterator[Sample]:
    """Yield samples with one row per SM and offset. Offsets are in bytes from the start of a 2 MiB page."""
    sectors = gpu.empty(((int(offsets.max()) + 2 * PAGE_BYTES) // SECTOR_BYTES, 4), np.uint64)
    padding = -sectors.data.ptr % PAGE_BYTES
    addresses = (sectors.data.ptr + padding + offsets).astype(np.uint64)
    gpu.write_strided(sectors, np.repeat(addresses[:, None], 4, axis=1), at=(padding + offsets) // SECTOR_BYTES)
    device_addresses = gpu.upload(addresses)
    latencies = gpu.empty((len(sms), len(offsets)), np.uint32)
    ends = gpu.empty((len(sms), len(offsets)), np.uint64)
    while True:
        gpu.poison(ends)
        for row, sm in enumerate(sms):
            launch_on(sm, gpu, code, "time_atomics", device_addresses, len(offsets), 0, latencies[row], ends[row])
        check((ends.get() == addresses).all(), "an atomic returned the wrong value, or no block ran on a chosen SM")
        yield {
            "latency_cycles": latencies.get().ravel() / CHAIN_LENGTH,
            "sm": np.repeat(sms, len(offsets)),
            "offset_bytes": np.tile(offsets, len(sms)),
        }
