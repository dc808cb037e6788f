"""Turns the points that a worker sent back into a probe's status and its table of samples."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.discovery import ProbeFile
from microbench.core.finding import Proof, Status
from microbench.core.probe import Point
from microbench.core.result import RUNNER_COLUMNS, TELEMETRY_COLUMNS, Contention, PointRecord, Result
from microbench.runner.sweep import MeasuredPoint, explain


def overall_status(records: Sequence[PointRecord], worker_error: str | None) -> tuple[Status, str]:
    """Return a probe's status and the reason for it. `worker_error` is the error that ended its sweep, if one did."""
    if failed := [record for record in records if record.status == "failed"]:
        return "failed", f"{len(failed)} of {len(records)} points, first at {failed[0].axes}: {failed[0].reason}"
    if worker_error is not None:
        return "failed", worker_error
    if all(record.status == "skipped" for record in records):
        return "skipped", records[0].reason if records else "the probe has no points on this device"
    return "ok", ""


def combined_contention(
    observations: Sequence[Contention], usage_before: Mapping[str, int | None]
) -> Contention | None:
    """Merge the contention that each of a probe's processes observed."""
    gaps_us = [gap for observed in observations for gap in observed.longest_gaps_us]
    counts = [observed.other_processes for observed in observations if observed.other_processes is not None]
    return Contention(gaps_us, max(counts, default=None), **usage_before) if observations else None


def check_physics(probe_file: ProbeFile, result: Result) -> Result:
    """Mark a result that exceeds a ceiling as failed, so that it replaces no good one and a resumed run repeats it."""
    try:
        proof = AnalyzedResult(probe_file, result).physics
    except Exception as error:  # a faulty ceiling must not lose the samples
        proof = Proof("failed", explain(error, probe_file.path))
    if result.status == "ok" and proof.outcome == "failed":
        return dataclasses.replace(result, status="failed", reason=f"physics: {proof.reason}")
    return result


def _long_form(samples: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Return a table with one row per sample, or one per element if a sample holds arrays."""
    arrays = [{name: values for name, values in sample.items() if isinstance(values, list)} for sample in samples]
    lengths = [max(map(len, sample_arrays.values()), default=1) for sample_arrays in arrays]
    table = pd.DataFrame(samples).take(np.repeat(np.arange(len(samples)), lengths)).reset_index(drop=True)
    for name in {name for sample_arrays in arrays for name in sample_arrays}:
        values = (sample.get(name, np.nan) for sample in samples)
        table[name] = np.concatenate(list(map(np.broadcast_to, values, lengths)))
    return table


def sample_table(points: Sequence[Point], measured: Mapping[int, MeasuredPoint]) -> pd.DataFrame:
    samples = [{**points[index], **sample} for index in sorted(measured) for sample in measured[index].rows]
    table = _long_form(samples) if samples else pd.DataFrame(columns=[*(points[0] if points else ()), *RUNNER_COLUMNS])
    float_columns = dict.fromkeys(("elapsed_s", *TELEMETRY_COLUMNS), float)
    return table.astype({"point": "int32", "sample": "int32", "warmup": bool, "throttle": "string", **float_columns})
