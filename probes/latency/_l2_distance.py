"""The distance from SMs to the homes of addresses in L2. See _l2_distance.cu."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from microbench import Cuda, Gpu, MiB, Module, Sample, check, timed

from ._one_sm import launch_on

CHAIN_LENGTH = 16
SECTOR_BYTES = 32


def visitor() -> Cuda:
    return Cuda("_l2_distance.cu", CHAIN_LENGTH=CHAIN_LENGTH).expect(time_atomics=timed({"ATOMG.ADD": CHAIN_LENGTH}))


def distances(gpu: Gpu, code: Module, sms: Sequence[int], offsets: NDArray[np.int64]) -> Iterator[Sample]:
    """Samples with a row for each SM and offset. Offsets count from a 2 MiB boundary, where a page starts."""
    sectors = gpu.empty(((int(offsets.max()) + 4 * MiB) // SECTOR_BYTES, 4), np.uint64)
    skipped = -sectors.data.ptr % (2 * MiB)
    addresses = (sectors.data.ptr + skipped + offsets).astype(np.uint64)
    gpu.write_strided(sectors, np.repeat(addresses[:, None], 4, axis=1), at=(skipped + offsets) // SECTOR_BYTES)
    visits = gpu.upload(addresses)
    took, ends = (gpu.empty((len(sms), len(offsets)), kind) for kind in (np.uint32, np.uint64))
    while True:
        gpu.poison(ends)
        for row, sm in enumerate(sms):
            launch_on(sm, gpu, code, "time_atomics", visits, len(offsets), 0, took[row], ends[row])
        check((ends.get() == addresses).all(), "an atomic returned the wrong value, or an SM was never reached")
        yield {
            "latency_cycles": took.get().ravel() / CHAIN_LENGTH,
            "sm": np.repeat(sms, len(offsets)),
            "offset_bytes": np.tile(offsets, len(sms)),
        }
