"""The result of `compare`: the findings of several GPUs or runs side by side, with published values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import get_args

import pandas as pd

from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.discovery import Catalog, report_order
from microbench.catalog.findings_cache import JSON, get_or_compute
from microbench.catalog.published import Match, Published
from microbench.catalog.recording import Recording
from microbench.catalog.spreads import known_spreads
from microbench.catalog.tolerances import tolerances_of
from microbench.comparison import changes, charts, conditions, machine_code, reproduction, rooflines, views
from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.core.finding import Finding
from microbench.display.markup import render_macro
from microbench.plots.theme import Chart, Picture
from microbench.report.results import Results, chart, no_samples_error, svg_text
from microbench.stats.estimates import interval_of
from microbench.stats.intervals import Interval
from microbench.toolchain.cache import digest

_WHY_NO_RATIO = {"unlike": "published by another method", "rating": "a rating, not a measurement"}
_TABLES = (*views.VIEWS, "conditions", "reproduction", "changes", "sass")


@dataclass(frozen=True)
class Cell:
    """One GPU's measurement of a finding, with its ratio to the first GPU's."""

    gpu: str
    finding: Finding | None
    ratio: Interval | None
    reason: str  # why there is no ratio


@dataclass(frozen=True)
class Row:
    """One finding on every measured GPU, with its published values."""

    finding: Finding  # from any of the GPUs, for its name, title and unit
    cells: Sequence[Cell]
    published: list[Published]

    def ratio_of(self, published: Published) -> tuple[float | None, str]:
        """Return the ratio of a published value to the first GPU's, or None and the reason."""
        baseline = self.cells[0]
        if published.match in _WHY_NO_RATIO:
            return None, _WHY_NO_RATIO[published.match]
        if published.unit != self.finding.unit:
            return None, "published only per cycle"
        if baseline.finding is None or baseline.finding.value is None:
            return None, f"{baseline.gpu} has no value"
        if baseline.ratio is None or published.value <= 0:
            return None, "its values have no ratio"
        return published.value / baseline.finding.value, ""

    @property
    def published_ratios(self) -> list[tuple[Published, float]]:
        return [(published, ratio) for published in self.published if (ratio := self.ratio_of(published)[0])]


