"""Parses one instruction as nvdisasm prints it, and fills in its record for the emulator.

Each modifier and operand must be taken by the opcode's decoder. One that is left over makes the instruction unknown.
"""

import re
from collections.abc import Mapping
from typing import TypeVar

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s

Value = TypeVar("Value")
Source = list[int]  # the fields from state.ROW on

_ANNOTATION = re.compile(r'\(\*".*?"\*\)|\.reuse|`\(.*\)')
_PREDICATE = re.compile(r"(!?)(U?)P([0-6T])")
_REGISTER = re.compile(r"([-~]?)(\|?)(U?R(?:\d+|Z))\|?(?:\.(\w+))?")
_INTEGER = re.compile(r"-?0x[0-9a-f]+")
_REAL = re.compile(r"[-+]?(\d[\d.]*(e[-+]\d+)?|INF|[QS]NAN)")
_ADDRESS = re.compile(r"(?:desc\[UR\d+\]|c\[(0x[0-9a-f]+)\])?\[([^\]]+)\]")
_SIGN_BITS = {ops.F32: s.SIGN, ops.F64: -(2**63), ops.F16: 0x8000_8000, ops.BF16: 0x8000_8000}
# A part of a register, as its shift, its mask, and the factor that copies it into both halves.
_PARTS: dict[str | None, tuple[int, int, int]] = {
    None: (0, s.WORD, 1),
    "H0_H0": (0, 0xFFFF, 0x10001),
    "H1_H1": (16, 0xFFFF, 0x10001),
}
_PARTS.update((f"H{half}", (16 * half, 0xFFFF, 1)) for half in range(2))
_PARTS.update((f"B{byte}", (8 * byte, 0xFF, 1)) for byte in range(4))


class UnknownFormError(Exception):
    """The emulator does not know this opcode, modifier or operand. The message names it."""


def immediate(value: int) -> Source:
    return [s.ZERO, s.ZERO, 0, 0, 1, value, 0, 1]


