"""`microbench.models.gemm`, which builds the GEMM model from a recording and warns where it extrapolates."""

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
from microbench.families.tensor import gemm_model
from microbench.families.tensor.formats import format_choice
from microbench.families.tensor.gemm_model import DRAM_RATE, TYPES, GemmPower, GemmTime, Numbers, Plan, error_name
from microbench.stats.estimates import select

_POWER_ERROR = "tensor.gemm_power_mape_percent"
_ALIGNMENT = 16  # n and k are multiples of this in every fitted shape


@dataclass(frozen=True)
class FittedRange:
    """The range of the shapes that the model was built from."""

    dimensions: dict[str, tuple[int, int]]  # the minimum and maximum of m, n and k
    max_time_us: float = np.inf

    @classmethod
    def of(cls, shapes: DataFrame, max_time_us: float = np.inf) -> "FittedRange":
        return cls({name: (int(shapes[name].min()), int(shapes[name].max())) for name in "mnk"}, max_time_us)

    def violations(self, shape: list[Numbers], time_us: Numbers) -> dict[str, NDArray[np.bool_]]:
        """Return a description of each limit, with a mask of the shapes that exceed it."""
        masks = {}
        for (name, (low, high)), size in zip(self.dimensions.items(), shape, strict=True):
            masks[f"{name} from {low} to {high}"] = (size < low) | (size > high)
        return masks | {f"at most {self.max_time_us:.0f} µs": time_us > self.max_time_us}


@dataclass(frozen=True)
class _LongRun:
    """The cumulative work of cuBLAS on large square GEMMs, against the time since the GPU left idle.

    It bounds a GEMM that runs longer than the fitted ones, because the clock falls once the power limit is reached.
    """

    final_tflops: float
    sustained: bool = False  # if not, final_tflops is the rate of one launch, and a longer run is slower
    times_us: tuple[float, ...] = (0,)
    operations: tuple[float, ...] = (0,)

    def min_time_us(self, operations: Numbers) -> Numbers:
        remainder_us = np.maximum(0, operations - self.operations[-1]) / self.final_tflops / 1e6
        return np.interp(operations, self.operations, self.times_us) + remainder_us


