"""A finding is one measured or inferred value of a GPU, with its interval and its proofs."""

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
        """Return the worst of the proofs. A value that is based on several points is only as well proved as that."""
        return min(proofs, key=lambda proof: ("failed", "not applicable", "passed").index(proof.outcome))


@dataclass(frozen=True)
class Ceiling:
    """The highest rate that the hardware allows. The physics proof withholds a finding that exceeds it.

    Attributes:
        value: The rate in the unit of the metric, or `None` if it is not known.
        basis: How the value is derived, or why it is not known.

    Example:
        >>> ceiling = Ceiling(128, "32 banks of 4 bytes per cycle")
    """

    value: float | None
    basis: str


@dataclass(frozen=True)
class Finding:
    """One measured or inferred value of a GPU, with its interval and its proofs.

    A probe's `analyze` sets the attributes up to `reported`, usually through `typical`, `best` or `inferred`.
    microbench fills in the rest.

    Attributes:
        name: The unique name, of the form `family.what_unit`.
        value: The value, which is `None` unless the status is "ok".
        low: The lower bound of the value's interval.
        high: The upper bound of the value's interval.
        title: The name that reports show.
        method: What is counted, and how the interval is computed.
        headline: Whether the datasheet shows it.
        status: One of "ok", "skipped", "failed" and "inconclusive".
        reason: Why the status is not "ok".
        where: The points that it is based on, as a value or a list of values for each axis.
        among: The points that those were chosen from. If any of them failed, the finding is withheld.
        only: The column values that select its samples, if it does not use all samples of its points.
        meaning: The answer in words, for a name that ends in `_choice`. The value is then only an index.
        metric: The sample column whose ceiling applies.
        reported: The driver's value, to show beside an inferred one.
        probe: The id of the probe that produced it.
        proofs: The outcome and reason of the "machine_code", "output" and "physics" proofs.
        ceiling: The highest value that the hardware allows, if that is known.
        clock_mhz: The median SM clock of its samples. For a mean over time, `analyze` may set the mean clock.
        conditions: Warnings about how it was measured, such as throttling.
        contended: Whether another process used the GPU while this, or a finding that it uses, was measured.
        stale: Whether the probe has changed since it was measured.
        other_card: The card that it comes from, if it fills a gap in the results of another card.

    Example:
        >>> finding = Finding("latency.l1_cycles", 33.0, 32.9, 33.1, title="L1 latency")
        >>> finding.value, finding.unit
        (33.0, 'cycles')
    """

    name: str
    value: float | None = None
    low: float | None = None
    high: float | None = None
    _: KW_ONLY
    title: str = ""
    method: str = ""
    headline: bool = False
    status: Status = "ok"
    reason: str = ""
    where: Mapping[str, Any] = field(default_factory=dict)
    among: Mapping[str, Any] | None = None
    only: Mapping[str, Any] = field(default_factory=dict)
    meaning: str = ""
    metric: str | None = None
    reported: float | None = None
    probe: str = ""
    proofs: Mapping[str, Proof] = field(default_factory=dict)
    ceiling: float | None = None
    clock_mhz: float | None = None
    conditions: tuple[str, ...] = ()
    contended: bool = False
    stale: bool = False
    other_card: str = ""

    def __post_init__(self) -> None:
        unit_of(self.name)
        value, low, high = self.value, self.low, self.high
        if self.status != "ok":
            if not self.reason or (value, low, high) != (None, None, None):
                raise MicrobenchError(f"{self.name} is {self.status}: give it a reason and no value.")
        elif value is None or low is None or high is None or not -math.inf < low <= value <= high < math.inf:
            raise MicrobenchError(
                f"{self.name} needs a finite value inside its interval, not {value} in {low} to {high}. "
                "If the samples do not determine it, give it the status 'inconclusive' and a reason."
            )

    @staticmethod
    def required(findings: Mapping[str, "Finding"], name: str) -> "Finding":
        """Return the named finding, which a model needs, or raise a `MicrobenchError` if it has no value."""
        finding = findings.get(name)
        if finding is None or finding.value is None:
            state = "not recorded with a value" if finding is None else f"{finding.status} ({finding.reason})"
            raise MicrobenchError(f"The model needs {name}, which is {state}. Measure the {name.split('.')[0]} family.")
        return finding

    @property
    def unit(self) -> str:
        """The symbol of the unit that the name ends in, such as "GB/s"."""
        return unit_of(self.name).symbol

    @property
    def share_of_ceiling(self) -> float | None:
        """The value as a fraction of the ceiling, or `None` if either is missing."""
        return self.value / self.ceiling if self.value is not None and self.ceiling else None

    def withheld(self, status: Status, reason: str) -> Self:
        """Return a copy that has no value, with the status "skipped", "failed" or "inconclusive" and the reason."""
        return replace(self, value=None, low=None, high=None, meaning="", status=status, reason=reason)
