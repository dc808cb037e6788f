"""Parse and write straight-line SASS in the notation of the listings: `FADD R16, R18.reuse, R19 ; stall=4 yield`.

`FORMS` maps each supported opcode to its `Form`.
"""

import functools
import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.toolchain.control_bits import MAX_STALL_WITHOUT_YIELD as MAX_STALL_WITHOUT_YIELD
from microbench.toolchain.control_bits import SCOREBOARDS as SCOREBOARDS
from microbench.toolchain.control_bits import Control


@dataclass(frozen=True)
class Form:
    """The operand layout of one SASS instruction.

    Attributes:
        mnemonic: The opcode with its modifiers, such as "LOP3.LUT".
        positions: The operand position of each source register: a, b or c. Reuse flags are set per position.
        trailing: The operands that follow the registers.
        writes: Whether the instruction has a destination register.
        width: The number of registers per operand, which is 2 for FP64.
        variable_latency: Whether its result needs a scoreboard (dependence counter) instead of a stall count.

    Example:
        >>> assembly.FORMS["FADD"].text(4, 2, 3, reuse="a")
        'FADD R4, R2.reuse, R3'
    """

    mnemonic: str
    positions: str = ""
    trailing: str = ""
    writes: bool = True
    width: int = 1
    variable_latency: bool = False

    def text(self, *registers: int, reuse: str = "") -> str:
        """Return the instruction as text, without control bits.

        Args:
            *registers: The register numbers, with the destination first.
            reuse: The operand positions that get a reuse flag, such as "ab".
        """
        positions = f"d{self.positions}" if self.writes else self.positions
        if len(registers) != len(positions):
            raise MicrobenchError(f"{self.mnemonic} was given {len(registers)} registers. Give it {len(positions)}.")
        operands = [
            f"R{register}.reuse" if position in reuse else f"R{register}"
            for position, register in zip(positions, registers, strict=True)
        ]
        return f"{self.mnemonic} {', '.join(filter(None, [*operands, self.trailing]))}".rstrip()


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
        Form("POPC", "b", variable_latency=True),
        Form("LDS", trailing="[*]", variable_latency=True),
        Form("LDG", trailing="[*]", variable_latency=True),
        Form("CS2R.32", trailing="SR_CLOCKLO"),
        Form("DEPBAR.LE", writes=False),
        Form("NOP", writes=False),
    )
}
LOADS = ("LDS", "LDG")
_CACHED_LOADS = ("LDG.E", "LDG.E.CONSTANT", "LDG.E.STRONG.SM")
_LISTING_ADDRESS = re.compile(r"^[0-9a-f]{4,}\s+(?=[A-Z@])")
_REGISTER = re.compile(r"[-~]?\|?R(?P<number>[0-9]{1,3})\|?(\.reuse)?(?:\.H[01]_H[01])?")
_LITERAL = re.compile(r"[-~]?RZ|!?PT|-?(?:0x[0-9a-f]+|[0-9.]+(?:e[-+]?[0-9]+)?)")
_LOAD_ADDRESS = re.compile(r"(?:desc\[UR[0-9]+\])?\[(?:\*|R(?P<base>[0-9]{1,3})(?P<wide>\.64)?[^\]]*)\]")
_DEPBAR = re.compile(r"SB(?P<scoreboard>[0-5]), 0x(?P<count>[0-3]?[0-9a-f])")
_SETTING = re.compile(r"(?P<field>stall|write|read)=(?P<value>[0-9]{1,2})|wait=(?P<wait>[0-9](?:,[0-9])*)|yield")


class Source(NamedTuple):
    """A source register of an instruction.

    Attributes:
        position: The operand position, from 0 to 2.
        register: The register number.
        reuse: Whether the operand has a reuse flag.

    Example:
        >>> assembly.parse("MOV R1, R2")[0].sources
        (Source(position=1, register=2, reuse=False),)
    """

    position: int
    register: int
    reuse: bool


@dataclass(frozen=True)
class Statement:
    """One parsed line of SASS.

    Attributes:
        text: The instruction without its control bits.
        opcode: The mnemonic without its modifiers.
        control: The control bits.
        destination: The destination register, or None if there is none.
        sources: The source operands that are registers.
        depbar: For a DEPBAR, the scoreboard and the count to which it must fall.
        address: The address registers of a load. This is empty if the address is written as `[*]`.
        explicit: The names of the control settings that the line spells out.

    Example:
        >>> (statement,) = assembly.parse("DADD R0, R2, R4 ; stall=8")
        >>> statement.written, statement.control.stall
        (range(0, 2), 8)
    """

    text: str
    opcode: str
    control: Control
    destination: int | None = None
    sources: tuple[Source, ...] = ()
    depbar: tuple[int, int] | None = None
    address: tuple[int, ...] = ()
    explicit: frozenset[str] = field(default=frozenset(), compare=False)

    @property
    def form(self) -> Form:
        """The operand layout of this opcode."""
        return FORMS[self.opcode]

    @property
    def written(self) -> range:
        """The registers that the instruction writes."""
        return range(0) if self.destination is None else range(self.destination, self.destination + self.form.width)

    @property
    def registers(self) -> tuple[int, ...]:
        """The register operands in order. A 64-bit operand is given by its first register."""
        return (*self.written[:1], *(source.register for source in self.sources))

    @functools.cached_property
    def reads(self) -> tuple[Source, ...]:
        """Every 32-bit register that the instruction reads. An address is read in the first operand position."""
        halves = range(self.form.width)
        operands = (source._replace(register=source.register + half) for source in self.sources for half in halves)
        return (*operands, *(Source(0, register, False) for register in self.address))

    def __str__(self) -> str:
        return f"{self.text} ; {self.control}"


