"""What `compare` returns: the same findings of several GPUs, each as a ratio to the first GPU's."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from microbench.analysis.estimates import interval_of
from microbench.analysis.intervals import Interval
from microbench.catalog.discovery import report_order
from microbench.catalog.recording import Recording
from microbench.core.finding import Finding
from microbench.report.markup import fragment
from microbench.report.results import Results, required_chart
from microbench.report.theme import Chart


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


class Comparison:
    def __init__(self, recordings: Sequence[Recording]) -> None:
        self.recordings = recordings
        self.gpus = [recording.gpu for recording in recordings]
        named = [{finding.name: finding for finding in recording.findings} for recording in recordings]
        about = {name: finding for findings in named for name, finding in findings.items()}
        self.rows = [
            Row(
                about[name],
                [
                    self._cell(own, found.get(name), named[0].get(name))
                    for own, found in zip(recordings, named, strict=True)
                ],
            )
            for name in sorted(about, key=lambda name: report_order(about[name].probe))
        ]

    @property
    def findings(self) -> pd.DataFrame:
        """One row for each finding and GPU. `ratio` is to the first GPU; where it is <NA>, `reason` says why."""
        figures = ("value", "low", "high")
        ratios = ("ratio", "ratio_low", "ratio_high")
        records = [
            {
                "name": row.about.name,
                "gpu": cell.gpu,
                "unit": row.about.unit,
                **{name: getattr(cell.finding, name, None) for name in figures},
                **dict(zip(ratios, cell.ratio or (None,) * 3, strict=True)),
                "reason": cell.reason,
                "conditions": "; ".join(cell.finding.conditions if cell.finding else ()),
            }
            for row in self.rows
            for cell in row.cells
        ]
        frame = pd.DataFrame(records, columns=["name", "gpu", "unit", *figures, *ratios, "reason", "conditions"])
        return frame.astype(dict.fromkeys((*figures, *ratios), "Float64"))

    @property
    def samples(self) -> pd.DataFrame:
        return pd.concat([Results(recording).samples for recording in self.recordings], ignore_index=True)

    def figure(self, probe: str) -> Chart:
        return required_chart(probe, self.recordings)

    def __repr__(self) -> str:
        notes = (f"{recording.gpu}: {note}" for recording in self.recordings for note in recording.notes)
        return "\n".join([self.findings.drop(columns=["low", "high", "conditions"]).to_string(index=False), *notes])

    def _repr_html_(self) -> str:
        return fragment("comparison", self)._repr_html_()

    def _cell(self, recording: Recording, finding: Finding | None, base: Finding | None) -> Cell:
        first = self.recordings[0]
        ours, theirs = interval_of(finding), interval_of(base)
        if finding is None:
            reason = "not recorded"
        elif ours is None:
            reason = f"{finding.status}: {finding.reason}"
        elif base is None or theirs is None:
            reason = f"{first.gpu} has no figure"
        elif _overrides(recording, finding) != _overrides(first, base):
            reason = "measured over different axes"
        elif finding.unit in ("choice", "exponent"):
            reason = "the same" if ours == theirs else "differs"
        elif min(ours.low, theirs.low) <= 0:
            reason = "an interval reaches zero"
        else:
            return Cell(recording.gpu, finding, Interval(1, 1, 1) if recording is first else ours.over(theirs), "")
        return Cell(recording.gpu, finding, None, reason)


def _overrides(recording: Recording, finding: Finding) -> object:
    return recording.readings[finding.probe].result.run.overrides
