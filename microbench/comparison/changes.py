"""A verdict on each finding of two runs of one model.

An interval covers one run, and runs differ by more. So a change counts only if the gap between the two intervals is
wider than that finding's tolerance. That comes from tolerances.csv, and from the measured spreads of spreads.csv.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from pandas import DataFrame

from microbench.catalog.recording import Recording
from microbench.catalog.spreads import Spread
from microbench.catalog.tolerances import EXACT_UNITS, Tolerance, judge, tolerance_for
from microbench.core.finding import Finding
from microbench.stats.estimates import interval_of
from microbench.stats.intervals import Interval

VERDICTS = ("worse", "lost", "changed", "better", "inconclusive", "same", "new", "not compared")
FAILING = VERDICTS[:3]
_ONE_CARD_PERCENT = 2.0  # runs in a row do not show what another day's temperature does
_SPREADS = 2  # the widest gap of five runs is about 2.3 standard deviations


@dataclass(frozen=True)
class Change:
    about: Finding
    before: Finding | None
    after: Finding | None
    verdict: str
    reason: str = ""
    tolerance_percent: float | None = None

    @property
    def percent(self) -> float | None:
        old, new = interval_of(self.before), interval_of(self.after)
        if not old or not new or old.value <= 0 or self.about.unit in EXACT_UNITS or self.verdict == "not compared":
            return None
        return 100 * (new.value / old.value - 1)


def changes_between(
    before: Recording, after: Recording, tolerances: Sequence[Tolerance], spreads: Mapping[str, Spread] | None = None
) -> list[Change]:
    """The gravest first."""
    old, new = ({finding.name: finding for finding in side.findings} for side in (before, after))
    changes = []
    for name, about in (old | new).items():
        was, now = old.get(name), new.get(name)
        if unjudged := _without_figures(about.probe, was, now, before, after):
            changes.append(Change(about, was, now, *unjudged))
        elif (first := interval_of(was)) and (second := interval_of(now)):
            tolerance = tolerance_for(about, tolerances)
            if spreads and name in spreads:
                one_card = _repeats_on_one_card(about, tolerance, before, after)
                tolerance = _with_spread(about, tolerance, spreads[name], one_card)
                if one_card:  # an interval also holds what both runs share, such as the differences between SMs
                    first, second = (Interval(side.value, side.value, side.value) for side in (first, second))
            changes.append(Change(about, was, now, *judge(about, first, second, tolerance), tolerance.percent))
    return sorted(changes, key=lambda change: VERDICTS.index(change.verdict))


def summary(changes: Iterable[Change]) -> str:
    counts = Counter(change.verdict for change in changes)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])


def as_frame(changes: Iterable[Change]) -> DataFrame:
    ends = {"": "value", "_low": "low", "_high": "high"}
    figures = [side + end for side in ("before", "after") for end in ends] + ["change_percent", "tolerance_percent"]
    records = [
        {
            **{name: getattr(change.about, name) for name in ("name", "title", "probe", "unit")},
            **{
                side + end: getattr(finding, field, None)
                for side, finding in (("before", change.before), ("after", change.after))
                for end, field in ends.items()
            },
            "change_percent": change.percent,
            "tolerance_percent": change.tolerance_percent,
            "verdict": change.verdict,
            "reason": change.reason,
        }
        for change in changes
    ]
    frame = DataFrame(records, columns=["name", "verdict", "reason", "unit", *figures, "probe", "title"])
    return frame.astype(dict.fromkeys(figures, "Float64"))


def tolerance_between_cards(about: Finding, rows: Sequence[Tolerance], spreads: Mapping[str, Spread]) -> Tolerance:
    table = tolerance_for(about, rows)
    return _with_spread(about, table, spreads[about.name], one_card=False) if about.name in spreads else table


def _repeats_on_one_card(about: Finding, table: Tolerance, before: Recording, after: Recording) -> bool:
    """Whether nothing is left of what the table allows for: neither another card, nor the host's load."""
    old, new = (side.analyzed[about.probe] for side in (before, after))
    one_card = old.record.device.card_id == new.record.device.card_id != ""
    return one_card and about.headline and (new.probe_file.probe.timed_on_device or table.between_cards)


def _with_spread(about: Finding, table: Tolerance, spread: Spread, one_card: bool) -> Tolerance:
    """The measured spread widens a tolerance anywhere, but narrows it only under the conditions of its own runs."""
    if about.unit in EXACT_UNITS or table.from_user:
        return table
    percent, floor = _SPREADS * (spread.percent or 0), _SPREADS * spread.width
    why = f"{spread.runs} runs on one card lay within {spread.percent or 0:.2g} %"
    if one_card:
        floor = max(floor, table.floor or 0)
        return replace(
            table, percent=round(max(percent, min(table.percent, _ONE_CARD_PERCENT)), 1), floor=floor, why=why
        )
    return replace(table, percent=round(percent, 1), why=why) if percent > table.percent else table


def _without_figures(
    probe: str, was: Finding | None, now: Finding | None, before: Recording, after: Recording
) -> tuple[str, str] | None:
    """The verdict where there are no two figures of one kind to judge."""
    old, new = before.analyzed.get(probe), after.analyzed.get(probe)
    had, has = (finding is not None and finding.status == "ok" for finding in (was, now))
    if new is None:
        if had and any(probe in reading.record.run.probes for reading in after.analyzed.values()):
            return "lost", "the second run was to measure its probe, and has no result"
        return "not compared", "the second run does not cover its probe"
    if old is None:
        return "not compared", "the first run does not cover its probe"
    if old.record.run.id == new.record.run.id:
        return "not compared", "both sides hold the same result"
    if not (old.same_version and new.same_version):
        return "not compared", "recorded with another version of the probe"
    if (old.record.run.profile, old.record.run.overrides) != (new.record.run.profile, new.record.run.overrides):
        return "not compared", "measured with different profiles or axes"
    if any(finding and finding.contended for finding in (was, now)):
        return "not compared", "another load was on the card"
    if had and not has:
        status, reason = (now.status, now.reason) if now else (new.record.status, new.record.reason)
        if status == "ok":
            return "not compared", "the second run has none of its points"
        return "inconclusive" if status == "inconclusive" else "lost", f"now {status}: {reason}"
    if not had:
        return ("new", "the first run has no figure") if has else ("not compared", "neither run has a figure")
    return None
