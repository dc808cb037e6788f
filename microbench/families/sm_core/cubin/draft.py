"""One kernel while it is edited: its words, and the text that each must disassemble to."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from microbench.core.errors import MicrobenchError
from microbench.families.sm_core import assembly
from microbench.families.sm_core.cubin import encoding, reach
from microbench.families.sm_core.cubin.accesses import Access
from microbench.toolchain import sass
from microbench.toolchain.control_bits import MASK, MAX_STALL, SCOREBOARDS, Control

_RESERVED_REGISTERS = 2  # a kernel's count includes two that the hardware keeps for itself
_COUNTER_DELAY = 2  # a wait sees a counter only this long after the instruction that takes it
_MOST_COUNTS = 63
_FENCE: dict[str, Any] = {"stall": MAX_STALL, "yields": True, "wait": tuple(SCOREBOARDS), "reuse": 0}
_ALSO_STRAIGHT = ("NOP", "PMTRIG", "DEPBAR", "CS2R", "S2R", "LDC", "ULDC", "LDG", "LDS", "STG", "STS")


class Draft:
    def __init__(self, original: Sequence[Access], register_count: int) -> None:
        self.original = original
        self.code = [access.instruction for access in original]
        self.region = _region(self.code)
        self._register_count = register_count

    def set_control(self, index: int, changes: dict[str, Any]) -> None:
        item = self._inside(index)
        control = replace(item.control, **changes)
        if (control.write is None, control.read is None) != (item.control.write is None, item.control.read is None):
            raise MicrobenchError(f"{item.text} would gain or lose a dependence counter. Only renumber those it has")
        text = item.text
        if control.reuse != item.control.reuse or (control.reuse and control.yields != item.control.yields):
            text = _flagged(item.text, control.reuse)
        self.code[index] = replace(item, text=text, word=control.encode(item.word))

    def set_register(self, index: int, operand: int, register: int) -> None:
        item = self._inside(index)
        (statement,) = assembly.parse(item.text)
        bits = encoding.register_bits(statement)
        if operand not in range(len(bits)):
            raise MicrobenchError(f"{item.text} has no register operand {operand} outside an address. Count from 0")
        operands = item.text.split(", ")
        operands[operand] = operands[operand].replace(f"R{statement.registers[operand]}", f"R{register}")
        (changed,) = assembly.parse(text := ", ".join(operands))
        self._check_registers(changed)
        word = encoding.with_register(item.word, bits[operand], changed.registers[operand])
        self.code[index] = replace(item, text=text, word=word)

    def lay_out(self, statements: Sequence[assembly.Statement]) -> None:
        if (spare := len(self.region) - len(statements)) < 0:
            raise MicrobenchError(f"{len(statements)} instructions do not fit into {len(self.region)}. Make more room")
        padding = assembly.parse(assembly.line("NOP", stall=MAX_STALL)) * spare
        encoded = [self._encoded(statement) for statement in [*padding, *statements]]
        for index, (text, word) in zip(self.region, encoded, strict=True):
            self.code[index] = replace(self.code[index], text=text, word=word)

    def fenced(self) -> list[sass.Instruction]:
        """Both clock reads wait for every counter and then stall, so that nothing in flight crosses either."""
        code = list(self.code)

        def change(index: int, **changes: Any) -> None:
            code[index] = replace(code[index], word=replace(code[index].control, **changes).encode(code[index].word))

        last = code[self.region.stop - 1].control
        if last.counters and 0 < last.stall < _COUNTER_DELAY:
            change(self.region.stop - 1, stall=_COUNTER_DELAY)
        change(self.region.start - 1, **_FENCE)
        change(self.region.stop, **_FENCE)
        return code

    def confirm(self, result: Sequence[Access]) -> None:
        """`result` is the disassembly of the edited kernel."""
        for wanted, access in zip(self.fenced(), result, strict=True):
            if (wanted.text, wanted.word) != (access.instruction.text, access.instruction.word):
                raise MicrobenchError(
                    f"{wanted.text} cannot be confirmed: it disassembles as {access.instruction.text}. "
                    "Use plain register operands, and no reuse flag on an instruction that yields"
                )
        counts = [counter for index in self.region for counter in self.code[index].control.counters]
        if any(counts.count(counter) > _MOST_COUNTS for counter in SCOREBOARDS):
            raise MicrobenchError(f"a dependence counter is taken over {_MOST_COUNTS} times. Use several")
        replaced = [self.original[index] for index in self.region if not self._same(index, result)]
        reach.refuse_harm(result, self.region, self._spoilt(result), replaced)

    def _same(self, index: int, result: Sequence[Access]) -> bool:
        """But for its control bits."""
        return self.original[index].instruction.word & ~MASK == result[index].instruction.word & ~MASK

    def _spoilt(self, result: Sequence[Access]) -> frozenset[str]:
        """All that the region wrote or now writes, but for constants that nothing else in it touches."""
        spoilt: set[str] = set()
        for index in self.region:
            old, new = self.original[index], result[index]
            constant = self._same(index, result) and not new.reads and "[R" not in new.instruction.text
            if not constant or any(
                new.writes & (result[at].reads | result[at].writes) for at in self.region if at != index
            ):
                spoilt |= old.writes | new.writes
        # A load with no counter of its own relies on a later one, which the region may have held.
        for access in reversed(self.original[: self.region.start - 1]):
            if access.instruction.opcode.startswith("LD") and access.instruction.control.write is None:
                spoilt |= access.writes
            if access.instruction.label:
                break
        return frozenset(spoilt)

    def _inside(self, index: int) -> sass.Instruction:
        if index not in self.region:
            first, last = self.region.start, self.region.stop - 1
            raise MicrobenchError(f"instruction {index} is not between the clock reads. Choose from {first} to {last}")
        return self.code[index]

    def _encoded(self, statement: assembly.Statement) -> tuple[str, int]:
        self._check_registers(statement)
        if statement.form.variable and statement.control.write is None:
            raise MicrobenchError(f"{statement.text} could finish after the region has ended. Give it write=0 to 5")
        if statement.control.counters and not statement.form.variable:
            raise MicrobenchError(f"{statement.text} would never release a counter. Guard it with a stall")
        if statement.opcode not in assembly.LOADS:
            return statement.text, encoding.encode(statement)
        lender = self._lender(statement)
        word = encoding.with_register(lender.word, encoding.TARGET_BIT, statement.registers[0])
        return f"{lender.mnemonic} R{statement.target}, {_address(lender.text)}", statement.control.encode(word)

    def _lender(self, load: assembly.Statement) -> sass.Instruction:
        """No address is ever made up: a load is a copy of one that the compiler put into the region."""
        encoding.register_bits(load)
        for item in (self.original[index].instruction for index in self.region):
            plain = item.opcode == load.opcode and not any(map(item.matches, _other_widths(load.opcode)))
            if plain and not item.text.startswith("@") and _address(load.text) in ("[*]", _address(item.text)):
                return item
        raise MicrobenchError(
            f"{load.text} needs an address. Write [*], and compile a 32-bit {load.opcode} into the region"
        )

    def _check_registers(self, statement: assembly.Statement) -> None:
        highest = max(statement.registers, default=0) + statement.form.width - 1
        if highest >= (usable := self._register_count - _RESERVED_REGISTERS):
            raise MicrobenchError(
                f"{statement.text} names R{highest}, but the kernel's count is {self._register_count}, of which the "
                f"last {_RESERVED_REGISTERS} are reserved. Stay under R{usable}"
            )


def _other_widths(opcode: str) -> list[str]:
    return [f"{opcode}.{width}" for width in ("U8", "S8", "U16", "S16", "64", "128")]


def _address(load: str) -> str:
    return load.partition(", ")[2]


def _flagged(text: str, reuse: int) -> str:
    """The instruction's text with these reuse flags in the place of its own."""
    (statement,) = assembly.parse(text)
    encoding.register_bits(statement)
    if reuse & ~(possible := sum(1 << source.position for source in statement.sources)):
        raise MicrobenchError(f"{text} has no source for reuse={reuse}. Use only the bits of {possible:#05b}")
    operands = text.replace(".reuse", "").split(", ")
    for at, source in enumerate(statement.sources, 1):
        if reuse >> source.position & 1:
            operands[at] = re.sub(r"R[0-9]+\|?", r"\g<0>.reuse", operands[at])
    return ", ".join(operands)


def _region(code: Sequence[sass.Instruction]) -> range:
    """From the first clock read to the last."""
    reads = [index for index, item in enumerate(code) if "SR_CLOCKLO" in item.text]
    if len(reads) < 2 or any(code[index].text.startswith("@") for index in (reads[0], reads[-1])):
        raise MicrobenchError("it has no two clock reads that always run. Put a Stopwatch around the code to edit")
    opening, closing = reads[0], reads[-1]
    for item in code[opening + 1 : closing + 1]:
        straight = item.opcode in _ALSO_STRAIGHT or reach.ARITHMETIC.fullmatch(item.opcode) or "SETP" in item.opcode
        if item.label or not (straight or item is code[closing]):
            raise MicrobenchError(
                f"its region is not straight-line arithmetic at {item.text}. Unroll it, and move that out"
            )
    before: Control = code[max(0, opening - 1)].control
    if opening and before.counters and before.stall < _COUNTER_DELAY:
        raise MicrobenchError(f"{code[opening - 1].text} cannot be drained before the region. Use its result earlier")
    return range(opening + 1, closing)
