"""`load`, the results that it and `run` return, and their figures. It imports neither the runner nor the pages."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from microbench.catalog import findings_cache, search
from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.discovery import Catalog, Folders
from microbench.catalog.recording import Recording
from microbench.catalog.sample import SampleWarning, store_for_reading
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.core.finding import Finding
from microbench.display import tables
from microbench.plots.frame import Plot
from microbench.plots.marks import gpus_of
from microbench.plots.theme import Chart, Picture
from microbench.report.evidence import Evidence, indexed_by_axes
from microbench.report.figure_options import ProbeChart, probe_chart
from microbench.store.folder import DEFAULT_ROOT, Store


def picture(analyzed: AnalyzedResult) -> Picture | None:
    """Return a result's figure as SVG for a page. It is drawn once, and then read from the cache."""
    svg = analyzed.cached("figure svg", lambda: svg_text(without_lone_key(chart([analyzed]))), findings_cache.JSON)
    return Picture(svg, analyzed.probe_file.question) if svg else None


def without_lone_key(drawn: Chart | None) -> Chart | None:
    """Remove a legend that only names the card, which its report's page has named already."""
    if drawn:
        figure = drawn.figure
        cards = [gpu.upper() for gpu in gpus_of(figure)]
        for legend in [*figure.legends, *filter(None, (ax.get_legend() for ax in figure.axes))]:
            if len(cards) == 1 and [text.get_text() for text in legend.texts] == cards:
                legend.remove()
    return drawn


def svg_text(drawn: Chart | None) -> str:
    return drawn.svg() if drawn else ""


def chart(
    analyzed_results: Sequence[AnalyzedResult], labels: Sequence[str] = (), add: Callable[[Plot], None] | None = None
) -> Chart | None:
    """Draw one probe's figure over one or more GPUs. Return None if none of them has a sample to show.

    Any `labels` replace the GPUs' own. `add` draws on the same plot afterwards, unless the probe split it into panels.
    """
    frames = [analyzed.samples for analyzed in analyzed_results]
    if labels:
        frames = [frame.assign(gpu=label) for frame, label in zip(frames, labels, strict=True)]
    non_empty = [frame for frame in frames if not frame.empty]
    if not non_empty:
        return None
    probe_file = analyzed_results[0].probe_file
    with Chart.drawing(probe_file.question) as (drawn, ax):
        try:
            probe_file.probe.draw(pd.concat(non_empty, ignore_index=True), ax)
        except Exception as error:
            raise probe_file.error_in("draw", error) from error
        if add and drawn.figure.axes == [ax]:
            add(ax)
    return drawn


def no_samples_error(probe: str) -> MicrobenchError:
    return MicrobenchError(f"{probe} has no samples to draw. See the notes for why, and measure it again.")


