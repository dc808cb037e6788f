"""Simulate when each instruction of a straight-line sequence issues, on one or more warps. See docs/sm-core.md."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from microbench.families.sm_core.assembly import Statement
from microbench.families.sm_core.issue_policies import GREEDY_POLICIES, EligibleWarp, least_advanced, preferred_warps
from microbench.families.sm_core.parameters import PIPES, QUEUE_OF, Parameters, QueueTiming
from microbench.families.sm_core.register_file import RegisterFile

TieBreaker = Callable[[Sequence[EligibleWarp]], EligibleWarp]
_FREEZE_LAG = 2  # a bank conflict freezes the sub-core this much later, so the next instruction still issues
_INSTANT = QueueTiming(0, 0, 0, 0)


class Waits(NamedTuple):
    """The cycles that a warp waited between its previous instruction and this one, by cause."""

    stall_count: int
    yielding: int
    bank_conflict: int = 0
    dependence_counter: int = 0  # a scoreboard
    other_warps: int = 0
    pipe: int = 0
    queue: int = 0


class Issue(NamedTuple):
    warp: int
    instruction: int  # the index in the sequence
    cycle: int
    waits: Waits
    conflict: int  # the cycles for which this instruction's bank conflicts will freeze the sub-core


def simulate(
    core: Parameters, statements: Sequence[Statement], starts: Mapping[int, int], break_tie: TieBreaker = least_advanced
) -> list[Issue]:
    """Run all the statements on each warp, and return every issue.

    `starts` maps each warp's index in the block to its first cycle. `break_tie` decides the policy's ties.
    """
    issues: list[Issue] = []
    active = sorted({warp % core.sub_cores for warp in starts})
    core = core.with_active(len(active))
    # Warps that have a sub-core to themselves differ only in their start relative to FP64's issue cycles.
    lone_runs: dict[int, list[Issue]] = {}
    for sub_core in active:
        warps = {warp: start for warp, start in sorted(starts.items()) if warp % core.sub_cores == sub_core}
        if len(warps) > 1 or min(warps.values()) < 0:
            issues += _SubCore(core, statements, warps, break_tie).run()
            continue
        warp, start = warps.popitem()
        phase = start % core.fp64_step
        if phase not in lone_runs:
            lone_runs[phase] = _SubCore(core, statements, {0: phase}, break_tie).run()
        issues += [issue._replace(warp=warp, cycle=issue.cycle + start - phase) for issue in lone_runs[phase]]
    return issues


@dataclass(eq=False, slots=True)
class _Warp:
    index: int
    stall_ends: int  # the cycle at which its stall count and yield flag let it issue again
    last_issue: int
    progress: int = 0  # the index of its next instruction
    yielded: bool = True
    # These are the parts of its current wait that are already known.
    stall_cycles: int = 0
    yield_cycles: int = 0
    frozen_cycles: int = 0
    scoreboards_clear: int = 0  # the cycle at which the scoreboards let its next instruction issue
    releases: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))  # sorted cycles, by scoreboard

    def wait_for_scoreboards(self, statement: Statement) -> None:
        targets = [(scoreboard, 0) for scoreboard in statement.control.wait]  # each with the count to fall to
        self.scoreboards_clear = 0
        for scoreboard, count in [*targets, statement.depbar] if statement.depbar else targets:
            if len(self.releases[scoreboard]) > count:
                self.scoreboards_clear = max(self.scoreboards_clear, self.releases[scoreboard][-1 - count])


class _SubCore:
    """One SM sub-partition: a warp scheduler with its register file, execution units and queues."""

    def __init__(
        self, core: Parameters, statements: Sequence[Statement], starts: Mapping[int, int], break_tie: TieBreaker
    ) -> None:
        self._core, self._statements, self._break_tie = core, statements, break_tie
        self._warps = [_Warp(warp, start, start - 1) for warp, start in starts.items() if statements]
        self._registers = RegisterFile(core.banks, core.bank_reads, core.reuse)
        self._unit_free_at: dict[str, int] = defaultdict(int)
        self._queue_free_at: dict[str, int] = defaultdict(int)
        self._backed_up: dict[str, bool] = {}  # whether each queue's last instruction had to wait
        self._freezes: list[tuple[int, int]] = []  # the first cycle and the length of each pending bank conflict
        self._issue_cycles: list[int] = []
        self._last_warp: _Warp | None = None
        self._now = 0

    def run(self) -> list[Issue]:
        issues = []
        while self._warps:
            earliest = {warp: self._earliest_issue(warp) for warp in self._warps}
            cycle = min(earliest.values())
            if self._freezes and self._freezes[0][0] <= cycle:
                self._freeze(*self._freezes.pop(0))
                continue
            eligible = [warp for warp in self._warps if earliest[warp] == cycle]
            selected = eligible[0] if len(eligible) == 1 else self._select(eligible, cycle)
            issues.append(self._issue(selected, cycle))
        return issues

    def _earliest_issue(self, warp: _Warp) -> int:
        opcode = self._statements[warp.progress].opcode
        cycle = max(self._now, warp.stall_ends, warp.scoreboards_clear)
        if pipe := self._core.pipes.get(opcode):
            cycle = max(cycle, min(map(self._units_free_at, PIPES[pipe])))
            return cycle + -cycle % self._core.fp64_step if pipe == "FP64" else cycle
        if (queue := QUEUE_OF.get(opcode)) and self._backed_up.get(queue):
            return max(cycle, self._queue_free_at[queue] - self._core.queues[opcode].lead)
        return cycle

    def _units_free_at(self, units: tuple[str, ...]) -> int:
        return max(map(self._unit_free_at.__getitem__, units))

    def _select(self, eligible: list[_Warp], cycle: int) -> _Warp:
        last = self._last_warp
        running = last if last in eligible and not last.yielded and cycle == self._now else None
        if running and self._core.policy in GREEDY_POLICIES:  # a shortcut for the common case
            return running
        last_index = last.index if last else -1
        candidates = {
            EligibleWarp(warp.index, warp.progress, warp.yielded, warp is not running, warp.index <= last_index): warp
            for warp in eligible
        }
        tied = preferred_warps(self._core.policy, list(candidates))
        return candidates[tied[0] if len(tied) == 1 else self._break_tie(tied)]

    def _freeze(self, begin: int, length: int) -> None:
        """Apply a bank conflict. While it lasts, nothing issues and no stall count runs down."""
        for warp in self._warps:
            if warp.progress:
                warp.frozen_cycles += length
                if warp.stall_ends >= begin:
                    warp.stall_ends += length
        for unit, free_at in self._unit_free_at.items():
            if free_at > begin:
                self._unit_free_at[unit] += length
        self._now = max(self._now, begin + length)

    def _issue(self, warp: _Warp, cycle: int) -> Issue:
        statement = self._statements[warp.progress]
        waits = self._attribute_waits(warp, statement, cycle)
        issue = Issue(warp.index, warp.progress, cycle, waits, self._occupy(warp, statement, cycle))
        stall = statement.control.stall or self._core.zero_stall_cycles
        warp.yielded = statement.control.yields
        warp.stall_cycles = stall - 1
        warp.yield_cycles = max(0, self._core.yield_cycles - warp.stall_cycles) if warp.yielded else 0
        warp.frozen_cycles = 0
        warp.stall_ends = cycle + stall + warp.yield_cycles
        warp.last_issue = cycle
        warp.progress += 1
        if warp.progress == len(self._statements):
            self._warps.remove(warp)
        else:
            warp.wait_for_scoreboards(self._statements[warp.progress])
        self._last_warp = warp
        self._now = cycle + 1
        self._issue_cycles.append(cycle)
        return issue

    def _occupy(self, warp: _Warp, statement: Statement, cycle: int) -> int:
        """Reserve an instruction's execution units, queue and register reads, and return its bank conflict's cycles."""
        if pipe := self._core.pipes.get(statement.opcode):
            units = next(units for units in PIPES[pipe] if self._units_free_at(units) <= cycle)
            self._unit_free_at |= dict.fromkeys(units, cycle + self._core.pipe_cycles)
        arrival = cycle + sum(length for _, length in self._freezes)
        if queue := QUEUE_OF.get(statement.opcode):
            timing = self._core.queues.get(statement.opcode, _INSTANT)
            start = max(arrival, self._queue_free_at[queue])
            self._queue_free_at[queue] = start + timing.interval
            self._backed_up[queue] = start > arrival
            for scoreboard, delay in (statement.control.read, timing.source), (statement.control.write, timing.result):
                if scoreboard is not None:
                    bisect.insort(warp.releases[scoreboard], start + delay)
        if conflict := self._registers.read(warp.index, statement, cycle, arrival):
            self._freezes.append((arrival + _FREEZE_LAG, conflict))
        return conflict

    def _attribute_waits(self, warp: _Warp, statement: Statement, cycle: int) -> Waits:
        unexplained = cycle - warp.last_issue - 1 - warp.stall_cycles - warp.yield_cycles
        if not unexplained:
            return Waits(warp.stall_cycles, warp.yield_cycles)
        ready = max(warp.stall_ends, warp.scoreboards_clear)
        scoreboard = min(unexplained, ready - warp.stall_ends)
        frozen = min(unexplained - scoreboard, warp.frozen_cycles)
        unexplained -= scoreboard + frozen
        other_warps = min(unexplained, len(self._issue_cycles) - bisect.bisect_left(self._issue_cycles, ready))
        remainder = {"queue" if statement.opcode in QUEUE_OF else "pipe": unexplained - other_warps}
        return Waits(warp.stall_cycles, warp.yield_cycles, frozen, scoreboard, other_warps, **remainder)
