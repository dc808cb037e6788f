"""Decodes the modifiers and operands of integer, logic and predicate instructions."""

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.operands import Decoding, UnknownFormError, immediate

COMPARISONS = {"F": 0, "LT": 1, "EQ": 2, "LE": 3, "GT": 4, "NE": 5, "GE": 6}
COMBINERS = {"AND": ops.AND, "OR": ops.OR, "XOR": ops.XOR}
# Each integer type's bits, and whether it is signed.
TYPES = {f"{letter}{bits}": (bits, letter == "S") for letter in "US" for bits in (2, 4, 8, 16, 32, 64)}
_PACKED_TYPES = {"U32": (32, False), "U16x2": (16, False), "S16x2": (16, True)}
_PERMUTE_MODES = {name: index for index, name in enumerate(("F4E", "B4E", "RC8", "ECL", "ECR", "RC16"), 1)}


def _plain(ins: Decoding, op: int, sources: int, **fields: int) -> None:
    ins.set(op=op, **fields)
    ins.result()
    ins.integers(sources)


def _carry(ins: Decoding) -> None:
    extended = ins.flag("X")
    ins.set(extended=extended)
    ins.predicate(None if extended else s.FALSE)


def move(ins: Decoding) -> None:
    _plain(ins, ops.MOVE, 1)


def add3(ins: Decoding) -> None:
    ins.set(op=ops.ADD3)
    if ins.opcode == "UIADD3" and ins.flag("64"):
        ins.result(2)
        ins.integers(3, wide=True)
        ins.reads += [s.FALSE, s.FALSE]
        return
    ins.result()
    ins.predicate_results(2)
    ins.integers(3)
    _carry(ins)
    ins.predicate(s.FALSE)


def add(ins: Decoding) -> None:
    packed = ins.flag("16x2")
    _plain(ins, ops.ADD_16X2 if packed else ops.ADD3, 2)
    # A negation adds one to each half, so that becomes a third operand.
    carries = sum(source[s.PLUS] for source in ins.sources) if packed else 0
    for source in ins.sources if packed else ():
        source[s.PLUS] = 0
    ins.sources.append(immediate(carries))
    ins.reads += [s.FALSE, s.FALSE]


def multiply_add(ins: Decoding) -> None:
    ins.flag("MOV", "IADD", "SHL")  # these only say what the operands make of it
    wide, high = ins.flag("WIDE"), ins.flag("HI")
    ins.set(op=ops.MULTIPLY_WIDE if wide or high else ops.MULTIPLY_ADD, signed=not ins.flag("U32"), high=high)
    ins.result(2 if wide else 1)
    ins.predicate_results(1 if wide or high else 0)
    ins.integers(2)
    ins.integers(wide=wide or high)
    _carry(ins)


def shift_add(ins: Decoding) -> None:
    high, sign_extends = ins.flag("HI"), ins.flag("SX32")
    ins.result()
    ins.predicate_results(1)
    # The sign applies to the shifted value. nvdisasm prints it on both of its words.
    negate = ins.operands[0].startswith(("-", "~"))
    ins.operands[0] = ins.operands[0].lstrip("-~")
    ins.integers(2)
    if high and not sign_extends:
        ins.operands[0] = ins.operands[0].lstrip("-~") if negate else ins.operands[0]
        ins.integers()
    else:
        ins.sources.append(immediate(0))
    ins.set(op=ops.SHIFT_ADD, high=high, signed=sign_extends, negate=negate, bits=ins.number() & 31)
    _carry(ins)


def logic(ins: Decoding) -> None:
    ins.flag("LUT")
    ins.predicate_results(1)
    _plain(ins, ops.LOGIC, 3, combine=ops.AND if ins.flag("PAND") else ops.OR)
    ins.set(table=ins.number())
    ins.predicate()


def predicate_logic(ins: Decoding) -> None:
    ins.flag("LUT")
    ins.predicate_results(2)
    signs = 0
    for index in range(3):
        if ins.has_predicate():
            ins.sources.append(immediate(0))
        else:
            ins.registers("SIGN")
            ins.operands.insert(0, "PT")
            signs |= 1 << index
        ins.predicate()
    ins.set(op=ops.PREDICATE_LOGIC, variant=signs, table=ins.number() | ins.number() << 8)


