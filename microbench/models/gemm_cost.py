"""The time and power of a cuBLAS GEMM, from a card's findings."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from microbench.analysis.gemm_model import DRAM_RATE, TYPES, GemmPower, GemmTime, Numbers, Plan, error_name
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError, unknown
from microbench.core.finding import Finding
from microbench.models.recorded import recorded_gpu, source_of


@dataclass(frozen=True)
class Gemm:
    """Each method takes the sides of an (m, k) by (k, n) product, as numbers or arrays."""

    gpu: str
    source: str
    error_percent: float  # the mean, of times, on shapes that were not fitted
    parameters: GemmTime
    _device: Device = field(repr=False)
    _findings: Mapping[str, Finding] = field(repr=False)

    def time_us(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Numbers:
        """Of one launch from a cold L2, on a rested card."""
        predicted = self.parameters.time_us(m, n, k)
        if any((np.asarray(side, float) % 16).any() for side in (n, k)):
            warnings.warn("cuBLAS may be far slower, or refuse, unless n and k are multiples of 16.", stacklevel=2)
        return predicted

    def plan(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Plan:
        return self.parameters.plan(m, n, k)

    def watts(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Numbers:
        """Of the whole board, while the GEMM repeats on N(0,1) data."""
        if self.parameters.dtype != "bf16":
            raise MicrobenchError(f"Power is not modelled for {self.parameters.dtype}. Choose from: bf16.")
        return GemmPower.from_findings(self._findings, self._device).watts(m, n, k)


def gemm(gpu: str, dtype: str, *, store: str | Path | None = None) -> Gemm:
    if dtype not in list(TYPES):
        raise unknown("dtype", str(dtype), TYPES)
    recording = recorded_gpu(gpu, store)
    dram = recording.finding(DRAM_RATE)
    findings = recording.findings_of("tensor") | ({DRAM_RATE: dram} if dram else {})
    parameters = GemmTime.from_findings(findings, recording.device, dtype)
    error = Finding.required(findings, error_name(dtype))
    return Gemm(recording.gpu, source_of(recording, error), error.value or 0, parameters, recording.device, findings)