class Decoding:
    """An instruction while it is being decoded. `literal` is its immediate's bits, and `target` its label's index."""

    def __init__(self, text: str, literal: int, target: int | None) -> None:
        words = _ANNOTATION.sub("", text).replace(",", " ").split()
        guard = _predicate_number(words.pop(0)[1:]) if words[0].startswith("@") else s.TRUE
        self.opcode, *self.modifiers = words[0].split(".")
        self.operands = words[1:]
        self.target = target
        self.pipe = ""  # set where a modifier overrides the opcode's
        self.fields: dict[str, int] = {"guard": guard, "result": s.DISCARD}
        self.sources: list[Source] = []
        self.reads: list[int] = []
        self.writes: list[int] = []
        self._literal = literal  # the text of a float has lost a NaN's payload

    def set(self, **fields: int) -> None:
        self.fields |= fields

    def finish(self) -> None:
        if self.modifiers:
            raise UnknownFormError(f"the modifier .{self.modifiers[0]} of {self.opcode}")
        if self.operands:
            raise self._unknown_operand(self.operands[0])

    def flag(self, *names: str) -> bool:
        """Take whichever of these modifiers the instruction has, and return whether it had any."""
        present = [name for name in names if name in self.modifiers]
        self.modifiers = [modifier for modifier in self.modifiers if modifier not in present]
        return bool(present)

    def choice(self, choices: Mapping[str, Value], default: Value | None = None) -> Value:
        """Take the first modifier that is one of the choices, and return its value."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return choices[modifier]
        if default is None:
            raise UnknownFormError(".".join([self.opcode, *self.modifiers]))
        return default

    def take(self) -> str:
        if not self.operands:
            raise UnknownFormError(f"this form of {self.opcode}")
        return self.operands.pop(0)

    def keyword(self, choices: Mapping[str, Value]) -> Value:
        """Take an operand that is one of the choices, and return its value."""
        if (operand := self.take()) not in choices:
            raise self._unknown_operand(operand)
        return choices[operand]

    def number(self) -> int:
        if not _INTEGER.fullmatch(operand := self.take()):
            raise self._unknown_operand(operand)
        return int(operand, 16)

    def has_predicate(self) -> bool:
        return bool(self.operands and _PREDICATE.fullmatch(self.operands[0]))

    def predicate_results(self, most: int) -> None:
        while self.has_predicate() and len(self.writes) < most:
            number = _predicate_number(operand := self.take())
            if number & s.NEGATED:
                raise self._unknown_operand(operand)
            self.writes.append(s.DISCARD_PREDICATE if number == s.TRUE else number)

    def predicate(self, default: int | None = None) -> None:
        """Take a predicate operand. With a default, it is optional."""
        if default is None or self.has_predicate():
            self.reads.append(_predicate_number(self.take()))
        else:
            self.reads.append(default)

    def result(self, words: int = 1) -> None:
        match = _REGISTER.fullmatch(operand := self.take())
        if not match or match[0] != match[3]:
            raise self._unknown_operand(operand)
        row = _row(match[3], words)
        self.set(result=s.DISCARD if row == s.ZERO else row, words=words)
        if operand.startswith("U"):
            self.set(uniform=True)

    def registers(self, suffix: str | None = None) -> None:
        """Take the first register of a vector, which the operation reads for itself."""
        match = _REGISTER.fullmatch(operand := self.take())
        if not match or match[1] or match[2] or match[4] != suffix:
            raise self._unknown_operand(operand)
        self.sources.append([_row(match[3], 8), s.ZERO, 0, s.WORD, 1, 0, 0, 1])

    def uniform_registers(self, pattern: str, count: int) -> None:
        """Take `count` consecutive uniform registers. In `pattern`, such as "desc[{}]", braces stand for the first."""
        before, _, after = map(re.escape, pattern.partition("{}"))
        if not (match := re.fullmatch(rf"{before}(UR(?:\d+|Z)){after}", operand := self.take())):
            raise self._unknown_operand(operand)
        self.sources.append([_row(match[1], count), s.ZERO, 0, s.WORD, 1, 0, 0, 1])

    def integers(self, count: int = 1, wide: bool = False) -> None:
        for _ in range(count):
            self.source(ops.INTEGER, wide)

    def floats(self, fmt: int, count: int = 1) -> None:
        for _ in range(count):
            self.source(fmt, fmt == ops.F64)

    def halves(self, fmt: int, count: int) -> None:
        """Take operands that hold two 16-bit floats. An immediate one is printed as two numbers."""
        for _ in range(count):
            if self.operands and _REAL.fullmatch(self.operands[0]):
                self.take()
            # The second term of a complex product: the halves change places, and the new lower one is negated.
            is_swapped = bool(self.operands) and self.operands[0].endswith(".H0_NH1") and "|" not in self.operands[0]
            if is_swapped:
                self.operands[0] = self.operands[0].removesuffix(".H0_NH1")
            self.source(fmt, False)
            if is_swapped:
                source = self.sources[-1]
                source[s.UPPER_ROW], source[s.SHIFT], source[s.PLAIN] = source[s.ROW], 16, False
                source[s.FLIP] ^= 0x8000

    def source(self, fmt: int, wide: bool) -> None:
        operand = self.take()
        if _INTEGER.fullmatch(operand) and (fmt == ops.INTEGER or not wide):
            self.sources.append(immediate(int(operand, 16) if wide else int(operand, 16) & s.WORD))
            return
        if _REAL.fullmatch(operand) and fmt != ops.INTEGER:  # an FP64 immediate is the upper word
            self.sources.append(immediate((self._literal ^ s.SIGN) - s.SIGN << 32 if wide else self._literal))
            return
        match = _REGISTER.fullmatch(operand)
        if not match or match[4] not in _PARTS or (wide and match[4]):
            raise self._unknown_operand(operand)
        sign, absolute, name, part = match.groups()
        row = _row(name, 2)
        shift, keep, spread = (0, -1, 1) if wide else _PARTS[part]
        flip = plus = 0
        if fmt in _SIGN_BITS and sign != "~":
            keep &= ~_SIGN_BITS[fmt] if absolute else -1
            flip = _SIGN_BITS[fmt] if sign else 0
        elif absolute or (sign and fmt != ops.INTEGER):
            raise self._unknown_operand(operand)
        elif sign:  # adding the one separately gives the carry that the hardware gives
            flip, plus = keep, int(sign == "-")
        plain = not wide and not shift and spread == 1
        self.sources.append([row, row + 1 if wide else s.ZERO, shift, keep, spread, flip, plus, plain])

    def address(self, wide: bool) -> None:
        """Take an address, as two sources to be added: a register with the offset, and a uniform register."""
        match = _ADDRESS.fullmatch(operand := self.take())
        if not match:
            raise self._unknown_operand(operand)
        if match[1]:
            self.set(table=int(match[1], 16))
        parts = {False: immediate(0), True: immediate(0)}
        offset = 0
        for term in match[2].split("+"):
            register = _REGISTER.fullmatch(term)
            if _INTEGER.fullmatch(term):
                offset = int(term, 16)
            elif register and not register[1] and register[4] in (None, "64", "U32"):
                row, is_uniform = _row(register[3], 2), term.startswith("U")
                is_pair = register[4] == "64" or (wide and not register[4] and not (is_uniform and ".64" in match[2]))
                parts[is_uniform] = [row, row + 1 if is_pair else s.ZERO, 0, -1, 1, 0, 0, not is_pair]
            else:
                raise self._unknown_operand(operand)
        parts[False][s.PLUS] = offset
        self.sources += parts.values()

    def _unknown_operand(self, operand: str) -> UnknownFormError:
        return UnknownFormError(f"the operand {operand} of {self.opcode}")


def _row(name: str, words: int) -> int:
    if name.endswith("Z"):
        return s.ZERO
    row = int(name.lstrip("UR")) + (s.FIRST_UNIFORM if name.startswith("U") else 0)
    if row + words > (s.DISCARD if name.startswith("U") else s.FIRST_UNIFORM) or s.ZERO <= row < s.FIRST_UNIFORM:
        raise UnknownFormError(f"the register {name}")
    return row


def _predicate_number(text: str) -> int:
    if not (match := _PREDICATE.fullmatch(text)):
        raise UnknownFormError(f"the predicate {text}")
    number = s.TRUE if match[3] == "T" else int(match[3]) + (s.FIRST_UNIFORM_PREDICATE if match[2] else 0)
    return number | s.NEGATED if match[1] else number
