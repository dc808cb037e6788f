"""The SASS that one step of each form must compile to, and the SASS that it did compile to in a stored listing."""

import csv
import functools
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from microbench import Listing

FULL_TABLE_ARCH = 90  # other architectures get the forms that are marked portable


@dataclass(frozen=True)
class Lowering:
    """The SASS instructions of one step of a form."""

    counts: dict[str, int]  # by mnemonic, with `|` between alternatives that ptxas may choose
    spare: int  # further instructions that a step may take, such as moves
    portable: bool

    @property
    def instruction_count(self) -> int:
        return sum(self.counts.values())

    @property
    def min_issued(self) -> int:
        """The fewest instructions that a step issues. A branch may skip a slow path's call and the branch after it."""
        return sum(count for name, count in self.counts.items() if not name.startswith(("BRA", "CALL")))

    @property
    def opcode(self) -> str:
        """The step's opcode if it is always the same single instruction, and otherwise an empty string."""
        first = next(iter(self.counts))
        single = self.instruction_count == 1 and not self.spare and "|" not in first
        return first.partition(".")[0] if single else ""


@functools.cache
def lowerings() -> dict[str, Lowering]:
    """Read each form's lowering from _lowering.csv, where `2 FFMA + MUFU.RCP` is a step of three instructions."""
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return {
        row["form"]: Lowering(_parse_counts(row["sass"]), int(row["spare"]), row["portable"] == "yes") for row in rows
    }


def _parse_counts(step: str) -> dict[str, int]:
    terms = (term.rpartition(" ") for term in step.split(" + "))
    return {pattern: int(count or 1) for count, _, pattern in terms}


def step_sass(listing: Listing, steps: int) -> str:
    """Return the SASS of one step. Rounding the counts to halves leaves out the loop's few overhead instructions."""
    instructions = (line.partition(";")[0].split()[1:] for line in listing.sass)
    counts = Counter(words[1] if words[0].startswith("@") else words[0] for words in instructions if words)
    shares = {mnemonic: round(2 * count / steps) / 2 for mnemonic, count in counts.items() if count > 2}
    return " + ".join(name if share == 1 else f"{share:g} {name}" for name, share in shares.items() if share)
