"""A workload whose data the CPU and the GPU share, and the strategies for placing that data."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple

from microbench.core.choices import choice
from microbench.core.errors import MicrobenchError

PAGE_BYTES = 4096
SECTOR_BYTES = 32
PATTERNS = ("sequential", "strided", "random", "sparse")


class Strategy(NamedTuple):
    title: str
    memory: Literal["pinned", "pageable", "managed", "device"]  # where the data starts
    transfer: Literal["copy", "prefetch", "page_fault", "none"]  # how it moves between the CPU and the GPU
    blocks: bool = False  # the call that sends the array returns only after the transfer

    @property
    def is_explicit(self) -> bool:
        """Whether a call moves the whole array to the GPU, and another brings it back for the CPU."""
        return self.transfer in ("copy", "prefetch")


STRATEGIES = {
    "pinned_copy": Strategy("Pinned, copied", "pinned", "copy"),
    "pageable_copy": Strategy("Pageable, copied", "pageable", "copy", blocks=True),
    "host_mapped": Strategy("Zero-copy (mapped)", "pinned", "none"),
    "managed": Strategy("Managed, on demand", "managed", "page_fault"),
    "managed_prefetch": Strategy("Managed, prefetched", "managed", "prefetch", blocks=True),
}
STRATEGY_TITLES = {name: strategy.title for name, strategy in STRATEGIES.items()}


@dataclass(frozen=True)
class Workload:
    """An array that starts on the host, and that the GPU and the CPU use in alternating phases, the GPU first.

    In a GPU phase, each pass is one kernel over the touched pages. In a CPU phase, the CPU writes one word per page.

    Args:
        size_bytes: The size of the array.
        passes: The kernels per GPU phase.
        handoffs: The phase changes. With 1, a CPU phase follows; with 2, a second GPU phase follows that.
        writes: Whether a pass rewrites what it reads.
        pattern: Which pages are touched: "sequential" for the first ones, "strided" for evenly spaced ones, "random",
            or "sparse" for only 32 bytes of each random page.
        share: The fraction of the array's 4 KiB pages that are touched.
        flops_per_byte: The FP32 operations per touched byte in each pass.

    Example:
        >>> work = microbench.models.Workload(64 * MiB, passes=20, handoffs=1, pattern="random", share=0.25)
    """

    size_bytes: int
    passes: int = 1
    handoffs: int = 0
    writes: bool = True
    pattern: str = "sequential"
    share: float = 1.0
    flops_per_byte: float = 0

    def __post_init__(self) -> None:
        for name, minimum in (("size_bytes", 1), ("passes", 1), ("handoffs", 0)):
            value = getattr(self, name)
            if not _is_finite_number(value) or value < minimum or value % 1:
                raise MicrobenchError(f"{name} must be a whole number from {minimum} up, not {value!r}.")
        if not _is_finite_number(self.share) or not 0 < self.share <= 1:
            raise MicrobenchError(f"share must be above 0 and at most 1, such as 0.25, not {self.share!r}.")
        if not _is_finite_number(self.flops_per_byte) or self.flops_per_byte < 0:
            raise MicrobenchError(f"flops_per_byte must be a number from 0 up, not {self.flops_per_byte!r}.")
        if self.writes not in (True, False):
            raise MicrobenchError(f"writes must be True or False, not {self.writes!r}.")
        object.__setattr__(self, "pattern", choice("pattern", self.pattern, PATTERNS))

    @property
    def touched_pages(self) -> int:
        return max(1, round(self.share * self.size_bytes / PAGE_BYTES))

    @property
    def bytes_per_page(self) -> int:
        return SECTOR_BYTES if self.pattern == "sparse" else PAGE_BYTES

    @property
    def gpu_phases(self) -> int:
        return int(self.handoffs) // 2 + 1

    @property
    def cpu_phases(self) -> int:
        return (int(self.handoffs) + 1) // 2


def _is_finite_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
