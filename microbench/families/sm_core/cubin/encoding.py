"""The sm_90 encodings of the instructions that the editor can write, as read from the compiler's output."""

from microbench.core.errors import MicrobenchError
from microbench.families.sm_core.assembly import LOADS, Statement

ARCH = 90
_DESTINATION_BIT = 16
# Each opcode's low and high 64 bits with all register fields zero, and the first bit of each source register's field.
_ENCODINGS = {
    "FADD": (0x7221, 0, (24, 32)),
    "FMUL": (0x7220, 0x400000, (24, 32)),
    "FFMA": (0x7223, 0, (24, 32, 64)),
    "IMAD": (0x7224, 0x78E0200, (24, 32, 64)),
    "IADD3": (0x7210, 0x7FFE000, (24, 32, 64)),
    "LOP3": (0x7212, 0x78E9600, (24, 32, 64)),
    "SHF": (0x7219, 0x10E00, (24, 32, 64)),
    "FMNMX": (0x7209, 0x3800000, (24, 32)),
    "MOV": (0x7202, 0xF00, (32,)),
    "HADD2": (0x7230, 0, (24, 32)),
    "HFMA2": (0x7231, 0, (24, 32, 64)),
    "DADD": (0x7229, 0, (24, 64)),
    "DMUL": (0x7228, 0, (24, 32)),
    "DFMA": (0x722B, 0, (24, 32, 64)),
    "POPC": (0x7309, 0, (32,)),
    "CS2R": (0x7805, 0x5000, ()),
    "DEPBAR": (0x8000_0000_791A, 0, ()),
    "NOP": (0x7918, 0, ()),
}
_DEPBAR_SCOREBOARD_BIT, _DEPBAR_COUNT_BIT = 44, 38


def register_bits(statement: Statement) -> tuple[int, ...]:
    """Return the first bit of the field of each of `statement.registers`."""
    sources: tuple[int, ...] = ()
    if statement.opcode not in LOADS:
        _, _, sources = _ENCODINGS[statement.opcode]
    bits = (_DESTINATION_BIT, *sources) if statement.form.writes else sources
    if len(bits) != len(statement.registers):
        raise MicrobenchError(f"{statement.text} has an operand whose encoding is not known. Use only R0 to R254.")
    return bits


def with_register(word: int, first_bit: int, register: int) -> int:
    return word & ~(0xFF << first_bit) | register << first_bit


def encode(statement: Statement) -> int:
    """Encode a statement other than a load. Modifiers such as negation are not encoded, so confirm by disassembly."""
    low, high, _ = _ENCODINGS[statement.opcode]
    word = high << 64 | low
    for first_bit, register in zip(register_bits(statement), statement.registers, strict=True):
        word = with_register(word, first_bit, register)
    if statement.depbar:
        scoreboard, count = statement.depbar
        word |= scoreboard << _DEPBAR_SCOREBOARD_BIT | count << _DEPBAR_COUNT_BIT
    return statement.control.encode(word)
