"""The arrays of the STREAM-style DRAM probes, and the timing and verification of a pass over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from microbench import Device, Gpu, MiB, MicrobenchError, RandomWords, Sample, Sampling, check, format_bytes

FACTOR = 3  # triad is a = b + FACTOR * c, on 32-bit integers so that it can be checked exactly
ARRAYS_MOVED = {"read": 1, "write": 1, "copy": 2, "triad": 3}
BYTES_COUNTED = {
    "read": "bytes read",
    "write": "bytes written",
    "copy": "bytes read plus bytes written",
    "triad": "two arrays read plus one written",
}
SAMPLING = Sampling(tolerance=0.002, min_samples=12, max_samples=24, interleave=True)
_MIN_L2_MULTIPLE = 16


def array_bytes(device: Device) -> int:
    """Return up to 40 times the size of L2, so that cache hits and a launch's ramp-up and tail are negligible."""
    return min(40 * device.l2_bytes, device.memory_bytes // 8) // MiB * MiB


@dataclass(frozen=True)
class StreamArrays:
    """The output array `a`, and the input arrays `b` and `c`."""

    a: Any
    b: RandomWords
    c: RandomWords

    @classmethod
    def allocate(cls, gpu: Gpu, size: int) -> "StreamArrays":
        """Return arrays of `size` bytes each, which all of a probe's points share."""
        min_size = _MIN_L2_MULTIPLE * gpu.device.l2_bytes
        if size < min_size or size % MiB:
            raise MicrobenchError(
                f"Arrays of {format_bytes(size)} cannot be used. To measure DRAM and not L2, array_bytes must be a "
                f"whole number of MiB, and at least {format_bytes(min_size)}."
            )
        words = size // 4
        return gpu.keep(
            size, lambda: cls(gpu.empty(words, np.uint32), gpu.random_words(words), gpu.random_words(words))
        )

    def measure(self, gpu: Gpu, operation: str, work: Callable[[], object]) -> Iterator[Sample]:
        """Yield a verified sample for each timed call of `work`, which must fill `a`.

        Poisoning `a` leaves L2 full of dirty lines. Writing those back makes up for the dirty lines that the pass
        itself leaves in L2.
        """
        expected = self.b.checksum + (FACTOR * self.c.checksum if operation == "triad" else 0)
        timer = gpu.timer(work)
        while True:
            gpu.poison(self.a)
            seconds = timer()
            check(gpu.checksum(self.a) == expected % 2**32, f"the {operation} left wrong words in its output")
            yield self.sample(operation, seconds)

    def sample(self, operation: str, seconds: float) -> Sample:
        return {"bandwidth_gbps": ARRAYS_MOVED[operation] * self.a.nbytes / seconds / 1e9, "time_us": seconds * 1e6}
