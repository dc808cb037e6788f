"""The read ports of a sub-core's register banks, and the operand entries that they fill, which are the reuse cache."""

from microbench.families.sm_core.assembly import Statement

_WINDOW = 3  # an instruction reads its sources within this many cycles, or waits until it can
ProbeFile = tuple[int, int]  # a bank and an operand position


class RegisterFile:
    def __init__(self, banks: int, reads_a_cycle: int, reuse: bool) -> None:
        self._banks, self._reads_a_cycle, self._reuse = banks, reads_a_cycle, reuse
        self._kept: dict[ProbeFile, tuple[int, int] | None] = {}  # a warp's register
        self._vacant: dict[ProbeFile, int] = {}  # the cycle from which the entry can be filled again
        self._reads: dict[tuple[int, int], int] = {}  # by bank and cycle

    def read(self, warp: int, statement: Statement, issued: int, cycle: int) -> int:
        """Reserves the reads of an instruction whose turn comes at `cycle`, and returns how long it must wait."""
        if not self._banks or not statement.reads:
            return 0
        used: list[ProbeFile] = []
        misses: dict[int, tuple[int, int]] = {}  # for each register, when all its entries are vacant, and its bank
        for position, register, flagged in statement.reads:
            used.append(entry := (register % self._banks, position))
            if self._kept.get(entry) != (warp, register):
                miss = self._vacant.get(entry, 0), entry[0]
                misses[register] = max(miss, misses[register]) if register in misses else miss
            self._kept[entry] = (warp, register) if flagged and self._reuse else None
        end = cycle + _WINDOW
        # Each read takes the first cycle that has its entries vacant and a port of its bank free.
        for vacant, bank in sorted(misses.values()):
            at = vacant if vacant > issued else issued
            while (taken := self._reads.get((bank, at), 0)) == self._reads_a_cycle:
                at += 1
            self._reads[bank, at] = taken + 1
            if at >= end:
                end = at + 1
        for entry in used:
            self._vacant[entry] = end
        return end - _WINDOW - cycle
