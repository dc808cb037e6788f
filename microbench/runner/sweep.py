"""Measures a probe's points on an open card. Runs inside the worker."""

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
from microbench.runner.contention_monitor import ContentionMonitor
from microbench.runner.quiet_core import QuietCore, quiet_core


@dataclass(frozen=True)
class Measured:
    index: int
    record: PointRecord
    rows: list[dict[str, Any]]


def sweep(
    gpu: Gpu, entry: ProbeFile, points: Mapping[int, Point], run: Run, report: Callable[[Measured | None], None]
) -> Contention:
    """`points` are by their place in the whole sweep. Reports each as it ends, and None after any other sample."""
    oversubscribe = run.allow_oversubscription and entry.probe.oversubscribed_axes is not None
    gpu.begin_probe(entry.id, run.seed, oversubscribe=oversubscribe)
    awake = stopping.wake(gpu.spin, top_mhz=run.device.highest_clock_mhz)
    lookout = ContentionMonitor(gpu)
    began = time.monotonic()
    core = quiet_core() if entry.probe.sampling.quiet_host else None
    waiting = [_Sampler(gpu, entry, index, point, began, awake, core) for index, point in points.items()]
    while waiting:
        for sampler in waiting[: len(waiting) if entry.probe.sampling.interleave else 1]:
            if measured := sampler.step():
                waiting.remove(sampler)
            report(measured)
            # A point's samples may be slices of one unbroken load, unless it takes turns with others.
            if measured or entry.probe.sampling.interleave:
                lookout.look_if_due()
    return lookout.last_look()


def explain(error: BaseException, probe_file: Path | None = None) -> str:
    """An error as a reason that may be stored: with the probe's own line, and no folder of this machine."""
    text = str(error)
    for path in (error.filename, error.filename2) if isinstance(error, OSError) else ():
        if isinstance(path, str) and "/" in path:  # a relative path is known for one only here
            text = text.replace(repr(path), repr(str(Path(path).absolute())))
    if not isinstance(error, MicrobenchError):
        frames = traceback.extract_tb(error.__traceback__)
        in_probe = [frame for frame in frames if probe_file and Path(frame.filename).parent == probe_file.parent]
        place = "".join(f" at {Path(frame.filename).name}:{frame.lineno}" for frame in (in_probe or frames)[-1:])
        text = f"{type(error).__name__}{place}: {text}"
    return without_folders(text)


class _Sampler:
    """One point: its proofs, its warm-up, then samples until there are enough."""

    def __init__(
        self, gpu: Gpu, entry: ProbeFile, index: int, point: Point, began: float, awake: bool, core: QuietCore | None
    ) -> None:
        self._core = core
        self._gpu, self._entry, self._index, self._point, self._began = gpu, entry, index, point, began
        self._sampling = entry.probe.sampling
        self._module: Module | None = None
        self._samples: Iterator[Sample] | None = None
        self._checks = OutputChecks()
        self._proofs: dict[str, Proof] = {}
        self._rows: list[dict[str, Any]] = []
        self._warming = self._sampling.warmup_limit_s > 0
        self._settled = awake
        self._values: list[float] = []  # of the phase in progress, as is the time spent
        self._spent_s = 0.0

    def step(self) -> Measured | None:
        """Takes one sample. Returns the point once it has ended, well or badly."""
        try:
            with self._checks.counting():
                stopped = self._take_sample()
                if stopped is None:
                    return None
                if isinstance(self._samples, Generator):
                    self._samples.close()
            self._prove(after_measuring=True)
            if all(row["warmup"] for row in self._rows):
                raise MicrobenchError("measure() ended before a sample was kept. Yield until the runner stops it.")
            return self._ended("ok", stopped=stopped)
        except SkipError as error:
            return self._ended("skipped", explain(error))
        except Exception as error:
            reason = explain(error, self._entry.path)
            if isinstance(error, ProofError):
                self._proofs["output"] = Proof("failed", reason)
            return self._ended("failed", reason)

    def _take_sample(self) -> str | None:
        if self._samples is None:
            self._module = self._gpu.load(self._entry.code(self._point))
            self._prove(after_measuring=False)
            self._samples = iter(self._entry.probe.measure(self._gpu, self._module, self._point))
        if self._core:
            self._core.settle()
        started = time.monotonic()
        sample = next(self._samples, None)
        host = {HOST_SLOWDOWN: self._core.slowdown()} if self._core else {}
        if sample is None:
            return "no more samples"
        if self._rows:  # the first sample's time is mostly set-up
            self._spent_s += time.monotonic() - started
        metrics = self._validated(sample)
        place = {"point": self._index, "sample": len(self._rows), "warmup": self._warming}
        conditions = {**self._gpu.conditions(), "elapsed_s": round(time.monotonic() - self._began, 6)}
        self._rows.append({**place, **metrics, **conditions, **host})
        self._values.append(float(np.median(next(iter(metrics.values())))))
        if not self._warming:
            return stopping.stop_reason(self._values, self._spent_s, self._sampling)
        steady = stopping.settled(self._values, [row["clock_mhz"] for row in self._rows], self._sampling.tolerance)
        if steady or self._spent_s >= self._sampling.warmup_limit_s:
            self._warming, self._settled, self._values, self._spent_s = False, self._settled and steady, [], 0.0
        return None

    def _validated(self, sample: Sample) -> dict[str, Any]:
        arrays = {name: np.asarray(value, dtype=float) for name, value in sample.items()}
        metrics = {name: array.tolist() for name, array in arrays.items()}
        if not metrics or not all(np.isfinite(array).all() for array in arrays.values()):
            raise MicrobenchError(f"A sample must hold finite numbers, not {arrays}.")
        shapes = {array.shape for array in arrays.values()} - {()}
        if len(shapes) > 1 or any(len(shape) > 1 or shape == (0,) for shape in shapes):
            raise MicrobenchError(f"A sample's arrays must be flat, not empty and of one length, not {sorted(shapes)}.")
        if taken := metrics.keys() & {*RUNNER_COLUMNS, *self._point, *([HOST_SLOWDOWN] if self._core else [])}:
            raise MicrobenchError(f"The metric {taken.pop()!r} is also an axis or a runner's column. Rename it.")
        return metrics

    def _prove(self, *, after_measuring: bool) -> None:
        assert self._module is not None
        self._proofs["machine_code"] = self._module.proof(after_measuring=after_measuring)
        if after_measuring:
            self._proofs["output"] = self._checks.proof()
        for name, proof in self._proofs.items():
            if proof.outcome == "failed":
                raise MicrobenchError(f"{name.replace('_', ' ')}: {proof.reason}")

    def _ended(self, status: Status, reason: str = "", *, stopped: str = "") -> Measured:
        listings, hashes = (self._module.listings, self._module.hashes) if self._module else ([], None)
        self._samples = self._module = None  # releases the point's memory
        record = PointRecord(self._point, status, reason, stopped, self._settled, self._proofs, listings, hashes)
        return Measured(self._index, record, self._rows)
