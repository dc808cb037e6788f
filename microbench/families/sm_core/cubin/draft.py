"""The state of one kernel during editing: its instruction words, and the text that each must disassemble to."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from microbench.core.errors import MicrobenchError
from microbench.families.sm_core import assembly
from microbench.families.sm_core.cubin import encoding, taint
from microbench.families.sm_core.cubin.accesses import Access
from microbench.toolchain.control_bits import MAX_STALL, SCOREBOARDS
from microbench.toolchain.sass import Instruction, clock_reads

_RESERVED_REGISTERS = 2  # a kernel's register count includes two that the hardware reserves
_SCOREBOARD_DELAY = 2  # a wait sees a scoreboard only this many cycles after the instruction that sets it
_MAX_SCOREBOARD_COUNT = 63
_FENCE: dict[str, Any] = {"stall": MAX_STALL, "yields": True, "wait": tuple(SCOREBOARDS), "reuse": 0}
_OTHER_STRAIGHT_LINE = ("NOP", "PMTRIG", "DEPBAR", "CS2R", "S2R", "LDC", "ULDC", "LDG", "LDS", "STG", "STS")
_OTHER_WIDTHS = ("U8", "S8", "U16", "S16", "64", "128")


class Draft:
    """One kernel with its edits so far. `Editor` documents the edits, and adds the kernel's name to each error."""

    def __init__(self, original: Sequence[Access], register_count: int) -> None:
        self.original = original
        self.code = [access.instruction for access in original]
        self.region = _timed_region(self.code)
        self._register_count = register_count

    def set_control(self, index: int, changes: dict[str, Any]) -> None:
        instruction = self._editable(index)
        old = instruction.control
        new = replace(old, **changes)
        if (new.write is None, new.read is None) != (old.write is None, old.read is None):
            raise MicrobenchError(f"{instruction.text} would gain or lose a scoreboard. Only renumber those it has.")
        text = instruction.text
        if new.reuse != old.reuse or (new.reuse and new.yields != old.yields):
            text = _with_reuse_flags(text, new.reuse)
        self.code[index] = replace(instruction, text=text, word=new.encode(instruction.word))

    def set_register(self, index: int, operand: int, register: int) -> None:
        instruction = self._editable(index)
        (statement,) = assembly.parse(instruction.text)
        bits = encoding.register_bits(statement)
        if operand not in range(len(bits)):
            raise MicrobenchError(
                f"{statement.text} has no register operand {operand} outside an address. Count from 0."
            )
        operands = instruction.text.split(", ")
        operands[operand] = operands[operand].replace(f"R{statement.registers[operand]}", f"R{register}")
        text = ", ".join(operands)
        (changed,) = assembly.parse(text)
        self._check_registers(changed)
        word = encoding.with_register(instruction.word, bits[operand], changed.registers[operand])
        self.code[index] = replace(instruction, text=text, word=word)

    def lay_out(self, statements: Sequence[assembly.Statement]) -> None:
        count, slots = len(statements), len(self.region)
        if count > slots:
            raise MicrobenchError(f"{count} instructions do not fit into {slots}. Compile a longer region.")
        padding = assembly.parse(assembly.line("NOP", stall=MAX_STALL)) * (slots - count)
        encoded = [self._encode(statement) for statement in [*padding, *statements]]
        for index, (text, word) in zip(self.region, encoded, strict=True):
            self.code[index] = replace(self.code[index], text=text, word=word)

    def fenced(self) -> list[Instruction]:
        """Return the code with both clock reads waiting for all scoreboards and stalling, so nothing crosses them."""
        code = list(self.code)
        changes = {self.region.start - 1: _FENCE, self.region.stop: _FENCE}
        last = code[self.region.stop - 1].control
        if last.counters and 0 < last.stall < _SCOREBOARD_DELAY:
            changes.setdefault(self.region.stop - 1, {"stall": _SCOREBOARD_DELAY})
        for index, fields in changes.items():
            code[index] = replace(code[index], word=replace(code[index].control, **fields).encode(code[index].word))
        return code

    def confirm(self, disassembled: Sequence[Access]) -> None:
        """Check that the edited kernel disassembles as intended, and that it is safe to run."""
        for intended, access in zip(self.fenced(), disassembled, strict=True):
            if (intended.text, intended.word) != (access.instruction.text, access.instruction.word):
                raise MicrobenchError(
                    f"{intended.text} cannot be confirmed: it disassembles as {access.instruction.text}. "
                    "Use plain register operands, and no reuse flag on an instruction that yields."
                )
        uses = Counter(scoreboard for index in self.region for scoreboard in self.code[index].control.counters)
        if max(uses.values(), default=0) > _MAX_SCOREBOARD_COUNT:
            raise MicrobenchError(f"a scoreboard is set more than {_MAX_SCOREBOARD_COUNT} times. Use several.")
        taint.check_edit(self.original, disassembled, self.region)

    def _editable(self, index: int) -> Instruction:
        if index not in self.region:
            first, last = self.region.start, self.region.stop - 1
            raise MicrobenchError(f"instruction {index} is not between the clock reads. Choose from {first} to {last}.")
        return self.code[index]

    def _encode(self, statement: assembly.Statement) -> tuple[str, int]:
        """Return the text that a statement must disassemble to, and its instruction word."""
        self._check_registers(statement)
        if statement.form.variable_latency and statement.control.write is None:
            raise MicrobenchError(f"{statement.text} could finish after the region has ended. Give it write=0 to 5.")
        if statement.control.counters and not statement.form.variable_latency:
            raise MicrobenchError(f"{statement.text} would never release a scoreboard. Guard it with a stall count.")
        if statement.opcode not in assembly.LOADS:
            return statement.text, encoding.encode(statement)
        (destination_bit,) = encoding.register_bits(statement)
        template = self._compiled_load(statement)
        word = encoding.with_register(template.word, destination_bit, statement.registers[0])
        text = f"{template.mnemonic} R{statement.destination}, {_address_of(template.text)}"
        return text, statement.control.encode(word)

    def _compiled_load(self, load: assembly.Statement) -> Instruction:
        """Return a load of the original region for `load` to copy, so that the editor never invents an address."""
        for index in self.region:
            compiled = self.original[index].instruction
            other_width = any(compiled.matches(f"{load.opcode}.{width}") for width in _OTHER_WIDTHS)
            usable = compiled.opcode == load.opcode and not other_width and not compiled.text.startswith("@")
            if usable and _address_of(load.text) in ("[*]", _address_of(compiled.text)):
                return compiled
        raise MicrobenchError(
            f"{load.text} needs an address. Write [*] and compile a 32-bit {load.opcode} in the region."
        )

    def _check_registers(self, statement: assembly.Statement) -> None:
        highest = max(statement.registers, default=0) + statement.form.width - 1
        usable = self._register_count - _RESERVED_REGISTERS
        if highest >= usable:
            raise MicrobenchError(
                f"{statement.text} uses R{highest}, but the kernel's register count is {self._register_count}, of "
                f"which the last {_RESERVED_REGISTERS} are reserved. Stay under R{usable}."
            )


