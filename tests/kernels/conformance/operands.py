"""The operands of the conformance kernels: edge values and seeded random values of each kind, as bit patterns."""

import hashlib
import itertools
import math
from dataclasses import dataclass

import numpy as np

ROWS, COLUMNS, WARP = 4, 1024, 32


class Stream:
    """Random integers from a hash, since recorded outputs must outlive any change to NumPy's generators."""

    def __init__(self, seed):
        self._words = self._hashed(seed)

    @staticmethod
    def _hashed(seed):
        for block in itertools.count():
            yield from np.frombuffer(hashlib.shake_128(f"{seed} {block}".encode()).digest(8192), "<u8").tolist()

    def bits(self, count):
        return next(self._words) >> (64 - count)

    def between(self, low, high):
        return low + next(self._words) % (high - low + 1)

    def choice(self, values):
        return values[self.between(0, len(values) - 1)]


@dataclass(frozen=True)
class Integer:
    width: int

    def edges(self):
        top, half = 1 << (self.width - 1), 1 << (self.width // 2)
        first = [0, 1, -1, top, top - 1, half - 1, half, -2, 2, 3, top + 1, -half, half // 2, half // 2 - 1, half + 1]
        limits = [sign * (1 << power) + step for power in (7, 8, 23, 24) for sign in (1, -1) for step in (0, -1)]
        ties = [sign * ((1 << power) + step) for power in (8, 11, 24, 53) for sign in (1, -1) for step in (1, 3)]
        values = [*first, -half // 2, -half // 2 - 1, *limits, *ties, 65519, 65520]
        return list(dict.fromkeys(value % (2 * top) for value in values))

    def random(self, stream, column):
        if column % 3 == 0:
            return stream.bits(self.width)
        length = stream.between(1, self.width)
        # Trailing zeros make ties in conversions to floating point.
        shift = stream.between(0, self.width - length) if column % 3 == 1 else 0
        return stream.choice((1, -1)) * (stream.bits(length) << shift) % (1 << self.width)


class Count:
    """A shift count, or the position or length of a bit field."""

    width = 32

    def edges(self):
        return [0, 31, 32, 33, 1, 63, 64, 0xFFFFFFFF, 65, 15, 16, 17, 8, 24, 127, 128, 255, 256, 257, 0x80000000]

    def random(self, stream, column):
        return stream.between(0, 70 if column % 2 else 32)


@dataclass(frozen=True)
class Float:
    exponent: int
    fraction: int

    @property
    def width(self):
        return 1 + self.exponent + self.fraction

    @property
    def bias(self):
        return (1 << (self.exponent - 1)) - 1

    @property
    def sign(self):
        return 1 << (self.width - 1)

    def encode(self, value):
        """Return the bits of a positive value, truncated, and clamped to the format's range."""
        mantissa, power = math.frexp(value)
        biased, significand = power - 1 + self.bias, int(math.ldexp(mantissa, self.fraction + 1))
        if biased < 1:
            return significand >> (1 - biased)
        return min(((biased - 1) << self.fraction) + significand, ((2 * self.bias + 1) << self.fraction) - 1)

    def edges(self):
        sign, normal, one = self.sign, 1 << self.fraction, self.encode(1)
        infinity, tie = (2 * self.bias + 1) * normal, self.encode(2.0 ** -(self.fraction + 1))
        quiet, signalling, largest = infinity + normal // 2 + 5, infinity + 1, infinity - 1
        # The cross product takes values from the front, as many as fit.
        first = [0, sign, one + 1, sign | one, infinity, quiet, normal - 1, sign | largest]
        second = [one, sign | infinity, sign | signalling, 1, sign | 1, normal, largest, tie, one - 1, sign | normal]
        halves = [0.5, 1.5, 2.5, 2, 3, 0.25, 127.5, 128.5, 255.5, 32767.5, 32768.5, 65535.5, math.pi, math.pi / 2]
        narrow_limits = [448, 464, 57344, 61440, 65504, 65520, 2.0**128 - 2.0**103, 2.0**128 - 2.0**119]
        powers = [2.0**power for power in (-150, -149, -134, -126, -25, -24, -17, -14, -10, 7, 23, 31, 32, 52, 63, 64)]
        rest = [self.encode(value) for value in halves]
        rest += [max(self.encode(value) + step, 0) for value in narrow_limits + powers for step in (0, -1, 1)]
        rest += [signalling, quiet, infinity + normal // 2, sign - 1, normal // 2]
        return list(dict.fromkeys(first + second + [value | bit for value in rest for bit in (0, sign)]))

    def between(self, stream, low, high, kept=None):
        """Return a value with an exponent from `low` to `high`, whose fraction has `kept` random bits."""
        kept = self.fraction if kept is None else kept
        biased = min(max(stream.between(low, high) + self.bias, 0), 2 * self.bias)
        return stream.bits(1) * self.sign | biased << self.fraction | stream.bits(kept) << (self.fraction - kept)

    def random(self, stream, column):
        if column % 4 == 0:
            return stream.bits(self.width)
        if column % 4 == 1:
            # Short fractions make ties when a value is narrowed or rounded to an integer.
            kept = min(stream.choice((1, 3, 4, 8, 11, 12, 24, stream.between(0, self.fraction))), self.fraction)
            return self.between(stream, -min(self.bias, 26), min(self.bias, 34), kept)
        return self.between(stream, -3, 6)


@dataclass(frozen=True)
class Packed:
    """Several values of one kind in a word."""

    element: object
    count: int

    @property
    def width(self):
        return self.element.width * self.count

    def _join(self, values):
        return sum(value << (place * self.element.width) for place, value in enumerate(values))

    def edges(self):
        edges = self.element.edges()
        return [
            self._join(edges[(index + 3 * place) % len(edges)] for place in range(self.count))
            for index in range(len(edges))
        ]

    def random(self, stream, column):
        return self._join(self.element.random(stream, column) for _ in range(self.count))


@dataclass(frozen=True)
class Moderate:
    """Matrix elements of like size, whose sums stay finite."""

    element: Float

    @property
    def width(self):
        return self.element.width

    def edges(self):
        return []

    def random(self, stream, column):
        return self.element.between(stream, -3, 2)


class Extreme(Moderate):
    """Matrix elements from one regime for each warp, since a NaN in every row would hide all the other edge values."""

    def random(self, stream, column):
        element, bias = self.element, self.element.bias
        match column // WARP % 8:
            case 0:  # rare infinities and NaNs
                rare = stream.between(0, 31) == 0
                return stream.choice(element.edges()[:18]) if rare else element.between(stream, -2, 2)
            case 1:  # zeros of both signs, and a few subnormals
                return element.between(stream, -bias, -bias, None if stream.between(0, 15) == 0 else 0)
            case 2:  # subnormals times ordinary values
                return element.between(stream, *stream.choice([(-bias, -bias), (-bias, 2 - bias), (-1, 0)]))
            case 3:  # products that underflow
                return element.between(stream, -bias // 2 - 8, -bias // 2) if stream.bits(2) else 0
            case 4:  # sums that overflow
                return element.between(stream, bias // 2 - 1, bias // 2 + 1)
            case 5:  # terms that are shifted out when they are aligned
                return element.between(stream, -min(bias, 14), min(bias, 7))
            case 6:  # exact cancellation and ties
                return element.between(stream, *stream.choice([(0, 0), (0, 0), (-12, -11)]), kept=1)
            case _:
                return stream.choice(element.edges()) if stream.between(0, 3) == 0 else 0


_FLOATS = {"f16": Float(5, 10), "bf16": Float(8, 7), "f32": Float(8, 23), "f64": Float(11, 52)}
_FLOATS |= {"e4m3": Float(4, 3), "e5m2": Float(5, 2)}
KINDS = {
    **{f"{sign}{width}": Integer(width) for sign in "usb" for width in (8, 16, 32, 64)},
    **_FLOATS,
    **{f"{name}x2": Packed(element, 2) for name, element in _FLOATS.items() if element.width < 64},
    **{f"moderate_{name}": Packed(Moderate(element), 64 // element.width) for name, element in _FLOATS.items()},
    **{f"extreme_{name}": Packed(Extreme(element), 64 // element.width) for name, element in _FLOATS.items()},
    "count": Count(),
    "b8x4": Packed(Integer(8), 4),
    "b8x8": Packed(Integer(8), 8),
    "b16x2": Packed(Integer(16), 2),
    "b32x2": Packed(Integer(32), 2),
    "f16x4": Packed(_FLOATS["f16"], 4),
    "bf16x4": Packed(_FLOATS["bf16"], 4),
}


def operands(seed, names):
    """Return a row for each kind named, and random bits in the other rows."""
    stream, kinds = Stream(seed), [KINDS[name] for name in names]
    edges, columns = [kind.edges() for kind in kinds], []
    if edges and all(edges):
        taken = int((COLUMNS // 2 + 0.5) ** (1 / len(kinds)))
        columns += itertools.product(*(values[:taken] for values in edges))
        if len(kinds) > 1:
            columns += ([stream.choice(values) for values in edges] for _ in range(COLUMNS * 5 // 8 - len(columns)))
    columns += [[kind.random(stream, column) for kind in kinds] for column in range(len(columns), COLUMNS)]
    rows = list(zip(*columns, strict=True))
    rows += [[stream.bits(64) for _ in range(COLUMNS)] for _ in range(ROWS - len(rows))]
    return np.array(rows, np.uint64)
