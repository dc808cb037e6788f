"""Sentences filled from findings, so that a notebook's prose can never disagree with its figures."""

import re

from markupsafe import Markup, escape

from microbench.catalog.recording import Recording
from microbench.core.errors import unknown
from microbench.core.finding import Finding
from microbench.core.units import format_value
from microbench.display import tables

_FIELD = re.compile(r"\{([\w.]+)(?:/([\w.]+))?(?::(\w+))?\}")
OTHER_CARD = "†"  # after a figure that fills a gap from another card
_LONGEST_UNBROKEN = 24  # characters that fit a phone's line
_FORMS = ("interval", "share", "percent", "clock", "point", "method", "reported")


class _UnavailableError(Exception):
    pass


def fill(sentence: str, recording: Recording, family: str) -> Markup:
    """`{name}` is a finding's value and `{a/b}` a ratio. The family's prefix may be left off.

    After a colon: `interval`, `share` (of the ceiling), `percent` (of a ratio), `clock`, `point` (its axes),
    `method`, or `reported` (the driver's value). A sentence that lacks one of its figures is replaced by the reason.
    """

    def field(found: re.Match[str]) -> str:
        text = _field(found, recording, family)
        bold = '<b class="wraps">{}</b>' if len(text) > _LONGEST_UNBROKEN else "<b>{}</b>"
        return Markup("{}" if found[3] == "method" else bold).format(text)

    try:
        filled = Markup(_FIELD.sub(field, str(escape(sentence))))
        legend = Markup(' <span class="muted">({} another card)</span>').format(OTHER_CARD)
        return filled + legend if f"{OTHER_CARD}</b>" in filled else filled
    except _UnavailableError as gap:
        return Markup('<span class="muted">({})</span>').format(str(gap))


def fill_label(label: str, recording: Recording, family: str) -> str:
    """The same as plain text, for a figure. A missing value is a question mark."""

    def field(found: re.Match[str]) -> str:
        try:
            return _field(found, recording, family)
        except _UnavailableError:
            return "?"

    return _FIELD.sub(field, label)


def _field(match: re.Match[str], recording: Recording, family: str) -> str:
    finding, value = _lookup(recording, family, match[1])
    if match[3] and match[3] not in _FORMS:
        raise unknown("form", match[3], _FORMS)
    mark = OTHER_CARD if finding.other_card and match[3] != "method" else ""
    if not match[2]:
        return _describe(finding, match[3], recording) + mark
    divisor, divisor_value = _lookup(recording, family, match[2])
    if len({recording.analyzed[each.probe].record.device.card_id for each in (finding, divisor)}) > 1:
        raise _UnavailableError(f"{finding.name} and {divisor.name} are from two cards.")
    ratio = value / divisor_value
    return (f"{100 * ratio:.1f} %" if match[3] == "percent" else f"{float(f'{ratio:.3g}'):g} times") + mark


def _lookup(recording: Recording, family: str, name: str) -> tuple[Finding, float]:
    name = name if "." in name else f"{family}.{name}"
    finding = recording.finding(name)
    if finding is None:
        raise _UnavailableError(f"{name} is not recorded.")
    if finding.value is None:
        raise _UnavailableError(f"{name} is {finding.status}: {finding.reason}.")
    return finding, finding.value


def _describe(finding: Finding, form: str | None, recording: Recording) -> str:
    if form == "interval":
        return tables.interval_text(finding)
    if form == "method":
        return finding.method
    if form == "reported":
        if finding.reported is None:
            raise _UnavailableError(f"The driver does not report {finding.name}.")
        return format_value(finding.reported, finding.unit)
    if form == "share":
        if finding.share_of_ceiling is None:
            raise _UnavailableError(f"{finding.name} has no ceiling: {finding.proofs['physics'].reason}.")
        return f"{100 * finding.share_of_ceiling:.1f} %"
    if form == "clock":
        if finding.clock_mhz is None:
            raise _UnavailableError(f"The clock of {finding.name} was not measured.")
        return f"{finding.clock_mhz:.0f} MHz"
    if form == "point":
        reading = recording.analyzed[finding.probe]
        axes = [point.axes for point in reading.points_matching(finding.where).values()]
        return str(reading.distinguishing(axes) or axes[0])
    return tables.value_text(finding)