def _address_of(load: str) -> str:
    return load.partition(", ")[2]


def _with_reuse_flags(text: str, reuse: int) -> str:
    """Return an instruction's text with its reuse flags replaced by those in the mask `reuse`."""
    (statement,) = assembly.parse(text)
    encoding.register_bits(statement)  # refuses an operand that is not a register
    possible = sum(1 << source.position for source in statement.sources)
    if reuse & ~possible:
        raise MicrobenchError(f"{text} has no source for reuse={reuse}. Use only the bits of {possible:#05b}.")
    operands = text.replace(".reuse", "").split(", ")
    for index, source in enumerate(statement.sources, 1):
        if reuse >> source.position & 1:
            operands[index] = re.sub(r"R[0-9]+\|?", r"\g<0>.reuse", operands[index])
    return ", ".join(operands)


def _timed_region(code: Sequence[Instruction]) -> range:
    """Return the indices between the first and the last clock read, which must be straight-line code."""
    reads = clock_reads(code)
    if len(reads) < 2 or any(code[index].text.startswith("@") for index in (reads[0], reads[-1])):
        raise MicrobenchError("it does not have two unpredicated clock reads. Put a Stopwatch around the code to edit.")
    opening, closing = reads[0], reads[-1]
    for instruction in code[opening + 1 : closing + 1]:
        opcode = instruction.opcode
        straight = opcode in _OTHER_STRAIGHT_LINE or taint.ARITHMETIC.fullmatch(opcode) or "SETP" in opcode
        if instruction.label or not (straight or instruction is code[closing]):
            raise MicrobenchError(
                f"its region is not straight-line arithmetic at {instruction.text}. Unroll it, and move that out."
            )
    before = code[opening - 1]
    if opening and before.control.counters and before.control.stall < _SCOREBOARD_DELAY:
        raise MicrobenchError(f"{before.text} cannot be drained before the region. Use its result earlier.")
    return range(opening + 1, closing)
