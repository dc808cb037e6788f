"""The control bits of a 128-bit instruction, which tell the warp scheduler when the next one may issue."""

import functools
from dataclasses import dataclass
from typing import Self

from microbench.core.errors import MicrobenchError

SCOREBOARDS = range(6)
MAX_STALL = 15
MAX_STALL_WITHOUT_YIELD = 11
_FIRST_BIT = 105
_WIDTH = 21
_NO_SCOREBOARD = 7
MASK = ((1 << _WIDTH) - 1) << _FIRST_BIT


@dataclass(frozen=True)
class Control:
    """The control bits of one instruction.

    A warp has six scoreboards (dependence counters), numbered 0 to 5, which track instructions of variable latency.

    Attributes:
        stall: The cycles until this warp's next instruction may issue, from 0 to 15.
        yields: The yield flag, which is stored inverted. A stall of 0 or above 11 needs it.
        write: The scoreboard that is held until the result is written.
        read: The scoreboard that is held until the source registers are read.
        wait: The scoreboards that must be released before this instruction issues.
        reuse: One bit per operand position, which keeps that register in the operand reuse cache.

    Example:
        >>> print(cubin.Control(stall=2, write=0, wait=(1, 3)))
        stall=2 write=0 wait=1,3
    """

    stall: int = 1
    yields: bool = False
    write: int | None = None
    read: int | None = None
    wait: tuple[int, ...] = ()
    reuse: int = 0

    @classmethod
    def decode(cls, word: int) -> Self:
        """Return the control bits of a 128-bit instruction."""
        return cls._from_bits((word & MASK) >> _FIRST_BIT)

    @classmethod
    @functools.cache
    def _from_bits(cls, bits: int) -> Self:
        write, read = (None if index == _NO_SCOREBOARD else index for index in (bits >> 5 & 7, bits >> 8 & 7))
        wait = tuple(index for index in SCOREBOARDS if bits >> (11 + index) & 1)
        return cls(bits & 15, not bits & 16, write, read, wait, bits >> 17)

    def encode(self, word: int = 0) -> int:
        """Return a 128-bit instruction with its control bits replaced by these."""
        self.validate()
        write, read = (_NO_SCOREBOARD if index is None else index for index in (self.write, self.read))
        wait: int = sum(1 << index for index in set(self.wait))
        bits: int = self.stall | (not self.yields) << 4 | write << 5 | read << 8 | wait << 11 | self.reuse << 17
        return word & ~MASK | bits << _FIRST_BIT

    def validate(self) -> None:
        """Raise a `MicrobenchError` unless every field can be encoded."""
        if not all(isinstance(number, int) for number in (self.stall, self.reuse, *self.counters, *self.wait)):
            raise MicrobenchError(f"{self!r} holds something other than integers. Give each field as an int.")
        if not 0 <= self.stall <= MAX_STALL:
            raise MicrobenchError(f"A stall of {self.stall} does not fit. Use 0 to {MAX_STALL}, and add a NOP.")
        if not self.yields and not 1 <= self.stall <= MAX_STALL_WITHOUT_YIELD:
            raise MicrobenchError(f"A stall of {self.stall} has no encoding unless it yields. Add yield.")
        if unknown := {*self.counters, *self.wait} - set(SCOREBOARDS):
            raise MicrobenchError(f"There is no scoreboard {unknown.pop()}. Use 0 to {SCOREBOARDS[-1]}.")
        if not 0 <= self.reuse < 16:
            raise MicrobenchError(f"Reuse flags of {self.reuse} do not fit. Use four bits, one per operand position.")

    @property
    def counters(self) -> tuple[int, ...]:
        """The scoreboards that this instruction holds, through `write` and `read`."""
        return tuple(index for index in (self.write, self.read) if index is not None)

    def __str__(self) -> str:
        return self._text

    @functools.cached_property
    def _text(self) -> str:
        # The reuse flags are left out, since a listing shows them on their operands.
        words = [f"stall={self.stall}"]
        if self.yields:
            words.append("yield")
        held = {"write": self.write, "read": self.read}
        words += [f"{name}={index}" for name, index in held.items() if index is not None]
        if self.wait:
            words.append(f"wait={','.join(map(str, self.wait))}")
        return " ".join(words)
