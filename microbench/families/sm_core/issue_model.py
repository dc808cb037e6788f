"""When each instruction of a straight-line sequence issues, on one warp or several. See docs/sm-core.md."""

import bisect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from microbench.core.choices import choice
from microbench.families.sm_core.assembly import SCOREBOARDS, Statement
from microbench.families.sm_core.issue_policies import POLICIES as POLICIES
from microbench.families.sm_core.issue_policies import Contender as Contender
from microbench.families.sm_core.issue_policies import is_greedy, least_advanced, permitted
from microbench.families.sm_core.parameters import FIXED_LATENCY as FIXED_LATENCY
from microbench.families.sm_core.parameters import PIPES as PIPES
from microbench.families.sm_core.parameters import QUEUED as QUEUED
from microbench.families.sm_core.parameters import Parameters as Parameters
from microbench.families.sm_core.parameters import Queued as Queued
from microbench.families.sm_core.register_file import RegisterFile

Settle = Callable[[Sequence[Contender]], Contender]
_FREEZE_LAG = 2  # the instruction after one that must wait for a bank has issued by then
_NO_WAIT = Queued(0, 0, 0, 0)
_NEVER = 2**62
_ALONE = 2**16  # more sub-cores than warps

_SWITCHED_OFF: dict[str, Callable[[Parameters], Parameters]] = {
    "banks": lambda rules: replace(rules, banks=0),
    "reuse": lambda rules: replace(rules, reuse=False),
    "pipes": lambda rules: replace(rules, pipes={}, fp64_step=1),
    "counters": lambda rules: replace(
        rules, queued={op: q._replace(source=0, result=0) for op, q in rules.queued.items()}
    ),
    "queues": lambda rules: replace(rules, queued={op: q._replace(interval=0) for op, q in rules.queued.items()}),
    "yield": lambda rules: replace(rules, yield_cycles=0),
    "policy": lambda rules: replace(rules, policy=POLICIES[0]),
    "sharing": lambda rules: replace(rules, sub_cores=_ALONE, shared_intervals={}),
}
MECHANISMS = tuple(_SWITCHED_OFF)


class Waits(NamedTuple):
    """The cycles by which an instruction issued later than the cycle after its warp's last, by cause."""

    stall_count: int
    yielding: int
    bank_conflict: int
    dependence_counter: int
    other_warps: int
    pipe: int
    queue: int


class Issue(NamedTuple):
    warp: int
    place: int  # in the sequence
    cycle: int
    waits: Waits
    conflict: int  # the cycles for which its own reads stop the sub-core, a little later


def without(rules: Parameters, mechanisms: Collection[str]) -> Parameters:
    for mechanism in mechanisms:
        rules = _SWITCHED_OFF[choice("mechanism", mechanism, MECHANISMS)](rules)
    return rules


def simulate(
    rules: Parameters, statements: Sequence[Statement], starts: Mapping[int, int], settle: Settle = least_advanced
) -> list[Issue]:
    """Each warp runs all the statements, from the cycle that `starts` gives for its index in the block.

    `settle` makes the choices that the policy leaves open.
    """
    issues: list[Issue] = []
    busy = sorted({warp % rules.sub_cores for warp in starts})
    rules = rules.with_busy(len(busy))
    alone: dict[int, list[Issue]] = {}  # a lone warp's, by its start among the cycles that suit FP64
    for sub_core in busy:
        own = [warp for warp in sorted(starts) if warp % rules.sub_cores == sub_core]
        if len(own) > 1 or starts[own[0]] < 0:
            issues += _SubCore(rules, statements, {warp: starts[warp] for warp in own}, settle).run()
            continue
        phase = starts[own[0]] % rules.fp64_step
        if phase not in alone:
            alone[phase] = _SubCore(rules, statements, {0: phase}, settle).run()
        later = starts[own[0]] - phase
        issues += [Issue(own[0], place, at + later, waits, conflict) for _, place, at, waits, conflict in alone[phase]]
    return issues


@dataclass(eq=False, slots=True)
class _Warp:
    index: int
    ready: int  # by its stall count
    issued: int  # when it last did
    place: int = 0
    yielded: bool = True
    stalled: int = 0  # the parts of its present wait that are known already
    yielding: int = 0
    frozen: int = 0
    released: int = 0  # when the counters that its next statement waits for are
    releases: list[list[int]] = field(default_factory=lambda: [[] for _ in SCOREBOARDS])  # in order, for each counter

    def guard(self, statement: Statement) -> None:
        """Works out when the counters will let its next statement go."""
        self.released = 0
        for counter in statement.control.wait:
            self.released = max([self.released, *self.releases[counter][-1:]])
        if statement.until and len(releases := self.releases[statement.until[0]]) > statement.until[1]:
            self.released = max(self.released, releases[-1 - statement.until[1]])


