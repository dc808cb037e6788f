"""The control bits of a 128-bit instruction, which tell the scheduler when the next one may issue."""

import functools
from dataclasses import dataclass
from typing import Self

from microbench.core.errors import MicrobenchError

SCOREBOARDS = range(6)
MAX_STALL = 15
MAX_STALL_WITHOUT_YIELD = 11
_FIRST_BIT, _WIDTH = 105, 21
_NO_COUNTER = 7
MASK = ((1 << _WIDTH) - 1) << _FIRST_BIT


@dataclass(frozen=True)
class Control:
    stall: int = 1  # cycles until this warp's next instruction
    yields: bool = False  # stored inverted
    write: int | None = None  # the counter that is held until the result is written
    read: int | None = None  # the counter that is held until the sources are read
    wait: tuple[int, ...] = ()  # the counters that must be free before this instruction issues
    reuse: int = 0  # a bit for each operand position: keep that register in the reuse cache

    @classmethod
    def decode(cls, word: int) -> Self:
        return cls._of_bits((word & MASK) >> _FIRST_BIT)

    @classmethod
    @functools.cache
    def _of_bits(cls, bits: int) -> Self:
        write, read = (None if counter == _NO_COUNTER else counter for counter in (bits >> 5 & 7, bits >> 8 & 7))
        wait = tuple(counter for counter in SCOREBOARDS if bits >> (11 + counter) & 1)
        return cls(bits & 15, not bits & 16, write, read, wait, bits >> 17)

    def encode(self, word: int = 0) -> int:
        """`word` with these control bits in the place of its own."""
        self.validate()
        write, read = (_NO_COUNTER if counter is None else counter for counter in (self.write, self.read))
        wait: int = sum(1 << counter for counter in set(self.wait))
        bits: int = self.stall | (not self.yields) << 4 | write << 5 | read << 8 | wait << 11 | self.reuse << 17
        return word & ~MASK | bits << _FIRST_BIT

    def validate(self) -> None:
        if not all(isinstance(number, int) for number in (self.stall, self.reuse, *self.counters, *self.wait)):
            raise MicrobenchError(f"{self!r} holds something other than whole numbers. Give each field as an int.")
        if not 0 <= self.stall <= MAX_STALL:
            raise MicrobenchError(f"A stall of {self.stall} does not fit. Use 0 to {MAX_STALL}, and add a NOP.")
        if not self.yields and not 1 <= self.stall <= MAX_STALL_WITHOUT_YIELD:
            raise MicrobenchError(f"A stall of {self.stall} has no encoding unless it yields. Add yield.")
        if unknown := {*self.counters, *self.wait} - set(SCOREBOARDS):
            raise MicrobenchError(f"There is no dependence counter {unknown.pop()}. Use 0 to {SCOREBOARDS[-1]}.")
        if not 0 <= self.reuse < 16:
            raise MicrobenchError(f"Reuse flags of {self.reuse} do not fit. Use a bit for each of four positions.")

    @property
    def counters(self) -> tuple[int, ...]:
        return tuple(counter for counter in (self.write, self.read) if counter is not None)

    def __str__(self) -> str:
        return self._text

    @functools.cached_property
    def _text(self) -> str:
        """As in listings, where the reuse flags stand on their operands."""
        words = [f"stall={self.stall}", *["yield"] * self.yields]
        words += [f"{name}={at}" for name, at in (("write", self.write), ("read", self.read)) if at is not None]
        return " ".join([*words, f"wait={','.join(map(str, self.wait))}"] if self.wait else words)
