"""The read ports of a sub-core's register banks, and the reuse cache in front of them."""

from collections import Counter, defaultdict

from microbench.core.assembly import Statement

_WINDOW = 3  # an instruction reads its sources within this many cycles, or waits until it can


class RegisterFile:
    def __init__(self, banks: int, reads_a_cycle: int, reuse: bool) -> None:
        self._banks, self._reads_a_cycle, self._reuse = banks, reads_a_cycle, reuse
        self._cached: dict[tuple[int, int], tuple[int, int] | None] = {}  # by bank and position: a warp's register
        self._taken: dict[int, Counter[int]] = defaultdict(Counter)  # by bank, the reads of each cycle

    def read(self, warp: int, statement: Statement, cycle: int) -> int:
        """Reserves the reads, and returns for how many cycles the instruction must wait to have them."""
        if not self._banks:
            return 0
        misses = self._misses(warp, statement)
        start = cycle
        while any(len(self._free(bank, start)) < len(positions) for bank, positions in misses.items()):
            start += 1
        for bank, positions in misses.items():
            # A source is read in the cycle of its own position if that is free, and else in the first that is.
            free = self._free(bank, start)
            own = [start + position for position in positions.values() if start + position in free]
            for at in own:
                free.remove(at)
            self._taken[bank].update([*own, *free[: len(positions) - len(own)]])
        return start - cycle

    def _misses(self, warp: int, statement: Statement) -> dict[int, dict[int, int]]:
        """By bank, each register that must be read, with its position. One that is named twice is read once."""
        misses: dict[int, dict[int, int]] = {}
        for source in statement.sources:
            for register in range(source.register, source.register + statement.form.width):
                entry = register % self._banks, source.position
                if self._cached.get(entry) != (warp, register):
                    misses.setdefault(entry[0], {})[register] = source.position
                self._cached[entry] = (warp, register) if source.reuse and self._reuse else None
        return misses

    def _free(self, bank: int, start: int) -> list[int]:
        taken = self._taken[bank]
        return [at for at in range(start, start + _WINDOW) for _ in range(self._reads_a_cycle - taken.get(at, 0))]
