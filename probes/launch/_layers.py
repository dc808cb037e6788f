"""The software layers that can launch a kernel, and what a burst of launches costs the host and the device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pandas import DataFrame, Series

from microbench import Device, Finding, Gpu, Plot, Sampling, native, plots, select, typical

LAYERS = {"native": "Native", "bindings": "cuda-bindings", "core": "cuda-core", "cupy": "CuPy", "numba": "Numba"}
BURST_SIZE = 128
COST_SIDES = {"call": "host", "period": "device"}
COST_LABELS = {cost: f"{side.capitalize()} time per launch" for cost, side in COST_SIDES.items()}


def interleaved_sampling(count: int, *, warm_up: bool = True) -> Sampling:
    """Return settings for `count` samples per point. The points are interleaved, because the host's speed drifts."""
    # A probe needs no warm-up if each of its samples warms the launch path first.
    limit_s = 0.1 if warm_up else 0
    return Sampling(min_samples=count, max_samples=count, warmup_limit_s=limit_s, interleave=True, quiet_host=True)


INTERLEAVED = interleaved_sampling(10, warm_up=False)


def elapsed_us(timestamps: NDArray[np.int64]) -> float:
    return int(timestamps[-1] - timestamps[0]) / 1000


def in_microseconds(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    """Derive a `_us` column from each `_ns` column. Integer nanoseconds take a third of the space to store."""
    return samples.assign(**{f"{name[:-3]}_us": samples[name] / 1000 for name in samples if name.endswith("_ns")})


def reused_zeros(gpu: Gpu, words: int, dtype: DTypeLike) -> Any:
    """Return a zeroed array that all points reuse, since its distance from an SM changes a small kernel's time."""
    array = gpu.keep(("zeros", words, np.dtype(dtype)), lambda: gpu.empty(words, dtype))
    gpu.fill_bytes(array, 0)
    return array


def read_and_reset(gpu: Gpu, array: Any, *, poison: bool = False) -> NDArray[Any]:
    """Copy a result to the host, then zero or poison it. The reset is waited for, so the next timing excludes it."""
    result: NDArray[Any] = array.get()
    gpu.fill_bytes(array, 0xFF if poison else 0)
    gpu.synchronize()
    return result


def round_trip_timer(launches: Sequence[native.Call], wait: native.Call) -> Callable[[], NDArray[np.float64]]:
    """Return a function that times each launch from its call to the end of the wait, in microseconds."""
    one_by_one = native.script([call for launch in launches for call in (launch, wait)])
    return lambda: np.diff(one_by_one()[::2]) / 1000


def burst_sampler(gpu: Gpu, burst: native.Script, verify: Callable[[], None]) -> Callable[[], dict[str, float]]:
    """Return a function that takes one sample of the cost per launch in a burst.

    The burst runs twice: queued behind the timer's gate for the device's time, and freely for the host's time.
    `verify` must check the output of one burst, and reset it.
    """
    timer = gpu.timer(burst)
    verify()

    def sample() -> dict[str, float]:
        period_us = timer() * 1e6 / BURST_SIZE
        verify()
        call_us = elapsed_us(burst()) / BURST_SIZE
        verify()
        return {"call_us": call_us, "period_us": period_us}

    return sample


def cost_finding(cost: str, name: str, title: str, samples: DataFrame, where: Mapping[str, Any]) -> Finding:
    methods = {"call": "running freely, timed on the host", "period": "queued in advance, from start to start"}
    return typical(
        f"launch.{name}_{cost}_us",
        samples,
        f"{cost}_us",
        where=where,
        title=f"{title}: {COST_LABELS[cost].lower()}",
        method=f"mean of {BURST_SIZE} launches, {methods[cost]}",
    )


def cost_findings(name: str, title: str, samples: DataFrame, where: Mapping[str, Any]) -> dict[str, Finding]:
    return {cost: cost_finding(cost, name, title, samples, where) for cost in COST_LABELS}


def with_uncertainty(finding: Finding, samples: DataFrame, column: str) -> Finding:
    """Widen a finding's interval by a systematic uncertainty, which is in the samples' `column`."""
    if finding.low is None or finding.high is None:
        return finding
    uncertainty = float(select(samples, finding.where)[column].median())
    cause = {"clock_doubt_us": "the offset between the clocks", "tick_us": "the timer's resolution"}[column]
    method = f"{finding.method}; the interval includes {uncertainty:.2f} µs each way for {cause}"
    return replace(finding, low=finding.low - uncertainty, high=finding.high + uncertainty, method=method)


def draw_costs(ax: Plot, samples: DataFrame, cases: Series, costs: Mapping[str, str]) -> None:
    """Draw a panel for each cost, with a bar for each case."""
    with plots.panels(ax, len(costs), share_y=True) as panels:
        for panel, (cost, label) in zip(panels, costs.items(), strict=True):
            plots.bars(panel, samples, cases, f"{cost}_us")
            panel.set_xlabel(f"{label} (µs)")


def draw_sweeps(ax: Plot, sweeps: Mapping[str, DataFrame], labels: Sequence[str]) -> None:
    """Draw a column of panels for each swept axis, with the host's time above the device's."""
    with plots.panels(ax, len(sweeps), 2, share_y=True, row_inches=2.2) as panels:
        remaining = iter(panels)
        for cost, title in COST_LABELS.items():
            times = np.concatenate([rows.groupby("point")[f"{cost}_us"].median() for rows in sweeps.values()])
            wide_range = len(times) > 0 and times.max() > 4 * times.min()
            for (axis, rows), label, panel in zip(sweeps.items(), labels, remaining, strict=False):
                plots.curve(
                    panel,
                    rows.assign(layer=rows["layer"].map(LAYERS)),
                    axis,
                    f"{cost}_us",
                    style="layer",
                    log=bool(wide_range),
                )
                panel.set(xlabel=label, ylabel=f"{title} (µs)")
