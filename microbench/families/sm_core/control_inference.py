"""Infer the control bits that a compiler would give to lines of SASS that have none. See docs/sm-core.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pandas import DataFrame

from microbench.families.sm_core.assembly import Statement
from microbench.families.sm_core.parameters import QUEUE_OF
from microbench.toolchain.control_bits import MAX_STALL, MAX_STALL_WITHOUT_YIELD, SCOREBOARDS


@dataclass(frozen=True)
class Latencies:
    """The minimum stall counts that give correct results. The defaults describe a core that needs no stalls."""

    pipes: Mapping[str, str] = field(default_factory=dict)  # by opcode
    by_pipes: Mapping[tuple[str, str], int] = field(default_factory=dict)  # by producer's pipe and consumer's pipe
    scoreboard: int = 1  # cycles from setting a scoreboard until a wait can see it
    depbar: int = 1

    @classmethod
    def from_samples(cls, samples: DataFrame, pipes: Mapping[str, str], scoreboard: int, depbar: int) -> Self:
        """Build the latencies from the sweep of stall counts between each producer and consumer."""
        wrong_stalls = samples["stall"].where(samples["right_percent"] < 100, 0)
        longest_wrong = wrong_stalls.groupby([samples["producer"].map(pipes), samples["consumer"].map(pipes)]).max()
        by_pipes: dict[Any, int] = {pair: int(stall) + 1 for pair, stall in longest_wrong.items()}
        return cls(pipes, by_pipes, scoreboard, depbar)

    def between(self, producer: str, consumer: str) -> int:
        """Return the minimum stall count between two opcodes.

        A pair that was not measured, such as a result that feeds an address, gets the producer's longest latency.
        """
        producer_pipe = self.pipes.get(producer, "")
        measured = self.by_pipes.get((producer_pipe, self.pipes.get(consumer, "")))
        stalls = (stall for (pipe, _), stall in self.by_pipes.items() if pipe == producer_pipe)
        return measured or max(stalls, default=1)


def with_control_bits(statements: Sequence[Statement], latencies: Latencies) -> tuple[list[Statement], list[int]]:
    """Guard each dependence that has a line without control bits at either end. Explicit fields are never changed.

    Returns the statements with their control bits, and the indices of those that are still unguarded, because explicit
    bits let them read a register before it is written.
    """
    resolver = _HazardResolver(latencies)
    for statement in statements:
        resolver.add(statement)
    return resolver.statements, sorted(resolver.unguarded)


class _HazardResolver:
    """Adds stall counts and scoreboards in one pass, without reordering.

    Each `_guard` method protects the last statement from an earlier one, and returns whether it succeeded.
    """

    def __init__(self, latencies: Latencies) -> None:
        self._latencies = latencies
        self.statements: list[Statement] = []
        self.unguarded: set[int] = set()
        self._last = -1  # the index of the statement that is being added
        self._last_writer: dict[int, int] = {}  # by register
        self._last_queued_reader: dict[int, dict[str, int]] = {}  # by register and queue
        # These are by scoreboard. Every setter before the index in `_drained_at` has released the scoreboard.
        self._setters: list[list[int]] = [[] for _ in SCOREBOARDS]
        self._drained_at = [0 for _ in SCOREBOARDS]
        self._last_use = [-1 for _ in SCOREBOARDS]

    def add(self, statement: Statement) -> None:
        self.statements.append(statement)
        self._last += 1
        if statement.depbar and not statement.explicit:
            self._set_control(self._last, stall=self._latencies.depbar)
        for scoreboard in statement.control.wait:
            self._drained_at[scoreboard] = self._last_use[scoreboard] = self._last
        read_registers = [source.register for source in statement.reads]
        for writer in self._writers_of(read_registers):
            if not self._guard_after_write(writer, reads=True):
                self.unguarded.add(self._last)
        for writer in self._writers_of(statement.written):
            self._guard_after_write(writer, reads=False)
        for register in statement.written:
            for reader in self._last_queued_reader.pop(register, {}).values():
                self._guard_with_scoreboard(reader, "read")
        self._record(statement, read_registers)

    def _writers_of(self, registers: Sequence[int]) -> list[int]:
        return sorted({self._last_writer[register] for register in registers if register in self._last_writer})

    def _record(self, statement: Statement, read_registers: list[int]) -> None:
        self._last_writer |= dict.fromkeys(statement.written, self._last)
        if statement.form.variable_latency:
            for register in read_registers:
                self._last_queued_reader.setdefault(register, {})[QUEUE_OF[statement.opcode]] = self._last
        for scoreboard in statement.control.counters:
            self._setters[scoreboard].append(self._last)
            self._last_use[scoreboard] = self._last
        if statement.depbar:
            scoreboard, count = statement.depbar
            pending = [*self._setters[scoreboard], self._last][-1 - count :]
            self._drained_at[scoreboard] = max(self._drained_at[scoreboard], pending[0])
            self._last_use[scoreboard] = self._last

    def _guard_after_write(self, writer: int, *, reads: bool) -> bool:
        """Guard a read-after-write hazard if `reads` is true, and otherwise a write-after-write hazard."""
        earlier, later = self.statements[writer], self.statements[-1]
        if earlier.form.variable_latency:
            return self._guard_with_scoreboard(writer, "write")
        between = self._latencies.between
        if reads:
            return self._guard_with_stall(writer, between(earlier.opcode, later.opcode))
        # The second write only has to complete after the first, which a variable-latency write always does.
        extra_latency = between(earlier.opcode, earlier.opcode) - between(later.opcode, later.opcode)
        return later.form.variable_latency or self._guard_with_stall(writer, extra_latency + 1)

    def _may_infer(self, earlier: int) -> bool:
        return not (self.statements[earlier].explicit and self.statements[-1].explicit)

    def _guard_with_stall(self, earlier: int, cycles: int) -> bool:
        indices = range(earlier, self._last)
        if len(indices) >= cycles:
            return True
        # A stall count of 0 waits longer than any other.
        missing = cycles - sum(self.statements[index].control.stall or MAX_STALL for index in indices)
        if missing <= 0:
            return True
        adjustable = [index for index in indices if "stall" not in self.statements[index].explicit]
        if not adjustable or not self._may_infer(earlier):
            return False
        control = self.statements[adjustable[-1]].control
        stall = control.stall + missing
        self._set_control(adjustable[-1], stall=stall, yields=control.yields or stall > MAX_STALL_WITHOUT_YIELD)
        return True

    def _guard_with_scoreboard(self, earlier: int, access: str) -> bool:
        """Wait for an earlier instruction's "read" or "write". One that has written its result has also read."""
        control, later = self.statements[earlier].control, self.statements[-1]
        scoreboard = getattr(control, access)
        if any(held is not None and earlier < self._drained_at[held] for held in (scoreboard, control.write)):
            return True
        if not self._may_infer(earlier) or (scoreboard is not None and "wait" in later.explicit):
            return False
        if scoreboard is None:
            scoreboard = later.control.wait[0] if "wait" in later.explicit else self._free_scoreboard(earlier)
            self._set_control(earlier, **{access: scoreboard})
        self._set_control(self._last, wait=tuple(sorted({*later.control.wait, scoreboard})))
        self._drained_at[scoreboard] = self._last_use[scoreboard] = self._last
        self._guard_with_stall(earlier, self._latencies.scoreboard)
        return True

    def _free_scoreboard(self, since: int) -> int:
        for scoreboard in SCOREBOARDS:
            if self._last_use[scoreboard] <= min(since, self._drained_at[scoreboard]):
                return scoreboard
        # None is free. Sharing the most recently used one delays the fewest earlier waits.
        return max(SCOREBOARDS, key=self._last_use.__getitem__)

    def _set_control(self, index: int, **fields: Any) -> None:
        statement = self.statements[index]
        self.statements[index] = replace(statement, control=replace(statement.control, **fields))
