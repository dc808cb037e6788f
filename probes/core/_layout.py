"""Where the compiler put the lines of code. A contract only counts them, and a footprint also needs their order."""

import itertools
import re
from collections.abc import Sequence

from microbench import MicrobenchError

from ._lines import LINE_BYTES

_INSTRUCTION_BYTES = 16
_BRANCH = re.compile(r"([0-9a-f]+) .*\bBRA\b.*`\((\S+)\)")
_JUMP_TABLE = re.compile(r'BRANCH_TARGETS ([^"]+)')
_OUT_OF_ORDER = f"the compiler did not lay the lines out in order, {LINE_BYTES} bytes apart"


def _labels(listing: Sequence[str]) -> dict[str, int]:
    return {line[:-1]: int(after.split()[0], 16) for line, after in itertools.pairwise(listing) if line.endswith(":")}


def _branches_back(listing: Sequence[str]) -> dict[int, int]:
    """From each one's address to its target's."""
    labels = _labels(listing)
    branches = ((int(found[1], 16), labels.get(found[2])) for found in map(_BRANCH.match, listing) if found)
    return {at: target for at, target in branches if target is not None and target < at}


def _require_a_line_apart(addresses: Sequence[int], count: int) -> None:
    if len(addresses) != count or any(after - at != LINE_BYTES for at, after in itertools.pairwise(addresses)):
        raise MicrobenchError(_OUT_OF_ORDER)


def is_mirrored(listing: Sequence[str], lines: int, entries: Sequence[int]) -> bool:
    """Whether line 0 lies last in memory, not first. Fails unless each line ends in a branch to the one below it."""
    reach = 2 * LINE_BYTES - _INSTRUCTION_BYTES
    _require_a_line_apart([at for at, target in _branches_back(listing).items() if at - target == reach], lines - 1)
    labels = _labels(listing)
    targets = [labels[label] for table in _JUMP_TABLE.findall("\n".join(listing)) for label in table.split(",")]
    for sign in (1, -1):
        if [sign * (target - targets[0]) for target in targets] == [LINE_BYTES * line for line in entries]:
            return sign < 0
    raise MicrobenchError(_OUT_OF_ORDER)


def require_a_plain_loop(listing: Sequence[str], lines: int) -> None:
    """Each line ends in a branch to one top, which lies just before the first."""
    back = _branches_back(listing)
    _require_a_line_apart(list(back), lines)
    if len(tops := set(back.values())) != 1 or min(back) - min(tops) > 2 * LINE_BYTES:
        raise MicrobenchError(_OUT_OF_ORDER)
