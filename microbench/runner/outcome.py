"""From the points that a worker sent back to a probe's status and its table of samples."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.discovery import ProbeFile
from microbench.core.finding import Proof, Status
from microbench.core.probe import Point
from microbench.core.result import RUNNER_COLUMNS, Contention, PointRecord, Result
from microbench.runner.sweep import Measured, explain


def overall_status(records: Sequence[PointRecord], rest: tuple[Status, str]) -> tuple[Status, str]:
    if failed := [record for record in records if record.status == "failed"]:
        return "failed", f"{len(failed)} of {len(records)} points, first at {failed[0].axes}: {failed[0].reason}"
    if rest[0] == "failed":
        return rest
    if all(record.status == "skipped" for record in records):
        return "skipped", records[0].reason if records else "the probe has no points on this device"
    return "ok", ""


def combined_contention(seen: Sequence[Contention], use_before: Mapping[str, int | None]) -> Contention | None:
    """What each of a probe's processes saw, together."""
    gaps_us = [gap for each in seen for gap in each.longest_gaps_us]
    counts = [each.other_processes for each in seen if each.other_processes is not None]
    return Contention(gaps_us, max(counts, default=None), **use_before) if seen else None


def held_to_physics(entry: ProbeFile, result: Result) -> Result:
    """A result above a ceiling is a failed try: it does not displace a good one, and resuming repeats it."""
    try:
        proof = AnalyzedResult(entry, result).physics
    except Exception as error:  # a faulty ceiling must not cost the samples
        proof = Proof("failed", explain(error, entry.path))
    if result.status == "ok" and proof.outcome == "failed":
        return dataclasses.replace(result, status="failed", reason=f"physics: {proof.reason}")
    return result


def _long_form(samples: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """A row for each sample, or for each element of its arrays."""
    arrays = [{name: values for name, values in sample.items() if isinstance(values, list)} for sample in samples]
    lengths = [max(map(len, own.values()), default=1) for own in arrays]
    table = pd.DataFrame(samples).take(np.repeat(np.arange(len(samples)), lengths)).reset_index(drop=True)
    for name in {name for own in arrays for name in own}:
        values = (sample.get(name, np.nan) for sample in samples)
        table[name] = np.concatenate(list(map(np.broadcast_to, values, lengths)))
    return table


def sample_table(points: Sequence[Point], measured: Mapping[int, Measured]) -> pd.DataFrame:
    samples = [{**points[index], **sample} for index in sorted(measured) for sample in measured[index].rows]
    table = _long_form(samples) if samples else pd.DataFrame(columns=[*(points[0] if points else ()), *RUNNER_COLUMNS])
    readings = dict.fromkeys(("elapsed_s", "clock_mhz", "nvml_clock_mhz", "power_w", "temperature_c"), float)
    return table.astype({"point": "int32", "sample": "int32", "warmup": bool, "throttle": "string", **readings})