class _SubCore:
    def __init__(
        self, rules: Parameters, statements: Sequence[Statement], starts: Mapping[int, int], settle: Settle
    ) -> None:
        self._rules, self._statements, self._settle = rules, statements, settle
        self._warps = [_Warp(warp, start, start - 1) for warp, start in starts.items() if statements]
        self._registers = RegisterFile(rules.banks, rules.bank_reads, rules.reuse)
        self._unit_free = {unit: 0 for choices in PIPES.values() for units in choices for unit in units}
        self._queue_free = dict.fromkeys(QUEUED.values(), 0)
        self._backed_up: set[str] = set()  # the queues whose last instruction had to wait
        self._freezes: list[tuple[int, int]] = []  # when each begins, and its length
        self._issue_cycles: list[int] = []
        self._last: _Warp | None = None
        self._now = 0

    def run(self) -> list[Issue]:
        issues = []
        while self._warps:
            earliest = [self._earliest(warp) for warp in self._warps]
            cycle = min(earliest)
            if self._freezes and self._freezes[0][0] <= cycle:
                self._freeze(*self._freezes.pop(0))
                continue
            able = [warp for warp, own in zip(self._warps, earliest, strict=True) if own == cycle]
            issues.append(self._issue(able[0] if len(able) == 1 else self._chosen(able, cycle), cycle))
        return issues

    def _earliest(self, warp: _Warp) -> int:
        statement = self._statements[warp.place]
        if pipe := self._rules.pipes.get(statement.opcode):
            cycle = max(self._now, warp.ready, warp.released, self._vacancy(pipe))
            return cycle + (-cycle % self._rules.fp64_step if pipe == "FP64" else 0)
        cycle = max(self._now, warp.ready, warp.released)
        if (queue := QUEUED.get(statement.opcode)) in self._backed_up:
            return max(cycle, self._queue_free[queue] - self._rules.queued[statement.opcode].lead)
        return cycle

    def _vacancy(self, pipe: str) -> int:
        free, first = self._unit_free, _NEVER
        for units in PIPES[pipe]:
            one, other = free[units[0]], free[units[-1]]
            if one < first and other < first:
                first = one if one > other else other
        return first

    def _chosen(self, able: list[_Warp], cycle: int) -> _Warp:
        running = self._last if self._last in able and not self._last.yielded and cycle == self._now else None
        if running and is_greedy(self._rules.policy):  # the usual case, and far quicker
            return running
        last = -1 if self._last is None else self._last.index
        contenders = {
            Contender(
                warp.index,
                warp.place,
                warp.yielded,
                running=warp is running,
                after_last=warp.index > last,
            ): warp
            for warp in able
        }
        allowed = permitted(self._rules.policy, list(contenders))
        return contenders[allowed[0] if len(allowed) == 1 else self._settle(allowed)]

    def _freeze(self, begin: int, length: int) -> None:
        """While an instruction waits for a bank, nothing issues and no stall count runs down."""
        for warp in self._warps:
            if warp.place:
                warp.frozen += length
                warp.ready = max(warp.ready, begin) + length if warp.ready >= begin else warp.ready
        for unit, free in self._unit_free.items():
            self._unit_free[unit] = free + length * (free > begin)
        self._now = max(self._now, begin + length)

    def _issue(self, warp: _Warp, cycle: int) -> Issue:
        statement = self._statements[warp.place]
        waits = self._waits(warp, statement, cycle)
        issue = Issue(warp.index, warp.place, cycle, waits, self._occupy(warp, statement, cycle))
        control = statement.control
        stall = control.stall or self._rules.zero_stall_cycles
        warp.stalled, warp.frozen = stall - 1, 0
        warp.yielding = max(0, self._rules.yield_cycles - warp.stalled) if control.yields else 0
        warp.ready, warp.issued, warp.place = cycle + stall + warp.yielding, cycle, warp.place + 1
        warp.yielded = control.yields
        if warp.place == len(self._statements):
            self._warps.remove(warp)
        else:
            warp.guard(self._statements[warp.place])
        self._last, self._now = warp, cycle + 1
        self._issue_cycles.append(cycle)
        return issue

    def _occupy(self, warp: _Warp, statement: Statement, cycle: int) -> int:
        """Returns the cycles that its reads must wait for a bank."""
        if pipe := self._rules.pipes.get(statement.opcode):
            free = self._unit_free
            for units in PIPES[pipe]:
                if free[units[0]] <= cycle and free[units[-1]] <= cycle:
                    free[units[0]] = free[units[-1]] = cycle + self._rules.pipe_cycles
                    break
        arrival = cycle
        for _, length in self._freezes:
            arrival += length
        if queue := QUEUED.get(statement.opcode):
            times = self._rules.queued.get(statement.opcode, _NO_WAIT)
            start = max(arrival, self._queue_free[queue])
            self._queue_free[queue] = start + times.interval
            (self._backed_up.add if start > arrival else self._backed_up.discard)(queue)
            for counter, after in ((statement.control.read, times.source), (statement.control.write, times.result)):
                if counter is not None:
                    bisect.insort(warp.releases[counter], start + after)
        if delay := self._registers.read(warp.index, statement, cycle, arrival):
            self._freezes.append((arrival + _FREEZE_LAG, delay))
        return delay

    def _waits(self, warp: _Warp, statement: Statement, cycle: int) -> Waits:
        unguarded = max(warp.ready, warp.released)
        left = cycle - warp.issued - 1 - warp.stalled - warp.yielding
        if not left:
            return Waits(warp.stalled, warp.yielding, 0, 0, 0, 0, 0)
        guarded = min(left, unguarded - warp.ready)
        frozen = min(left - guarded, warp.frozen)
        left -= guarded + frozen
        others = min(left, len(self._issue_cycles) - bisect.bisect_left(self._issue_cycles, unguarded))
        queued = (left - others) * (statement.opcode in QUEUED)
        return Waits(warp.stalled, warp.yielding, frozen, guarded, others, left - others - queued, queued)
