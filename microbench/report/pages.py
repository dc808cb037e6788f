"""The objects that notebook cells call. Each method gives one block of a page."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup
from pandas import DataFrame

from microbench import plots
from microbench.catalog.analyzed import Reading
from microbench.catalog.discovery import FAMILIES, Catalog
from microbench.catalog.published import all_published
from microbench.catalog.recording import Recording
from microbench.catalog.spreads import known_spreads
from microbench.comparison import changes, conditions, views
from microbench.comparison.result import Comparison, parts_of
from microbench.core.errors import MicrobenchError, unknown
from microbench.core.finding import Finding
from microbench.display import tables
from microbench.display.markup import Html, comparison_fragment, fragment
from microbench.families.launch.launch_cost import cost_of
from microbench.families.sm_core.timing import sm_core_of
from microbench.families.unified import views as unified_views
from microbench.families.unified.placement_cost import placement_of
from microbench.families.unified.workload import Workload
from microbench.plots.theme import Chart, colours
from microbench.report import runs, sentences
from microbench.report.diagram import draw_tiers
from microbench.report.hypotheses import Claim, judge
from microbench.report.rendering import rendering
from microbench.report.results import Results, picture
from microbench.traces.analysis import analyze
from microbench.traces.result import Trace, trace_path

OVERVIEW = "overview"


def families_with_notebooks(families: Iterable[str]) -> list[str]:
    return [family for family in dict.fromkeys(families) if family in FAMILIES]


def _show(*blocks: object) -> None:
    from IPython.display import display

    display(*(block for block in blocks if block is not None))  # type: ignore[no-untyped-call]


def _csv_link(reading: Reading) -> str:
    """A rendered report has the file beside it. A notebook that is run by hand has not, and carries it in the link."""
    if rendering():
        return tables.csv_path(reading.entry.id)
    return _download(reading.table)


def _download(frame: DataFrame) -> str:
    return f"data:text/csv;charset=utf-8,{quote(tables.frame_csv(frame))}"


class ReportPage:
    """One family's notebook, or the overview, for one GPU."""

    def __init__(self, family: str, recording: Recording, catalog: Catalog) -> None:
        self.results = Results(recording)
        self._family, self._recording, self._catalog = family, recording, catalog
        self._shown: set[str] = set()
        with_notebook = families_with_notebooks(entry.family for entry in catalog.entries.values())
        # The overview takes in the probes of any family that has no notebook of its own.
        self._entries = [
            entry
            for entry in catalog.entries.values()
            if (entry.family if entry.family in with_notebook else OVERVIEW) == family
        ]

    def _repr_html_(self) -> str:
        elsewhere = tuple(probe for probe in self._catalog.entries if not probe.startswith(f"{self._family}."))
        notes = self._recording.notes_without(() if self._family == OVERVIEW else elsewhere)
        return fragment("banner", self._recording, notes)._repr_html_()

    def __repr__(self) -> str:
        return f"{self._family} of {self._recording.device.name}, measured {self._recording.dates}"

    def probe(self, probe_id: str) -> None:
        """The probe's question and method, then its figure and any table."""
        (entry,) = self._catalog.select([probe_id])
        self._shown.add(entry.id)
        reading = self._recording.readings.get(entry.id)
        _show(fragment("section", entry, reading), picture(reading) if reading else None)
        if reading and reading.table is not None and len(reading.table):
            _show(fragment("table", reading.table, f"{self._recording.gpu}-{entry.id}.csv", _csv_link(reading)))

    def other_probes(self) -> None:
        """A section for each probe that no cell has shown, so that a new probe needs no edit to the notebook."""
        for entry in self._entries:
            if entry.id not in self._shown and entry.id in self._recording.readings:
                self.probe(entry.id)
                _show(fragment("findings", self._recording.readings[entry.id].findings, True))

    def table(self, frame: DataFrame) -> Html:
        return fragment("table", frame)

    def say(self, *templates: str) -> Html:
        """A paragraph whose figures come from findings; see `sentences.fill`."""
        filled = dict.fromkeys(sentences.fill(text, self._recording, self._family) for text in templates)
        return Html(Markup('<p class="reading">{}</p>').format(Markup(" ").join(filled)))

    def side_by_side(self, *names: str) -> Chart | None:
        """One figure of findings from different probes. Those that have no value are left out."""
        valued = {name: item for name, item in self._recording.findings_of(self._family).items() if item.status == "ok"}
        chosen = [valued[full] for name in names if (full := f"{self._family}.{name}") in valued]
        chosen = [replace(item, title=f"{item.title} (another card)") if item.other_card else item for item in chosen]
        if not chosen:
            return None
        with Chart.drawing(", ".join(item.title for item in chosen)) as (drawn, ax):
            plots.side_by_side(ax, chosen, self._recording.gpu)
        return drawn

    def diagram(self, description: str, *tiers: tuple[str, Mapping[str, Sequence[str]]]) -> Chart:
        """Tiers of boxes: a caption, and each box's title and lines. All are filled from findings, as in `say`."""

        def fill(label: str) -> str:
            return sentences.fill_label(label, self._recording, self._family)

        filled = [
            (fill(caption), {fill(title): list(map(fill, lines)) for title, lines in boxes.items()})
            for caption, boxes in tiers
        ]
        gpu = self._recording.gpu
        with Chart.drawing(description) as (drawn, ax):
            draw_tiers(ax, filled, colours([gpu])[gpu])
            if sentences.OTHER_CARD in repr(filled):
                ax.set_title(f"{sentences.OTHER_CARD} from another card", loc="right", fontsize="small")
        return drawn

    def placements(self, workloads: Mapping[str, Workload]) -> Html:
        """What the cost model predicts for each described workload, and the state of its terms."""
        try:
            model = placement_of(self._recording)
            return Html("".join(fragment("table", table).text for table in unified_views.tables(model, workloads)))
        except MicrobenchError as error:
            return fragment("notes", [str(error)])

    def hypotheses(self, claims: Mapping[str, Claim]) -> Html:
        """Each statement, marked confirmed, different or inconclusive; see `hypotheses.Claim`."""
        findings = self._recording.findings_of(self._family)
        return fragment("hypotheses", [judge(*claim, findings, self._family) for claim in claims.items()])

    def timing(self, sequence: str, warps: int | Sequence[int] = 1) -> Html:
        """What the core's timing model predicts for a SASS sequence, instruction by instruction."""
        try:
            model = sm_core_of(self._recording)
            timing = model.predict(sequence, warps)
        except MicrobenchError as error:
            return fragment("notes", [str(error)])
        blocks = [self.say(repr(timing)), self.table(timing.explained().rename(columns=str.title))]
        if any(finding.other_card for finding in self._recording.findings_of("core").values()):
            blocks.append(fragment("notes", [f"The model was {model.source}."]))
        return Html("".join(block.text for block in blocks))

    def trace(self, path: str | Path | None = None) -> Trace | Html:
        """A PyTorch trace, or the example, with this GPU's launch cost. A bad file leaves the page whole."""
        try:
            return Trace(analyze(trace_path(path)), cost_of(self._recording, "the card of this page"))
        except MicrobenchError as error:
            return fragment("notes", [str(error)])

    def findings(self) -> Html:
        families = dict.fromkeys(entry.family for entry in self._entries)
        own = [item for family in families for item in self._recording.findings_of(family).values()]
        return fragment("findings", own, True)

    def published(self) -> Html:
        """Figures for this architecture. Those of others stand in only where it has none; a comparison has them all."""
        ours, arch = self._recording.findings_of(self._family), self._recording.device.arch
        figures = [figure for figure in all_published(self._catalog) if figure.finding in ours]
        covered = {figure.finding for figure in figures if figure.arch == arch}
        shown = [figure for figure in figures if figure.arch in (arch, None) or figure.finding not in covered]
        return fragment("published", [(ours[figure.finding], figure) for figure in shown])

    def evidence(self) -> Html:
        readings = self._recording.readings
        return fragment("evidence", [readings[entry.id] for entry in self._entries if entry.id in readings])

    def datasheet(self) -> Html:
        headlines = [item for item in self._recording.findings if item.headline]
        # Only a rendered report has the families' pages beside it.
        pages = {family: f"{family}.html" for family in families_with_notebooks(self._recording.families)}
        links = {probe: f"{pages.get(probe.partition('.')[0], '')}#{probe}" for probe in self._recording.readings}
        return fragment("datasheet", headlines, links if rendering() else {})

    def card(self) -> Html:
        return fragment("card", [self._recording])

    def spread(self) -> Html:
        gpu = self._recording.gpu
        table = runs.spread_table(self._recording.findings, known_spreads(self._catalog, gpu))
        if table.empty:
            return fragment("notes", [f"No spread is recorded for {gpu}. `microbench spread` gives one from 3 runs."])
        return self.table(table)

    def time_spent(self) -> Html:
        return self.table(runs.time_table(self._recording))

    def provenance(self) -> Html:
        missing = [probe for probe in self._catalog.entries if probe not in self._recording.readings]
        return fragment("provenance", list(self._recording.readings.values()), missing)


