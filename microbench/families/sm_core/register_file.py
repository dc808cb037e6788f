"""The model of a sub-core's register file: the read ports of its banks, and the operand reuse cache."""

from microbench.families.sm_core.assembly import Statement

_READ_WINDOW = 3  # an instruction waits until it can read all its sources within this many cycles
_Slot = tuple[int, int]  # an entry of the reuse cache, which is identified by a bank and an operand position


class RegisterFile:
    def __init__(self, banks: int, reads_per_cycle: int, reuse: bool) -> None:
        self._banks, self._reads_per_cycle, self._reuse = banks, reads_per_cycle, reuse
        self._cached: dict[_Slot, tuple[int, int] | None] = {}  # the warp and the register
        self._free_at: dict[_Slot, int] = {}  # the cycle from which the slot can be filled again
        self._reads: dict[tuple[int, int], int] = {}  # by bank and cycle

    def read(self, warp: int, statement: Statement, issued: int, arrival: int) -> int:
        """Reserve the reads of an instruction that reaches the register file at `arrival`, and return its delay."""
        if not self._banks or not statement.reads:
            return 0
        slots = []
        misses: dict[int, tuple[int, int]] = {}  # by register: the cycle at which all its slots are free, and its bank
        for position, register, flagged in statement.reads:
            bank = register % self._banks
            slot = bank, position
            slots.append(slot)
            if self._cached.get(slot) != (warp, register):
                miss = self._free_at.get(slot, 0), bank
                misses[register] = max(miss, misses.get(register, miss))
            self._cached[slot] = (warp, register) if flagged and self._reuse else None
        end = arrival + _READ_WINDOW
        # Each read takes the first cycle in which its slots and a port of its bank are free.
        for free_at, bank in sorted(misses.values()):
            cycle = max(free_at, issued)
            while self._reads.setdefault((bank, cycle), 0) == self._reads_per_cycle:
                cycle += 1
            self._reads[bank, cycle] += 1
            end = max(end, cycle + 1)
        self._free_at |= dict.fromkeys(slots, end)
        return end - _READ_WINDOW - arrival
