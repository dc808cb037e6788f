"""The emulator's copy of global memory. A page is fetched when a block first touches it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from microbench.core.units import MiB
from microbench.kernels.emulator import state as s
from microbench.kernels.memory import Bytes, GlobalMemory

MAX_BYTES = 512 * MiB
_MAX_PAGES = MAX_BYTES // s.PAGE_BYTES
_FIRST_PAGES = 256
_BYTE_BITS = np.array([1, 2, 4, 8], np.uint16)
_STORED = 15 << s.STORED_SHIFT
_WORDS_PER_LINE, _WORDS_PER_SECTOR = s.LINE_BYTES // 4, s.SECTOR_BYTES // 4


class StoredPage(NamedTuple):
    number: int
    content: Bytes
    stored: NDArray[np.bool_]  # for each byte
    updated: NDArray[np.bool_]  # those of them that an atomic changed


class Pages:
    """The arena, whose first `offset` words are not pages, and the tables that grow with it."""

    def __init__(self, source: GlobalMemory, offset: int) -> None:
        self.source = source
        self.offset = offset
        self.numbers: list[int] = []  # of the page in each slot
        self.arena = np.zeros(0, np.uint32)
        self.flags = np.zeros(0, np.uint16)
        self.lines: NDArray[Any] = np.zeros(0, s.LINE)
        self.touched = np.zeros(0, np.int32)
        self._grow(_FIRST_PAGES)

    @property
    def is_full(self) -> bool:
        return len(self.numbers) + s.LANES > _MAX_PAGES

    def fetch(self, number: int) -> None:
        slot = len(self.numbers)
        if slot * s.PAGE_WORDS == len(self.flags):
            self._grow(min(slot + max(slot // 2, _FIRST_PAGES), _MAX_PAGES))
        self.numbers.append(number)
        self._enter(number, slot)
        start, flags = number << s.PAGE_SHIFT, self._flags(slot)
        self._content(slot)[:] = self.source.page(number)
        for region in self.source.overlapping(start, start + s.PAGE_BYTES):
            first, last = max(region.start - start, 0), min(region.end - start, s.PAGE_BYTES)
            if last - first == s.PAGE_BYTES:
                flags[:] = _BYTE_BITS.sum()
            else:
                valid = (first <= np.arange(s.PAGE_BYTES)) & (np.arange(s.PAGE_BYTES) < last)
                flags |= valid.reshape(-1, 4) @ _BYTE_BITS
        if self.source.captured:
            flags[~self.source.captured(number).repeat(_WORDS_PER_SECTOR)] |= s.UNKNOWN_VALUE

    def address_of_lines(self, lines: NDArray[np.int32]) -> NDArray[np.int64]:
        slots, within = np.divmod(lines.astype(np.int64) * _WORDS_PER_LINE - self.offset, s.PAGE_WORDS)
        return np.asarray(self._number_of_slot[slots] * s.PAGE_BYTES + 4 * within)

    def stored_bytes(self, lines: NDArray[np.int32]) -> int:
        """Return how many bytes of these lines of the arena have been written."""
        flags = self.flags.reshape(-1, _WORDS_PER_LINE)[lines - self.offset // _WORDS_PER_LINE]
        return int(np.bitwise_count(flags & _STORED).sum())

    def stored(self) -> list[StoredPage]:
        """Return the pages that blocks have written to, in the order of their addresses."""
        pages = []
        for slot in self._slots_with(_STORED):
            flags = self._flags(slot)
            stored = (flags[:, None] >> s.STORED_SHIFT & _BYTE_BITS).ravel() > 0
            pages.append(StoredPage(self.numbers[slot], self._content(slot), stored, (flags & s.UPDATED).repeat(4) > 0))
        return pages

    def needed(self) -> Iterator[tuple[int, NDArray[np.bool_], Bytes]]:
        """Yield each page that blocks have read: its number, a mask of the sectors read, and its original content."""
        changed = set(self._slots_with(_STORED))
        for slot in self._slots_with(s.NEEDED):
            sectors = np.asarray((self._flags(slot) & s.NEEDED).reshape(-1, _WORDS_PER_SECTOR).any(axis=1))
            number = self.numbers[slot]
            yield number, sectors, self.source.page(number) if slot in changed else self._content(slot)

    def _slots_with(self, flag: int) -> list[int]:
        flags = self.flags[: len(self.numbers) * s.PAGE_WORDS].reshape(-1, s.PAGE_WORDS)
        slots = np.flatnonzero(np.bitwise_or.reduce(flags, axis=1) & flag).tolist()
        return sorted(slots, key=self.numbers.__getitem__)

    def _flags(self, slot: int) -> NDArray[np.uint16]:
        return self.flags[slot * s.PAGE_WORDS : (slot + 1) * s.PAGE_WORDS]

    def _content(self, slot: int) -> Bytes:
        return self.arena[self.offset + slot * s.PAGE_WORDS :][: s.PAGE_WORDS].view(np.uint8)

    def _enter(self, number: int, slot: int) -> None:
        last = len(self.table) - 1
        index = (number & s.WORD >> 1) * s.HASH_MULTIPLIER >> 12 & last  # as in accesses.slot_of
        while self.table[index, 0] != s.NO_PAGE:
            index = (index + 1) & last
        self.table[index] = number, slot
        self._number_of_slot[slot] = number

    def _grow(self, pages: int) -> None:
        words = self.offset + pages * s.PAGE_WORDS
        self.arena = _enlarged(self.arena, words)
        self.flags = _enlarged(self.flags, pages * s.PAGE_WORDS)
        self.lines = _enlarged(self.lines, words // _WORDS_PER_LINE)
        self.touched = _enlarged(self.touched, words // _WORDS_PER_LINE)
        self.table = np.full((2 << (pages - 1).bit_length(), 2), s.NO_PAGE, np.int64)
        self._number_of_slot = np.zeros(pages, np.int64)
        for slot, number in enumerate(self.numbers):
            self._enter(number, slot)


def _enlarged(array: NDArray[Any], size: int) -> NDArray[Any]:
    larger = np.zeros(size, array.dtype)
    larger[: len(array)] = array
    return larger
