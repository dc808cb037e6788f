"""The long kernel of instruction_cache.cu: its text, where a lap enters it, and a check of how it was laid out."""

import functools
import itertools
import re
from collections.abc import Sequence

from microbench import KiB, MicrobenchError, geometric

LINE_BYTES, ADDS_A_LINE = 128, 7
LINES = 512 * KiB // LINE_BYTES
COUNTS = [1, *geometric(4, LINES, per_octave=8)]  # of lines in a lap; a lap of one line gives the cost of the loop
ENTRIES = sorted({line for count in COUNTS for line in (count - 1, LINES - count)})

_BRANCH = re.compile(r"([0-9a-f]+) .*\bBRA\b.*`\((\S+)\)")


@functools.cache
def header() -> str:
    labels = ["out", *(f"line{line}" for line in range(LINES))]
    lines = " ".join(f"LINE({own}, {before})" for before, own in itertools.pairwise(labels))
    return f'#define LINES {lines}\n#define ENTRIES "{", ".join(labels[1 + line] for line in ENTRIES)}"\n'


def entry_for(count: int, *, backward: bool) -> int:
    """The place in the jump table from which a lap covers so many lines."""
    return ENTRIES.index(count - 1 if backward else LINES - count)


def require_layout(listing: Sequence[str]) -> None:
    """A contract only counts. A footprint also needs order: each branch ends a line, and leads to the one before."""
    pairs = itertools.pairwise(listing)
    labels = {label[:-1]: int(after.split()[0], 16) for label, after in pairs if label.endswith(":")}
    branches = [(int(found[1], 16), labels.get(found[2])) for found in map(_BRANCH.match, listing) if found]
    back = [at for at, target in branches if target == at + 16 - 2 * LINE_BYTES]
    if len(back) != LINES - 1 or back[-1] - back[0] != (LINES - 2) * LINE_BYTES:
        raise MicrobenchError("the compiler did not lay the lines out in order, 128 bytes apart")
