"""Asks `explain` for its prediction of each launch, on all cores."""

import multiprocessing
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import microbench
from microbench import Cuda, Device, Gpu, MicrobenchError, Module, SkipError, check, no_output

from ._launches import LAUNCHES, Launch
from ._launches_base import BANK_CONFLICTS, OCCUPANCY, UNCOALESCED

# Samples hold numbers, so they name these by their places. Add to the ends only.
LIMITERS = [
    *("instruction issue", "ALU pipe", "FMA pipe", "FP64 pipe", "XU pipe", "ADU pipe", "tensor pipe", "uniform pipe"),
    *("L1 and shared memory", "bank conflicts", "L2 bandwidth", "DRAM bandwidth", "atomic contention"),
    *("launch overhead", "too few blocks", "block scheduling", "latency"),
    *("constant cache misses", "instruction cache misses"),
]
BY_NAME = {launch.name: launch for launch in LAUNCHES}
_MENDED = {launch.mends: launch for launch in LAUNCHES if launch.mends}
_COUNTS = ["instructions", "global_load_sectors", "global_store_sectors", "dram_bytes"]

Stored = dict[int, tuple[NDArray[np.int64], NDArray[Any]]]  # by argument: what the emulated blocks stored


class Predicted(NamedTuple):
    metrics: dict[str, float]
    stored: Stored


Outcomes = dict[str, tuple[Any, ...] | BaseException]  # by launch: the fields of its `Predicted`, or its error


def explain_small_kernel(gpu: str | Device = "h200", store: Path | None = None) -> "microbench.Explanation":
    """Compile the emulator and the simulator, and read the GPU's findings."""
    source = "__global__ void fill(int* x) { x[threadIdx.x] = 1; }"
    return microbench.explain(source, "fill", 1, 32, (np.zeros(32, np.int32),), gpu=gpu, store=store)


def predict(launch: Launch, cubin: bytes, gpu: str | Device, store: Path | None) -> Predicted:
    def explained(which: Launch) -> "microbench.Explanation":
        shape = which.kernel, which.grid, which.block
        return microbench.explain(cubin, *shape, arguments, shared_bytes=which.shared_bytes, gpu=gpu, store=store)

    arguments = launch.build_arguments()
    report = explained(launch)
    summary: Mapping[str, Any] = report.summary
    if "time_us" not in summary:
        raise MicrobenchError(summary.get("reason") or summary["unpredicted_reason"])
    metrics = {"predicted_us": summary["time_us"], "roofline_us": summary.get("roofline_us", 0)}
    metrics |= {"limiter": LIMITERS.index(summary["limiter"]), "predicted_clock_mhz": summary["predicted_clock_mhz"]}
    metrics |= {"model_hash": int(summary["model"], 16), **{key: summary[key] for key in _COUNTS}}
    if mended := _MENDED.get(launch.name):
        mends: dict[str, dict[str, Any]] = {UNCOALESCED: {"coalesce": True}, BANK_CONFLICTS: {"conflict_free": True}}
        if mended.cause == OCCUPANCY:
            mends[OCCUPANCY] = {"blocks_per_sm": explained(mended).summary["blocks_per_sm"]}
        metrics["what_if_us"] = report.what_if(**mends[mended.cause]).time_us
    return Predicted(metrics, stored_by(report, arguments))


def stored_by(report: "microbench.Explanation", arguments: Sequence[Any]) -> Stored:
    try:
        stored = {index: report.stored(index) for index, value in enumerate(arguments) if isinstance(value, np.ndarray)}
    except MicrobenchError:  # the order of its atomics decides
        return {}
    return {index: found for index, found in stored.items() if len(found[0])}


def check_stored(stored: Stored, arguments: Sequence[Any]) -> None:
    """Hold the GPU's arrays against what the emulated blocks stored."""
    for index, (places, values) in stored.items():
        found = arguments[index].get().ravel()[places]
        check(found.tobytes() == values.tobytes(), "the GPU stored other values than the emulator")
    if not stored:
        no_output("what it stores depends on the order of its atomics")


def _predict_by_name(name: str, cubin: bytes, gpu: str | Device, store: Path | None) -> Predicted:
    return predict(BY_NAME[name], cubin, gpu, store)


def predict_all(device: Device, store: Path, processes: int) -> Outcomes:
    if reason := explain_small_kernel(device, store).summary.get("unpredicted_reason"):
        raise SkipError(str(reason))
    return for_each_launch(_predict_by_name, LAUNCHES, Path(__file__), device, store, processes)


def for_each_launch(
    work: Callable[[str, bytes, Device, Path], Predicted],
    launches: Sequence[Launch],
    beside: Path,
    device: Device,
    store: Path,
    processes: int,
) -> Outcomes:
    """Call `work` with each launch's name and cubin, in children that inherit this process's compiled emulator."""
    sources = {launch.source for launch in launches}
    cubins = {source: Module(Cuda(source).with_probe_path(beside), device.arch).binary.cubin for source in sources}
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        jobs = {one.name: pool.submit(work, one.name, cubins[one.source], device, store) for one in launches}
        return {name: job.exception() or tuple(job.result()) for name, job in jobs.items()}


def outcome_of(gpu: Gpu, launch: Launch) -> Predicted:
    """Return what was precomputed for a launch, or raise the error that it ended in."""
    outcome = gpu.precomputed[launch.name]
    if isinstance(outcome, BaseException):
        raise outcome
    return Predicted(*outcome)
