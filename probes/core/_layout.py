"""Check where the compiler put the lines of code. A contract only counts them, but a footprint needs their order."""

import itertools
import re
from collections.abc import Sequence

from microbench import MicrobenchError

from ._lines import LINE_BYTES

_INSTRUCTION_BYTES = 16
_BRANCH = re.compile(r"([0-9a-f]+) .*\bBRA\b.*`\((\S+)\)")
_JUMP_TABLE = re.compile(r'BRANCH_TARGETS ([^"]+)')
_OUT_OF_ORDER = f"the compiler did not lay the lines out in order, {LINE_BYTES} bytes apart"


def _label_addresses(listing: Sequence[str]) -> dict[str, int]:
    pairs = itertools.pairwise(listing)
    return {line[:-1]: int(next_line.split()[0], 16) for line, next_line in pairs if line.endswith(":")}


def _backward_branches(listing: Sequence[str]) -> dict[int, int]:
    """Return the target address of each backward branch, by the branch's address."""
    labels = _label_addresses(listing)
    branches = ((int(match[1], 16), labels.get(match[2])) for match in map(_BRANCH.match, listing) if match)
    return {address: target for address, target in branches if target is not None and target < address}


def _require_one_per_line(addresses: Sequence[int], count: int) -> None:
    if len(addresses) != count or any(
        later - earlier != LINE_BYTES for earlier, later in itertools.pairwise(addresses)
    ):
        raise MicrobenchError(_OUT_OF_ORDER)


def is_mirrored(listing: Sequence[str], lines: int, entries: Sequence[int]) -> bool:
    """Return whether line 0 is last in memory. Each line must end in a branch to the line below it in memory."""
    distance = 2 * LINE_BYTES - _INSTRUCTION_BYTES
    branches = [address for address, target in _backward_branches(listing).items() if address - target == distance]
    _require_one_per_line(branches, lines - 1)
    labels = _label_addresses(listing)
    targets = [labels[label] for table in _JUMP_TABLE.findall("\n".join(listing)) for label in table.split(",")]
    for sign in (1, -1):
        if [sign * (target - targets[0]) for target in targets] == [LINE_BYTES * line for line in entries]:
            return sign < 0
    raise MicrobenchError(_OUT_OF_ORDER)


def require_plain_loop(listing: Sequence[str], lines: int) -> None:
    """Raise an error unless every line ends in a branch to the same loop top, just before the first line."""
    branches = _backward_branches(listing)
    _require_one_per_line(list(branches), lines)
    tops = set(branches.values())
    if len(tops) != 1 or min(branches) - min(tops) > 2 * LINE_BYTES:
        raise MicrobenchError(_OUT_OF_ORDER)
