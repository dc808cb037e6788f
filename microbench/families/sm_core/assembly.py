"""Straight-line SASS as text, in the notation of the listings: `FADD R16, R18.reuse, R19 ; stall=4 yield`."""

import functools
import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from microbench.core.errors import MicrobenchError, unknown
from microbench.toolchain.control_bits import MAX_STALL_WITHOUT_YIELD as MAX_STALL_WITHOUT_YIELD
from microbench.toolchain.control_bits import SCOREBOARDS as SCOREBOARDS
from microbench.toolchain.control_bits import Control as Control


@dataclass(frozen=True)
class Form:
    mnemonic: str
    positions: str = ""  # of the source operands, as the reuse flags name them: a, b or c
    tail: str = ""  # operands after those
    writes: bool = True
    width: int = 1  # registers to an operand
    variable: bool = False  # its latency is not fixed, so that only a dependence counter can guard it

    def text(self, *registers: int, reuse: str = "") -> str:
        """With the destination first. `reuse` names the positions to flag."""
        places = "d" * self.writes + self.positions
        if len(registers) != len(places):
            raise MicrobenchError(f"{self.mnemonic} is given {len(registers)} registers. Give it {len(places)}.")
        named = [f"R{number}{'.reuse' * (at in reuse)}" for at, number in zip(places, registers, strict=True)]
        return f"{self.mnemonic} {', '.join(filter(None, [*named, self.tail]))}".rstrip()


FORMS = {
    form.mnemonic.partition(".")[0]: form
    for form in (
        Form("FADD", "ac"),
        Form("FMUL", "ab"),
        Form("FFMA", "abc"),
        Form("IMAD", "abc"),
        Form("IADD3", "abc"),
        Form("LOP3.LUT", "abc", "0x96, !PT"),
        Form("SHF.L.W.U32.HI", "abc"),
        Form("FMNMX", "ab", "PT"),
        Form("MOV", "b"),
        Form("HADD2", "ac"),
        Form("HFMA2", "abc"),
        Form("DADD", "ac", width=2),
        Form("DMUL", "ab", width=2),
        Form("DFMA", "abc", width=2),
        Form("POPC", "b", variable=True),
        Form("LDS", tail="[*]", variable=True),
        Form("LDG", tail="[*]", variable=True),
        Form("CS2R.32", tail="SR_CLOCKLO"),
        Form("DEPBAR.LE", writes=False),
        Form("NOP", writes=False),
    )
}
LOADS = ("LDS", "LDG")
_CACHED_LOADS = ("LDG.E", "LDG.E.CONSTANT", "LDG.E.STRONG.SM")
_ADDRESS = re.compile(r"^[0-9a-f]{4,}\s+(?=[A-Z@])")
_REGISTER = re.compile(r"[-~]?\|?R([0-9]{1,3})\|?(\.reuse)?(?:\.H[01]_H[01])?")
_LITERAL = re.compile(r"[-~]?RZ|!?PT|-?(?:0x[0-9a-f]+|[0-9.]+(?:e[-+]?[0-9]+)?)")
_LOADED_FROM = re.compile(r"(?:desc\[UR[0-9]+\])?\[(?:\*|R([0-9]{1,3})(\.64)?[^\]]*)\]")
_DEPBAR = re.compile(r"SB([0-5]), 0x([0-3]?[0-9a-f])")
_SETTING = re.compile(r"(stall|write|read)=([0-9]{1,2})|wait=([0-9](?:,[0-9])*)|yield")


class Source(NamedTuple):
    position: int  # 0 to 2
    register: int
    reuse: bool


@dataclass(frozen=True)
class Statement:
    text: str
    opcode: str
    control: Control
    target: int | None = None
    sources: tuple[Source, ...] = ()
    until: tuple[int, int] | None = None  # of a DEPBAR: a counter, and the count that it must fall to
    address: tuple[int, ...] = ()  # a load's registers, unless it is written as [*]
    given: frozenset[str] = field(default=frozenset(), compare=False)  # the control settings that its line spells out

    @property
    def form(self) -> Form:
        return FORMS[self.opcode]

    @property
    def written(self) -> range:
        return range(0) if self.target is None else range(self.target, self.target + self.form.width)

    @property
    def registers(self) -> tuple[int, ...]:
        """The register operands in order, each by its first register."""
        return (*self.written[:1], *(source.register for source in self.sources))

    @functools.cached_property
    def reads(self) -> tuple[Source, ...]:
        """Each single register that it takes from the register file. An address has the first position."""
        halves = range(self.form.width)
        operands = (source._replace(register=source.register + half) for source in self.sources for half in halves)
        return (*operands, *(Source(0, register, False) for register in self.address))

    def __str__(self) -> str:
        return f"{self.text} ; {self.control}"


