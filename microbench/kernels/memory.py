"""Global memory as a kernel finds it: the arrays that it may access, each of which is read only when it is touched."""

import bisect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from microbench.kernels.emulator.state import PAGE_BYTES

Bytes = NDArray[np.uint8]
# Where arrays with no real address are put. They are far apart, so that no stray index reaches from one into another.
FIRST_ARGUMENT, FIRST_VARIABLE, SPACING = 0x1000 << 40, 0x2000 << 40, 1 << 40


@dataclass(frozen=True)
class Region:
    """An array or an allocation. `read` takes an address and a size."""

    start: int
    end: int
    name: str
    read: Callable[[int, int], Bytes] = field(compare=False, repr=False)

    @classmethod
    def holding(cls, start: int, data: bytes | bytearray, name: str) -> "Region":
        return cls.joining([(start, np.frombuffer(data, np.uint8))], name)

    @classmethod
    def joining(cls, pieces: Sequence[tuple[int, Bytes]], name: str) -> "Region":
        """Return the region of arrays that overlap, given with their addresses. It does not copy them."""

        def read(address: int, size: int) -> Bytes:
            content = np.zeros(size, np.uint8)
            for start, data in pieces:
                part = data[max(address - start, 0) : max(address + size - start, 0)]
                content[max(start - address, 0) :][: len(part)] = part
            return content

        return cls(min(start for start, _ in pieces), max(start + len(data) for start, data in pieces), name, read)


class GlobalMemory:
    """Regions that do not overlap.

    Args:
        regions: Those that are known in advance.
        discover: Returns the regions that overlap a range of addresses, for memory on a card.
        captured: For a saved capture, returns a mask of the sectors of a page whose content it holds.
    """

    def __init__(
        self,
        regions: Iterable[Region] = (),
        discover: Callable[[int, int], Iterable[Region]] | None = None,
        captured: Callable[[int], NDArray[np.bool_]] | None = None,
    ) -> None:
        self.regions: list[Region] = []
        self.captured = captured
        self._starts: list[int] = []
        self._discover = discover
        for region in regions:
            self.add(region)

    def add(self, region: Region) -> None:
        index = bisect.bisect_left(self._starts, region.start)
        if region.end > region.start and self._starts[index : index + 1] != [region.start]:
            self._starts.insert(index, region.start)
            self.regions.insert(index, region)

    def overlapping(self, start: int, end: int) -> list[Region]:
        found = self._known(start, end)
        if self._discover and not (found and found[0].start <= start and end <= found[0].end):
            for region in self._discover(start, end):
                self.add(region)
            return self._known(start, end)
        return found

    def page(self, number: int) -> Bytes:
        """Return the present content of a page, with zeros outside the regions."""
        start, content = number * PAGE_BYTES, np.zeros(PAGE_BYTES, np.uint8)
        for region in self.overlapping(start, start + PAGE_BYTES):
            first, last = max(region.start, start), min(region.end, start + PAGE_BYTES)
            content[first - start : last - start] = region.read(first, last - first)
        return content

    def nearest(self, address: int) -> Region | None:
        """Return the known region that holds an address, or else the closest one."""
        return min(self.regions, key=lambda r: max(r.start - address, address - r.end + 1, 0), default=None)

    def _known(self, start: int, end: int) -> list[Region]:
        first = max(0, bisect.bisect_right(self._starts, start) - 1)
        return [region for region in self.regions[first : bisect.bisect_left(self._starts, end)] if region.end > start]
