"""Generate seeded random SASS programs whose control bits make them correct under any timing."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from microbench import assembly

from ._sequences import after_arrival, between_clocks, line

T = TypeVar("T")
_CONSTANTS = range(16, 24)


@dataclass(frozen=True)
class _InstructionClass:
    opcodes: tuple[str, ...]
    registers: range
    weights: tuple[int, ...]  # each program picks one of these as the class's relative frequency
    latency: int = 0  # cycles to leave between a result and its use, which are enough for any consumer


_CLASSES = (
    _InstructionClass(("FADD", "FMUL", "FFMA", "FFMA", "FMNMX"), range(24, 36), (2, 6, 12), 6),
    _InstructionClass(("IMAD", "IADD3", "LOP3", "SHF", "MOV"), range(36, 46), (0, 4, 8), 6),
    _InstructionClass(("HADD2", "HFMA2"), range(46, 52), (0, 0, 4), 6),
    _InstructionClass(("DADD", "DMUL", "DFMA"), range(52, 60, 2), (0, 0, 3), 9),
    _InstructionClass(("POPC", "LDS", "LDG"), range(36, 46), (0, 0, 2, 8)),
)
_WARP_SETS = ((0,), (0,), (0, 4), (0, 4, 8), (0, 4, 8, 12), (0, 1, 2, 3, 4, 5))


@dataclass
class _Instruction:
    opcode: str
    destination: int
    sources: dict[str, int]  # by position
    stall: int = 1
    yields: bool = False
    write: int | None = None
    wait: set[int] = field(default_factory=set)
    reuse: str = ""

    def __str__(self) -> str:
        yields = self.yields or self.stall > assembly.MAX_STALL_WITHOUT_YIELD
        control = {"stall": self.stall, "yields": yields, "write": self.write, "wait": tuple(sorted(self.wait))}
        return line(
            self.opcode, self.destination, *self.sources.values(), reuse="" if yields else self.reuse, **control
        )


def warps_of(seed: int) -> tuple[int, ...]:
    return _WARP_SETS[seed % len(_WARP_SETS)]


def program(seed: int) -> str:
    generator = _Generator(seed)
    for _ in range(generator.pick(range(24, 57))):
        generator.add()
    return after_arrival(between_clocks(map(str, generator.instructions)))


class _Generator:
    """Generates one program, with a random mix of pipes, bank conflicts, reuse flags, dependences and yields."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed).random  # the only method whose values are the same in every Python version
        self.instructions: list[_Instruction] = []
        self._weighted_classes: list[_InstructionClass] = []
        for instruction_class in _CLASSES:
            self._weighted_classes += [instruction_class] * self.pick(instruction_class.weights)
        self._one_bank_chance = self.pick((0, 0.5, 0.9))
        self._reuse_chance = self.pick((0, 0.3, 0.7))
        self._dependence_chance = self.pick((0, 0.05, 0.2))
        self._yield_chance = self.pick((0, 0, 0.15))
        self._now = 0  # counts only the stall counts, since the hardware can only add to them
        self._ready_at: dict[int, int] = {}
        self._guarded: dict[int, set[int]] = {scoreboard: set() for scoreboard in assembly.SCOREBOARDS}

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self._random() * len(choices))]

    def add(self) -> None:
        instruction_class = self.pick(self._weighted_classes)
        opcode = self.pick(instruction_class.opcodes)
        form = assembly.FORMS[opcode]
        sources = {position: self._pick_source(instruction_class, form, position) for position in form.positions}
        destination = self._pick_register(list(instruction_class.registers))
        instruction = _Instruction(opcode, destination, sources, yields=self._random() < self._yield_chance)
        self._guard(instruction)
        if form.variable_latency:
            instruction.write = self.pick(assembly.SCOREBOARDS)
            self._guarded[instruction.write] |= {instruction.destination, *set(sources.values()) - set(_CONSTANTS)}
        else:
            self._ready_at[instruction.destination] = self._now + instruction_class.latency
        self.instructions.append(instruction)
        self._now += instruction.stall

    def _pick_source(self, instruction_class: _InstructionClass, form: assembly.Form, position: str) -> int:
        # A product of two results would soon overflow.
        is_factor = position == "b" and form.mnemonic.endswith(("MUL", "FMA", "FMA2"))
        choices = list(_CONSTANTS[:: form.width])
        if not is_factor:
            choices += instruction_class.registers
        last = self.instructions[-1] if self.instructions else None
        if last and self._random() < self._reuse_chance and last.sources.get(position) in choices:
            shared = last.sources[position]
            last_form = assembly.FORMS[last.opcode]
            fixed_latency = not (last_form.variable_latency or form.variable_latency)
            if shared != last.destination and last_form.width == form.width and fixed_latency:
                last.reuse += position
                return shared
        even = [register for register in choices if register % 2 == 0]
        return self._pick_register(even if self._random() < self._one_bank_chance else choices)

    def _pick_register(self, choices: list[int]) -> int:
        busy = set().union(*self._guarded.values())
        free = [
            register for register in choices if self._ready_at.get(register, 0) <= self._now and register not in busy
        ]
        return self.pick(free if free and self._random() >= self._dependence_chance else choices)

    def _guard(self, instruction: _Instruction) -> None:
        touched = {instruction.destination, *instruction.sources.values()}
        instruction.wait = {scoreboard for scoreboard, registers in self._guarded.items() if registers & touched}
        for scoreboard in instruction.wait:
            self._guarded[scoreboard] = set()
        earliest = max(self._ready_at.get(register, 0) for register in touched)
        if self.instructions and self.instructions[-1].write in instruction.wait:
            # A wait sees a scoreboard only two cycles after it is set.
            earliest = max(earliest, self._now - self.instructions[-1].stall + 2)
        if earliest > self._now:
            self.instructions[-1].stall += earliest - self._now
            self._now = earliest
