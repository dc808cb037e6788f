"""The object that the cells of compare.ipynb call. Each method gives one block of the page."""

from microbench.catalog.discovery import Catalog
from microbench.comparison import changes, conditions, views
from microbench.comparison.result import Comparison, data_of
from microbench.core.errors import MicrobenchError, unknown
from microbench.core.finding import Finding
from microbench.display import tables
from microbench.display.markup import Html, comparison_fragment, fragment, show
from microbench.plots.theme import Chart


class ComparisonPage:
    def __init__(self, comparison: Comparison, catalog: Catalog) -> None:
        self.comparison, self._parts = comparison, data_of(comparison)
        self._entries = catalog.probe_files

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
        return comparison_fragment("view", parts, groups, tables.csv_data_url(views.as_frame(groups)), f"{name}.csv")

    def reproduction(self) -> Html:
        link = tables.csv_data_url(self.comparison.table("reproduction"))
        return comparison_fragment("reproduction", self._parts.gpus, self._parts.repeats, link)

    def probes(self) -> None:
        """Each probe's curves, overlaid, and the ratios of all its findings."""
        parts = self._parts
        shown = [self._entries[probe] for probe in parts.probes]
        show(comparison_fragment("contents", shown))
        for entry in shown:
            rows = [row for row in parts.rows if row.about.probe == entry.id]
            ratios = comparison_fragment("folded_ratios", parts.gpus, rows, entry.id)
            show(fragment("question", entry), parts.picture(entry.id), ratios)