def line(opcode: str, *registers: int, reuse: str = "", **control: Any) -> str:
    """One statement as text. A stall that must yield does."""
    if opcode not in FORMS:
        raise unknown("instruction", opcode, FORMS)
    settings = Control(**control)
    if not 1 <= settings.stall <= MAX_STALL_WITHOUT_YIELD:
        settings = replace(settings, yields=True)
    return f"{FORMS[opcode].text(*registers, reuse=reuse)} ; {settings}"


def parse(text: str) -> list[Statement]:
    """A statement a line. Blank lines, `#` comments and a listing's addresses are skipped. The default stall is 1."""
    if not isinstance(text, str):
        raise MicrobenchError(f"A sequence is text, not {type(text).__name__}. Join its lines with newlines.")
    statements = []
    for number, given in enumerate(text.splitlines(), 1):
        if code := _ADDRESS.sub("", given.partition("#")[0].strip()):
            try:
                statements.append(_statement(code))
            except MicrobenchError as error:
                raise MicrobenchError(f"Line {number}, {code!r}: {error}") from None
    return statements


@functools.lru_cache(maxsize=2**15)
def _statement(code: str) -> Statement:
    instruction, _, settings = code.partition(";")
    mnemonic, _, rest = " ".join(instruction.split()).partition(" ")
    operands = [operand.strip() for operand in rest.split(",")] if rest else []
    opcode = mnemonic.partition(".")[0]
    if opcode not in FORMS or mnemonic not in (FORMS[opcode].mnemonic, *_CACHED_LOADS):
        known = ", ".join(form.mnemonic for form in FORMS.values())
        raise MicrobenchError(f"{mnemonic or 'an empty instruction'} is not known. Use, with no predicate: {known}.")
    form, text = FORMS[opcode], f"{mnemonic} {', '.join(operands)}".rstrip()
    given = frozenset(word.partition("=")[0] for word in settings.split())
    if opcode == "DEPBAR":
        if not (found := _DEPBAR.fullmatch(", ".join(operands))):
            raise MicrobenchError("its operands are not understood. Write it like DEPBAR.LE SB0, 0x1.")
        return Statement(text, opcode, _control(settings, ()), until=(int(found[1]), int(found[2], 16)), given=given)
    example = form.text(*range(16, 16 + 2 * (form.writes + len(form.positions)), 2))
    if len(operands) != example.count(",") + form.writes or not _tail_fits(form, operands):
        raise MicrobenchError(f"its operands are not understood. Write it like {example}.")
    target = _register(operands[0], form) if form.writes else None
    placed = zip(form.positions, operands[form.writes :], strict=False)
    sources = tuple(
        Source("abc".index(position), register, ".reuse" in operand)
        for position, operand in placed
        if (register := _register(operand, form)) is not None
    )
    address = _address(operands[-1]) if opcode in LOADS else ()
    return Statement(text, opcode, _control(settings, sources), target, sources, address=address, given=given)


def _address(operand: str) -> tuple[int, ...]:
    found = _LOADED_FROM.fullmatch(operand)
    return tuple(range(int(found[1]), int(found[1]) + 1 + bool(found[2]))) if found and found[1] else ()


def _tail_fits(form: Form, operands: list[str]) -> bool:
    tail = operands[form.writes + len(form.positions) :]
    if form.tail == "[*]":
        return bool(_LOADED_FROM.fullmatch(tail[0]))
    return ", ".join(tail) == form.tail or (bool(form.positions) and all(map(_LITERAL.fullmatch, tail)))


def _register(operand: str, form: Form) -> int | None:
    if _LITERAL.fullmatch(operand):
        return None
    if not (found := _REGISTER.fullmatch(operand)) or int(found[1]) > 254:
        raise MicrobenchError(f"the operand {operand!r} is not known. Use R0 to R254, RZ or a number.")
    if int(found[1]) % form.width:
        raise MicrobenchError(f"R{found[1]} cannot begin a pair of registers. Use an even one.")
    return int(found[1])


def _control(settings: str, sources: tuple[Source, ...]) -> Control:
    fields: dict[str, Any] = {"reuse": sum(source.reuse << source.position for source in sources)}
    for word in settings.split():
        if not (found := _SETTING.fullmatch(word)):
            raise MicrobenchError(f"{word!r} is no control setting. Use stall=4, yield, write=0, read=1 or wait=0,1.")
        if found[1]:
            fields[found[1]] = int(found[2])
        elif found[3]:
            fields["wait"] = tuple(sorted(set(map(int, found[3].split(",")))))
        else:
            fields["yields"] = True
    control = Control(**fields)
    control.validate()
    return control
