"""What the probes of the constant caches share. See _constants.cuh."""

from collections.abc import Iterable

from microbench import arch_exactly

LINE_WORDS = 16
FACTOR = 0x9E3779B1  # odd, so that no word folded in is ever lost
NEEDS = [arch_exactly(90, "reading every constant operand by ULDC")]


def folded(value: int, words: Iterable[int]) -> int:
    """The host's twin of `fold_operands`."""
    for word in words:
        value = (value * FACTOR + int(word)) % 2**32
    return value
