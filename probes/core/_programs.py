"""Seeded random programs, scheduled so that each is right whatever the timing."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from microbench import assembly

from ._cases import after_arrival, between_clocks, line

T = TypeVar("T")
_CONSTANTS = range(16, 24)


@dataclass(frozen=True)
class _Kind:
    opcodes: tuple[str, ...]
    registers: range
    distance: int = 0  # cycles that are left between a result and its use: enough for any consumer


_KINDS = (
    _Kind(("FADD", "FMUL", "FFMA", "FFMA", "FMNMX"), range(24, 36), 6),
    _Kind(("IMAD", "IADD3", "LOP3", "SHF", "MOV"), range(36, 46), 6),
    _Kind(("HADD2", "HFMA2"), range(46, 52), 6),
    _Kind(("DADD", "DMUL", "DFMA"), range(52, 60, 2), 9),
    _Kind(("POPC", "LDS", "LDG"), range(36, 46)),
)
_WARPS = ((0,), (0,), (0, 4), (0, 4, 8), (0, 4, 8, 12), (0, 1, 2, 3, 4, 5))


@dataclass
class _Step:
    opcode: str
    target: int
    sources: dict[str, int]  # by position
    stall: int = 1
    yields: bool = False
    write: int | None = None
    wait: set[int] = field(default_factory=set)
    reuse: str = ""

    def __str__(self) -> str:
        yields = self.yields or self.stall > assembly.MAX_STALL_WITHOUT_YIELD
        control = {"stall": self.stall, "yields": yields, "write": self.write, "wait": tuple(sorted(self.wait))}
        return line(self.opcode, self.target, *self.sources.values(), reuse="" if yields else self.reuse, **control)


def warps_of(seed: int) -> tuple[int, ...]:
    return _WARPS[seed % len(_WARPS)]


def program(seed: int, length: int | None = None) -> str:
    writer = _Writer(seed)
    for _ in range(length or writer.pick(range(24, 57))):
        writer.add()
    return after_arrival(between_clocks(map(str, writer.steps)))


class _Writer:
    """Each program has its own taste for pipes, banks, reuse and dependences."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed).random  # the one stream that Python keeps the same in every version
        self.steps: list[_Step] = []
        weights = (
            self.pick((2, 6, 12)),
            *(self.pick(some) for some in ((0, 4, 8), (0, 0, 4), (0, 0, 3), (0, 0, 2, 8))),
        )
        self._kinds = [kind for kind, weight in zip(_KINDS, weights, strict=True) for _ in range(weight)]
        self._one_bank, self._reuse = self.pick((0, 0.5, 0.9)), self.pick((0, 0.3, 0.7))
        self._dependent, self._yielding = self.pick((0, 0.05, 0.2)), self.pick((0, 0, 0.15))
        self._now = 0  # by the stalls alone; the hardware only ever adds to a distance
        self._ready: dict[int, int] = {}
        self._guarded: dict[int, set[int]] = {counter: set() for counter in assembly.SCOREBOARDS}

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self._random() * len(choices))]

    def add(self) -> None:
        kind = self.pick(self._kinds)
        opcode = self.pick(kind.opcodes)
        form = assembly.FORMS[opcode]
        sources = {position: self._source(kind, form, position) for position in form.positions}
        step = _Step(opcode, self._register(list(kind.registers)), sources, yields=self._random() < self._yielding)
        self._wait_for(step)
        if form.variable:
            step.write = self.pick(assembly.SCOREBOARDS)
            self._guarded[step.write] |= {step.target, *set(sources.values()) - set(_CONSTANTS)}
        else:
            self._ready[step.target] = self._now + kind.distance
        self.steps.append(step)
        self._now += step.stall

    def _source(self, kind: _Kind, form: assembly.Form, position: str) -> int:
        # A product of two results would soon overflow.
        factor = position == "b" and form.mnemonic.endswith(("MUL", "FMA", "FMA2"))
        choices = [*_CONSTANTS[:: form.width], *([] if factor else kind.registers)]
        last = self.steps[-1] if self.steps else None
        if last and self._random() < self._reuse and (shared := last.sources.get(position, -1)) in choices:
            theirs = assembly.FORMS[last.opcode]
            if shared != last.target and theirs.width == form.width and not (theirs.variable or form.variable):
                last.reuse += position
                return shared
        even = [register for register in choices if register % 2 == 0]
        return self._register(even if self._random() < self._one_bank else choices)

    def _register(self, choices: list[int]) -> int:
        busy = set().union(*self._guarded.values())
        free = [register for register in choices if self._ready.get(register, 0) <= self._now and register not in busy]
        return self.pick(free if free and self._random() >= self._dependent else choices)

    def _wait_for(self, step: _Step) -> None:
        touched = {step.target, *step.sources.values()}
        step.wait = {counter for counter, registers in self._guarded.items() if registers & touched}
        for counter in step.wait:
            self._guarded[counter] = set()
        earliest = max(self._ready.get(register, 0) for register in touched)
        if self.steps and self.steps[-1].write in step.wait:
            earliest = max(earliest, self._now - self.steps[-1].stall + 2)  # or the wait would not see the counter
        if earliest > self._now:
            self.steps[-1].stall += earliest - self._now
            self._now = earliest
