"""The results that `run` and `load` return, and the figures drawn from them."""

import json
from collections.abc import Callable, Sequence

import pandas as pd

from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.discovery import ProbeFile
from microbench.catalog.findings_cache import Encoding
from microbench.catalog.recording import Recording
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.core.finding import Finding
from microbench.display import tables
from microbench.plots.frame import Plot
from microbench.plots.theme import Chart, Picture

PICTURE_ENCODING = Encoding[Picture | None](
    lambda drawn: json.dumps([drawn.svg, drawn.description]).encode() if drawn else b"",
    lambda content: Picture(*json.loads(content)) if content else None,
)


def chart(analyzed_results: Sequence[AnalyzedResult]) -> Chart | None:
    """Draw one probe's figure over one or more GPUs. Return None if none of them has a sample to show."""
    if not analyzed_results:
        return None
    return probe_chart(analyzed_results[0].probe_file, [analyzed.samples for analyzed in analyzed_results])


def picture(analyzed: AnalyzedResult) -> Picture | None:
    """Return a result's figure as SVG for a page. It is drawn once, and then read from the cache."""
    return analyzed.cached("figure", lambda: render_picture(chart([analyzed])), PICTURE_ENCODING)


def render_picture(drawn: Chart | None) -> Picture | None:
    return Picture(drawn.svg(), drawn.description) if drawn else None


def probe_chart(
    probe_file: ProbeFile, samples: Sequence[pd.DataFrame], add: Callable[[Plot], None] | None = None
) -> Chart | None:
    """Call a probe's `draw` on the samples. `add` then draws on the same plot, unless `draw` split it into panels."""
    non_empty = [frame for frame in samples if not frame.empty]
    if not non_empty:
        return None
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

    @property
    def samples(self) -> pd.DataFrame:
        """Every sample after warm-up that failed no proof, in long form, with `gpu` and `probe` columns."""
        frames = [analyzed.samples.assign(probe=probe) for probe, analyzed in self.recording.analyzed.items()]
        non_empty = [frame for frame in frames if not frame.empty]
        return pd.concat(non_empty or frames or [pd.DataFrame()], ignore_index=True)

    def _analyzed(self, probe: str) -> AnalyzedResult:
        if (analyzed := self.recording.analyzed.get(probe.strip().lower())) is None:
            raise unknown_name_error("recorded probe", probe, self.recording.analyzed)
        return analyzed

    def figure(self, probe: str) -> Chart:
        """Draw a probe's figure.

        Args:
            probe: The probe's id, such as "latency.chase".

        Returns:
            A chart that displays itself in a notebook. Its `figure` attribute is the Matplotlib figure.

        Raises:
            MicrobenchError: The probe is not recorded, or has no samples.
        """
        if drawn := chart([self._analyzed(probe)]):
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
        return pd.DataFrame() if table is None else table.copy()

    def __getitem__(self, name: str) -> Finding:
        """Return the finding of the given name, such as "latency.l1_cycles"."""
        if finding := self.recording.finding(name) or self.recording.finding(name.strip().lower()):
            return finding
        raise unknown_name_error("finding", name, (finding.name for finding in self.recording.findings))

    def __repr__(self) -> str:
        lines = (
            f"  {finding.name}: {tables.value_text(finding)}{' (another card)' if finding.other_card else ''}"
            for finding in self.recording.findings
        )
        return "\n".join([f"{self.device.name}, measured {self.recording.dates}", *lines, *self.notes])

    def _repr_html_(self) -> str:
        from microbench.display.markup import render_macro  # slow to import, and only a notebook needs it

        analyzed_results = list(self.recording.analyzed.values())
        figure = chart(analyzed_results) if len(analyzed_results) == 1 else None
        return render_macro("report.html", "results", self.recording, figure)._repr_html_()
