"""Decodes the modifiers and operands of floating-point, conversion and matrix instructions."""

import struct

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.operands import Decoding, UnknownFormError, immediate
from microbench.kernels.emulator.special import FUNCTIONS
from microbench.kernels.sm90.integer_forms import COMBINERS, COMPARISONS, TYPES

FORMATS = {"F32": ops.F32, "F64": ops.F64, "F16": ops.F16, "BF16": ops.BF16}
_PACKED_FORMATS = {**FORMATS, "E4M3": ops.E4M3, "E5M2": ops.E5M2, "TF32": ops.TF32}
_BITS = {ops.F64: 64, ops.F32: 32, ops.TF32: 32, ops.F16: 16, ops.BF16: 16, ops.E4M3: 8, ops.E5M2: 8}
_ONE = {ops.F32: 0x3F800000, ops.F64: 0x3FF << 52, ops.F16: 0x3C00_3C00, ops.BF16: 0x3F80_3F80}
_MINUS_ZERO = {ops.F32: s.SIGN, ops.F64: -(2**63), ops.F16: 0x8000_8000, ops.BF16: 0x8000_8000}
_ROUNDINGS = {"RN": ops.TO_NEAREST, "RZ": ops.TOWARD_ZERO, "RM": ops.DOWN, "RP": ops.UP}
_TO_WHOLE = {"TRUNC": ops.TOWARD_ZERO, "FLOOR": ops.DOWN, "CEIL": ops.UP}
_SCALES = {"D8": 0.125, "D4": 0.25, "D2": 0.5, "M2": 2.0, "M4": 4.0, "M8": 8.0}
_COMPARISONS = COMPARISONS | {f"{name}U": value | ops.UNORDERED for name, value in COMPARISONS.items() if value}
_COMPARISONS |= {"NUM": 7, "NAN": ops.UNORDERED, "T": 15}
# The rows and the depth of each matrix instruction's A.
_SHAPES = {f"{m}8{k}": (m, k) for m in (8, 16) for k in (4, 8, 16, 32)}
_SHAPES |= {f"{m}x8x{k}": (m, k) for m in (8, 16) for k in (4, 8, 16)}


def _format_of(ins: Decoding) -> int:
    """Return the format that the opcode's first letter stands for."""
    if ins.opcode.startswith("H"):
        ins.set(packed=True)
        return ops.BF16 if ins.flag("BF16_V2") else ops.F16
    return ops.F64 if ins.opcode.startswith("D") else ops.F32


def _operands(ins: Decoding, fmt: int, count: int) -> None:
    if ins.opcode.startswith("H"):
        ins.halves(fmt, count)
    else:
        ins.floats(fmt, count)


def _result(ins: Decoding, fmt: int) -> None:
    ins.set(result_format=fmt)
    ins.result(2 if fmt == ops.F64 else 1)


def arithmetic(ins: Decoding) -> None:
    """An addition, a multiplication or an FMA. Each is exactly an FMA with suitable constants."""
    fmt, kind = _format_of(ins), ins.opcode[1:4]
    rounding = ins.choice(_ROUNDINGS, ops.TO_NEAREST) if fmt in (ops.F32, ops.F64) else ops.TO_NEAREST
    ins.set(op={ops.F32: ops.FMA32, ops.F64: ops.FMA64}.get(fmt, ops.FMA16), format=fmt, rounding=rounding)
    ins.set(flush=ins.flag("FTZ"), saturate=ins.flag("SAT"))
    if ins.opcode == "HFMA2":
        ins.pipe = "tensor" if ins.flag("MMA") else ""
        ins.set(relu=ins.flag("RELU"))
    widens = ins.opcode == "HADD2" and ins.flag("F32")
    _result(ins, ops.F32 if widens else fmt)
    _operands(ins, fmt, 3 if kind == "FMA" else 2)
    if kind == "ADD":
        ins.sources.insert(1, immediate(_ONE[fmt]))
    elif kind == "MUL":  # the zero that changes no sum, not even the sign of a zero
        ins.sources.append(immediate(0 if rounding == ops.DOWN else _MINUS_ZERO[fmt]))
    if ins.opcode == "FMUL" and (scale := ins.choice(_SCALES, 0.0)):
        ins.set(op=ops.SCALED_MULTIPLY, table=struct.unpack("<q", struct.pack("<d", scale))[0])


def compare(ins: Decoding) -> None:
    fmt = _format_of(ins)
    picks = {"MIN": ops.LESS, "MAX": ops.GREATER}
    if fmt == ops.F64 and (wanted := ins.choice(picks, 0)):
        ins.set(variant=True, compare=wanted)
    else:
        ins.set(compare=ins.choice(_COMPARISONS))
    ins.set(op=ops.FLOAT_COMPARE, format=fmt, combine=ins.choice(COMBINERS), flush=ins.flag("FTZ"))
    if "SETP" in ins.opcode:
        ins.predicate_results(2)
    else:
        true = _ONE[fmt] if ins.flag("BF") else s.WORD
        ins.set(table=true if fmt == ops.F32 else true & 0xFFFF)
        ins.result()
    _operands(ins, fmt, 2)
    ins.predicate()


