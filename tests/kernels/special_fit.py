"""Infers the special function unit's coefficients from a recording by tests/on_card/special_functions.py.

    python -m tests.kernels.special_fit ZIP... > coefficients.csv

The result belongs in microbench/kernels/emulator/special_coefficients.csv.

In Oberman and Siu's interpolator (2005), a segment's sum is c0 + c1 * offset + c2 * square(offset). An output is that
sum truncated, so it confines the sum to an interval. Least squares on the intervals' midpoints comes close to c1 and
c2, and a search around them finds integers that leave a c0 within every interval.
"""

import itertools
import sys

import numpy as np

from tests.on_card.special_functions import BINADE, ONE, REVOLUTIONS_PER_RADIAN, read_recording

OFFSET_BITS = 17
SQUARER_DROPPED_BITS = 19
SUM_BITS = 40
FRACTION = BINADE - 1
FINEST_STEP = 16  # of an output, in units of the sum: LG2 drops four bits even where FP32 has room for them
SEARCH_RADIUS = 4
WIDEST_BIAS_BITS = 16
TANH_FIRST_EXPONENT = -8
TANH_INDEX_BITS = np.array([0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 3])


def squares():
    """Square every offset as the unit does. LG2 just above 1 keeps enough bits to show which products it drops."""
    offsets = np.arange(1 << OFFSET_BITS)
    total = np.zeros_like(offsets)
    for low, high in itertools.combinations_with_replacement(range(OFFSET_BITS), 2):
        column = low + high + (low != high)  # the two equal cross terms fold into one, a column higher
        if column >= SQUARER_DROPPED_BITS:
            total += (offsets >> low & offsets >> high & 1) << (column - SQUARER_DROPPED_BITS)
    return total


SQUARES = squares()


def as_float(bits):
    return bits.astype(np.uint32).view(np.float32).astype(np.float64)


def samples(recording, function, start, stop):
    """Return all the recorded inputs of a function in a range of bit patterns, and their outputs."""
    found = []
    for sweep, outputs in sorted(recording.items()):
        if sweep.function == function:
            inputs = sweep.inputs()
            within = slice(*np.searchsorted(inputs, [start, stop]))
            found.append((inputs[within], outputs[within]))
    return map(np.concatenate, zip(*found, strict=True))


def reduced(recording, function):
    """Return a table's arguments, the outputs, and the powers of two that turn the outputs into sums."""
    if function == "SIN":
        inputs, outputs = samples(recording, function, ONE - 2 * BINADE, ONE + 4 * BINADE)
        revolutions = as_float(inputs) * REVOLUTIONS_PER_RADIAN
        last_place = np.ldexp(1.0, np.frexp(revolutions)[1] - 24)
        quadrants = ((revolutions - revolutions % last_place) * 4 * BINADE).astype(np.int64)
        arguments = np.where(quadrants & BINADE, ~quadrants, quadrants) & FRACTION
        return arguments[arguments > 0], outputs[arguments > 0], SUM_BITS  # zero has no last place
    if function == "TANH":
        start = ONE + TANH_FIRST_EXPONENT * BINADE
        inputs, outputs = samples(recording, function, start, start + len(TANH_INDEX_BITS) * BINADE)
        binades = (inputs - start) // BINADE
        first_segments = np.cumsum(1 << TANH_INDEX_BITS) - (1 << TANH_INDEX_BITS)
        within_binade = (inputs & FRACTION) >> (23 - OFFSET_BITS - TANH_INDEX_BITS[binades])
        scales = SUM_BITS - np.minimum(binades + TANH_FIRST_EXPONENT + 1, 0)
        return (first_segments[binades] << OFFSET_BITS) + within_binade, outputs, scales
    # RSQ and LG2 bypass their tables at exactly 1.
    start = ONE + 1 if function in ("RSQ", "LG2") else ONE
    binades = 2 if function in ("RSQ", "SQRT") else 1
    inputs, outputs = samples(recording, function, start, ONE + binades * BINADE)
    arguments = (inputs - ONE) << (1 if function == "RCP" else 0)
    return arguments, outputs, SUM_BITS - 1 if function == "EX2" else SUM_BITS


def fit_segment(offsets, lows, widths):
    """Return the range of c0, and c1 and c2, that put every sum in [low, low + width)."""
    terms = np.stack([np.ones_like(offsets), offsets, SQUARES[offsets]], axis=1)
    midpoints = lows - lows.min() + widths / 2
    estimate = np.linalg.lstsq(terms / widths[:, None], midpoints / widths)[0]
    nearest = np.rint(estimate[1:]).astype(np.int64)
    steps = itertools.product(range(-SEARCH_RADIUS, SEARCH_RADIUS + 1), repeat=2)
    for step in sorted(steps, key=np.linalg.norm):
        c1, c2 = nearest + step
        rests = lows - c1 * offsets - c2 * SQUARES[offsets]
        if c0_range := range(rests.max(), (rests + widths).min()):
            return c0_range, c1, c2
    raise ValueError(f"No quadratic near {estimate} gives these outputs.")


def choose_constants(c0_ranges):
    """The table holds only the upper bits of c0, so choose the values that share the most low bits (the bias)."""
    starts = np.array([c0_range.start for c0_range in c0_ranges])
    lengths = np.array([len(c0_range) for c0_range in c0_ranges])
    for bias_bits in range(WIDEST_BIAS_BITS, -1, -1):
        modulus = 1 << bias_bits
        for bias in sorted(c0 % modulus for c0 in min(c0_ranges, key=len)):
            distances = (bias - starts) % modulus
            if (distances < lengths).all():
                return starts + distances


def fit_table(recording, function):
    """Return c0, c1 and c2 for each of a function's segments."""
    arguments, outputs, scales = reduced(recording, function)
    magnitudes = np.abs(outputs.view(np.float32))
    lows = np.ldexp(magnitudes, scales).astype(np.int64)
    widths = np.maximum(np.ldexp(np.spacing(magnitudes), scales), FINEST_STEP).astype(np.int64)
    segments, offsets = np.divmod(arguments, 1 << OFFSET_BITS)
    members = np.split(np.argsort(segments, kind="stable"), np.cumsum(np.bincount(segments))[:-1])
    c0_ranges, c1, c2 = zip(*(fit_segment(offsets[i], lows[i], widths[i]) for i in members), strict=True)
    return zip(choose_constants(c0_ranges), c1, c2, strict=True)


def coefficient_lines(recording, function):
    table = fit_table(recording, function)
    return [f"{function},{segment},{c0},{c1},{c2}" for segment, (c0, c1, c2) in enumerate(table)]


def main(paths):
    recording = read_recording(paths)
    print("function,segment,c0,c1,c2")
    for function in ("RCP", "RSQ", "SQRT", "EX2", "LG2", "SIN", "TANH"):
        print(*coefficient_lines(recording, function), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
