"""The verdicts on one figure, over the cards of one kind."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from microbench.catalog.tolerances import Tolerance, judge
from microbench.comparison.changes import FAILING
from microbench.core.finding import Finding
from microbench.core.units import format_value, unit_of
from microbench.fleet.backstop import Backstop
from microbench.fleet.peers import FEWEST_PEERS, Spread
from microbench.fleet.policy import FleetRules, Limit
from microbench.fleet.rows import Row, gravest
from microbench.fleet.summary import Figure, Summary
from microbench.fleet.survey import MeasuredCards, Trouble, unusable
from microbench.stats.intervals import Interval

_SPEEDS = ("rate", "frequency", "latency", "time")
_MOST_APART = 0.25  # of like cards may lie beyond the tolerance and not fail, or their median vouches for none
_FARTHEST = 2  # tolerances from the median: however widely like cards scatter, they vouch for nothing worse


@dataclass(frozen=True)
class AcceptanceCriteria:
    """All that one figure is held against."""

    about: Finding  # its name, its probe, and whether it is a headline figure
    required: bool
    limit: Limit
    reference: Interval | str | None  # or why the one that was asked for has none
    tolerance: Tolerance
    backstop: Backstop | None = None

    @functools.cached_property
    def better(self) -> Literal["higher", "lower", "neither"]:
        exact = replace(self.tolerance, percent=0, floor=0)
        doubled = judge(self.about, Interval(1, 1, 1), Interval(2, 2, 2), exact)[0]
        return "higher" if doubled == "better" else "lower" if doubled == "worse" else "neither"

    @property
    def is_speed(self) -> bool:
        return unit_of(self.about.name).quantity in _SPEEDS and self.better != "neither"

    @property
    def limits_the_worse_side(self) -> bool:
        if self.better == "neither":
            return self.limit.bounds
        return self.limit.max is not None if self.better == "lower" else self.limit.has_floor

    @property
    def anchored(self) -> bool:
        """Whether the user has said what is good enough."""
        return self.limits_the_worse_side or isinstance(self.reference, Interval)

    def change(self, base: float, value: float, tolerances: int = 1) -> str:
        allowed = self.tolerance
        if tolerances != 1:
            allowed = replace(allowed, percent=tolerances * allowed.percent)
        return judge(self.about, Interval(base, base, base), Interval(value, value, value), allowed)[0]

    def shortfall(self, base: Interval, measured: Interval, whose: str) -> Trouble:
        """For a value beyond the tolerance. It fails only if the intervals agree, and passes in neither case."""
        reason = f"{self.apart(base.value, measured.value)} {whose}; {self.tolerance.percent:g} % is allowed"
        if judge(self.about, base, measured, self.tolerance)[0] in FAILING:
            return Trouble("fail", reason)
        return Trouble("invalid", f"{reason}, but the interval is too wide to be sure")

    def apart(self, base: float, value: float) -> str:
        share = f"{abs(value / base - 1) * 100:.1f} % " if base else ""
        return f"{share}{'above' if value > base else 'below'} the {format_value(base, self.about.unit)} of"


def judged(criteria: AcceptanceCriteria, cards: MeasuredCards, rules: FleetRules) -> tuple[list[Row], Spread | None]:
    name, unit = criteria.about.name, criteria.about.unit
    found = [(card, summary.figures.get(name), _without_value(criteria.about, summary)) for card, summary in cards]
    values = [figure.interval.value for _, figure, trouble in found if figure and not trouble]
    spread = Spread.of(values) if values else None
    peers = _Peers(criteria, spread, rules) if spread else None
    limit = criteria.limit.text(unit)
    reference = criteria.reference.value if isinstance(criteria.reference, Interval) else None
    rows = []
    for card, figure, trouble in found:
        row = Row(card.node, card.card.uuid, card.model, name, "pass", required=criteria.required)
        row.unit, row.limit, row.reference, row.median = unit, limit, reference, spread.median if spread else None
        if figure:
            row.value, row.low, row.high = figure.value, figure.low, figure.high
            row.conditions = "; ".join(figure.conditions)
        if trouble:
            row.verdict, row.reason = trouble
        elif figure and peers:
            row.from_median_percent = peers.spread.percent(figure.interval.value)
            if troubles := list(_troubles(criteria, figure, peers)):
                row.verdict = gravest(trouble.verdict for trouble in troubles)
                row.reason = "; ".join(trouble.reason for trouble in troubles if trouble.verdict == row.verdict)
            if row.verdict in ("pass", "no reference") and (remark := peers.remark(figure.interval.value)):
                row.unusual, row.reason = True, "; ".join(filter(None, [remark, row.reason]))
        rows.append(row)
    return rows, spread


class _Peers:
    def __init__(self, criteria: AcceptanceCriteria, spread: Spread, rules: FleetRules) -> None:
        self.spread, self._criteria, self._sigmas = spread, criteria, rules.sigmas
        self._compared = rules.peers and len(spread.values) >= FEWEST_PEERS
        self._changes = {value: criteria.change(spread.median, value) for value in spread.values}
        apart = sum(self._changes[value] in (*FAILING, "better") and not self._fails(value) for value in spread.values)
        self._doubt = ""
        if not rules.peers:
            self._doubt = "the policy turns off the comparison with like cards"
        elif not self._compared:
            self._doubt = f"fewer than {FEWEST_PEERS} like cards have this figure"
        elif apart > _MOST_APART * len(spread.values):
            self._doubt = f"like cards disagree by more than {criteria.tolerance.percent:g} %"

    def trouble(self, measured: Interval) -> Trouble | None:
        if self._compared and self._fails(measured.value):
            return self._criteria.shortfall(Interval(*[self.spread.median] * 3), measured, "like cards")
        return None

    def doubt(self, value: float) -> str:
        """Why not failing among the others proves nothing."""
        if not self._doubt and self._astray(value):
            return "they scatter too widely to say whether that is a fault"
        return self._doubt

    def remark(self, value: float) -> str:
        """For a card that stands out, though for the better, within the tolerance or within the scatter."""
        far = self._changes[value] != "same" and self.spread.far(value, self._sigmas)
        if self._compared and (far or self._astray(value)):
            return f"{self._criteria.apart(self.spread.median, value)} like cards"
        return ""

    def _astray(self, value: float) -> bool:
        return (
            self._changes[value] in FAILING and self._criteria.change(self.spread.median, value, _FARTHEST) in FAILING
        )

    def _fails(self, value: float) -> bool:
        return self._changes[value] in FAILING and self.spread.far(value, self._sigmas)


def _without_value(about: Finding, summary: Summary) -> Trouble | None:
    if figure := summary.figures.get(about.name):
        return unusable(figure)
    tried = summary.tries.get(about.probe)
    if tried is None or tried.status == "ok":
        return Trouble("missing", f"{about.probe} {'gave no such figure' if tried else 'did not run'}")
    return Trouble("skipped" if tried.status == "skipped" else "error", tried.reason)


def _troubles(criteria: AcceptanceCriteria, figure: Figure, peers: _Peers) -> Iterator[Trouble]:
    limit, reference, measured, unit = criteria.limit, criteria.reference, figure.interval, criteria.about.unit
    if limit.min is not None and measured.value < limit.min:
        yield Trouble("fail", f"below the policy's min of {format_value(limit.min, unit)}")
    if limit.max is not None and measured.value > limit.max:
        yield Trouble("fail", f"above the policy's max of {format_value(limit.max, unit)}")
    if limit.min_percent_of_ceiling is not None:
        if not figure.ceiling:
            yield Trouble("no reference", "the policy asks for a share of its ceiling, and it has none")
        elif (share := 100 * measured.value / figure.ceiling) < limit.min_percent_of_ceiling:
            yield Trouble("fail", f"{share:.1f} % of its ceiling; the policy asks {limit.min_percent_of_ceiling:g} %")
    if isinstance(reference, Interval) and criteria.change(reference.value, measured.value) in FAILING:
        yield criteria.shortfall(reference, measured, "the reference")
    if criteria.backstop and not criteria.anchored and (trouble := criteria.backstop.trouble(figure)):
        yield trouble
    if trouble := peers.trouble(measured):
        yield trouble
    # A whole fleet can be slow alike, so like cards do not stand in for a reference that was asked for.
    if not limit.bounds and isinstance(reference, str):
        yield Trouble("no reference", reference)
    elif not limit.bounds and reference is None and (doubt := peers.doubt(measured.value)):
        yield Trouble("no reference", f"{doubt}, and it has no limit or reference")
