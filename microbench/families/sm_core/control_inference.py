"""The control bits that a compiler would give to lines of SASS that have none. See docs/sm-core.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from pandas import DataFrame

from microbench.families.sm_core.assembly import MAX_STALL_WITHOUT_YIELD, SCOREBOARDS, Statement
from microbench.families.sm_core.parameters import QUEUED
from microbench.toolchain.control_bits import MAX_STALL


@dataclass(frozen=True)
class Latencies:
    """The least stall counts that give right results. The defaults describe a core that needs none."""

    pipes: Mapping[str, str] = field(default_factory=dict)  # by opcode
    by_pipes: Mapping[tuple[str, str], int] = field(default_factory=dict)  # the producer's, and the consumer's
    counter: int = 1  # from taking a scoreboard until a wait sees that
    depbar: int = 1

    @classmethod
    def from_samples(cls, samples: DataFrame, pipes: Mapping[str, str], counter: int, depbar: int) -> Self:
        """From the sweep of stall counts between each producer and consumer."""
        wrong = samples["stall"].where(samples["right_percent"] < 100, 0)
        longest_wrong = wrong.groupby([samples["producer"].map(pipes), samples["consumer"].map(pipes)]).max()
        by_pipes: dict[Any, int] = {pair: int(stall) + 1 for pair, stall in longest_wrong.items()}
        return cls(pipes, by_pipes, counter, depbar)

    def between(self, producer: str, consumer: str) -> int:
        """A pair that is not measured, such as a result that feeds an address, takes the producer's longest."""
        source, target = self.pipes.get(producer, ""), self.pipes.get(consumer, "")
        return self.by_pipes.get((source, target)) or max(
            (stall for (pipe, _), stall in self.by_pipes.items() if pipe == source), default=1
        )


class Scheduled(NamedTuple):
    statements: list[Statement]
    unguarded: list[int]  # the places of those that the given bits let read a register before it is written


def with_control_bits(statements: Sequence[Statement], latencies: Latencies) -> Scheduled:
    """Guards each dependence that has a line with no control bits at either end. No given field is changed."""
    scheduler = _Scheduler(latencies)
    for statement in statements:
        scheduler.add(statement)
    return Scheduled(scheduler.statements, sorted(scheduler.unguarded))


class _Scheduler:
    """Keeps the order of the instructions. Each method guards the last statement against an earlier one."""

    def __init__(self, latencies: Latencies) -> None:
        self._latencies = latencies
        self.statements: list[Statement] = []
        self.unguarded: set[int] = set()
        self._writers: dict[int, int] = {}  # by register, the place of the last
        self._queued_readers: dict[int, dict[str, int]] = {}  # by register, the last in each queue
        self._takers: list[list[int]] = [[] for _ in SCOREBOARDS]
        self._drained = [0 for _ in SCOREBOARDS]  # whatever took a scoreboard before this place has released it
        self._last_use = [-1 for _ in SCOREBOARDS]

    @property
    def _place(self) -> int:
        return len(self.statements) - 1

    def add(self, statement: Statement) -> None:
        self.statements.append(statement)
        if statement.until and not statement.given:
            self._set(self._place, stall=self._latencies.depbar)
        for counter in statement.control.wait:
            self._drained[counter] = self._last_use[counter] = self._place
        read = [source.register for source in statement.reads]
        for writer in self._writers_of(read):
            if not self._follow_write(writer, reads=True):
                self.unguarded.add(self._place)
        for writer in self._writers_of(statement.written):
            self._follow_write(writer, reads=False)
        for register in statement.written:
            for reader in self._queued_readers.pop(register, {}).values():
                self._wait_for(reader, "read")
        self._record(statement, read)

    def _writers_of(self, registers: Sequence[int]) -> list[int]:
        return sorted({self._writers[register] for register in registers if register in self._writers})

    def _record(self, statement: Statement, read: list[int]) -> None:
        self._writers |= dict.fromkeys(statement.written, self._place)
        for register in read if statement.form.variable else ():
            self._queued_readers.setdefault(register, {})[QUEUED[statement.opcode]] = self._place
        for counter in statement.control.counters:
            self._takers[counter].append(self._place)
            self._last_use[counter] = self._place
        if statement.until:
            counter, left = statement.until
            pending = [*self._takers[counter], self._place][-1 - left :]
            self._drained[counter] = max(self._drained[counter], pending[0])
            self._last_use[counter] = self._place

    def _follow_write(self, writer: int, *, reads: bool) -> bool:
        earlier, later = self.statements[writer], self.statements[-1]
        if earlier.form.variable:
            return self._wait_for(writer, "write")
        between = self._latencies.between
        if reads:
            return self._keep_distance(writer, between(earlier.opcode, later.opcode))
        # A second write need only land after the first, as a queued one always does.
        lead = between(earlier.opcode, earlier.opcode) - between(later.opcode, later.opcode)
        return later.form.variable or self._keep_distance(writer, lead + 1)

    def _may_infer(self, earlier: int) -> bool:
        return not (self.statements[earlier].given and self.statements[-1].given)

    def _keep_distance(self, earlier: int, cycles: int) -> bool:
        places = range(earlier, self._place)
        if len(places) >= cycles:
            return True
        # A stall count of 0 waits longer than any other.
        missing = cycles - sum(self.statements[place].control.stall or MAX_STALL for place in places)
        if missing <= 0:
            return True
        free = [place for place in places if "stall" not in self.statements[place].given]
        if not free or not self._may_infer(earlier):
            return False
        control = self.statements[free[-1]].control
        stall = control.stall + missing
        self._set(free[-1], stall=stall, yields=control.yields or stall > MAX_STALL_WITHOUT_YIELD)
        return True

    def _wait_for(self, earlier: int, event: str) -> bool:
        """`event` is the field that holds its scoreboard. Once it has written, it has read too."""
        control, later = self.statements[earlier].control, self.statements[-1]
        counters = (getattr(control, event), control.write)
        if any(counter is not None and earlier < self._drained[counter] for counter in counters):
            return True
        counter = getattr(control, event)
        if not self._may_infer(earlier) or (counter is not None and "wait" in later.given):
            return False
        if counter is None:
            counter = later.control.wait[0] if "wait" in later.given else self._vacant_counter(earlier)
            self._set(earlier, **{event: counter})
        self._set(self._place, wait=tuple(sorted({*later.control.wait, counter})))
        self._drained[counter] = self._last_use[counter] = self._place
        self._keep_distance(earlier, self._latencies.counter)
        return True

    def _vacant_counter(self, since: int) -> int:
        """With none vacant, sharing the one that was used last holds up the fewest earlier waits."""
        vacant = (counter for counter in SCOREBOARDS if self._last_use[counter] <= min(since, self._drained[counter]))
        return next(vacant, max(SCOREBOARDS, key=self._last_use.__getitem__))

    def _set(self, place: int, **fields: Any) -> None:
        statement = self.statements[place]
        self.statements[place] = replace(statement, control=replace(statement.control, **fields))
