"""Measures a probe's points on an open card, and checks for contention between samples. It runs inside the worker."""

import contextlib
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from microbench.catalog.discovery import ProbeFile
from microbench.core.conditions import HOST_SLOWDOWN
from microbench.core.errors import MicrobenchError, ProofError, SkipError
from microbench.core.finding import Proof, Status
from microbench.core.output import OutputChecks
from microbench.core.private_paths import without_folders
from microbench.core.probe import Point, Sample
from microbench.core.result import RUNNER_COLUMNS, Contention, PointRecord, Run
from microbench.gpu.card import Gpu
from microbench.gpu.module import Module
from microbench.runner import stopping
from microbench.runner.quiet_core import QuietCore, quiet_core

_CHECK_S = 0.005  # longer than a process's time slice on the card
_CHECK_INTERVAL_S = 0.25


@dataclass(frozen=True)
class MeasuredPoint:
    index: int
    record: PointRecord
    rows: list[dict[str, Any]]


Report = Callable[[MeasuredPoint | None], None]


def sweep(gpu: Gpu, probe_file: ProbeFile, points: Mapping[int, Point], run: Run, report: Report) -> Contention:
    """Measure the points, which are keyed by their index in the whole sweep, and return the contention observed.

    `report` is called after every sample, with the point if that has finished and with None otherwise.
    """
    oversubscribe = run.allow_oversubscription and probe_file.probe.oversubscribed_axes is not None
    gpu.begin_probe(probe_file.id, run.seed, oversubscribe=oversubscribe)
    awake = stopping.wake(gpu.spin, top_mhz=run.device.highest_clock_mhz)
    monitor = _ContentionMonitor(gpu)
    began = time.monotonic()
    sampling = probe_file.probe.sampling
    core = quiet_core() if sampling.quiet_host else None
    waiting = [_Sampler(gpu, probe_file, index, point, began, awake, core) for index, point in points.items()]
    while waiting:
        for sampler in waiting.copy() if sampling.interleave else waiting[:1]:
            if measured := sampler.step():
                waiting.remove(sampler)
            report(measured)
            # Unless points are interleaved, samples may be slices of sustained work, which a check would interrupt.
            if measured or sampling.interleave:
                monitor.check_if_due()
    return monitor.finish()


def explain(error: BaseException, probe_path: Path | None = None) -> str:
    """Return an error as text that is safe to store: it names the line in the probe, but no folder of this machine."""
    text = str(error)
    if isinstance(error, OSError):
        # `without_folders` cannot recognise a relative path, so make those absolute first.
        for path in (error.filename, error.filename2):
            if isinstance(path, str) and "/" in path:
                text = text.replace(repr(path), repr(str(Path(path).absolute())))
    if not isinstance(error, MicrobenchError):
        frames = traceback.extract_tb(error.__traceback__)
        frames_in_probe = [frame for frame in frames if probe_path and Path(frame.filename).parent == probe_path.parent]
        relevant = frames_in_probe or frames
        location = f" at {Path(relevant[-1].filename).name}:{relevant[-1].lineno}" if relevant else ""
        text = f"{type(error).__name__}{location}: {text}"
    return without_folders(text)


