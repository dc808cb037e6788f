"""Applies the three proofs to findings: machine code and output, which were recorded, and physics, computed here."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from microbench.catalog.discovery import ProbeFile
from microbench.core import conditions
from microbench.core.ceilings import ALLOWANCE
from microbench.core.errors import unknown_name_error
from microbench.core.finding import PROOF_NAMES, Ceiling, Finding, Proof
from microbench.core.result import PointRecord, Result
from microbench.core.units import RATE_ENDINGS, format_number, unit_of
from microbench.stats.estimates import allowed_values, one_row_per_sample, select

if TYPE_CHECKING:
    from pandas import DataFrame

_NO_VALUE = Proof("not applicable", "there is no value to prove")
_NO_CEILING = Proof("not applicable", "the probe states no ceiling")


class SupportingSamples(NamedTuple):
    """The samples that a finding is based on, and the conditions that they were taken under."""

    rows: DataFrame
    clock_mhz: float | None
    flags: list[str]


class Prover:
    """Holds the evidence of one result, and decides from it which findings to withhold."""

    def __init__(self, probe_file: ProbeFile, result: Result) -> None:
        self._probe_file, self._result = probe_file, result
        self._supporting: dict[tuple[tuple[int, ...], str], SupportingSamples] = {}  # many findings share samples
        self._points_with: dict[tuple[str, Any], set[int]] = {}  # by axis and value
        for index, point in enumerate(result.points):
            for axis_and_value in {**point.axes, "point": index}.items():
                self._points_with.setdefault(axis_and_value, set()).add(index)

    @functools.cached_property
    def samples(self) -> DataFrame:
        """The samples after warm-up of the successful points. There are none if the probe's version has changed."""
        measured = [index for index, point in enumerate(self._result.points) if point.status == "ok"]
        rows = self._result.samples
        rows = rows[rows["point"].isin(measured) & ~rows["warmup"]].assign(gpu=self._result.run.gpu)
        return rows if self._result.probe_version == self._probe_file.probe.version else rows.iloc[:0]

    def points_matching(self, where: Mapping[str, Any]) -> dict[int, PointRecord]:
        chosen = set(range(len(self._result.points)))
        for axis, wanted in where.items():
            chosen &= {index for value in allowed_values(wanted) for index in self._points_with.get((axis, value), ())}
        return {index: self._result.points[index] for index in sorted(chosen)}

    def prove(self, claim: Finding, samples: DataFrame, contention: Sequence[str], run_flags: Sequence[str]) -> Finding:
        """Return the finding with its proofs and conditions, or withheld with the reason. It came from `samples`."""
        result, version = self._result, self._probe_file.probe.version
        unproved = dict.fromkeys(PROOF_NAMES, _NO_VALUE)
        finding = replace(claim, proofs=unproved)
        if result.probe_version != version:
            reason = f"recorded with version {result.probe_version} of the probe, which is now {version}; measure again"
            return finding.withheld("inconclusive", reason)
        points = self.points_matching(claim.where)
        if not points:
            return finding.withheld(result.status, result.reason)
        measured = {index: point for index, point in points.items() if point.status == "ok"}
        considered = points if claim.among is None else self.points_matching(claim.among)
        failed = [point for point in considered.values() if point.status == "failed"]
        skipped = [point for point in considered.values() if point.status == "skipped"]
        # The best point of an interrupted sweep, or a curve with a gap, would give a plausible but wrong value.
        if failed or (skipped and (not measured or claim.status != "ok")):
            worst = (failed or skipped)[0]
            return replace(finding, proofs={**unproved, **worst.proofs}).withheld(worst.status, worst.reason)

        support = self._supporting_samples(claim, samples, tuple(measured))
        proofs = {name: Proof.weakest(point.proofs[name] for point in measured.values()) for name in PROOF_NAMES[:2]}
        proofs["physics"], ceiling = self._physics_and_ceiling(claim, support.rows)
        flags = [*contention, *support.flags]
        if not all(point.settled for point in measured.values()):
            flags.append("warm-up reached its time limit before settling")
        if skipped:
            flags.append(f"{len(skipped)} of {len(considered)} points were skipped")
        finding = replace(finding, conditions=(*flags, *run_flags), contended=bool(contention))
        finding = replace(finding, proofs=proofs, ceiling=ceiling, clock_mhz=support.clock_mhz)
        weakest = Proof.weakest(proofs.values())
        if weakest.outcome == "failed":
            return finding.withheld("failed", weakest.reason)
        return replace(finding, proofs=unproved) if finding.value is None else finding

    def _supporting_samples(self, claim: Finding, samples: DataFrame, points: tuple[int, ...]) -> SupportingSamples:
        key = points, repr((claim.only, claim.clock_mhz))
        if key not in self._supporting:
            rows = select(samples, {"point": points, **(claim.only if points else {})})
            flags = conditions.flags(one_row_per_sample(rows), self._result.device.rated_clock_mhz, claim.clock_mhz)
            rows = rows.assign(clock_mhz=claim.clock_mhz) if claim.clock_mhz else rows
            clock_mhz = float(rows["clock_mhz"].median()) if rows["clock_mhz"].count() else None
            self._supporting[key] = SupportingSamples(rows, clock_mhz, flags)
        return self._supporting[key]

    def _physics_and_ceiling(self, claim: Finding, rows: DataFrame) -> tuple[Proof, float | None]:
        for index in rows["point"].unique():
            if self.physics_by_point[index].outcome == "failed":
                return self.physics_by_point[index], None
        if claim.value is None:
            return _NO_VALUE, None
        if claim.metric and claim.metric in self._probe_file.probe.ceilings:
            ceiling = self._probe_file.probe.ceilings[claim.metric](rows, self._result.device)
            return _check_ceiling(ceiling, claim.metric, claim.value), ceiling.value
        if claim.name.endswith(RATE_ENDINGS):
            return _NO_CEILING, None
        return Proof("not applicable", f"a {unit_of(claim.name).quantity} has no ceiling"), None

    @functools.cached_property
    def ceilings(self) -> dict[str, dict[int, Ceiling]]:
        """The ceilings, by metric and then by the index of the point."""
        return {
            metric: {index: ceiling_of(rows, self._result.device) for index, rows in self.samples.groupby("point")}
            for metric, ceiling_of in self._probe_file.probe.ceilings.items()
        }

    @functools.cached_property
    def physics_by_point(self) -> dict[int, Proof]:
        """The physics proof of each point, which compares the median of each metric with its ceiling."""
        samples, declared = self.samples, self._probe_file.probe.ceilings
        if samples.empty:
            return {}
        # Part of a sweep may lack a metric. But an undeclared rate, or metric in the same unit, suggests a misspelling.
        for missing in (metric for metric in declared if metric not in samples):
            endings = (*RATE_ENDINGS, missing.rpartition("_")[2])
            if any(column.endswith(endings) for column in samples if column not in declared):
                metrics = samples.select_dtypes(float)
                raise unknown_name_error(f"metric in the ceilings of {self._probe_file.id}:", missing, metrics)
        medians = samples.groupby("point")[[metric for metric in declared if metric in samples]].median()
        proofs = {}
        for index, values in medians.to_dict("index").items():
            checks = [_check_ceiling(self.ceilings[metric][index], metric, value) for metric, value in values.items()]
            proofs[index] = Proof.weakest(checks or [_NO_CEILING])
        return proofs


def _check_ceiling(ceiling: Ceiling, metric: str, value: float) -> Proof:
    if ceiling.value is None:
        return Proof("not applicable", ceiling.basis)
    limit = f"the ceiling of {format_number(ceiling.value)} {unit_of(f'_{metric}').symbol} ({ceiling.basis})"
    if value > ceiling.value * (1 + ALLOWANCE):
        return Proof("failed", f"{100 * (value / ceiling.value - 1):.1f} % above {limit}")
    return Proof("passed", f"within {limit}")
