"""What `trace` returns."""

import copy
import math
from os import PathLike
from pathlib import Path
from typing import Any

from pandas import DataFrame

from microbench.core.errors import MicrobenchError
from microbench.core.paths import bundled, user_path
from microbench.display.markup import macro_of
from microbench.families.launch.launch_cost import LaunchCost, NoCost
from microbench.plots.theme import Chart
from microbench.traces import tables, timeline
from microbench.traces.analysis import Analysis
from microbench.traces.summary import ChainRow, GapRow, OperatorRow, summarize

EXAMPLE_TRACE = bundled("notebooks") / "traces" / "decode-h100.json.gz"


def trace_path(path: str | Path | None) -> Path:
    """None is the example."""
    if not isinstance(path, str | PathLike | None):
        raise MicrobenchError(f"A {type(path).__name__} is no path. Name the file that export_chrome_trace wrote.")
    return EXAMPLE_TRACE if path is None else user_path(path)


class Trace:
    """An analysed PyTorch trace. Times are in microseconds, and count from its first event."""

    def __init__(self, analysis: Analysis, cost: LaunchCost | NoCost) -> None:
        self._analysis = analysis
        self._summary = summarize(analysis, cost)

    @property
    def summary(self) -> dict[str, Any]:
        """What `--format json` prints."""
        return copy.deepcopy(self._summary)

    @property
    def tklqt_us(self) -> float | None:
        total: float | None = self._summary["tklqt_us"]
        return total

    @property
    def verdict(self) -> str:
        return str(self._summary["verdict"])

    @property
    def notes(self) -> list[str]:
        return list(self._summary["notes"])

    @property
    def devices(self) -> DataFrame:
        return DataFrame(self._summary["devices"])

    @property
    def gaps(self) -> DataFrame:
        """The longest idle gaps, each with what the host was doing."""
        return DataFrame(self._summary["gaps"], columns=list(GapRow.__annotations__))

    @property
    def operators(self) -> DataFrame:
        return DataFrame(self._summary["operators"], columns=list(OperatorRow.__annotations__))

    @property
    def chains(self) -> DataFrame:
        return DataFrame(self.summary["chains"], columns=list(ChainRow.__annotations__))

    @property
    def kernels(self) -> DataFrame:
        """A row for each, with its launch call and operator. `delay_us` is its term of TKLQT."""
        kernels = self._analysis.kernels.reset_index(drop=True)
        names = {key: kernels[key].cat.remove_unused_categories() for key in ("name", "operator", "call")}
        return DataFrame(names).assign(
            **kernels[["device", "stream", "graph", "communication"]],
            queued=kernels["queued"].astype("boolean").where(kernels["linked"]),
            launch_us=kernels["call_start"] / 1000,
            start_us=kernels["start"] / 1000,
            duration_us=(kernels["end"] - kernels["start"]) / 1000,
            delay_us=kernels["delay"] / 1000,
        )

    def timeline(self, start_us: float = 0, end_us: float | None = None) -> Chart:
        span_us = max(self._analysis.span_ns, 1) / 1000
        end_us = span_us if end_us is None else end_us
        if not -math.inf < start_us < end_us < math.inf:
            raise MicrobenchError(f"{start_us} to {end_us} µs is no range. The trace runs from 0 to {span_us} µs.")
        return timeline.timeline(self._analysis, 1000 * start_us, 1000 * end_us)

    def __repr__(self) -> str:
        return "\n".join([*(f"{label}: {text}" for label, text in tables.headline(self._summary)), *self.notes])

    def _repr_html_(self) -> str:
        headline, parts = tables.headline(self._summary), tables.tables(self._summary)
        return macro_of("trace.html", "trace", headline, self.notes, self.timeline(), parts)._repr_html_()