def line(opcode: str, *registers: int, reuse: str = "", **control: Any) -> str:
    """Return one line of SASS with its control bits.

    Args:
        opcode: A key of `FORMS`.
        *registers: The register numbers, with the destination first.
        reuse: The operand positions that get a reuse flag, such as "ab".
        **control: Fields of `cubin.Control`. The yield flag is added if the stall count needs it.

    Example:
        >>> assembly.line("FADD", 30, 16, 17, stall=4)
        'FADD R30, R16, R17 ; stall=4'
    """
    if opcode not in FORMS:
        raise unknown_name_error("instruction", opcode, FORMS)
    bits = Control(**control)
    if not 1 <= bits.stall <= MAX_STALL_WITHOUT_YIELD:
        bits = replace(bits, yields=True)
    return f"{FORMS[opcode].text(*registers, reuse=reuse)} ; {bits}"


def parse(text: str) -> list[Statement]:
    """Parse SASS with one instruction per line. The default stall count is 1.

    Args:
        text: The SASS. Blank lines, `#` comments and a listing's addresses are skipped.

    Raises:
        MicrobenchError: A line has an unsupported instruction, operand or control setting.

    Example:
        >>> assembly.parse("LDS R1, [R2] ; write=0")[0].opcode
        'LDS'
    """
    if not isinstance(text, str):
        raise MicrobenchError(f"A sequence is text, not {type(text).__name__}. Join its lines with newlines.")
    statements = []
    for number, raw_line in enumerate(text.splitlines(), 1):
        if code := _LISTING_ADDRESS.sub("", raw_line.partition("#")[0].strip()):
            try:
                statements.append(_parse_statement(code))
            except MicrobenchError as error:
                raise MicrobenchError(f"Line {number}, {code!r}: {error}") from None
    return statements


@functools.lru_cache(maxsize=2**15)
def _parse_statement(code: str) -> Statement:
    instruction, _, settings = code.partition(";")
    mnemonic, _, operand_text = " ".join(instruction.split()).partition(" ")
    operands = [operand.strip() for operand in operand_text.split(",")] if operand_text else []
    opcode = mnemonic.partition(".")[0]
    if opcode not in FORMS or mnemonic not in (FORMS[opcode].mnemonic, *_CACHED_LOADS):
        known = ", ".join(form.mnemonic for form in FORMS.values())
        raise MicrobenchError(f"{mnemonic or 'an empty instruction'} is not known. Use one of {known}, unpredicated.")
    form = FORMS[opcode]
    text = f"{mnemonic} {', '.join(operands)}".rstrip()
    explicit = frozenset(word.partition("=")[0] for word in settings.split())
    if opcode == "DEPBAR":
        if not (match := _DEPBAR.fullmatch(", ".join(operands))):
            raise MicrobenchError("its operands are not understood. Write it like DEPBAR.LE SB0, 0x1.")
        depbar = int(match["scoreboard"]), int(match["count"], 16)
        return Statement(text, opcode, _parse_control(settings, ()), depbar=depbar, explicit=explicit)
    register_count = form.writes + len(form.positions)
    example = form.text(*range(16, 16 + 2 * register_count, 2))
    if len(operands) != example.count(",") + form.writes or not _trailing_fits(form, operands[register_count:]):
        raise MicrobenchError(f"its operands are not understood. Write it like {example}.")
    destination = _parse_register(operands[0], form) if form.writes else None
    sources: tuple[Source, ...] = ()
    for position, operand in zip(form.positions, operands[form.writes :], strict=False):
        if (register := _parse_register(operand, form)) is not None:
            sources += (Source("abc".index(position), register, ".reuse" in operand),)
    address = _address_registers(operands[-1]) if opcode in LOADS else ()
    return Statement(text, opcode, _parse_control(settings, sources), destination, sources, None, address, explicit)


def _address_registers(operand: str) -> tuple[int, ...]:
    match = _LOAD_ADDRESS.fullmatch(operand)
    if not match or not match["base"]:
        return ()
    base = int(match["base"])
    return (base, base + 1) if match["wide"] else (base,)


def _trailing_fits(form: Form, trailing: list[str]) -> bool:
    if form.trailing == "[*]":
        return bool(_LOAD_ADDRESS.fullmatch(trailing[0]))
    return ", ".join(trailing) == form.trailing or (bool(form.positions) and all(map(_LITERAL.fullmatch, trailing)))


def _parse_register(operand: str, form: Form) -> int | None:
    """Return the operand's register number, or None for a literal such as RZ."""
    if _LITERAL.fullmatch(operand):
        return None
    match = _REGISTER.fullmatch(operand)
    if not match or int(match["number"]) > 254:
        raise MicrobenchError(f"the operand {operand!r} is not known. Use R0 to R254, RZ or a number.")
    if int(match["number"]) % form.width:
        raise MicrobenchError(f"R{match['number']} cannot begin a register pair. Use an even register.")
    return int(match["number"])


def _parse_control(settings: str, sources: tuple[Source, ...]) -> Control:
    fields: dict[str, Any] = {"reuse": sum(source.reuse << source.position for source in sources)}
    for word in settings.split():
        if not (match := _SETTING.fullmatch(word)):
            raise MicrobenchError(
                f"{word!r} is not a control setting. Use stall=4, yield, write=0, read=1 or wait=0,1."
            )
        if match["field"]:
            fields[match["field"]] = int(match["value"])
        elif match["wait"]:
            fields["wait"] = tuple(sorted(set(map(int, match["wait"].split(",")))))
        else:
            fields["yields"] = True
    control = Control(**fields)
    control.validate()
    return control
