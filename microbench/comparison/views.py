"""Measured and published figures side by side: as they are, for an SM, and for a cycle of an SM."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from pandas import DataFrame

from microbench.catalog.data_files import Row, one_of, read_rows
from microbench.catalog.discovery import Catalog
from microbench.catalog.finding_names import require_finding
from microbench.catalog.published import Published
from microbench.catalog.published_units import WHOLE_CARD_CYCLE
from microbench.catalog.recording import Recording
from microbench.catalog.roofline import to_whole_card
from microbench.core.finding import Finding
from microbench.core.units import format_value, unit_of
from microbench.stats.estimates import interval_of

VIEWS: tuple[str, ...] = ("absolute", "per_sm", "per_cycle")
ROOFS = ("memory", "cache", "compute")
# For a rate of the whole card: its unit a cycle an SM, and the factor once it is divided by the SMs and the MHz.
_PER_CYCLE = {"GB/s": ("B/cycle/SM", 1e3), "TFLOP/s": ("FMA/cycle/SM", 1e6 / 2)}
_SM_RATES = ("FMA/cycle/SM", "results/cycle/SM")  # these too can be a compute roof


@dataclass(frozen=True)
class Rule:
    """A row of views.csv. Only a finding that all SMs work on has one, or an SM's rate that stands for a roof."""

    finding: str
    views: tuple[str, ...]
    roof: str
    roof_name: str


@dataclass(frozen=True)
class Mark:
    """One figure in one view. A published one has no interval."""

    series: str
    kind: str  # "measured", or how a published figure's method matches ours
    value: float
    unit: str
    low: float | None = None
    high: float | None = None
    method: str = ""
    source: str = ""
    basis: str = ""  # what it was converted from or divided by
    flags: tuple[str, ...] = ()
    words: str = ""  # in place of the number

    @property
    def text(self) -> str:
        return self.words or format_value(self.value, self.unit, with_unit=False)


@dataclass(frozen=True)
class Group:
    about: Finding
    unit: str
    marks: Sequence[Mark]
    left_out: Mapping[str, Sequence[str]]  # the series that the view cannot show, by the reason

    @property
    def title(self) -> str:
        title = self.about.title or self.about.name
        return title if self.unit == self.about.unit else title.removesuffix(", whole card")


def rules_of(catalog: Catalog) -> dict[str, Rule]:
    def parse(row: Row) -> Rule:
        if row.from_user:
            require_finding(row["finding"], catalog.select())
        unit, roof = unit_of(row["finding"]).symbol, one_of(row, "roof", ROOFS)
        of_the_card = unit in _PER_CYCLE and (not roof or (roof == "compute") == (unit == "TFLOP/s"))
        if not of_the_card and not (roof == "compute" and unit in _SM_RATES):
            raise ValueError(f"{row['finding']} is in {unit}; memory takes GB/s, and compute TFLOP/s")
        views = tuple(view for view in VIEWS[1:] if one_of(row, view, ("yes", "no")) == "yes")
        return Rule(row["finding"], views, roof, row["roof_name"] or row["finding"])

    return {rule.finding: rule for rule in read_rows(catalog, "views.csv", ("finding", *VIEWS[1:]), parse)}


def applies(view: str, about: Finding, rules: Mapping[str, Rule]) -> bool:
    if view == "absolute" or about.unit.endswith("/cycle/SM"):
        return view != "per_sm"
    return about.name in rules and view in rules[about.name].views


def group(view: str, about: Finding, measured: Mapping[str, Recording], published: Iterable[Published]) -> Group:
    tried = [(label, _measured(view, label, side, side.finding(about.name))) for label, side in measured.items()]
    tried += [(figure.card, _published(view, figure)) for figure in published]
    left_out: dict[str, list[str]] = {}
    for series, reason in dict.fromkeys(tried):
        if isinstance(reason, str):
            left_out.setdefault(reason, []).append(series)
    return Group(about, _unit_in(view, about.unit), [mark for _, mark in tried if isinstance(mark, Mark)], left_out)


def roof(about: Finding, measured: Mapping[str, Recording], published: Iterable[Published]) -> Group:
    """For the whole card. An SM's rate is scaled as for `bench`; a published one has no clock to scale it by."""
    if about.unit not in _SM_RATES:
        return group("absolute", about, measured, published)
    of_an_sm, marks = group("absolute", about, measured, ()), []
    for mark in of_an_sm.marks:
        side = measured[mark.series]
        if (finding := side.finding(about.name)) and (scaled := to_whole_card(finding, side.device)):
            marks.append(Mark(mark.series, mark.kind, scaled[0] * mark.value, "TFLOP/s", basis=scaled[1]))
    return replace(of_an_sm, unit="TFLOP/s", marks=marks)


def as_frame(groups: Iterable[Group]) -> DataFrame:
    figures, words = ("value", "low", "high"), ("method", "source", "basis")
    records = [
        {"name": shown.about.name, "gpu": mark.series, **vars(mark), "conditions": "; ".join(mark.flags)}
        for shown in groups
        for mark in shown.marks
    ]
    frame = DataFrame(records, columns=["name", "gpu", "kind", "unit", *figures, *words, "conditions"])
    return frame.astype(dict.fromkeys(figures, "Float64"))


def _unit_in(view: str, unit: str) -> str:
    if view == "absolute" or unit not in _PER_CYCLE:
        return unit
    return f"{unit}/SM" if view == "per_sm" else _PER_CYCLE[unit][0]


def _measured(view: str, label: str, recording: Recording, finding: Finding | None) -> Mark | str:
    if finding is None or (interval := interval_of(finding)) is None:
        return "not recorded" if finding is None else f"{finding.status}: {finding.reason}"
    unit, sms, basis = _unit_in(view, finding.unit), recording.device.sm_count, ""
    if unit != finding.unit and view == "per_sm":
        interval, basis = interval.scaled(1 / sms), f"over {sms} SMs"
    elif unit != finding.unit:
        if not finding.clock_mhz:
            return "the clock was not measured"
        interval = interval.scaled(_PER_CYCLE[finding.unit][1] / sms / finding.clock_mhz)
        basis = f"over {sms} SMs at the measured {finding.clock_mhz:.0f} MHz"
    flags = (*finding.conditions, *["stale"] * finding.stale)
    return Mark(
        label, "measured", interval.value, unit, *interval[1:], finding.method, "", basis, flags, finding.meaning
    )


def _published(view: str, figure: Published) -> Mark | str:
    value, unit, words = figure.value, figure.unit, ""
    if unit == WHOLE_CARD_CYCLE and view != "per_cycle":
        return "published only per cycle"
    if view == "per_cycle" and unit in _PER_CYCLE:
        return "the clock that ran is not published"  # a rated clock would be wrong for any card that throttled
    if unit == WHOLE_CARD_CYCLE or _unit_in(view, unit) != unit:
        if figure.sms is None:
            return "the SM count is not known"
        value, basis = value / figure.sms, f"{figure.printed} over {figure.sms} SMs"
        unit = "B/cycle/SM" if unit == WHOLE_CARD_CYCLE else _unit_in(view, unit)
    elif figure.converted:
        basis = f"published as {figure.printed}"
    else:  # with no more digits than its source gives
        basis, words = "", figure.printed if unit == "bytes" else figure.printed.partition(" ")[0]
    return Mark(figure.card, figure.match, value, unit, None, None, figure.method, figure.source, basis, (), words)