class ComparisonData:
    """Everything that a comparison can show. Each part is computed on first use."""

    def __init__(
        self,
        measured: Mapping[str, Recording],  # by label: "h100", or "h100@RUN"
        published: Mapping[str, Sequence[Published]],  # by the name that selected them
        catalog: Catalog,
        baseline_added: bool,  # whether a recording was added because the names have only published values
    ) -> None:
        self.measured, self.catalog = measured, catalog
        self.recordings = list(measured.values())
        self.names = [*measured, *published]
        self.published_names = list(published)
        self.baseline_added = baseline_added
        self.published = list(dict.fromkeys(value for values in published.values() for value in values))
        self.published_cards = list(dict.fromkeys(value.card for value in self.published))
        self.two_runs = len(measured) == 2 and len({recording.gpu for recording in self.recordings}) == 1
        self.gpus = ["before", "after"] if self.two_runs else list(measured)  # a run's id is too long for a legend
        self.by_short_label = dict(zip(self.gpus, self.recordings, strict=True))
        recorded_probes = {probe for recording in self.recordings for probe in recording.analyzed}
        self.probes = sorted(recorded_probes, key=report_order)
        self.palette = charts.Palette(self.gpus, self.published_cards)

    @cached_property
    def rows(self) -> list[Row]:
        by_name = {finding.name: finding for recording in self.recordings for finding in recording.findings}
        return [
            Row(finding, [self._cell(label, finding.name) for label in self.measured], self.published_for(finding.name))
            for finding in sorted(by_name.values(), key=lambda finding: report_order(finding.probe))
        ]

    def _cell(self, label: str, name: str) -> Cell:
        recording, first = self.measured[label], self.recordings[0]
        finding, baseline = recording.finding(name), first.finding(name)
        interval, base_interval = interval_of(finding), interval_of(baseline)
        if finding is None:
            reason = "not recorded"
        elif interval is None:
            reason = f"{finding.status}: {finding.reason}"
        elif baseline is None or base_interval is None:
            reason = f"{self.names[0]} has no value"
        elif _overrides(recording, finding) != _overrides(first, baseline):
            reason = "measured over different axes"
        elif finding.unit in ("choice", "exponent"):
            reason = "the same" if interval == base_interval else "differs"
        elif min(interval.low, base_interval.low) <= 0:
            reason = "an interval reaches zero"
        else:
            ratio = Interval(1, 1, 1) if recording is first else interval.divided_by(base_interval)
            return Cell(label, finding, ratio, "")
        return Cell(label, finding, None, reason)

    @cached_property
    def view_rules(self) -> dict[str, views.ViewRule]:
        return views.view_rules(self.catalog)

    def published_for(self, name: str) -> list[Published]:
        """Return a finding's published values: those by our method first, and then by architecture."""
        values = [value for value in self.published if value.finding == name]
        return sorted(values, key=lambda value: (get_args(Match).index(value.match), value.arch or 0))

    def view(self, view: str, rows: Sequence[Row], recordings: Mapping[str, Recording]) -> list[views.BarGroup]:
        shown = (row for row in rows if views.applies(view, row.finding, self.view_rules))
        return [views.BarGroup(view, row.finding, recordings, row.published) for row in shown]

    def ratio_chart(self) -> Chart | None:
        """Draw the ratios of the headline findings, and of those with a published value."""
        ratios = []
        for row in self.rows:
            finding = row.finding
            points = [charts.Ratio(finding, published.card, ratio) for published, ratio in row.published_ratios]
            if points or finding.headline:
                measured = zip(self.gpus[1:], (cell.ratio for cell in row.cells[1:]), strict=True)
                points += [charts.Ratio(finding, gpu, ratio.value, ratio) for gpu, ratio in measured if ratio]
            equal_counts = finding.unit in ("count", "bits") and all(point.value == 1 for point in points)
            if finding.unit != "%" and not equal_counts:  # a ratio of two percentages would mislead
                ratios += points
        return charts.ratio_chart(ratios, self.gpus[0], self.palette) if ratios else None

    def overlay(self, probe: str) -> Chart | None:
        """Draw a probe's figure for all GPUs, with the published values that have a position on it."""
        results = self._results_of(probe)
        positioned = [value for value in self.published if value.at]
        if positioned:  # otherwise the figure needs no findings
            names = {finding.name for analyzed in results.values() for finding in analyzed.findings}
            positioned = [value for value in positioned if value.finding in names]
        add_published = partial(charts.add_published, values=positioned, palette=self.palette)
        return chart(list(results.values()), list(results), add_published)

    def _results_of(self, probe: str) -> dict[str, AnalyzedResult]:
        recordings = self.by_short_label.items()
        return {gpu: recording.analyzed[probe] for gpu, recording in recordings if probe in recording.analyzed}

    def picture(self, probe: str) -> Picture | None:
        """Return the rendered `overlay`, from the cache if possible."""
        results = self._results_of(probe)
        keys = {gpu: analyzed.key for gpu, analyzed in results.items()}
        key = digest(["svg", list(keys.items()), self.gpus, repr(self.published)]) if all(keys.values()) else None

        def code_unchanged() -> bool:
            return all(analyzed.probe_file.analysis_code.unchanged() for analyzed in results.values())

        svg = get_or_compute(key, lambda: svg_text(self.overlay(probe)), JSON, code_unchanged)
        return Picture(svg, self.catalog.probe_files[probe].question) if svg else None

    def warm_cache_in_reverse(self) -> Iterator[object]:
        """Cache the slow parts of the page one by one, in reverse order, while the notebook works from the start."""
        for recording in reversed(self.recordings):
            yield from (analyzed.findings for analyzed in reversed(recording.analyzed.values()))
        yield from map(self.picture, reversed(self.probes))

    @cached_property
    def reproductions(self) -> list[reproduction.Reproduction]:
        return reproduction.reproduce(reproduction.claims_of(self.catalog), self.by_short_label)

    @cached_property
    def verdicts(self) -> list[changes.Change]:
        before, after = self._before_and_after()
        spreads = known_spreads(self.catalog, after.gpu)
        return changes.changes_between(before, after, tolerances_of(self.catalog), spreads)

    @cached_property
    def sass(self) -> machine_code.SassComparison:
        return machine_code.SassComparison(*self._before_and_after())

    @property
    def any_compared(self) -> bool:
        """Whether any finding of the two runs could be compared. If none could, the comparison must not pass."""
        return any(change.verdict not in ("not compared", "new") for change in self.verdicts)

    def _before_and_after(self) -> tuple[Recording, Recording]:
        if not self.two_runs:
            gpu = self.recordings[0].gpu
            raise MicrobenchError(f"Verdicts and SASS need two runs of one GPU, such as {gpu}@previous {gpu}@latest.")
        return self.recordings[0], self.recordings[1]


