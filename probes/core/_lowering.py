"""What a step of each form must become in SASS, and what it did become in a stored listing."""

import csv
import functools
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from microbench import Listing

EVERYTHING_ON = 90  # other architectures get the forms that are marked portable


@dataclass(frozen=True)
class Lowering:
    counts: dict[str, int]  # mnemonics, with `|` between those that the assembler chooses from
    spare: int  # further instructions that a step may take, such as moves
    portable: bool

    @property
    def least(self) -> int:
        return sum(self.counts.values())

    @property
    def issued(self) -> int:
        """The fewest that a step runs. A branch may skip a call to a slow path, and the branch after it."""
        return sum(count for name, count in self.counts.items() if not name.startswith(("BRA", "CALL")))

    @property
    def opcode(self) -> str:
        """Empty unless a step is one instruction, and always the same."""
        first = next(iter(self.counts))
        return first.partition(".")[0] if (self.least, self.spare) == (1, 0) and "|" not in first else ""


@functools.cache
def lowerings() -> dict[str, Lowering]:
    """By form. In the file, `2 FFMA + MUFU.RCP` is a step of three instructions."""
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return {row["form"]: Lowering(_counts(row["sass"]), int(row["spare"]), row["portable"] == "yes") for row in rows}


def _counts(step: str) -> dict[str, int]:
    terms = (term.rpartition(" ") for term in step.split(" + "))
    return {pattern: int(count or 1) for count, _, pattern in terms}


def step_in(listing: Listing, steps: int) -> str:
    """The SASS of one step, to the nearest half of an instruction: that leaves out the loop's own few."""
    instructions = (line.partition(";")[0].split()[1:] for line in listing.sass)
    seen = Counter(words[words[0].startswith("@")] for words in instructions if words)
    shares = {mnemonic: round(2 * count / steps) / 2 for mnemonic, count in seen.items() if count > 2}
    return " + ".join(name if share == 1 else f"{share:g} {name}" for name, share in shares.items() if share)
