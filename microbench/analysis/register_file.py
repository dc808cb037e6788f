"""The read ports of a sub-core's register banks, and the operand entries that they fill, which are the reuse cache."""

from microbench.core.assembly import Statement

_WINDOW = 3  # an instruction reads its sources within this many cycles, or waits until it can
Entry = tuple[int, int]  # a bank and an operand position


class RegisterFile:
    def __init__(self, banks: int, reads_a_cycle: int, reuse: bool) -> None:
        self._banks, self._reads_a_cycle, self._reuse = banks, reads_a_cycle, reuse
        self._kept: dict[Entry, tuple[int, int] | None] = {}  # a warp's register
        self._vacant: dict[Entry, int] = {}  # the cycle from which the entry can be filled again
        self._reads: dict[tuple[int, int], int] = {}  # by bank and cycle

    def read(self, warp: int, statement: Statement, issued: int, cycle: int) -> int:
        """Reserves the reads of an instruction whose turn comes at `cycle`, and returns how long it must wait."""
        if not self._banks or not statement.reads:
            return 0
        used: list[Entry] = []
        misses: dict[int, list[Entry]] = {}
        for position, register, flagged in statement.reads:
            used.append(entry := (register % self._banks, position))
            if self._kept.get(entry) != (warp, register):
                misses.setdefault(register, []).append(entry)  # one read fills all of a register's entries
            self._kept[entry] = (warp, register) if flagged and self._reuse else None
        wanted = sorted((max(self._vacant.get(entry, 0) for entry in own), own[0][0]) for own in misses.values())
        start = cycle
        while (reads := self._placed(wanted, issued, start + _WINDOW)) is None:
            start += 1
        for read in reads:
            self._reads[read] = self._reads.get(read, 0) + 1
        self._vacant.update(dict.fromkeys(used, start + _WINDOW))
        return start - cycle

    def _placed(self, wanted: list[tuple[int, int]], first: int, end: int) -> list[tuple[int, int]] | None:
        """Each read in the first cycle that has its entry vacant and a port of its bank free."""
        reads: list[tuple[int, int]] = []
        for vacant, bank in wanted:
            for at in range(max(first, vacant), end):
                if self._reads.get((bank, at), 0) + reads.count((bank, at)) < self._reads_a_cycle:
                    reads.append((bank, at))
                    break
            else:
                return None
        return reads