@dataclass(frozen=True)
class Gemm:
    """A model of the time and power of an (m, k) by (k, n) cuBLAS GEMM, as returned by `gemm`.

    Every method takes numbers or arrays that broadcast, and refuses matrices that do not fit in the GPU's memory.
    A prediction for a shape unlike the fitted ones gives an `ExtrapolationWarning`.

    Attributes:
        gpu: The GPU's label.
        source: The recording that the model was built from.
        error_percent: The mean absolute error of the predicted time on held-out shapes.
        parameters: The measured rates and the fitted costs.
        fitted_range: The range of m, n, k and time in the recording.

    Example:
        >>> tiling = microbench.models.gemm("h100", "bf16").plan(4096, 4096, 4096)
    """

    gpu: str
    source: str
    error_percent: float
    parameters: GemmTime
    fitted_range: FittedRange
    _power_range: FittedRange = field(repr=False)
    _long_run: _LongRun | None = field(repr=False)
    _device: Device = field(repr=False)
    _findings: Mapping[str, Finding] = field(repr=False)

    def time_us(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Numbers:
        """Predict the time of one launch in microseconds, from a cold L2 on a GPU that was idle.

        Args:
            m: The rows of the output.
            n: The columns of the output.
            k: The length of each dot product.
        """
        shape = self._checked_shape(m, n, k)
        predicted = self.parameters.time_us(*shape)
        is_long = predicted > self.fitted_range.max_time_us
        self._warn(shape, self.fitted_range, self._long_run_remark() if is_long.any() else "")
        if self._long_run is None:
            return predicted
        return np.maximum(predicted, is_long * self._long_run.min_time_us(2 * np.prod(shape, axis=0)))

    def plan(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Plan:
        """Return the tile size, split-K factor and wave count that the model assumes. cuBLAS may choose others.

        Args:
            m: The rows of the output.
            n: The columns of the output.
            k: The length of each dot product.
        """
        shape = self._checked_shape(m, n, k)
        self._warn(shape, self.fitted_range)
        return self.parameters.plan(*shape)

    def watts(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Numbers:
        """Predict the board power while the GEMM repeats on N(0,1) data. Only BF16 is modelled.

        Args:
            m: The rows of the output.
            n: The columns of the output.
            k: The length of each dot product.
        """
        if self.parameters.dtype != "bf16":
            raise MicrobenchError(f"Power is not modelled for {self.parameters.dtype}. Choose from: bf16.")
        power = GemmPower.from_findings(self._findings, self._device)
        shape = self._checked_shape(m, n, k)
        self._warn(shape, self._power_range)
        return power.watts(power.work(*shape))

    def extrapolated(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> NDArray[np.bool_]:
        """Return whether `time_us` would warn about each shape.

        Args:
            m: The rows of the output.
            n: The columns of the output.
            k: The length of each dot product.
        """
        shape = self._checked_shape(m, n, k)
        violations = self.fitted_range.violations(shape, self.parameters.time_us(*shape))
        outside: NDArray[np.bool_] = np.logical_or.reduce([*violations.values(), _unaligned(shape)])
        return outside

    def _checked_shape(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> list[Numbers]:
        shape = gemm_model.dimensions(m, n, k)
        needed = np.asarray(self.parameters.matrix_bytes(*shape))
        too_large = needed > self._device.memory_bytes
        if too_large.any():
            raise MicrobenchError(
                f"The matrices of {_describe(shape, too_large)} take {format_bytes(needed[too_large][0])}, and do not "
                f"fit in the {format_bytes(self._device.memory_bytes)} of {self.gpu}'s memory. Ask for a smaller shape."
            )
        return shape

    def _warn(self, shape: list[Numbers], fitted: FittedRange, remark: str = "") -> None:
        if _unaligned(shape).any():
            message = f"cuBLAS may be far slower, or refuse the GEMM, unless n and k are multiples of {_ALIGNMENT}."
            warnings.warn(message, ExtrapolationWarning, stacklevel=3)
        violations = fitted.violations(shape, self.parameters.time_us(*shape))
        if limits := [limit for limit, mask in violations.items() if mask.any()]:
            outside = _describe(shape, np.logical_or.reduce(list(violations.values())))
            message = f"Extrapolated for {outside}: the fitted range is {', '.join(limits)}. {remark}"
            warnings.warn(message.rstrip(), ExtrapolationWarning, stacklevel=3)

    def _long_run_remark(self) -> str:
        if self._long_run and self._long_run.sustained:
            return f"A long GEMM slows to cuBLAS's sustained rate of {self._long_run.final_tflops:.0f} TFLOP/s."
        return f"No sustained rate is recorded for {self.parameters.dtype}, so a power-limited GEMM takes longer."


def _unaligned(shape: list[Numbers]) -> NDArray[np.bool_]:
    _, n, k = shape
    return np.asarray((n % _ALIGNMENT > 0) | (k % _ALIGNMENT > 0))


def _describe(shape: list[Numbers], mask: NDArray[np.bool_]) -> str:
    """Name the first shape in the mask, and say how many others there are."""
    first = " x ".join(f"{size[mask][0]:.0f}" for size in shape)
    others = int(np.sum(mask)) - 1
    return f"{first} (and {others} more)" if others else first


def gemm(gpu: str, dtype: str, *, store: str | Path | None = None) -> Gemm:
    """Return the model of a cuBLAS GEMM's time and power on a recorded GPU.

    Args:
        gpu: A recorded GPU, such as "h100".
        dtype: The operand format: "fp16", "bf16", "tf32" or "e4m3".
        store: The results folder. The default is `reports` in the working directory, or else the shipped one.

    Raises:
        MicrobenchError: If the recording lacks a finding that the model needs.

    Example:
        >>> times = microbench.models.gemm("h100", "bf16").time_us(m=[128, 4096], n=4096, k=4096)
    """
    dtype = format_choice("dtype", dtype, TYPES)
    recording = recorded_gpu(gpu, store)
    dram = recording.finding(DRAM_RATE)
    findings = recording.findings_of("tensor") | ({DRAM_RATE: dram} if dram else {})
    errors = {name: findings[error_name(name)] for name in TYPES if error_name(name) in findings}
    modelled = [name for name, error in errors.items() if error.status == "ok"]
    if modelled and dtype not in modelled:
        why = f": {errors[dtype].reason}" if dtype in errors else ""
        raise MicrobenchError(f"{recording.gpu} has no GEMM model of {dtype}{why}. Choose from: {', '.join(modelled)}.")
    parameters = GemmTime.from_findings(findings, recording.device, dtype)
    error = Finding.required(findings, error_name(dtype))
    power_error = findings.get(_POWER_ERROR)
    sustained = findings.get(f"tensor.cublas_{'fp8' if dtype == 'e4m3' else dtype}_sustained_tflops")
    single_launch = findings.get(f"tensor.gemm_{dtype}_tflops")
    time_shapes = _recorded_shapes(recording, error, "time_us")
    all_shapes = concat([time_shapes, _recorded_shapes(recording, power_error)]) if power_error else time_shapes
    return Gemm(
        recording.gpu,
        source_of(recording, error, [finding.probe for finding in (power_error, sustained, single_launch) if finding]),
        error.value or 0,
        parameters,
        FittedRange.of(time_shapes, float(time_shapes["time_us"].max())),
        FittedRange.of(all_shapes),
        _long_run(recording, sustained, single_launch),
        recording.device,
        findings,
    )


def _recorded_shapes(recording: Recording, finding: Finding, *metrics: str) -> DataFrame:
    """Return the shapes that the finding's probe measured in all types, since the types share costs."""
    samples = recording.analyzed[finding.probe].result.samples  # the derived samples would fit the model again
    return samples.reindex(columns=["point", *"mnk", *metrics]).groupby("point").median()


def _long_run(recording: Recording, sustained: Finding | None, single_launch: Finding | None) -> _LongRun | None:
    if sustained and sustained.value:
        # The time slices before the steady-state window show how the rate falls.
        slices = select(recording.analyzed[sustained.probe].samples, {**sustained.only, "in_window": False})
        times_us = np.append(0, 1000 * slices["time_ms"])
        operations = np.append(0, np.cumsum(1e6 * slices["rate_tflops"].to_numpy() * np.diff(times_us)))
        return _LongRun(sustained.value, True, tuple(times_us), tuple(operations))
    return _LongRun(single_launch.value) if single_launch and single_launch.value else None
