"""Inputs that each make one feature of a tensor core's arithmetic show in the result."""

import functools
import math
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from microbench.families.tensor import arithmetic
from microbench.families.tensor.formats import FORMATS

from ._dots import Cases

TOP = 16  # E4M3 has no larger product that is a power of two
BIG = 2.0**TOP
SHIFTS = range(1, 29)  # and no smaller one of normal values than 2^-28 of it
_BESIDE = (2, 4)  # one of these shares a block with terms 0 and 1, however blocks take turns
_FRACTIONS = (1.25, 1.5, 1.75, -1.25, -1.5, -1.75)

Term = float | tuple[float, float]  # a product, or its two factors
Case = tuple[Mapping[int, Term], float]  # the terms that are not zero, by position; and c


def cases_of(described: Iterable[Case], terms: int) -> Cases:
    listed = list(described)
    factors = np.zeros((2, len(listed), terms), np.float32)
    for row, (products, _) in enumerate(listed):
        for position, term in products.items():
            factors[:, row, position] = term if isinstance(term, tuple) else _factors(term)
    return Cases(factors[0], factors[1], np.array([c for _, c in listed], np.float32))


def _factors(product: float) -> tuple[float, float]:
    power = 2.0 ** ((math.frexp(product)[1] - 1) // 2)
    return product / power, power


def special_cases(dtype: str) -> dict[str, Case]:
    inf, nan = math.inf, math.nan
    cases: dict[str, Case] = {
        "NaN * 1": ({0: (nan, 1)}, 1),
        "NaN * 0": ({0: (0, nan)}, 1),
        "1 + NaN in c": ({0: 1}, nan),
        "1 - inf in c": ({0: 1}, -inf),
    }
    if dtype != "e4m3":  # which has no infinity
        cases |= {
            "inf * -1": ({0: (inf, -1)}, 1),
            "inf * 0": ({0: (inf, 0)}, 1),
            "inf - inf": ({0: (inf, 1), 1: (inf, -1)}, 1),
            "inf - inf in c": ({0: (inf, 1)}, -inf),
            "inf + inf in c": ({0: (inf, 1)}, inf),
        }
    return cases


@functools.cache
def experiments(dtype: str, depth: int) -> dict[str, Cases]:
    """Chains of two instructions. Each experiment is blind to what those after it find."""
    number, terms, last = FORMATS[dtype], 2 * depth, depth - 1
    cancelling = {0: BIG, 1: -BIG}
    small = [BIG * 2.0**-shift for shift in SHIFTS]
    between = [(place, fraction * each) for place in _BESIDE for fraction in _FRACTIONS for each in small]
    subnormal, greatest = 2.0 ** (number.least_exponent - number.fraction_bits), 2.0**number.greatest_exponent
    lopsided = {0: (subnormal, greatest), 1: (greatest, -subnormal)}
    under_lopsided = [subnormal * greatest * 2.0**-shift for shift in SHIFTS]
    described: dict[str, list[Any]] = {
        # A small term beside two that cancel is lost if it shares their block and lies too far below them.
        "survival": [({**cancelling, place: each}, 0) for place in range(2, terms) for each in small],
        "accumulator": [(cancelling, small[-1]), ({last - 1: BIG, last: -BIG}, small[-1])],
        "alignment_rounding": [({**cancelling, place: each}, 0) for place, each in between],
        # Two large terms carry, so the sum has more bits than any of its terms.
        # They come last, or a later block would cut the result again.
        "result": [
            ({terms - 1: big, terms - 2: big, terms - 1 - place: each}, 0)
            for big in (BIG, -BIG)
            for place, each in between
        ],
        "subnormal_operands": [
            ({0: lopsided[0]}, 0),
            *((lopsided, each) for each in under_lopsided),
            *(({**lopsided, place: each}, 0) for place in _BESIDE for each in under_lopsided if each >= subnormal**2),
        ],
        "subnormal_sums": [({}, 2.0**-130), ({}, -(2.0**-127))],
        "spare_bits": [({0: (1 + 2.0**-11 + 2.0**-12, 1)}, 0), ({0: (1, -1 - 2.0**-11 - 2.0**-23)}, 0)],
        "overflow": [({0: 2.0**127, 1: 2.0**127}, 0), ({0: -(2.0**200)}, 0)],
        # The least FP32 value, or half of it, is tipped over by a term that is smaller still.
        "lowest_exponent": [
            ({0: least, 1: sign * least * 2.0**-shift}, 0)
            for least, sign in ((2.0**-149, -1), (2.0**-150, 1))
            for shift in SHIFTS
        ],
        "special": list(special_cases(dtype).values()),
        # What the model takes for granted: products that are not normalised, zeros that are not aligned to, and so on.
        "assumed": [
            *(({0: (1.5 * 2**7, 1.5 * 2**7), 1: (-1.5 * 2**7, 1.5 * 2**7), place: each}, 0) for place, each in between),
            *(({0: (0, greatest), 1: (greatest, 0)}, (2 - 2.0**-23) * each) for each in under_lopsided),
            *(({0: each}, BIG) for _, each in between),
            (dict.fromkeys(range(terms), (-0.0, 1)), -0.0),
            (dict.fromkeys(range(terms), (1.75, 1.75)), 1),
        ],
    }
    if "overflow" in (asked := arithmetic.parameters(dtype)):
        described["assumed"] += [({0: 2.0**200, 1: -(2.0**200)}, 1), ({terms - 1: -(2.0**-152)}, 0)]
    unasked = {"spare_bits", "overflow", "lowest_exponent"} - set(asked)
    return {name: cases_of(cases, terms) for name, cases in described.items() if name not in unasked}


@functools.cache
def crafted(dtype: str, depth: int) -> Cases:
    return Cases.joined(list(experiments(dtype, depth).values()))


def crafted_digest(dtype: str, depth: int) -> int:
    """Stored with the results, which mean nothing for other inputs."""
    return zlib.crc32(b"".join(array.tobytes() for array in crafted(dtype, depth)))