class Results:
    """The findings and samples of one GPU, as `run` and `load` return them. They display themselves in a notebook.

    Attributes:
        recording: The analysed results of each probe, on which everything else is based.

    Example:
        >>> results = microbench.load("h100")
        >>> latency = results["latency.l1_cycles"].value
        >>> headlines = results.findings.query("headline")
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording

    @property
    def gpu(self) -> str:
        """The GPU's label, such as "h100"."""
        return self.recording.gpu

    @property
    def device(self) -> Device:
        """The card's properties, as the driver reported them."""
        return self.recording.device

    @property
    def notes(self) -> list[str]:
        """Warnings about failures, stale probes, and results that mix cards, drivers or origins."""
        return list(self.recording.notes)

    @property
    def ok(self) -> bool:
        """Whether something was measured, with no failure, no withheld finding and no contention."""
        findings = self.recording.findings
        statuses = {analyzed.record.status for analyzed in self.recording.analyzed.values()}
        failed = "failed" in statuses | {finding.status for finding in findings}
        return "ok" in statuses and not failed and not any(finding.contended for finding in findings)

    @property
    def findings(self) -> pd.DataFrame:
        """A table with one row per finding: its value, interval, status and proofs."""
        return tables.as_frame(self.recording.findings)

    def search(self, words: str) -> pd.DataFrame:
        """Find findings by what they measure, in the words that you would use for it.

        Args:
            words: Such as "HBM", "memory bandwidth", "tensor core" or "launch overhead". A finding must match all.

        Returns:
            The matching rows of `findings`, with the best answer first. There are no rows if nothing matches.

        Example:
            >>> results = microbench.load("h100")
            >>> results.search("memory bandwidth")["name"][0]
            'bandwidth.dram_read_gbps'
        """
        topics = search.vocabulary(self.recording.catalog)
        return tables.as_frame(search.search(self.recording.findings, words, topics))

    @property
    def samples(self) -> pd.DataFrame:
        """Every sample after warm-up that failed no proof, in long form, with `gpu` and `probe` columns."""
        frames = [analyzed.samples.assign(probe=probe) for probe, analyzed in self.recording.analyzed.items()]
        non_empty = [frame for frame in frames if not frame.empty]
        return pd.concat(non_empty or frames or [pd.DataFrame()], ignore_index=True)

    def samples_of(self, probe: str) -> pd.DataFrame:
        """Return one probe's rows of `samples`, without reading the other probes or adding their columns.

        Args:
            probe: The probe's id, such as "latency.chase".

        Example:
            microbench.load("h100").samples_of("latency.chase")
        """
        analyzed = self._analyzed(probe)
        return analyzed.samples.assign(probe=analyzed.probe_file.id)

    def _analyzed(self, probe: str) -> AnalyzedResult:
        if (analyzed := self.recording.analyzed.get(probe.strip().lower())) is None:
            raise unknown_name_error("recorded probe", probe, self.recording.analyzed)
        return analyzed

    def figure(self, probe: str, **options: Any) -> ProbeChart:
        """Draw a probe's figure.

        Args:
            probe: The probe's id, such as "latency.chase".
            **options: The options of a paper's figure: `where`, `unit`, `labels`, `colours`, `xlabel`, `ylabel`,
                `xlim`, `ylim` and `annotations`.

        Returns:
            A chart that displays itself in a notebook. Its `figure` attribute is the Matplotlib figure, `lines` has
            the artists of each series by name, and `plotted` is a table of the points shown.

        Raises:
            MicrobenchError: The probe is not recorded or has no samples, or an option cannot apply.

        Example:
            chart = microbench.load("h100").figure("latency.chase", unit="ns", annotations=False)
        """
        if drawn := probe_chart({self.gpu: self._analyzed(probe)}, options):
            return drawn
        raise no_samples_error(probe)

    def table(self, probe: str) -> pd.DataFrame:
        """Return the table that the report shows under a probe's figure.

        Args:
            probe: The probe's id, such as "core.instructions".

        Raises:
            MicrobenchError: The probe is not recorded, or has no table.
        """
        analyzed = self._analyzed(probe)
        if analyzed.probe_file.probe.tabulate is None:
            with_table = [name for name, other in self.recording.analyzed.items() if other.probe_file.probe.tabulate]
            raise MicrobenchError(
                f"{analyzed.probe_file.id} has no table; `microbench findings` prints its findings. "
                f"Recorded probes that have a table: {', '.join(with_table) or 'none'}."
            )
        table = analyzed.table
        if table is None:
            return pd.DataFrame()
        # An index of axis values only links the report's rows to their SASS.
        return table.reset_index(drop=True) if indexed_by_axes(analyzed) else table.copy()

    def __getitem__(self, name: str) -> Finding:
        """Return the finding of the given name, such as "latency.l1_cycles"."""
        if finding := self.recording.finding(name) or self.recording.finding(name.strip().lower()):
            return finding
        if (probe := name.strip().lower()) in self.recording.analyzed:
            raise MicrobenchError(
                f"{probe} is a probe, not a finding. `.search({probe!r})` lists its findings, "
                f"and `.samples_of({probe!r})` returns its samples."
            )
        raise search.unknown_finding_error(name, self.recording.findings)

    def __repr__(self) -> str:
        lines = (
            f"  {finding.name}: {tables.value_text(finding)}{' (another card)' if finding.other_card else ''}"
            for finding in self.recording.findings
        )
        return "\n".join([f"{self.device.name}, measured {self.recording.dates}", *lines, *self.notes])

    def _repr_html_(self) -> str:
        from microbench.display.markup import render_macro  # slow to import, and only a notebook needs it

        analyzed_results = list(self.recording.analyzed.values())
        one_probe = len(analyzed_results) == 1
        figure = chart(analyzed_results) if one_probe else None
        evidence = [Evidence(analyzed_results[0])] if one_probe else []
        words = search.page_vocabulary(self.recording.catalog)
        return render_macro("report.html", "results", self.recording, figure, words, evidence)._repr_html_()


def load(gpu: str, *, run: str | None = None, store: str | Path = DEFAULT_ROOT, probe_folders: Folders = ()) -> Results:
    """Load a GPU's stored results. This needs no GPU.

    If a probe was measured several times, your own card's result is preferred, then one without contention, then a
    full profile over a quick one. If the default store has no run of the GPU, the recording that ships with microbench
    is loaded instead, with a warning.

    Args:
        gpu: The GPU's label, such as "h100". Write "h100@RUN", "h100@latest" or "h100@shipped" to choose a run.
        run: A run to load, as an alternative to the "@" form.
        store: The results folder.
        probe_folders: Folders that hold your own probes.

    Raises:
        MicrobenchError: The store has no such GPU or run.

    Example:
        >>> h100 = microbench.load("h100")
        >>> h100["latency.l1_cycles"].unit
        'cycles'
    """
    folder = store_for_reading(store)
    recording = Recording.stored(folder, gpu, Catalog(probe_folders), run)
    warn_if_shipped_sample(folder, [recording])
    return Results(recording)


def warn_if_shipped_sample(store: Store, recordings: Iterable[Recording]) -> None:
    """Warn the caller about each recording that came from the shipped sample instead of their own store."""
    for recording in recordings:
        for remark in store.remarks(recording.gpu):
            warnings.warn(remark, SampleWarning, stacklevel=3)
