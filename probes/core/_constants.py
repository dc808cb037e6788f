"""Definitions that the probes of the constant caches share. See _constants.cuh."""

from collections.abc import Iterable

from microbench import arch_exactly

LINE_WORDS = 16
FACTOR = 0x9E3779B1  # odd, so that multiplying by it loses no information
NEEDS = [arch_exactly(90, "reading every constant operand by ULDC")]


def fold_operands(value: int, words: Iterable[int]) -> int:
    """Return the CPU reference for the device function of the same name."""
    for word in words:
        value = (value * FACTOR + int(word)) % 2**32
    return value
