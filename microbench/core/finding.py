"""A finding: one figure about a GPU, with its interval and its proofs."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

from microbench.core.errors import MicrobenchError
from microbench.core.units import unit_of

Status: TypeAlias = Literal["ok", "skipped", "failed", "inconclusive"]
Outcome: TypeAlias = Literal["passed", "failed", "not applicable"]
PROOF_NAMES = ("machine_code", "output", "physics")


@dataclass(frozen=True)
class Proof:
    outcome: Outcome
    reason: str

    @staticmethod
    def weakest(proofs: Iterable["Proof"]) -> "Proof":
        """A number that rests on several points is proved only as well as the worst of them."""
        return min(proofs, key=lambda proof: ("failed", "not applicable", "passed").index(proof.outcome))


@dataclass(frozen=True)
class Ceiling:
    """The most that the hardware allows and how that is derived; or `None`, and why it is not known."""

    value: float | None
    basis: str


@dataclass(frozen=True)
class Finding:
    name: str  # family.what_unit
    value: float | None = None
    low: float | None = None
    high: float | None = None
    _: KW_ONLY
    title: str = ""
    method: str = ""  # what is counted, and how the interval is made
    headline: bool = False  # shown on the datasheet
    status: Status = "ok"
    reason: str = ""
    where: Mapping[str, Any] = field(default_factory=dict)  # the points behind it: axis -> value or values
    among: Mapping[str, Any] | None = None  # the points that those were chosen from; none of them may have failed
    only: Mapping[str, Any] = field(default_factory=dict)  # the samples behind it, if not all of those points'
    meaning: str = ""  # of a choice, whose value is only its place in a list
    metric: str | None = None  # the sample column whose ceiling applies
    reported: float | None = None  # what the driver says, to show beside an inferred value

    # The catalog fills in the rest. A mean over time may bring its own clock, in place of its samples' median.
    probe: str = ""
    proofs: Mapping[str, Proof] = field(default_factory=dict)
    ceiling: float | None = None
    clock_mhz: float | None = None
    conditions: tuple[str, ...] = ()
    contended: bool = False  # another process used the GPU while this, or a finding that it uses, was measured
    stale: bool = False
    other_card: str = ""  # which, if it fills a gap in the results of the card that the others are about

    def __post_init__(self) -> None:
        unit_of(self.name)
        value, low, high = self.value, self.low, self.high
        if self.status != "ok":
            if not self.reason or (value, low, high) != (None, None, None):
                raise MicrobenchError(f"{self.name} is {self.status}: give it a reason and no value.")
        elif value is None or low is None or high is None or not -math.inf < low <= value <= high < math.inf:
            raise MicrobenchError(
                f"{self.name} needs a finite value inside its interval, not {value} in {low} to {high}. "
                "Where the samples do not settle it, give it the status 'inconclusive' and a reason."
            )

    @staticmethod
    def required(findings: Mapping[str, "Finding"], name: str) -> "Finding":
        """One that a model cannot do without."""
        found = findings.get(name)
        if found is None or found.value is None:
            state = "not recorded with a value" if found is None else f"{found.status} ({found.reason})"
            raise MicrobenchError(f"The model needs {name}, which is {state}. Measure the {name.split('.')[0]} family.")
        return found

    @property
    def unit(self) -> str:
        return unit_of(self.name).symbol

    @property
    def share_of_ceiling(self) -> float | None:
        return self.value / self.ceiling if self.value is not None and self.ceiling else None

    def withheld(self, status: Status, reason: str) -> Self:
        return replace(self, value=None, low=None, high=None, meaning="", status=status, reason=reason)