class Comparison:
    """Several GPUs or runs side by side, as `compare` returns them. Ratios are to the first measured GPU.

    Attributes:
        gpus: The labels of the measured GPUs or runs.
        recordings: Their recordings, in the same order.

    Example:
        >>> compared = microbench.compare("h100", "h200", "a100")
        >>> compared.gpus
        ['h100', 'h200']
    """

    def __init__(self, data: ComparisonData) -> None:
        self._data = data
        self.gpus = list(data.measured)
        self.recordings = data.recordings

    @property
    def findings(self) -> pd.DataFrame:
        """A table with a row for each finding on each GPU, and for each published value, which has no interval.

        `ratio` is to the first GPU. Where it is <NA>, `reason` says why.
        """
        numbers = ("value", "low", "high", "ratio", "ratio_low", "ratio_high")
        records: list[dict[str, object]] = []
        for row in self._data.rows:
            name, unit = row.finding.name, row.finding.unit
            for cell in row.cells:
                values = (*(interval_of(cell.finding) or [None] * 3), *(cell.ratio or [None] * 3))
                record = {"name": name, "gpu": cell.gpu, "unit": unit, "kind": "measured", "reason": cell.reason}
                if cell.finding:
                    record |= {"conditions": "; ".join(cell.finding.conditions), "method": cell.finding.method}
                records.append({**record, **dict(zip(numbers, values, strict=True))})
            for published in row.published:
                ratio, reason = row.ratio_of(published)
                record = {"name": name, "gpu": published.card, "kind": published.match, "reason": reason}
                records.append({**vars(published), **record, "ratio": ratio})
        texts = ("reason", "conditions", "kind", "method", "source")
        records = [dict.fromkeys(texts, "") | record for record in records]
        frame = pd.DataFrame(records, columns=["name", "gpu", "unit", *numbers, *texts])
        return frame.astype(dict.fromkeys(numbers, "Float64"))

    @property
    def samples(self) -> pd.DataFrame:
        """The samples of all measured GPUs in one table, with each one's label in the `gpu` column."""
        frames = [Results(recording).samples.assign(gpu=label) for label, recording in self._data.measured.items()]
        return pd.concat(frames, ignore_index=True)

    def table(self, name: str) -> pd.DataFrame:
        """Return one of the comparison's tables.

        Args:
            name: "absolute", "per_sm", "per_cycle", "conditions" or "reproduction"; for two runs of one GPU, also
                "changes" or "sass".
        """
        data = self._data
        if name not in _TABLES:
            raise unknown_name_error("table of a comparison:", name, _TABLES)
        if name in views.VIEWS:
            return views.as_frame(data.view(name, data.rows, data.measured))
        if name == "conditions":
            return conditions.differences(data.measured)
        if name == "reproduction":
            return reproduction.as_frame(data.reproductions)
        return changes.as_frame(data.verdicts) if name == "changes" else data.sass.frame

    def figure(self, probe: str) -> Chart:
        """Draw a probe's figure with all GPUs overlaid, or one of the two summary figures.

        Args:
            probe: A probe's id, "ratios" or "rooflines".

        Raises:
            MicrobenchError: If the recordings have nothing to draw for it.
        """
        data, probe = self._data, probe.strip().lower()
        if probe in data.probes:
            drawn = data.overlay(probe)
        elif probe == "ratios":
            drawn = data.ratio_chart()
        elif probe == "rooflines":
            drawn = rooflines.draw(data.by_short_label, data.published, data.view_rules.values(), data.palette)
        else:
            raise unknown_name_error("recorded probe", probe, ("ratios", "rooflines", *data.probes))
        if drawn:
            return drawn
        if probe in data.probes:
            raise no_samples_error(probe)
        if probe == "ratios" and len(self.gpus) == 1:
            raise MicrobenchError(
                f"None of these published values was measured like a finding of {self.gpus[0]}, so there is no ratio. "
                "The absolute view shows them all."
            )
        raise MicrobenchError(f"These recordings lack the findings for {probe}. Measure more probes.")

    def __repr__(self) -> str:
        notes = [f"{label}: {note}" for label, recording in self._data.measured.items() for note in recording.notes]
        hidden = ["low", "high", "conditions", "method", "source", *([] if self._data.published else ["kind"])]
        return "\n".join([self.findings.drop(columns=hidden).to_string(index=False), *notes])

    def _repr_html_(self) -> str:
        data = self._data
        groups = data.view("absolute", [row for row in data.rows if row.published], data.by_short_label)
        return render_macro("comparison.html", "comparison", data, groups)._repr_html_()


def _overrides(recording: Recording, finding: Finding) -> object:
    return recording.analyzed[finding.probe].record.run.overrides
