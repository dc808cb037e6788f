"""How the timed regions of two runs differ."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pandas import DataFrame

from microbench.catalog.recording import Recording
from microbench.core.result import Listing, Result

_CONTROL = re.compile(r" +(; stall=.*)")


@dataclass(frozen=True)
class Edit:
    probe: str
    kernel: str
    point: str  # the first at which it ran
    cause: str
    removed: int
    added: int
    diff: str


@dataclass(frozen=True)
class Edits:
    compared: int  # distinct pairs of kernels
    elsewhere: int  # those whose cubins differ, but not in the timed region's listing
    edits: Sequence[Edit]

    @property
    def summary(self) -> str:
        if not self.compared:
            return "The two runs have no kernel in common."
        rest = f" In {self.elsewhere} others, only the rest of the cubin differs." if self.elsewhere else ""
        return f"The timed SASS differs in {len(self.edits)} of {self.compared} kernels.{rest}"

    @property
    def frame(self) -> DataFrame:
        return DataFrame(map(vars, self.edits), columns=list(Edit.__dataclass_fields__))


def edits_between(before: Recording, after: Recording) -> Edits:
    """Kernels are paired by probe, point and name."""
    pairs: dict[tuple[str, ...], tuple[str, Listing, Listing]] = {}
    for probe in (probe for probe in before.analyzed if probe in after.analyzed):
        old, new = (_by_place(own.analyzed[probe].result) for own in (before, after))
        for place in (place for place in old if place in new):
            key = probe, old[place].kernel, old[place].cubin_hash, new[place].cubin_hash
            pairs.setdefault(key, (place[0], old[place], new[place]))
    edits = [edit for (probe, *_), pair in pairs.items() if (edit := _edit(probe, *pair))]
    rebuilt = sum(was != now for *_, was, now in pairs)
    return Edits(len(pairs), max(0, rebuilt - len(edits)), edits)


def _by_place(result: Result) -> dict[tuple[str, str], Listing]:
    return {(str(point.axes), listing.kernel): listing for point in result.points for listing in point.listings}


def _edit(probe: str, point: str, old: Listing, new: Listing) -> Edit | None:
    if old.sass == new.sass or old.cubin_hash == new.cubin_hash:  # one cubin, however it was printed
        return None
    lines = list(difflib.unified_diff(_plain(old.sass), _plain(new.sass), lineterm="", n=2))[2:]
    if not lines:
        return None
    causes = [
        *["the kernel's source changed"] * (old.source_hash != new.source_hash),
        *[f"{old.compiler} became {new.compiler}"] * (old.compiler != new.compiler),
        *[f"{old.target} became {new.target}"] * (old.target != new.target),
    ]
    removed, added = (sum(line.startswith(sign) for line in lines) for sign in "-+")
    cause = "; ".join(causes) or "the source, compiler and target are the same"
    return Edit(probe, old.kernel, point, cause, removed, added, "\n".join(lines))


def _plain(sass: Sequence[str]) -> list[str]:
    """Without addresses, padding and the labels' own numbers, which any change earlier in the kernel shifts."""
    labels: dict[str, str] = {}

    def renumbered(label: re.Match[str]) -> str:
        return labels.setdefault(label[0], f".L{len(labels)}")

    bare = (_CONTROL.sub(r" \1", re.sub(r"^[0-9a-f]{4,}\s+", "", line)) for line in sass)
    return [re.sub(r"\.L_x_\d+", renumbered, line) for line in bare]
