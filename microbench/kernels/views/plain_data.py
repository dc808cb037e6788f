"""An explanation as plain data, which is what `microbench explain --format json` prints."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from microbench.display.tables import frame_records
from microbench.kernels.counts import Summary
from microbench.kernels.views.reported import Reported


def plain_data(summary: Summary, reports: Sequence[Reported]) -> dict[str, Any]:
    return {"summary": _plain(summary), "kernels": [_plain(_launch(report)) for report in reports]}


def _launch(report: Reported) -> dict[str, Any]:
    return {
        "summary": report.summary,
        "advice": [dataclasses.asdict(advice) for advice in report.advice],
        "problems": [dataclasses.asdict(problem) for problem in report.emulation.problems],
        "notes": report.notes,
        "lines": frame_records(report.lines),
        "instructions": frame_records(report.instructions),
    }


def _plain(value: Any) -> Any:
    """Return a copy that is made only of JSON's types, which have no NaN and no infinity."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
