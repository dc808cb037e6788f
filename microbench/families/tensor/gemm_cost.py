"""The time and power of a cuBLAS GEMM, from a card's findings."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pandas import DataFrame, concat

from microbench.catalog.recorded import recorded_gpu, source_of
from microbench.catalog.recording import Recording
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.extrapolation import ExtrapolationWarning
from microbench.core.finding import Finding
from microbench.core.units import format_bytes
from microbench.families.tensor.formats import format_choice
from microbench.families.tensor.gemm_model import (
    DRAM_RATE,
    TYPES,
    GemmPower,
    GemmTime,
    Numbers,
    Plan,
    error_name,
    sides_of,
)
from microbench.families.tensor.gemm_range import FittedRange, LongRun
from microbench.stats.estimates import select

_POWER_ERROR = "tensor.gemm_power_mape_percent"
_ALIGNMENT = 16  # of n and k in every fitted shape
_CALLER = 3  # the stack level of the user's call


@dataclass(frozen=True)
class Gemm:
    """Each method takes the sides of an (m, k) by (k, n) product, as numbers or arrays.

    Matrices that do not fit in the card's memory are refused. A shape unlike the fitted ones gives a warning.
    """

    gpu: str
    source: str
    error_percent: float  # the mean, of times, on shapes that were not fitted
    parameters: GemmTime
    fitted_range: FittedRange
    _power_range: FittedRange = field(repr=False)
    _long_run: LongRun | None = field(repr=False)
    _device: Device = field(repr=False)
    _findings: Mapping[str, Finding] = field(repr=False)

    def time_us(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Numbers:
        """Of one launch from a cold L2, on a rested card."""
        sides = self._fitting(m, n, k)
        predicted = self.parameters.time_us(*sides)
        long = predicted > self.fitted_range.longest_us
        self._warn(sides, self.fitted_range, self._on_long_runs() if long.any() else "")
        if self._long_run is None:
            return predicted
        bounded: Numbers = np.maximum(predicted, long * self._long_run.least_us(2 * np.prod(sides, axis=0)))
        return bounded

    def plan(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Plan:
        sides = self._fitting(m, n, k)
        self._warn(sides, self.fitted_range)
        return self.parameters.plan(*sides)

    def watts(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Numbers:
        """Of the whole board, while the GEMM repeats on N(0,1) data."""
        if self.parameters.dtype != "bf16":
            raise MicrobenchError(f"Power is not modelled for {self.parameters.dtype}. Choose from: bf16.")
        power, sides = GemmPower.from_findings(self._findings, self._device), self._fitting(m, n, k)
        self._warn(sides, self._power_range)
        return power.watts(*sides)

    def extrapolated(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> NDArray[np.bool_]:
        """Whether each shape is one of which `time_us` warns."""
        sides = self._fitting(m, n, k)
        violations = self.fitted_range.violations(sides, self.parameters.time_us(*sides))
        outside: NDArray[np.bool_] = np.logical_or.reduce([*violations.values(), _unaligned(sides)])
        return outside

    def _fitting(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> list[Numbers]:
        sides = sides_of(m, n, k)
        needed = np.asarray(self.parameters.moved_bytes(*sides))
        if (too_large := needed > self._device.memory_bytes).any():
            raise MicrobenchError(
                f"The matrices of {_named(sides, too_large)} take {format_bytes(needed[too_large][0])}, and do not fit "
                f"in the {format_bytes(self._device.memory_bytes)} of {self.gpu}'s memory. Ask for a part that fits."
            )
        return sides

    def _warn(self, sides: list[Numbers], fitted: FittedRange, remark: str = "") -> None:
        if _unaligned(sides).any():
            message = f"cuBLAS may be far slower, or refuse, unless n and k are multiples of {_ALIGNMENT}."
            warnings.warn(message, ExtrapolationWarning, stacklevel=_CALLER)
        violations = fitted.violations(sides, self.parameters.time_us(*sides))
        if limits := [limit for limit, beyond in violations.items() if beyond.any()]:
            shapes = _named(sides, np.logical_or.reduce(list(violations.values())))
            message = f"Extrapolated for {shapes}: the fitted range is {', '.join(limits)}. {remark}"
            warnings.warn(message.rstrip(), ExtrapolationWarning, stacklevel=_CALLER)

    def _on_long_runs(self) -> str:
        if self._long_run and self._long_run.sustained:
            return f"A long GEMM slows as cuBLAS did under load, to {self._long_run.final_tflops:.0f} TFLOP/s."
        return (
            f"No sustained rate is recorded for {self.parameters.dtype}, so a GEMM that runs into the power limit "
            "takes longer than this."
        )


def _unaligned(sides: list[Numbers]) -> NDArray[np.bool_]:
    _, n, k = sides
    return np.asarray((n % _ALIGNMENT > 0) | (k % _ALIGNMENT > 0))


def _named(sides: list[Numbers], chosen: NDArray[np.bool_]) -> str:
    """The first of the chosen shapes, and how many others there are."""
    first = " x ".join(f"{side[chosen][0]:.0f}" for side in sides)
    others = int(np.sum(chosen)) - 1
    return f"{first} (and {others} more)" if others else first


def gemm(gpu: str, dtype: str, *, store: str | Path | None = None) -> Gemm:
    dtype = format_choice("dtype", dtype, TYPES)
    return gemm_of(recorded_gpu(gpu, store), dtype)


def gemm_of(recording: Recording, dtype: str) -> Gemm:
    dram = recording.finding(DRAM_RATE)
    findings = recording.findings_of("tensor") | ({DRAM_RATE: dram} if dram else {})
    errors = {each: findings[error_name(each)] for each in TYPES if error_name(each) in findings}
    modelled = [each for each, error in errors.items() if error.status == "ok"]
    if modelled and dtype not in modelled:
        why = f": {errors[dtype].reason}" if dtype in errors else ""
        raise MicrobenchError(f"{recording.gpu} has no GEMM model of {dtype}{why}. Choose from: {', '.join(modelled)}.")
    parameters = GemmTime.from_findings(findings, recording.device, dtype)
    error = Finding.required(findings, error_name(dtype))
    timed = _shapes_behind(recording, error, "time_us")
    powered = [_shapes_behind(recording, findings[_POWER_ERROR])] if _POWER_ERROR in findings else []
    extras = _POWER_ERROR, _sustained_name(dtype), f"tensor.gemm_{dtype}_tflops"
    return Gemm(
        recording.gpu,
        source_of(recording, error, [findings[name].probe for name in extras if name in findings]),
        error.value or 0,
        parameters,
        FittedRange.of(timed, float(timed["time_us"].max())),
        FittedRange.of(concat([timed, *powered])),
        _long_run(recording, findings, dtype),
        recording.device,
        findings,
    )


def _shapes_behind(recording: Recording, finding: Finding, *metrics: str) -> DataFrame:
    """Of every type, since they share costs. The stored samples spare fitting the model again."""
    samples = recording.analyzed[finding.probe].result.samples
    return samples.reindex(columns=["point", *"mnk", *metrics]).groupby("point").median()


def _sustained_name(dtype: str) -> str:
    return f"tensor.cublas_{'fp8' if dtype == 'e4m3' else dtype}_sustained_tflops"


def _long_run(recording: Recording, findings: Mapping[str, Finding], dtype: str) -> LongRun | None:
    sustained = findings.get(_sustained_name(dtype))
    if sustained and sustained.value:
        samples = recording.analyzed[sustained.probe].samples
        return LongRun.of_slices(select(samples, {**sustained.only, "in_window": False}), sustained.value)
    single = findings.get(f"tensor.gemm_{dtype}_tflops")
    return LongRun(single.value) if single and single.value else None
