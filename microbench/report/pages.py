"""The objects that notebook cells call. Each method gives one block of a page."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from markupsafe import Markup
from pandas import DataFrame

from microbench import plots
from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.discovery import FAMILIES, Catalog
from microbench.catalog.published import all_published
from microbench.catalog.recording import Recording
from microbench.catalog.spreads import known_spreads
from microbench.core.errors import MicrobenchError
from microbench.display import tables
from microbench.display.markup import Html, fragment, show
from microbench.families.launch.launch_cost import cost_of
from microbench.families.sm_core import views as sm_core_views
from microbench.families.unified import views as unified_views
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


def _csv_link(reading: AnalyzedResult) -> str:
    """A rendered report has the file beside it. A notebook that is run by hand has not, and carries it in the link."""
    if rendering():
        return tables.csv_path(reading.probe_file.id)
    return tables.csv_data_url(reading.table)


class ReportPage:
    """One family's notebook, or the overview, for one GPU."""

    def __init__(self, family: str, recording: Recording, catalog: Catalog) -> None:
        self.results = Results(recording)
        self._family, self._recording, self._catalog = family, recording, catalog
        self._shown: set[str] = set()
        with_notebook = families_with_notebooks(entry.family for entry in catalog.probe_files.values())
        # The overview takes in the probes of any family that has no notebook of its own.
        self._entries = [
            entry
            for entry in catalog.probe_files.values()
            if (entry.family if entry.family in with_notebook else OVERVIEW) == family
        ]

    def _repr_html_(self) -> str:
        elsewhere = tuple(probe for probe in self._catalog.probe_files if not probe.startswith(f"{self._family}."))
        notes = self._recording.notes_without(() if self._family == OVERVIEW else elsewhere)
        return fragment("banner", self._recording, notes)._repr_html_()

    def __repr__(self) -> str:
        return f"{self._family} of {self._recording.device.name}, measured {self._recording.dates}"

    def probe(self, probe_id: str) -> None:
        """The probe's question and method, then its figure and any table."""
        (entry,) = self._catalog.select([probe_id])
        self._shown.add(entry.id)
        reading = self._recording.analyzed.get(entry.id)
        show(fragment("section", entry, reading), picture(reading) if reading else None)
        if reading and reading.table is not None and len(reading.table):
            show(fragment("table", reading.table, f"{self._recording.gpu}-{entry.id}.csv", _csv_link(reading)))

    def other_probes(self) -> None:
        """A section for each probe that no cell has shown, so that a new probe needs no edit to the notebook."""
        for entry in self._entries:
            if entry.id not in self._shown and entry.id in self._recording.analyzed:
                self.probe(entry.id)
                show(fragment("findings", self._recording.analyzed[entry.id].findings, True))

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
        return unified_views.placements(self._recording, workloads)

    def hypotheses(self, claims: Mapping[str, Claim]) -> Html:
        """Each statement, marked confirmed, different or inconclusive; see `hypotheses.Claim`."""
        findings = self._recording.findings_of(self._family)
        return fragment("hypotheses", [judge(*claim, findings, self._family) for claim in claims.items()])

    def timing(self, sequence: str, warps: int | Sequence[int] = 1) -> Html:
        """What the core's timing model predicts for a SASS sequence, instruction by instruction."""
        return sm_core_views.timing(self._recording, sequence, warps)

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
        readings = self._recording.analyzed
        return fragment("evidence", [readings[entry.id] for entry in self._entries if entry.id in readings])

    def datasheet(self) -> Html:
        headlines = [item for item in self._recording.findings if item.headline]
        # Only a rendered report has the families' pages beside it.
        pages = {family: f"{family}.html" for family in families_with_notebooks(self._recording.families)}
        links = {probe: f"{pages.get(probe.partition('.')[0], '')}#{probe}" for probe in self._recording.analyzed}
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
        missing = [probe for probe in self._catalog.probe_files if probe not in self._recording.analyzed]
        return fragment("provenance", list(self._recording.analyzed.values()), missing)