class ComparisonPage:
    def __init__(self, comparison: Comparison, catalog: Catalog) -> None:
        self.comparison, self._parts = comparison, parts_of(comparison)
        self._entries = catalog.entries

    def _repr_html_(self) -> str:
        return comparison_fragment("banner", self._parts)._repr_html_()

    def __repr__(self) -> str:
        return f"comparison of {', '.join(self._parts.names)}"

    def changes(self) -> Html | None:
        """For two runs of one GPU: the verdicts, and where the SASS differs."""
        parts = self._parts
        if not parts.two_runs:
            return None
        return comparison_fragment("changes", parts, changes.summary(parts.verdicts), changes.FAILING)

    def cards(self) -> Html:
        return comparison_fragment("cards", self.comparison.recordings)

    def conditions(self) -> Html:
        return comparison_fragment("conditions", conditions.differences(self._parts.short))

    def ratios(self) -> Html:
        """The headline findings, if several GPUs were measured, and those with a published figure of our method."""
        parts = self._parts
        theirs = {row.about.name: own for row in parts.rows if (own := parts.published_ratios(row))}
        rows = [row for row in parts.rows if row.about.name in theirs or (row.about.headline and len(parts.gpus) > 1)]
        return comparison_fragment("ratios", parts.gpus, rows, theirs)

    def figure(self, name: str) -> Chart | Html:
        """As `Comparison.figure`, but a figure that cannot be drawn leaves the page whole."""
        try:
            return self.comparison.figure(name)
        except MicrobenchError as error:
            return fragment("notes", [str(error)])

    def view(self, name: str) -> Html:
        """Bars for the findings that have a published figure, or that a view rescales."""
        parts = self._parts
        if name not in views.VIEWS:
            raise unknown("view", name, views.VIEWS)

        def wanted(about: Finding) -> bool:
            if parts.published_for(about.name):
                return name != "absolute" or not about.unit.endswith("/cycle/SM")  # those are in the view of a cycle
            return about.headline and (about.name in parts.rules or name == "per_cycle")

        groups = parts.view(name, [row for row in parts.rows if wanted(row.about)], parts.short)
        return comparison_fragment("view", parts, groups, _download(views.as_frame(groups)), f"{name}.csv")

    def reproduction(self) -> Html:
        link = _download(self.comparison.table("reproduction"))
        return comparison_fragment("reproduction", self._parts.gpus, self._parts.repeats, link)

    def probes(self) -> None:
        """Each probe's curves, overlaid, and the ratios of all its findings."""
        parts = self._parts
        shown = [self._entries[probe] for probe in parts.probes]
        _show(comparison_fragment("contents", shown))
        for entry in shown:
            rows = [row for row in parts.rows if row.about.probe == entry.id]
            ratios = comparison_fragment("folded_ratios", parts.gpus, rows, entry.id)
            _show(fragment("question", entry), parts.picture(entry.id), ratios)
