"""Compares the SASS of the timed regions of two runs."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

from pandas import DataFrame

from microbench.catalog.recording import Recording
from microbench.core.result import Listing, Result


class SassDiff(NamedTuple):
    """How one kernel's timed region differs. The fields are the columns of the "sass" table."""

    probe: str
    kernel: str
    point: str  # the first point at which it ran
    cause: str
    removed: int
    added: int
    diff: str


class SassComparison:
    """Compares the kernels that have the same probe, point and name in both runs."""

    def __init__(self, before: Recording, after: Recording) -> None:
        pairs: dict[tuple[str, ...], tuple[str, str, Listing, Listing]] = {}
        for probe in (probe for probe in before.analyzed if probe in after.analyzed):
            new_listings = _listings(after.analyzed[probe].result)
            for (point, kernel), old in _listings(before.analyzed[probe].result).items():
                if new := new_listings.get((point, kernel)):
                    pairs.setdefault((probe, kernel, old.cubin_hash, new.cubin_hash), (probe, point, old, new))
        rebuilt = [pair for (_, _, old_hash, new_hash), pair in pairs.items() if old_hash != new_hash]
        self.compared = len(pairs)
        self.diffs = [diff for pair in rebuilt if (diff := _diff(*pair))]
        self.differ_elsewhere = len(rebuilt) - len(self.diffs)  # their cubins differ only outside the timed region

    @property
    def summary(self) -> str:
        if not self.compared:
            return "The two runs have no kernel in common."
        text = f"The timed SASS differs in {len(self.diffs)} of {self.compared} kernels."
        if self.differ_elsewhere:
            text += f" In {self.differ_elsewhere} others, only the rest of the cubin differs."
        return text

    @property
    def frame(self) -> DataFrame:
        return DataFrame(self.diffs, columns=SassDiff._fields)


def _listings(result: Result) -> dict[tuple[str, str], Listing]:
    return {(str(point.axes), listing.kernel): listing for point in result.points for listing in point.listings}


def _diff(probe: str, point: str, old: Listing, new: Listing) -> SassDiff | None:
    lines = list(difflib.unified_diff(_normalized(old.sass), _normalized(new.sass), lineterm="", n=2))[2:]
    if not lines:
        return None
    causes = ["the kernel's source changed"] if old.source_hash != new.source_hash else []
    settings = ((old.compiler, new.compiler), (old.target, new.target))
    causes += [f"{before} became {after}" for before, after in settings if before != after]
    removed, added = (sum(line.startswith(sign) for line in lines) for sign in "-+")
    cause = "; ".join(causes) or "the source, compiler and target are the same"
    return SassDiff(probe, old.kernel, point, cause, removed, added, "\n".join(lines))


def _normalized(sass: Sequence[str]) -> list[str]:
    """Remove addresses and padding, and renumber labels, since any earlier change in the kernel shifts them."""
    labels: dict[str, str] = {}

    def renumber(label: re.Match[str]) -> str:
        return labels.setdefault(label[0], f".L{len(labels)}")

    without_addresses = (re.sub(r"^[0-9a-f]{4,}\s+", "", line) for line in sass)
    without_padding = (re.sub(r" +(; stall=.*)", r" \1", line) for line in without_addresses)
    return [re.sub(r"\.L_x_\d+", renumber, line) for line in without_padding]
