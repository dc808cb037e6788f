"""The arrays that the DRAM probes stream over, and one verified, timed pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from microbench import Device, Gpu, MiB, MicrobenchError, RandomWords, Sample, Sampling, check, format_bytes

FACTOR = 3  # triad is a = b + FACTOR * c, on 32-bit words, so that it can be checked exactly
ARRAYS_MOVED = {"read": 1, "write": 1, "copy": 2, "triad": 3}
BYTES_COUNTED = {
    "read": "bytes read",
    "write": "bytes written",
    "copy": "bytes read plus bytes written",
    "triad": "two arrays read plus one written",
}
SAMPLING = Sampling(tolerance=0.002, min_samples=12, max_samples=24, interleave=True)
_LEAST_L2_MULTIPLE = 16


def array_bytes(device: Device) -> int:
    """Up to 40 times L2, so that neither the cache nor the start and tail of a launch count for much."""
    return min(40 * device.l2_bytes, device.memory_bytes // 8) // MiB * MiB


@dataclass(frozen=True)
class Streams:
    a: Any
    b: RandomWords
    c: RandomWords

    @classmethod
    def of(cls, gpu: Gpu, size: int) -> "Streams":
        least = _LEAST_L2_MULTIPLE * gpu.device.l2_bytes
        if size < least or size % MiB:
            raise MicrobenchError(
                f"Arrays of {format_bytes(size)} are refused. To measure DRAM and not L2, array_bytes must be a "
                f"whole number of MiB, and at least {format_bytes(least)}."
            )
        words = size // 4
        return gpu.keep(
            size, lambda: cls(gpu.empty(words, np.uint32), gpu.random_words(words), gpu.random_words(words))
        )

    def passes(self, gpu: Gpu, operation: str, work: Callable[[], object]) -> Iterator[Sample]:
        """Times `work`, which fills `a`. Poisoning leaves L2 dirty, so each pass also pays for lines that it leaves."""
        expected = self.b.checksum + (FACTOR * self.c.checksum if operation == "triad" else 0)
        timer = gpu.timer(work)
        while True:
            gpu.poison(self.a)
            seconds = timer()
            check(gpu.checksum(self.a) == expected % 2**32, f"the {operation} left wrong words in its output")
            yield self.sample(operation, seconds)

    def sample(self, operation: str, seconds: float) -> Sample:
        return {"bandwidth_gbps": ARRAYS_MOVED[operation] * self.a.nbytes / seconds / 1e9, "time_us": seconds * 1e6}
