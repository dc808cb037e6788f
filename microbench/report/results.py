"""What `run` and `load` return."""

import json
from collections.abc import Callable, Sequence

import pandas as pd

from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.discovery import ProbeFile
from microbench.catalog.findings_cache import Encoding
from microbench.catalog.recording import Recording
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError, unknown
from microbench.core.finding import Finding
from microbench.display import tables
from microbench.plots.frame import Plot
from microbench.plots.theme import Chart, Picture

PICTURE = Encoding[Picture | None](
    lambda drawn: json.dumps([drawn.svg, drawn.description]).encode() if drawn else b"",
    lambda content: Picture(*json.loads(content)) if content else None,
)


def chart(readings: Sequence[AnalyzedResult]) -> Chart | None:
    """One probe's figure over one or more GPUs, or None if none of them has a sample to show."""
    return probe_chart(readings[0].probe_file, [reading.samples for reading in readings]) if readings else None


def picture(reading: AnalyzedResult) -> Picture | None:
    """A reading's figure as a page shows it. It is drawn once, and then comes from the cache."""
    return reading.cached("figure", lambda: finished(chart([reading])), PICTURE)


def finished(drawn: Chart | None) -> Picture | None:
    return drawn.finished() if drawn else None


def probe_chart(
    entry: ProbeFile, samples: Sequence[pd.DataFrame], add: Callable[[Plot], None] | None = None
) -> Chart | None:
    """`add` draws on the plot afterwards, unless the probe has replaced it by panels."""
    shown = [frame for frame in samples if not frame.empty]
    if not shown:
        return None
    with Chart.drawing(entry.question) as (drawn, ax):
        try:
            entry.probe.draw(pd.concat(shown, ignore_index=True), ax)
        except Exception as error:
            raise entry.fault("draw", error) from error
        if add and drawn.figure.axes == [ax]:
            add(ax)
    return drawn


def nothing_to_draw(probe: str) -> MicrobenchError:
    return MicrobenchError(f"{probe} has no samples to draw. See the notes for why, and measure it again.")


class Results:
    """One GPU's results. `results["latency.l1_cycles"]` is a `Finding`."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording

    @property
    def gpu(self) -> str:
        return self.recording.gpu

    @property
    def device(self) -> Device:
        return self.recording.device

    @property
    def notes(self) -> list[str]:
        """Failures, stale probes, and mixtures of cards, drivers or origins."""
        return list(self.recording.notes)

    @property
    def ok(self) -> bool:
        """Whether something was measured, and nothing failed, was withheld or met another load."""
        findings = self.recording.findings
        statuses = {reading.record.status for reading in self.recording.analyzed.values()}
        failed = "failed" in statuses | {finding.status for finding in findings}
        return "ok" in statuses and not failed and not any(finding.contended for finding in findings)

    @property
    def findings(self) -> pd.DataFrame:
        return tables.as_frame(self.recording.findings)

    @property
    def samples(self) -> pd.DataFrame:
        """Every sample after warm-up that failed no proof, in long form, with `gpu` and `probe` columns."""
        frames = [reading.samples.assign(probe=probe) for probe, reading in self.recording.analyzed.items()]
        return pd.concat(
            [frame for frame in frames if not frame.empty] or frames or [pd.DataFrame()], ignore_index=True
        )

    def _reading(self, probe: str) -> AnalyzedResult:
        if (reading := self.recording.analyzed.get(probe.strip().lower())) is None:
            raise unknown("recorded probe", probe, self.recording.analyzed)
        return reading

    def figure(self, probe: str) -> Chart:
        if drawn := chart([self._reading(probe)]):
            return drawn
        raise nothing_to_draw(probe)

    def table(self, probe: str) -> pd.DataFrame:
        """The table that the report shows under a probe's figure."""
        reading = self._reading(probe)
        if reading.probe_file.probe.tabulate is None:
            tabled = [name for name, other in self.recording.analyzed.items() if other.probe_file.probe.tabulate]
            raise MicrobenchError(
                f"{reading.probe_file.id} has no table; `microbench findings` prints its findings. "
                f"These have one: {', '.join(tabled) or 'none that is recorded'}."
            )
        table = reading.table
        return pd.DataFrame() if table is None else table.copy()

    def __getitem__(self, name: str) -> Finding:
        if found := self.recording.finding(name) or self.recording.finding(name.strip().lower()):
            return found
        raise unknown("finding", name, (finding.name for finding in self.recording.findings))

    def __repr__(self) -> str:
        lines = (
            f"  {finding.name}: {tables.value_text(finding)}{' (another card)' * bool(finding.other_card)}"
            for finding in self.recording.findings
        )
        return "\n".join([f"{self.device.name}, measured {self.recording.dates}", *lines, *self.notes])

    def _repr_html_(self) -> str:
        from microbench.display.markup import fragment  # slow to import, and only a notebook needs it

        readings = list(self.recording.analyzed.values())
        return fragment("results", self.recording, chart(readings) if len(readings) == 1 else None)._repr_html_()