def shift(ins: Decoding) -> None:
    bits, signed = ins.choice({name: TYPES[name] for name in ("U32", "S32", "U64", "S64")})
    left = ins.choice({"L": True, "R": False})
    _plain(ins, ops.SHIFT, 3, bits=bits, signed=signed, left=left, wrap=ins.flag("W"), high=ins.flag("HI"))


def compare(ins: Decoding) -> None:
    extended = ins.flag("EX")
    ins.set(op=ops.COMPARE, compare=ins.choice(COMPARISONS | {"T": 7}), combine=ins.choice(COMBINERS))
    ins.set(signed=not ins.flag("U32"), extended=extended)
    ins.predicate_results(2)
    ins.integers(2)
    ins.predicate()
    if extended:
        ins.predicate()


def select(ins: Decoding) -> None:
    _plain(ins, ops.SELECT, 2)
    ins.predicate()


def min_max(ins: Decoding) -> None:
    variant = {"VIMNMX": ops.OF_TWO, "VIMNMX3": ops.OF_THREE, "VIADDMNMX": ops.OF_SUM}[ins.opcode]
    bits, signed = ins.choice(_PACKED_TYPES, (32, True))
    ins.set(op=ops.MIN_MAX, variant=variant, bits=bits, signed=signed, relu=ins.flag("RELU"))
    ins.result()
    ins.predicate_results(2 if variant == ops.OF_TWO else 0)
    ins.integers(2 if variant == ops.OF_TWO else 3)
    ins.predicate()


def absolute(ins: Decoding) -> None:
    _plain(ins, ops.ABSOLUTE, 1)


def permute(ins: Decoding) -> None:
    _plain(ins, ops.PERMUTE, 3, variant=ins.choice(_PERMUTE_MODES, 0))


def count_ones(ins: Decoding) -> None:
    _plain(ins, ops.COUNT_ONES, 1)


def find_leading(ins: Decoding) -> None:
    _plain(ins, ops.FIND_LEADING, 1, signed=not ins.flag("U32"), variant=ins.flag("SH"))


def reverse(ins: Decoding) -> None:
    _plain(ins, ops.REVERSE, 1)


def bit_mask(ins: Decoding) -> None:
    _plain(ins, ops.BIT_MASK, 2, wrap=ins.flag("W"))


def extend(ins: Decoding) -> None:
    _plain(ins, ops.EXTEND, 2, wrap=ins.flag("W"), signed=not ins.flag("U32"))


def dot_product(ins: Decoding) -> None:
    ins.flag("2A", "4A", "LO")
    (bits, signed), (_, other_signed) = ins.choice(TYPES), ins.choice(TYPES)
    _plain(ins, ops.DOT_PRODUCT, 3, bits=bits, signed=signed, other_signed=other_signed, high=ins.flag("HI"))


def absolute_difference(ins: Decoding) -> None:
    if ins.opcode == "VABSDIFF":
        bits, signed, accumulates = 32, not ins.flag("U32"), True
    else:
        bits, signed, accumulates = 8, not ins.flag("U8"), ins.flag("ACC")
    _plain(ins, ops.ABSOLUTE_DIFFERENCE, 3, bits=bits, signed=signed, variant=accumulates)


def pack_integers(ins: Decoding) -> None:
    bits, signed = ins.choice(TYPES)
    if not (ins.flag("S32") and ins.flag("SAT")):
        raise UnknownFormError(f"{ins.opcode} without .S32.SAT")
    packed = ins.opcode == "I2IP"
    ins.operands[-1] = ins.operands[-1].removesuffix(f".{32 - 2 * bits}")  # how many of its bits there is room for
    _plain(ins, ops.PACK_INTEGERS, 3 if packed else 1, bits=bits, signed=signed, packed=packed)
    if not packed:
        ins.sources.append(ins.sources[0])


def from_predicates(ins: Decoding) -> None:
    ins.set(op=ops.FROM_PREDICATES, bits=ins.choice({"B1": 8, "B2": 16, "B3": 24}, 0))
    ins.result()
    ins.keyword({"PR": 0, "UPR": 0})
    ins.integers(2)


def to_predicates(ins: Decoding) -> None:
    ins.set(op=ops.TO_PREDICATES, uniform=ins.keyword({"PR": False, "UPR": True}))
    ins.integers(2)
