"""A workload that the CPU and the GPU share, and the ways to place its data."""

import math
from dataclasses import dataclass
from numbers import Real

from microbench.core.choices import choice
from microbench.core.errors import MicrobenchError

PAGE_BYTES = 4096
SECTOR_BYTES = 32
STRATEGIES = {
    "pinned_copy": "Pinned, copied",
    "pageable_copy": "Pageable, copied",
    "host_mapped": "Host-mapped",
    "managed": "Managed, on demand",
    "managed_prefetch": "Managed, prefetched",
}
PATTERNS = ("sequential", "strided", "random", "sparse")


@dataclass(frozen=True)
class Workload:
    """An array starts on the host. The GPU takes a turn at it, and each handoff gives the other side a turn.

    In its turn the GPU makes `passes` over the touched pages, a kernel each. The CPU writes one word of each of them.
    """

    size_bytes: int
    passes: int = 1
    handoffs: int = 0
    writes: bool = True  # whether a pass rewrites what it reads
    pattern: str = "sequential"  # the first pages; evenly spaced ones; random ones; or 32 bytes of random ones
    share: float = 1.0  # of the array's 4 KiB pages that are touched
    flops_per_byte: float = 0  # FP32 operations in a pass, for each byte touched

    def __post_init__(self) -> None:
        for name, least in (("size_bytes", 1), ("passes", 1), ("handoffs", 0)):
            value = getattr(self, name)
            if not _finite(value) or value < least or value % 1:
                raise MicrobenchError(f"{name} must be a whole number from {least} up, not {value!r}.")
        if not _finite(self.share) or not 0 < self.share <= 1:
            raise MicrobenchError(f"share must be above 0 and at most 1, such as 0.25, not {self.share!r}.")
        if not _finite(self.flops_per_byte) or self.flops_per_byte < 0:
            raise MicrobenchError(f"flops_per_byte must be a number from 0 up, not {self.flops_per_byte!r}.")
        if self.writes not in (True, False):
            raise MicrobenchError(f"writes must be True or False, not {self.writes!r}.")
        object.__setattr__(self, "pattern", choice("pattern", self.pattern, PATTERNS))

    @property
    def pages(self) -> int:
        """How many are touched."""
        return max(1, round(self.share * self.size_bytes / PAGE_BYTES))

    @property
    def bytes_a_page(self) -> int:
        return SECTOR_BYTES if self.pattern == "sparse" else PAGE_BYTES

    @property
    def gpu_turns(self) -> int:
        return int(self.handoffs) // 2 + 1

    @property
    def cpu_turns(self) -> int:
        return (int(self.handoffs) + 1) // 2


def _finite(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