def min_max(ins: Decoding) -> None:
    fmt = _format_of(ins)
    ins.set(op=ops.FLOAT_MIN_MAX, format=fmt, flush=ins.flag("FTZ"), variant=ins.flag("NAN"))
    _result(ins, fmt)
    registers = [operand.strip("|") for operand in ins.operands[:2]]
    _operands(ins, fmt, 2)
    ins.predicate()
    if ins.flag("XORSIGN"):  # the signs come from before the absolute values are taken
        ins.set(negate=True)
        ins.operands = registers + ins.operands
        _operands(ins, fmt, 2)


def select(ins: Decoding) -> None:
    ins.set(op=ops.SELECT)
    ins.result()
    ins.floats(ops.F32, 2)
    ins.predicate()


def special(ins: Decoding) -> None:
    name = ".".join(ins.modifiers)
    if name not in FUNCTIONS:
        raise UnknownFormError(f"MUFU.{name}")
    ins.flag(*ins.modifiers)
    ins.set(op=ops.SPECIAL, variant=FUNCTIONS.index(name))
    ins.result()
    ins.floats(ops.F16 if "." in name else ops.F32)


def check_division(ins: Decoding) -> None:
    ins.set(op=ops.CHECK_DIVISION)
    ins.predicate_results(1)
    ins.floats(ops.F32, 2)


def float_to_float(ins: Decoding) -> None:
    _result(ins, ins.choice(FORMATS))
    fmt = ins.choice(FORMATS)
    ins.set(op=ops.FLOAT_TO_FLOAT, format=fmt, rounding=ins.choice(_ROUNDINGS, ops.TO_NEAREST), flush=ins.flag("FTZ"))
    ins.floats(fmt)


def round_to_whole(ins: Decoding) -> None:
    fmt = ins.choice(FORMATS, ops.F32)
    ins.set(op=ops.ROUND, format=fmt, rounding=ins.choice(_TO_WHOLE, ops.TO_NEAREST), flush=ins.flag("FTZ"))
    _result(ins, fmt)
    ins.floats(fmt)


def float_to_integer(ins: Decoding) -> None:
    (bits, signed), fmt, packed = ins.choice(TYPES, (32, True)), ins.choice(FORMATS, ops.F32), ins.opcode == "F2IP"
    ins.set(op=ops.FLOAT_TO_INTEGER, bits=bits, signed=signed, format=fmt, packed=packed, variant=ins.flag("NTZ"))
    ins.set(rounding=ins.choice(_TO_WHOLE, ops.TO_NEAREST), flush=ins.flag("FTZ"))
    ins.result(2 if bits == 64 else 1)
    ins.floats(fmt, 2 if packed else 1)
    ins.integers(1 if packed else 0)


def integer_to_float(ins: Decoding) -> None:
    bits, signed = ins.choice(TYPES, (32, True))
    ins.set(op=ops.INTEGER_TO_FLOAT, bits=bits, signed=signed, rounding=ins.choice(_ROUNDINGS, ops.TO_NEAREST))
    _result(ins, ins.choice(FORMATS, ops.F32))
    ins.integers(wide=bits == 64)


def pack_floats(ins: Decoding) -> None:
    """F2FP. Every variant is decoded as three sources: the upper value, the lower value, and bits to go above both."""
    result_format, fmt = ins.choice(_PACKED_FORMATS), ins.choice(_PACKED_FORMATS)
    ins.set(op=ops.PACK_FLOATS, format=fmt, bits=_BITS[result_format], rounding=ins.choice(_ROUNDINGS, ops.TO_NEAREST))
    ins.set(relu=ins.flag("RELU"), saturate=ins.flag("SATFINITE"))
    _result(ins, result_format)
    if ins.flag("PACK_AB", "PACK_AB_MERGE_C"):
        ins.floats(fmt, 2)
    elif ins.flag("UNPACK_B", "UNPACK_B_MERGE_C"):
        ins.floats(fmt)
        upper = ins.sources[0].copy()
        upper[s.SHIFT], upper[s.PLAIN] = upper[s.SHIFT] + _BITS[fmt], False
        ins.sources.insert(0, upper)
    elif ins.flag("PACK_B", "MERGE_C"):
        ins.sources.append(immediate(0))
        ins.floats(fmt)
        ins.set(variant=True)
    if len(ins.sources) != 2:
        raise UnknownFormError(".".join([ins.opcode, *ins.modifiers]))
    if ins.operands:
        ins.integers()
    else:
        ins.sources.append(immediate(0))


def matrix_product(ins: Decoding) -> None:
    rows, depth = ins.choice(_SHAPES)
    ins.set(op=ops.MMA, variant=rows, width=depth)
    if ins.opcode == "IMMA":
        bytes_only = {"S8": True, "U8": False}
        fmt = result_format = ops.INTEGER
        ins.set(signed=ins.choice(bytes_only), other_signed=ins.choice(bytes_only), saturate=ins.flag("SAT"))
    elif ins.opcode == "DMMA":
        fmt = result_format = ops.F64
    else:
        result_format = ins.choice({"F32": ops.F32, "F16": ops.F16})
        fmt = ins.choice({"BF16": ops.BF16, "TF32": ops.TF32}, ops.F16)
    ins.set(format=fmt, result_format=result_format, bits=_BITS.get(fmt, 8))
    ins.result(rows * _BITS.get(result_format, 32) // 128)
    for suffix in ("ROW", "COL", None) if fmt == ops.INTEGER else (None, None, None):
        ins.registers(suffix)
