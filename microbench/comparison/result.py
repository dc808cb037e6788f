"""What `compare` returns: the same findings of several GPUs or runs, and published figures beside them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from microbench.catalog import findings_cache
from microbench.catalog.discovery import Catalog, report_order
from microbench.catalog.published import MATCHES, Published
from microbench.catalog.recording import Recording
from microbench.catalog.spreads import known_spreads
from microbench.catalog.tolerances import tolerances_of
from microbench.comparison import changes, charts, conditions, machine_code, reproduction, views
from microbench.core.errors import MicrobenchError, unknown
from microbench.core.finding import Finding
from microbench.display.markup import comparison_fragment
from microbench.plots.theme import Chart, Picture
from microbench.report.results import PICTURE, Results, finished, nothing_to_draw
from microbench.stats.estimates import interval_of
from microbench.stats.intervals import Interval
from microbench.toolchain.cache import digest

_NO_RATIO = {"unlike": "published by another method", "rating": "a rating, not a measurement"}
_TABLES = (*views.VIEWS, "conditions", "reproduction", "changes", "sass")


@dataclass(frozen=True)
class Cell:
    gpu: str
    finding: Finding | None
    ratio: Interval | None
    reason: str  # why there is no ratio


@dataclass(frozen=True)
class Row:
    about: Finding
    cells: Sequence[Cell]


class ComparisonData:
    """Everything that a comparison can show, each worked out when it is first needed."""

    def __init__(
        self, measured: Mapping[str, Recording], published: Mapping[str, Sequence[Published]], catalog: Catalog | None
    ) -> None:
        self.measured, self.recordings, self._catalog = measured, list(measured.values()), catalog
        self.names = [*measured, *published]
        self.only_published = list(published)
        self.stand_in = False  # whether the recording was added to names that have only published figures
        self.published = list(dict.fromkeys(figure for figures in published.values() for figure in figures))
        self.cards = list(dict.fromkeys(figure.card for figure in self.published))
        self.two_runs = len(measured) == 2 and len({recording.gpu for recording in self.recordings}) == 1
        # A run's id is too long for a legend or a column's heading.
        self.short = dict(zip(("before", "after") if self.two_runs else measured, self.recordings, strict=True))
        self.gpus = list(self.short)
        self.palette = charts.Palette(self.gpus, self.cards)

    @cached_property
    def catalog(self) -> Catalog:
        return self._catalog or Catalog()

    @cached_property
    def rows(self) -> list[Row]:
        named = [{finding.name: finding for finding in recording.findings} for recording in self.recordings]
        about = {name: finding for findings in named for name, finding in findings.items()}
        sides = list(zip(self.measured.items(), named, strict=True))
        return [
            Row(about[name], [self._cell(*side, found.get(name), named[0].get(name)) for side, found in sides])
            for name in sorted(about, key=lambda name: report_order(about[name].probe))
        ]

    @cached_property
    def rules(self) -> dict[str, views.Rule]:
        return views.rules_of(self.catalog)

    def published_for(self, name: str) -> list[Published]:
        """Those of our own method first, and the oldest architecture first among them."""
        own = [figure for figure in self.published if figure.finding == name]
        return sorted(own, key=lambda figure: (MATCHES.index(figure.match), figure.arch or 0))

    def view(self, view: str, rows: Sequence[Row], sides: Mapping[str, Recording]) -> list[views.Group]:
        chosen = (row.about for row in rows if views.applies(view, row.about, self.rules))
        return [views.group(view, about, sides, self.published_for(about.name)) for about in chosen]

    def published_ratio(self, row: Row, figure: Published) -> tuple[float | None, str]:
        """Or why there is none."""
        base = row.cells[0].finding
        if figure.match in _NO_RATIO:
            return None, _NO_RATIO[figure.match]
        if figure.unit != row.about.unit:
            return None, "published only per cycle"
        if base is None or base.value is None:
            return None, f"{row.cells[0].gpu} has no figure"
        if row.cells[0].ratio is None or figure.value <= 0:
            return None, "its figures have no ratio"
        return figure.value / base.value, ""

    def published_ratios(self, row: Row) -> list[tuple[Published, float]]:
        tried = ((figure, self.published_ratio(row, figure)[0]) for figure in self.published_for(row.about.name))
        return [(figure, ratio) for figure, ratio in tried if ratio]

    def ratio_chart(self) -> Chart | None:
        """Of the headline figures, and of those with a published one."""
        ratios: list[charts.Ratio] = []
        for row in (row for row in self.rows if row.about.unit != "%"):  # a ratio of two shares misleads
            own = [charts.Ratio(row.about, figure.card, ratio, None) for figure, ratio in self.published_ratios(row)]
            if own or row.about.headline:
                cells = zip(self.gpus[1:], row.cells[1:], strict=True)
                own += [charts.Ratio(row.about, gpu, cell.ratio.value, cell.ratio) for gpu, cell in cells if cell.ratio]
            if any(ratio.value != 1 or row.about.unit not in ("count", "bits") for ratio in own):
                ratios += own
        return charts.ratio_chart(ratios, self.gpus[0], self.palette) if ratios else None

    def rooflines(self) -> Chart | None:
        rows = {row.about.name: row for row in self.rows}
        roofs = [(rule, rows[name].about) for name, rule in self.rules.items() if rule.roof and name in rows]
        groups = [(rule, views.roof(about, self.short, self.published_for(about.name))) for rule, about in roofs]
        return charts.rooflines(groups, self.palette)

    def overlaid(self, probe: str) -> Chart | None:
        readings = {gpu: own.analyzed[probe] for gpu, own in self.short.items() if probe in own.analyzed}
        family = probe.partition(".")[0]
        placed = [figure for figure in self.published if figure.at and figure.finding.startswith(f"{family}.")]
        names = {finding.name for own in readings.values() for finding in own.findings} if placed else set()
        return charts.overlaid(readings, [figure for figure in placed if figure.finding in names], self.palette)

    @property
    def probes(self) -> list[str]:
        """Those that any side has recorded, in the order of the page."""
        return sorted({probe for own in self.recordings for probe in own.analyzed}, key=report_order)

    def picture(self, probe: str) -> Picture | None:
        readings = {gpu: side.analyzed[probe] for gpu, side in self.short.items() if probe in side.analyzed}
        keys = {gpu: reading.key for gpu, reading in readings.items()}
        key = digest(["overlaid", list(keys.items()), self.gpus, repr(self.published)]) if all(keys.values()) else None

        def code_unchanged() -> bool:
            return all(reading.probe_file.analysis_code.unchanged() for reading in readings.values())

        return findings_cache.remember(key, lambda: finished(self.overlaid(probe)), PICTURE, code_unchanged)

    def from_the_end(self) -> Iterator[object]:
        """The slow parts of the page, a step at a time, for a second process to meet the notebook halfway."""
        for recording in reversed(self.recordings):
            yield from (reading.findings for reading in reversed(recording.analyzed.values()))
        yield from map(self.picture, reversed(self.probes))

    @cached_property
    def repeats(self) -> list[reproduction.Repeat]:
        return reproduction.repeats(reproduction.claims_of(self.catalog), self.short)

    @cached_property
    def verdicts(self) -> list[changes.Change]:
        before, after = self._runs()
        spreads = known_spreads(self.catalog, after.gpu)
        return changes.changes_between(before, after, tolerances_of(self.catalog), spreads)

    @cached_property
    def edits(self) -> machine_code.Edits:
        return machine_code.edits_between(*self._runs())

    @property
    def judged(self) -> bool:
        """Whether the two runs have anything in common. Having compared nothing is no pass."""
        return any(change.verdict not in ("not compared", "new") for change in self.verdicts)

    def _runs(self) -> tuple[Recording, Recording]:
        if not self.two_runs:
            gpu = self.recordings[0].gpu
            raise MicrobenchError(
                f"Verdicts and SASS need two runs of one GPU. Name them: {gpu}@previous {gpu}@latest."
            )
        return self.recordings[0], self.recordings[1]

    def _cell(self, label: str, recording: Recording, finding: Finding | None, base: Finding | None) -> Cell:
        first = self.recordings[0]
        ours, theirs = interval_of(finding), interval_of(base)
        if finding is None:
            reason = "not recorded"
        elif ours is None:
            reason = f"{finding.status}: {finding.reason}"
        elif base is None or theirs is None:
            reason = f"{self.names[0]} has no figure"
        elif _overrides(recording, finding) != _overrides(first, base):
            reason = "measured over different axes"
        elif finding.unit in ("choice", "exponent"):
            reason = "the same" if ours == theirs else "differs"
        elif min(ours.low, theirs.low) <= 0:
            reason = "an interval reaches zero"
        else:
            return Cell(label, finding, Interval(1, 1, 1) if recording is first else ours.divided_by(theirs), "")
        return Cell(label, finding, None, reason)


class Comparison:
    """Ratios are to the first recording."""

    def __init__(
        self,
        recordings: Sequence[Recording] | Mapping[str, Recording],
        published: Mapping[str, Sequence[Published]] | None = None,
        catalog: Catalog | None = None,
    ) -> None:
        if not isinstance(recordings, Mapping):
            gpus = [recording.gpu for recording in recordings]
            labels = [gpu if gpus.count(gpu) == 1 else f"{gpu}@{index}" for index, gpu in enumerate(gpus, 1)]
            recordings = dict(zip(labels, recordings, strict=True))
        self.recordings, self.gpus = list(recordings.values()), list(recordings)
        self._parts = ComparisonData(recordings, published or {}, catalog)

    @property
    def rows(self) -> list[Row]:
        return self._parts.rows

    @property
    def findings(self) -> pd.DataFrame:
        """One row for each finding and GPU, and for each published figure, which has no bounds.

        `ratio` is to the first GPU; where it is <NA>, `reason` says why.
        """
        figures = ("value", "low", "high")
        ratios = ("ratio", "ratio_low", "ratio_high")
        records = []
        for row in self.rows:
            records += [
                {
                    "name": row.about.name,
                    "gpu": cell.gpu,
                    "unit": row.about.unit,
                    **{name: getattr(cell.finding, name, None) for name in figures},
                    **dict(zip(ratios, cell.ratio or (None,) * 3, strict=True)),
                    "reason": cell.reason,
                    "conditions": "; ".join(cell.finding.conditions if cell.finding else ()),
                    "kind": "measured",
                    "method": cell.finding.method if cell.finding else "",
                    "source": "",
                }
                for cell in row.cells
            ]
            for figure in self._parts.published_for(row.about.name):
                ratio, reason = self._parts.published_ratio(row, figure)
                named = {"name": figure.finding, "gpu": figure.card, "kind": figure.match, "conditions": ""}
                records.append({**vars(figure), **named, "ratio": ratio, "reason": reason})
        words = ("reason", "conditions", "kind", "method", "source")
        frame = pd.DataFrame(records, columns=["name", "gpu", "unit", *figures, *ratios, *words])
        return frame.astype(dict.fromkeys((*figures, *ratios), "Float64"))

    @property
    def samples(self) -> pd.DataFrame:
        frames = [Results(recording).samples.assign(gpu=label) for label, recording in self._parts.measured.items()]
        return pd.concat(frames, ignore_index=True)

    def table(self, name: str) -> pd.DataFrame:
        """ "absolute", "per_sm", "per_cycle", "conditions" or "reproduction"; for two runs, "changes" or "sass"."""
        parts = self._parts
        if name not in _TABLES:
            raise unknown("table of a comparison:", name, _TABLES)
        if name in views.VIEWS:
            return views.as_frame(parts.view(name, parts.rows, parts.measured))
        if name == "conditions":
            return conditions.differences(parts.measured)
        if name == "reproduction":
            return reproduction.as_frame(parts.repeats)
        return changes.as_frame(parts.verdicts) if name == "changes" else parts.edits.frame

    def figure(self, probe: str) -> Chart:
        """A probe's curves, overlaid; or "ratios", or "rooflines"."""
        probe = probe.strip().lower()
        own = {"ratios": self._parts.ratio_chart, "rooflines": self._parts.rooflines}
        recorded = self._parts.probes
        if probe not in (*own, *recorded):
            raise unknown("recorded probe", probe, (*own, *recorded))
        if drawn := own[probe]() if probe in own else self._parts.overlaid(probe):
            return drawn
        if probe == "ratios" and len(self.gpus) == 1:
            raise MicrobenchError(
                f"None of these published figures is by a method like that of a finding of {self.gpus[0]}, so there "
                "is no ratio. The absolute view has them all."
            )
        if probe in own:
            raise MicrobenchError(f"These recordings lack the findings for {probe}. Measure more probes.")
        raise nothing_to_draw(probe)

    def __repr__(self) -> str:
        notes = (f"{label}: {note}" for label, own in self._parts.measured.items() for note in own.notes)
        hidden = ["low", "high", "conditions", "method", "source", *["kind"] * (not self._parts.published)]
        return "\n".join([self.findings.drop(columns=hidden).to_string(index=False), *notes])

    def _repr_html_(self) -> str:
        parts = self._parts
        groups = parts.view("absolute", [row for row in self.rows if parts.published_for(row.about.name)], parts.short)
        return comparison_fragment("comparison", parts, groups)._repr_html_()


def data_of(comparison: Comparison) -> ComparisonData:
    """For the page and the command, which show more than the public interface promises."""
    return comparison._parts


def _overrides(recording: Recording, finding: Finding) -> object:
    return recording.analyzed[finding.probe].record.run.overrides
