"""The special function unit (MUFU), bit for bit.

The unit is the quadratic interpolator of Oberman and Siu, "A High-Performance Area-Efficient Multifunction
Interpolator" (2005). Each function reduces its input to an argument, whose upper bits pick a segment's coefficients and
whose lower bits are the offset into that segment. The sum is exact, and the result is truncated.

The paper gives the design. The reductions, the squarer and the coefficients were inferred from an H200's outputs, and
tests/kernels/special_fit.py repeats the fit.
"""

import csv
from pathlib import Path

import numpy as np

from microbench.kernels.emulator.native import compiled, highest_bit, internal

FUNCTIONS = (
    *("RCP", "RSQ", "SQRT", "EX2", "LG2", "SIN", "COS", "TANH"),
    *("RCP64H", "RSQ64H", "EX2.F16", "TANH.F16", "EX2.BF16", "TANH.BF16"),
)
INEXACT: frozenset[str] = frozenset()

_RCP, _RSQ, _SQRT, _EX2, _LG2, _SIN, _COS, _TANH = range(8)
_F32, _F64_HIGH, _F16, _BF16 = (8, 23), (11, 20), (5, 10), (8, 7)  # bits of the exponent and of the fraction
# The operation and the format of each of FUNCTIONS. All formats share the FP32 tables.
_FORMS = np.array(
    [
        *((operation, *_F32) for operation in range(8)),
        *((operation, *_F64_HIGH) for operation in (_RCP, _RSQ)),
        *((operation, *half) for half in (_F16, _BF16) for operation in (_EX2, _TANH)),
    ]
)
_F16_EXPONENT_BITS = _F16[0]

_FRACTION_BITS = 23
_ONE = 1 << _FRACTION_BITS
_FRACTION = _ONE - 1
_OFFSET_BITS = 17
_SQUARER_DROPPED_BITS = 19
_SUM_BITS = 40  # after the binary point
_LG2_BITS = 36  # those that LG2 keeps, which shows near 1
_HUGE = 1 << 16  # an exponent that overflows every format

# TANH has a table for each binade from 2^-8 to 8, with this many index bits.
_TANH_FIRST_EXPONENT = -8
_TANH_INDEX_BITS = np.array([0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 3])
_TANH_FIRST_SEGMENTS = np.cumsum(1 << _TANH_INDEX_BITS) - (1 << _TANH_INDEX_BITS)

_ROWS = list(csv.DictReader(Path(__file__).with_name("special_coefficients.csv").read_text().splitlines()))
_COEFFICIENTS = np.array([[int(row[name]) for name in ("c0", "c1", "c2")] for row in _ROWS], np.int64)
_RCP_TABLE, _RSQ_TABLE, _SQRT_TABLE, _EX2_TABLE, _LG2_TABLE, _SIN_TABLE, _TANH_TABLE = (
    [row["function"] for row in _ROWS].index(name) for name in ("RCP", "RSQ", "SQRT", "EX2", "LG2", "SIN", "TANH")
)

# A result is (sign, significand, exponent), and its magnitude is significand * 2^exponent.
# An input's significand differs: it has _FRACTION_BITS after the binary point, whatever its format.
_Number = tuple[int, int, int]
_NAN = -1  # in place of a significand


