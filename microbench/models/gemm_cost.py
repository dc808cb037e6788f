"""The time and power of a cuBLAS GEMM, from a card's findings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import ArrayLike

from microbench.analysis.gemm_model import DRAM_RATE, TYPES, GemmPower, GemmTime, Numbers, Plan
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError, unknown
from microbench.core.finding import Finding
from microbench.models.recorded import recording_of
from microbench.store.folder import DEFAULT_ROOT, Store


@dataclass(frozen=True)
class Gemm:
    """Each method takes the sides of an (m, k) by (k, n) product, as numbers or arrays."""

    gpu: str
    parameters: GemmTime
    _device: Device = field(repr=False)
    _findings: Mapping[str, Finding] = field(repr=False)

    def time_us(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Numbers:
        """Of one launch from a cold L2, on a rested card."""
        return self.parameters.time_us(m, n, k)

    def plan(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Plan:
        return self.parameters.plan(m, n, k)

    def watts(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Numbers:
        """Of the whole board, while the GEMM repeats on N(0,1) data."""
        if self.parameters.dtype != "bf16":
            raise MicrobenchError(f"Power is not modelled for {self.parameters.dtype}. Choose from: bf16.")
        return GemmPower.from_findings(self._findings, self._device).watts(m, n, k)


def gemm(gpu: str, dtype: str, *, store: str | Path = DEFAULT_ROOT) -> Gemm:
    if dtype not in list(TYPES):
        raise unknown("dtype", str(dtype), TYPES)
    recording = recording_of(Store(store), gpu)
    dram = recording.finding(DRAM_RATE)
    findings = recording.findings_of("tensor") | ({DRAM_RATE: dram} if dram else {})
    return Gemm(recording.gpu, GemmTime.from_findings(findings, recording.device, dtype), recording.device, findings)