@dataclass(eq=False)
class _Sampler:
    """Measures one point: it checks the proofs, warms up, and then takes samples until there are enough."""

    gpu: Gpu
    probe_file: ProbeFile
    index: int
    point: Point
    began: float  # when the probe started, by time.monotonic()
    settled: bool  # whether the card's clock was steady, and after warm-up also the metric
    core: QuietCore | None

    def __post_init__(self) -> None:
        self._sampling = self.probe_file.probe.sampling
        self._module: Module | None = None
        self._samples: Iterator[Sample] | None = None
        self._checks = OutputChecks()
        self._proofs: dict[str, Proof] = {}
        self._rows: list[dict[str, Any]] = []
        self._warming = self._sampling.warmup_limit_s > 0
        self._values: list[float] = []  # this and the time spent restart when warm-up ends
        self._spent_s = 0.0

    def step(self) -> MeasuredPoint | None:
        """Take one sample. Return the point if it has now finished, been skipped or failed, and None otherwise."""
        try:
            with self._checks.counting():
                stopped = self._take_sample()
                if stopped is None:
                    return None
                if isinstance(self._samples, Generator):
                    self._samples.close()
            self._check_proofs(after_measuring=True)
            if all(row["warmup"] for row in self._rows):
                raise MicrobenchError("measure() ended before a sample was kept. Yield until the runner stops it.")
            return self._finish("ok", stopped=stopped)
        except SkipError as error:
            return self._finish("skipped", explain(error))
        except Exception as error:
            reason = explain(error, self.probe_file.path)
            if isinstance(error, ProofError):
                self._proofs["output"] = Proof("failed", reason)
            return self._finish("failed", reason)

    def _take_sample(self) -> str | None:
        """Take and record one sample. Return the reason to stop, or None to go on."""
        if self._samples is None:
            self._module = self.gpu.load(self.probe_file.code(self.point))
            self._check_proofs(after_measuring=False)
            self._samples = iter(self.probe_file.probe.measure(self.gpu, self._module, self.point))
        if self.core:
            self.core.settle()
        started = time.monotonic()
        sample = next(self._samples, None)
        host = {HOST_SLOWDOWN: self.core.slowdown()} if self.core else {}
        if sample is None:
            return "no more samples"
        if self._rows:  # the first sample's time is mostly set-up
            self._spent_s += time.monotonic() - started
        metrics = self._validated(sample)
        position = {"point": self.index, "sample": len(self._rows), "warmup": self._warming}
        conditions = {**self.gpu.conditions(), "elapsed_s": round(time.monotonic() - self.began, 6)}
        self._rows.append({**position, **metrics, **conditions, **host})
        first_metric = next(iter(metrics.values()))  # the stopping rules follow this one
        self._values.append(float(np.median(first_metric)))
        if not self._warming:
            return stopping.stop_reason(self._values, self._spent_s, self._sampling)
        steady = stopping.settled(self._values, [row["clock_mhz"] for row in self._rows], self._sampling.tolerance)
        if steady or self._spent_s >= self._sampling.warmup_limit_s:
            self._warming = False
            self.settled = self.settled and steady
            self._values, self._spent_s = [], 0.0
        return None

    def _validated(self, sample: Sample) -> dict[str, Any]:
        arrays = {name: np.asarray(value, dtype=float) for name, value in sample.items()}
        metrics = {name: array.tolist() for name, array in arrays.items()}
        if not metrics or not all(np.isfinite(array).all() for array in arrays.values()):
            raise MicrobenchError(f"A sample must hold finite numbers, not {arrays}.")
        shapes = {array.shape for array in arrays.values()} - {()}
        if len(shapes) > 1 or any(len(shape) > 1 or shape == (0,) for shape in shapes):
            raise MicrobenchError(f"A sample's arrays must be flat, not empty and of one length, not {sorted(shapes)}.")
        host_columns = [HOST_SLOWDOWN] if self.core else []
        if clashes := metrics.keys() & {*RUNNER_COLUMNS, *self.point, *host_columns}:
            raise MicrobenchError(f"The metric {clashes.pop()!r} is also an axis or a reserved column. Rename it.")
        return metrics

    def _check_proofs(self, *, after_measuring: bool) -> None:
        assert self._module is not None
        self._proofs["machine_code"] = self._module.proof(after_measuring=after_measuring)
        if after_measuring:
            self._proofs["output"] = self._checks.proof()
        for name, proof in self._proofs.items():
            if proof.outcome == "failed":
                raise MicrobenchError(f"{name.replace('_', ' ')}: {proof.reason}")

    def _finish(self, status: Status, reason: str = "", *, stopped: str = "") -> MeasuredPoint:
        listings, hashes = (self._module.listings, self._module.hashes) if self._module else ([], None)
        self._samples = self._module = None  # releases the point's memory
        record = PointRecord(self.point, status, reason, stopped, self.settled, self._proofs, listings, hashes)
        return MeasuredPoint(self.index, record, self._rows)


class _ContentionMonitor:
    """Checks whether another process is using the card."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._gaps_us: list[float] = []
        self._check()

    def check_if_due(self) -> None:
        if time.monotonic() - self._checked_at > _CHECK_INTERVAL_S:
            self._check()

    def finish(self) -> Contention:
        """Check once more, and return everything that was observed."""
        self._check()
        return Contention(self._gaps_us, self._gpu.other_processes())

    def _check(self) -> None:
        with contextlib.suppress(RuntimeError):  # a sticky CUDA error, which the point that caused it reports
            self._gaps_us.append(round(self._gpu.longest_gap_us(_CHECK_S), 1))
        self._checked_at = time.monotonic()
