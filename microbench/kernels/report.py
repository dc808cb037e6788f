"""What `explain` returns: a report on each kernel, and on the call that launched them."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.kernels import capture
from microbench.kernels.advice import Advice, advise
from microbench.kernels.costs import Costs, Place, costs_of, place_on_roofline
from microbench.kernels.counts import Summary
from microbench.kernels.emulation import Emulation
from microbench.kernels.faults import Problem
from microbench.kernels.sm90 import chip
from microbench.kernels.views.access_chart import chosen_access
from microbench.kernels.views.page import page
from microbench.kernels.views.plain_data import plain_data
from microbench.kernels.views.terminal import summary_text
from microbench.plots.theme import Chart

_ADDED_UP = ["instructions", "flops", "global_load_sectors", "global_store_sectors", "shared_load_wavefronts"]
_ADDED_UP += ["shared_store_wavefronts", "l1_bytes", "l2_bytes", "dram_bytes"]
_WORKING_COLUMNS = ["thread_instructions", "atomic_passes", "requests"]


class KernelReport:
    """All that is known about one launch."""

    def __init__(self, emulation: Emulation, device: Device, measured_on: Device, store: str | Path | None) -> None:
        self.emulation, self.device, self.measured_on = emulation, device, measured_on
        self.record = emulation.capture.record
        self.notes = list(self.record.notes)
        self.costs: Costs | None = None
        self.place: Place | None = None
        self.advice: list[Advice] = []
        counts, occupancy, code = emulation.counts, emulation.occupancy, self.record.code
        if not (counts and occupancy and code):
            return
        self.costs = costs_of(counts, occupancy, device)
        self.advice = advise(counts, self.costs, occupancy, code)
        try:
            self.place = place_on_roofline(counts.totals, device, store, self._comparable_us)
        except MicrobenchError as error:
            self.notes.append(f"It has no place on the roofline. {error}")
        if self.record.proof and self.record.proof.status == "inconclusive":
            self.notes.append(f"The emulation is not confirmed by the card's output, since {self.record.proof.reason}.")
        if self.record.plan and self.record.plan.in_order:
            self.notes.append(
                "Its blocks wait for earlier ones, so the first were emulated in order and stand for the rest. "
                "How often a block polls while it waits depends on timing, and is not counted."
            )
        if all(line.line is None for line in code.instructions):
            self.notes.append(
                "It has no line information. Compile your own kernel with -lineinfo, or in Numba with lineinfo=True."
            )

    @property
    def _comparable_us(self) -> float | None:
        """The measured time, if it is from this model of GPU and from an empty L2, as the DRAM bytes are."""
        return self.record.measured_us if self.record.cold_l2 and self.measured_on.label == self.device.label else None

    @property
    def summary(self) -> Summary:
        record, emulation = self.record, self.emulation
        summary: Summary = {"kernel": record.name, "gpu": self.device.label}
        summary["status"] = "not explained" if emulation.reason else "explained"
        if emulation.reason:
            summary["reason"] = emulation.reason
        for name, shape in (("grid", record.grid), ("block", record.block)):
            summary |= {name: " x ".join(map(str, shape))} if shape else {}
        if record.measured_us is not None:
            summary |= {"measured_us": record.measured_us, "measured_on": self.measured_on.label}
        if record.code and (occupancy := emulation.occupancy):
            waves = occupancy.blocks / occupancy.wave
            summary |= {
                "blocks": occupancy.blocks,
                "registers": record.code.registers,
                "shared_bytes": record.code.static_shared_bytes + record.dynamic_shared_bytes,
                "stack_bytes": record.code.stack_bytes,
                "blocks_per_sm": occupancy.blocks_per_sm,
                "occupancy_percent": 100 * occupancy.warps_per_sm / chip.MAX_WARPS_PER_SM,
                "occupancy_limiter": occupancy.limiter,
                "waves": waves,
                "tail_blocks": occupancy.blocks % occupancy.wave,
                "tail_idle_percent": 100 * (1 - waves / float(np.ceil(waves))),
                "problems": len(emulation.problems),
            }
        if emulation.counts and self.costs and record.plan:
            summary |= {"emulated_blocks": len(record.plan.order), **emulation.counts.totals}
            summary["busiest_unit"] = self.costs.busiest
            summary |= self.place.summary(self._comparable_us) if self.place else {}
        if record.proof:
            summary |= {"output": record.proof.status, "output_bytes_compared": record.proof.compared_bytes}
        return summary

    @functools.cached_property
    def _table(self) -> pd.DataFrame:
        if not (self.emulation.counts and self.costs):
            code = self.record.code.instructions if self.record.code else []
            rows = [(16 * pc, line.text, line.file, line.line, line.source) for pc, line in enumerate(code)]
            return pd.DataFrame(rows, columns=["address", "sass", "file", "line", "source"]).astype({"line": "Int64"})
        cost = self.costs.by_unit.max(axis=1)
        return self.emulation.counts.table.assign(cost_percent=100 * cost / cost.sum())

    @functools.cached_property
    def instructions(self) -> pd.DataFrame:
        return _presented(self._table)

    @functools.cached_property
    def lines(self) -> pd.DataFrame:
        numbers = self._table.select_dtypes("float").columns
        grouped = self._table.groupby(["file", "line"], dropna=False)
        return _presented(grouped.agg({"source": "first", **dict.fromkeys(numbers, "sum")}).reset_index())


def _presented(table: pd.DataFrame) -> pd.DataFrame:
    """Add the ratios to a table of sums, and round its counts. A ratio is missing where nothing ran."""
    if "instructions" not in table:
        return table
    ratios = {"active_threads": table["thread_instructions"] / table["instructions"]}
    for count, requests in (("sectors", "global_requests"), ("wavefronts", "shared_requests")):
        ratios |= {f"{name}_per_request": table[name] / table[requests] for name in (count, f"ideal_{count}")}
    table = table.drop(columns=_WORKING_COLUMNS)
    counts = table.select_dtypes("float").columns.drop("cost_percent")
    rounded = table.round(dict.fromkeys(counts, 0)).astype(dict.fromkeys(counts, "int64"))
    return rounded.assign(**{name: ratio.astype("Float64") for name, ratio in ratios.items()})


class Explanation:
    """What a launch does, or what each launch of a call does. It displays itself in a notebook and in a terminal.

    If a call launched several kernels, `kernels` has an explanation of each. The tables then have a `kernel` column.

    Example:
        report = microbench.explain(lambda: softmax(x))
        print(report.summary["global_load_sectors"], report.advice)
    """

    def __init__(self, reports: Sequence[KernelReport]) -> None:
        self.reports = list(reports)

    @functools.cached_property
    def kernels(self) -> list["Explanation"]:
        """An explanation of each launch, in order."""
        return [Explanation([report]) for report in self.reports] if len(self.reports) > 1 else [self]

    @property
    def summary(self) -> Summary:
        """The numbers of the whole launch. A number that is not known has no key.

        For several launches it counts them, and has the totals of those numbers that all of them have.
        """
        summaries = [report.summary for report in self.reports]
        if len(summaries) == 1:
            return summaries[0]
        explained = sum(summary["status"] == "explained" for summary in summaries)
        totals: Summary = {"gpu": summaries[0]["gpu"], "kernels": len(summaries), "explained": explained}
        for key in ("measured_us", "problems", *_ADDED_UP):
            if all(key in summary for summary in summaries):
                totals[key] = sum(summary[key] for summary in summaries)  # type: ignore[misc]
        return totals

    @property
    def instructions(self) -> pd.DataFrame:
        """A row for each SASS instruction, with its source line and its counts for the whole grid."""
        return self._joined([report.instructions for report in self.reports])

    @property
    def lines(self) -> pd.DataFrame:
        """The same counts as `instructions`, added up for each source line."""
        return self._joined([report.lines for report in self.reports])

    @property
    def advice(self) -> list[Advice]:
        """The things worth changing, largest first within each launch. A good kernel has none."""
        return [advice for report in self.reports for advice in report.advice]

    @property
    def problems(self) -> list[Problem]:
        """The faults that sampled blocks made: bad addresses, reads of unwritten shared memory, and races on it."""
        return [problem for report in self.reports for problem in report.emulation.problems]

    @property
    def notes(self) -> list[str]:
        """What limits the answer, such as missing line information."""
        return list(dict.fromkeys(note for report in self.reports for note in report.notes))

    def save(self, path: str | Path) -> Path:
        """Save the capture, which `explain` can open with no GPU. It holds the data that the sampled blocks read.

        Args:
            path: The file, such as "softmax.kernel.zip". An earlier capture there is replaced.
        """
        return capture.save(path, [report.emulation.capture for report in self.reports], self.reports[0].measured_on)

    def access(self, line: int | None = None, *, address: int | None = None) -> Chart:
        """Draw the costliest request of an access: its lanes in sectors and cache lines, or in banks and wavefronts.

        Args:
            line: The source line whose most wasteful access is drawn. The default is the kernel's most wasteful.
            address: The address of one instruction, as in `instructions`, instead of a line.

        Returns:
            A chart that displays itself in a notebook. Its `figure` attribute is the Matplotlib figure.

        Raises:
            MicrobenchError: The sampled blocks access no global or shared memory there, or there are several kernels.

        Example:
            report.access(14).figure.savefig("store.png")
        """
        return chosen_access(self.reports, line, address)

    def to_dict(self) -> dict[str, Any]:
        """Return plain data, which is what `microbench explain --format json` prints. A missing number is None.

        It has the call's `summary`, and a list `kernels`. Each of those has its `summary`, `advice`, `problems`,
        `notes`, `lines` and `instructions`.

        Example:
            print(json.dumps(report.to_dict()["kernels"][0]["advice"]))
        """
        return plain_data(self.summary, self.reports)

    def __repr__(self) -> str:
        return summary_text(self.reports)

    def _repr_html_(self) -> str:
        return page(self.reports)

    def _joined(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        if len(tables) == 1:
            return tables[0].copy()
        return pd.concat(tables, keys=range(len(tables)), names=["kernel"]).reset_index("kernel").reset_index(drop=True)
