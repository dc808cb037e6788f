"""The software layers that can launch a kernel, and what a burst of launches costs the host and the device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pandas import DataFrame, Series

from microbench import Device, Finding, Gpu, Plot, Sampling, native, plots, select, typical

LAYERS = {"native": "Native", "bindings": "cuda-bindings", "core": "cuda-core", "cupy": "CuPy", "numba": "Numba"}
BURST = 128
SIDES = {"call": "host", "period": "device"}
COSTS = {cost: f"{side.capitalize()} time a launch" for cost, side in SIDES.items()}


def rounds(count: int, *, warm_up: bool = True) -> Sampling:
    """Hosts drift, so the points take turns. Those whose every sample warms its own path need no warm-up."""
    limit_s = 0.1 if warm_up else 0
    return Sampling(min_samples=count, max_samples=count, warmup_limit_s=limit_s, interleave=True, quiet_host=True)


IN_TURN = rounds(10, warm_up=False)


def took_us(stamps: NDArray[np.int64]) -> float:
    return int(stamps[-1] - stamps[0]) / 1000


def in_microseconds(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    """A `derive`. Single launches are stored as whole nanoseconds, which take a third of the room."""
    return samples.assign(**{f"{name[:-3]}_us": samples[name] / 1000 for name in samples if name.endswith("_ns")})


def cleared(gpu: Gpu, words: int, dtype: DTypeLike) -> Any:
    """Zeros that points share, since an address near an SM or far from it changes a small kernel's time."""
    gpu.fill_bytes(array := gpu.keep(("shared", words, np.dtype(dtype)), lambda: gpu.empty(words, dtype)), 0)
    return array


def take(gpu: Gpu, array: Any, *, poison: bool = False) -> NDArray[Any]:
    """Fetches a result and clears or poisons it. The stream is then idle, so the next timing does not include that."""
    found: NDArray[Any] = array.get()
    gpu.fill_bytes(array, 0xFF if poison else 0)
    gpu.synchronize()
    return found


def round_trips(launches: Sequence[native.Call], wait: native.Call) -> Callable[[], NDArray[np.float64]]:
    """The time from each call to the end of the wait for it, in microseconds."""
    one_by_one = native.script([call for launch in launches for call in (launch, wait)])
    return lambda: np.diff(one_by_one()[::2]) / 1000


def burst_costs(gpu: Gpu, burst: native.Script, verify: Callable[[], None]) -> Callable[[], dict[str, float]]:
    """Times `BURST` launches twice: queued behind the timer's gate for the device, and running freely for the host.

    `verify` checks what one burst has done, and clears it.
    """
    timer = gpu.timer(burst)
    verify()

    def sample() -> dict[str, float]:
        period_us = timer() * 1e6 / BURST
        verify()
        call_us = took_us(burst()) / BURST
        verify()
        return {"call_us": call_us, "period_us": period_us}

    return sample


def one_cost(cost: str, name: str, title: str, samples: DataFrame, where: Mapping[str, Any]) -> Finding:
    methods = {"call": "running freely, by the host's clock", "period": "queued ahead, from start to start"}
    return typical(
        f"launch.{name}_{cost}_us",
        samples,
        f"{cost}_us",
        where=where,
        title=f"{title}: {COSTS[cost].lower()}",
        method=f"mean of {BURST} launches, {methods[cost]}",
    )


def both_costs(name: str, title: str, samples: DataFrame, where: Mapping[str, Any]) -> dict[str, Finding]:
    return {cost: one_cost(cost, name, title, samples, where) for cost in COSTS}


def widened(finding: Finding, samples: DataFrame, by: str) -> Finding:
    """Adds an error to the interval that more samples would not reduce. `by` is its column."""
    if finding.low is None or finding.high is None:
        return finding
    doubt = float(select(samples, finding.where)[by].median())
    cause = {"clock_doubt_us": "the clocks' offset", "tick_us": "the timer's tick"}[by]
    method = f"{finding.method}; the interval includes {doubt:.2f} µs each way for {cause}"
    return replace(finding, low=finding.low - doubt, high=finding.high + doubt, method=method)


def draw_costs(ax: Plot, samples: DataFrame, cases: Series, costs: Mapping[str, str]) -> None:
    """A panel for each cost, with a bar for each case."""
    with plots.panels(ax, len(costs), share_y=True) as made:
        for panel, (cost, label) in zip(made, costs.items(), strict=True):
            plots.bars(panel, samples, cases, f"{cost}_us")
            panel.set_xlabel(f"{label} (µs)")


def draw_sweeps(ax: Plot, sweeps: Mapping[str, DataFrame], labels: Sequence[str]) -> None:
    """A column for each swept axis, with the host's time above the device's."""
    with plots.panels(ax, len(sweeps), 2, share_y=True, row_inches=2.2) as made:
        panels = iter(made)
        for cost, title in COSTS.items():
            times = np.concatenate([rows.groupby("point")[f"{cost}_us"].median() for rows in sweeps.values()])
            wide = len(times) and times.max() > 4 * times.min()
            for (axis, rows), label, panel in zip(sweeps.items(), labels, panels, strict=False):
                plots.curve(
                    panel,
                    rows.assign(layer=rows["layer"].map(LAYERS)),
                    axis,
                    f"{cost}_us",
                    style="layer",
                    log=bool(wide),
                )
                panel.set(xlabel=label, ylabel=f"{title} (µs)")