@internal
def _square(offset: int) -> int:
    """The squarer adds only the upper columns of its folded partial products, so the lower ones carry nothing in."""
    total = 0
    for bit in range((_SQUARER_DROPPED_BITS + 1) // 2, _OFFSET_BITS):
        diagonal = 1 << (2 * bit - _SQUARER_DROPPED_BITS)
        cross_terms = (offset & ((1 << bit) - 1)) >> (_SQUARER_DROPPED_BITS - 1 - bit)
        total += (offset >> bit & 1) * (diagonal + cross_terms)
    return total


@internal
def _interpolate(position: int) -> int:
    """Evaluate the quadratic of a position's row of the coefficients, at its offset. C0 includes the bias."""
    row = position >> _OFFSET_BITS
    offset = position & ((1 << _OFFSET_BITS) - 1)
    return int(_COEFFICIENTS[row, 0] + _COEFFICIENTS[row, 1] * offset + _COEFFICIENTS[row, 2] * _square(offset))


@internal
def _fixed_point(significand: int, shift: int) -> int:
    """Shift left, or right with truncation. Shifting further than the limits would change no result."""
    return significand << min(shift, 32) if shift >= 0 else significand >> min(-shift, 63)


@internal
def _reciprocal(sign: int, significand: int, exponent: int) -> _Number:
    if significand == 0:
        return sign, 1, _HUGE
    # Its 128 segments leave an offset of 16 bits, which is aligned to the left.
    argument = (significand & _FRACTION) << 1
    return sign, _interpolate((_RCP_TABLE << _OFFSET_BITS) + argument), -exponent - _SUM_BITS


@internal
def _root(sign: int, significand: int, exponent: int, reciprocal: bool) -> _Number:
    if significand == 0:
        return sign, int(reciprocal), _HUGE
    if sign:
        return 0, _NAN, 0
    argument = (exponent & 1) << _FRACTION_BITS | significand & _FRACTION
    scale = -(exponent >> 1) if reciprocal else exponent >> 1
    if argument == 0:
        return 0, 1, scale
    table = _RSQ_TABLE if reciprocal else _SQRT_TABLE
    return 0, _interpolate((table << _OFFSET_BITS) + argument), scale - _SUM_BITS


@internal
def _exponential(sign: int, significand: int, exponent: int) -> _Number:
    power = _fixed_point(significand, exponent)
    if sign:
        power = ~power if power & _FRACTION else -power
    return 0, _interpolate((_EX2_TABLE << _OFFSET_BITS) + (power & _FRACTION)), (power >> _FRACTION_BITS) - _SUM_BITS


@internal
def _logarithm(sign: int, significand: int, exponent: int) -> _Number:
    if significand == 0:
        return 1, 1, _HUGE
    if sign:
        return 0, _NAN, 0
    if exponent == _HUGE:
        return 0, 1, _HUGE
    if significand == _ONE and exponent == 0:
        return 0, 0, 0
    total = (exponent << _SUM_BITS) + _interpolate((_LG2_TABLE << _OFFSET_BITS) + (significand & _FRACTION))
    magnitude = ~total if total < 0 else total
    return int(total < 0), magnitude >> (_SUM_BITS - _LG2_BITS), -_LG2_BITS


@internal
def _sine(sign: int, significand: int, exponent: int, cosine: bool) -> _Number:
    """The input is in revolutions, and the table covers the first quadrant."""
    if exponent == _HUGE:
        return 0, _NAN, 0
    quadrants = _fixed_point(significand, exponent + 2) + (_ONE if cosine else 0)
    argument = (~quadrants if quadrants & _ONE else quadrants) & _FRACTION
    second_half = quadrants >> (_FRACTION_BITS + 1) & 1
    negative = second_half if cosine else second_half ^ sign
    return negative, _interpolate((_SIN_TABLE << _OFFSET_BITS) + argument), -_SUM_BITS


@internal
def _hyperbolic_tangent(sign: int, significand: int, exponent: int) -> _Number:
    binade = exponent - _TANH_FIRST_EXPONENT
    if binade >= len(_TANH_INDEX_BITS):
        return sign, 1, 0
    table = _TANH_TABLE + _TANH_FIRST_SEGMENTS[binade]
    argument = (significand & _FRACTION) >> (_FRACTION_BITS - _OFFSET_BITS - _TANH_INDEX_BITS[binade])
    return sign, _interpolate((table << _OFFSET_BITS) + argument), min(exponent + 1, 0) - _SUM_BITS


@internal
def _pack(number: _Number, exponent_bits: int, fraction_bits: int) -> int:
    """Truncate to a format. Only FP16 has subnormal results."""
    sign, significand, exponent = number
    sign_bit = 1 << (exponent_bits + fraction_bits)
    if significand == _NAN:
        return sign_bit - 1
    all_ones = (1 << exponent_bits) - 1
    leading = highest_bit(significand)
    biased = exponent + leading + (all_ones >> 1)
    normalized = _fixed_point(significand, fraction_bits - leading)
    if significand == 0:
        magnitude = 0
    elif biased >= all_ones:
        magnitude = all_ones << fraction_bits
    elif biased > 0:
        magnitude = ((biased - 1) << fraction_bits) + normalized
    elif exponent_bits == _F16_EXPONENT_BITS:
        magnitude = _fixed_point(normalized, biased - 1)
    else:
        magnitude = 0
    return sign * sign_bit | magnitude


@compiled
def special_function(function: int, bits: int) -> int:
    """Apply FUNCTIONS[function] to a bit pattern. Bits above the format's width are ignored."""
    operation = _FORMS[function, 0]
    exponent_bits = _FORMS[function, 1]
    fraction_bits = _FORMS[function, 2]
    sign_position = exponent_bits + fraction_bits
    all_ones = (1 << exponent_bits) - 1
    sign = bits >> sign_position & 1
    biased = bits >> fraction_bits & all_ones
    fraction = bits << (_FRACTION_BITS - fraction_bits) & _FRACTION
    exponent = _HUGE if biased == all_ones else max(biased, 1) - (all_ones >> 1)
    subnormal = fraction if exponent_bits == _F16_EXPONENT_BITS else 0  # the other formats flush to zero
    significand = _ONE | fraction if biased else subnormal

    if exponent == _HUGE and fraction:
        number = 0, _NAN, 0
    elif operation == _RCP:
        number = _reciprocal(sign, significand, exponent)
    elif operation in (_RSQ, _SQRT):
        number = _root(sign, significand, exponent, operation == _RSQ)
    elif operation == _EX2:
        number = _exponential(sign, significand, exponent)
    elif operation == _LG2:
        number = _logarithm(sign, significand, exponent)
    elif operation in (_SIN, _COS):
        number = _sine(sign, significand, exponent, operation == _COS)
    elif exponent >= _TANH_FIRST_EXPONENT:
        number = _hyperbolic_tangent(sign, significand, exponent)
    else:
        return int(bits & ((2 << sign_position) - 1))  # TANH passes small inputs through, subnormal ones too
    return _pack(number, exponent_bits, fraction_bits)
