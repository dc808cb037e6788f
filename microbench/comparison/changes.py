"""Gives a verdict on each finding of two runs of one GPU model.

An interval covers one run, and separate runs differ by more. So a change counts only if the gap between the two
intervals is wider than the finding's tolerance, which comes from tolerances.csv and the spreads in spreads.csv.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from pandas import DataFrame

from microbench.catalog.recording import Recording
from microbench.catalog.spreads import Spread
from microbench.catalog.tolerances import EXACT_UNITS, Tolerance, judge, tolerance_for
from microbench.core.contention import CONTENTION_NOTE
from microbench.core.finding import Finding
from microbench.display.tables import counts_text
from microbench.stats.estimates import interval_of
from microbench.stats.intervals import Interval

FAILING = ("worse", "lost", "changed")
VERDICTS = (*FAILING, "better", "inconclusive", "same", "new", "not compared")
_MIN_PERCENT_ON_ONE_CARD = 2.0  # consecutive runs do not show the effect of another day's temperature
_SPREAD_FACTOR = 2  # the range of five runs is about 2.3 standard deviations


@dataclass(frozen=True)
class Change:
    """The verdict on one finding."""

    finding: Finding  # from either run, for its name, title and unit
    before: Finding | None
    after: Finding | None
    verdict: str
    reason: str = ""
    tolerance_percent: float | None = None

    @property
    def percent(self) -> float | None:
        old, new = interval_of(self.before), interval_of(self.after)
        if not old or not new or old.value <= 0 or self.finding.unit in EXACT_UNITS or self.verdict == "not compared":
            return None
        return 100 * (new.value / old.value - 1)


def changes_between(
    before: Recording, after: Recording, tolerances: Sequence[Tolerance], spreads: Mapping[str, Spread]
) -> list[Change]:
    """Return the verdict on each finding of either run, with the most serious first."""
    changes = []
    for name, finding in {finding.name: finding for finding in (*before.findings, *after.findings)}.items():
        old, new = before.finding(name), after.finding(name)
        if verdict_and_reason := _verdict_without_values(finding, before, after):
            changes.append(Change(finding, old, new, *verdict_and_reason))
            continue
        old_interval, new_interval = interval_of(old), interval_of(new)
        assert old_interval is not None
        assert new_interval is not None
        tolerance = tolerance_for(finding, tolerances)
        if name in spreads:
            one_card = _repeats_on_one_card(finding, tolerance, before, after)
            tolerance = _adjust_to_spread(finding, tolerance, spreads[name], one_card)
            if one_card:  # compare values, since an interval also holds variation that both runs share, as between SMs
                old_interval = Interval(*[old_interval.value] * 3)
                new_interval = Interval(*[new_interval.value] * 3)
        verdict, reason = judge(finding, old_interval, new_interval, tolerance)
        changes.append(Change(finding, old, new, verdict, reason, tolerance.percent))
    return sorted(changes, key=lambda change: VERDICTS.index(change.verdict))


def summary(changes: Iterable[Change]) -> str:
    return counts_text((change.verdict for change in changes), VERDICTS)


def as_frame(changes: Iterable[Change]) -> DataFrame:
    values = ("before", "before_low", "before_high", "after", "after_low", "after_high")
    numbers = (*values, "change_percent", "tolerance_percent")
    rows = []
    for change in changes:
        finding = change.finding
        before, after = (interval_of(side) or [None] * 3 for side in (change.before, change.after))
        cells = (*before, *after, change.percent, change.tolerance_percent)
        rows.append((finding.name, change.verdict, change.reason, finding.unit, *cells, finding.probe, finding.title))
    frame = DataFrame(rows, columns=["name", "verdict", "reason", "unit", *numbers, "probe", "title"])
    return frame.astype(dict.fromkeys(numbers, "Float64"))


def tolerance_between_cards(finding: Finding, rows: Sequence[Tolerance], spreads: Mapping[str, Spread]) -> Tolerance:
    """Return a finding's tolerance for comparing two different cards, widened by its measured spread."""
    tolerance = tolerance_for(finding, rows)
    spread = spreads.get(finding.name)
    return _adjust_to_spread(finding, tolerance, spread, one_card=False) if spread else tolerance


def _repeats_on_one_card(finding: Finding, tolerance: Tolerance, before: Recording, after: Recording) -> bool:
    """Return whether neither of the things that a tolerance allows for applies: another card, or the host's load."""
    old, new = before.analyzed[finding.probe], after.analyzed[finding.probe]
    one_card = old.record.device.card_id == new.record.device.card_id != ""
    return one_card and finding.headline and (new.probe_file.probe.timed_on_device or tolerance.between_cards)


def _adjust_to_spread(finding: Finding, tolerance: Tolerance, spread: Spread, one_card: bool) -> Tolerance:
    """Widen a tolerance to the measured spread. Narrow it only on one card, which is how the spread was measured."""
    if finding.unit in EXACT_UNITS or tolerance.from_user:
        return tolerance
    percent = _SPREAD_FACTOR * (spread.percent or 0)
    why = f"{spread.runs} runs on one card were within {spread.percent or 0:.2g} %"
    if one_card:
        percent = max(percent, min(tolerance.percent, _MIN_PERCENT_ON_ONE_CARD))
        floor = max(_SPREAD_FACTOR * spread.width, tolerance.floor or 0)
        return replace(tolerance, percent=round(percent, 1), floor=floor, why=why)
    return replace(tolerance, percent=round(percent, 1), why=why) if percent > tolerance.percent else tolerance


def _verdict_without_values(finding: Finding, before: Recording, after: Recording) -> tuple[str, str] | None:
    """Return the verdict and its reason, unless the two runs have comparable values of the finding."""
    old_result, new_result = before.analyzed.get(finding.probe), after.analyzed.get(finding.probe)
    old, new = before.finding(finding.name), after.finding(finding.name)
    had_value, has_value = interval_of(old) is not None, interval_of(new) is not None
    if new_result is None:
        if had_value and any(finding.probe in analyzed.record.run.probes for analyzed in after.analyzed.values()):
            return "lost", "the second run planned to measure its probe, but has no result"
        return "not compared", "the second run does not cover its probe"
    if old_result is None:
        return "not compared", "the first run does not cover its probe"
    old_run, new_run = old_result.record.run, new_result.record.run
    if old_run.id == new_run.id:
        return "not compared", "both sides hold the same result"
    if not (old_result.same_version and new_result.same_version):
        return "not compared", "recorded with another version of the probe"
    if (old_run.profile, old_run.overrides) != (new_run.profile, new_run.overrides):
        return "not compared", "measured with different profiles or axes"
    if (old and old.contended) or (new and new.contended):
        return "not compared", CONTENTION_NOTE
    if had_value and not has_value:
        outcome = new or new_result.record
        if outcome.status == "ok":
            return "not compared", "the second run has none of its points"
        verdict = "inconclusive" if outcome.status == "inconclusive" else "lost"
        return verdict, f"now {outcome.status}: {outcome.reason}"
    if not had_value:
        return ("new", "the first run has no value") if has_value else ("not compared", "neither run has a value")
    return None
