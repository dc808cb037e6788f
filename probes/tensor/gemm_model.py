"""Can a small model predict the time of a GEMM that it has not seen?

The model covers the product with tiles, runs them in waves over the SMs, and takes the cheapest tiling, with K split in
up to four. A tile's step takes the longer of its multiplication, at this card's measured instruction rate, and of
feeding its operands. DRAM, at its measured rate or else that of its pins, works at the same time. Three costs are
fitted for all types, and for each type a starting time and the share of the instruction rate that is reached.
Where cuBLAS uses `tcgen05`, which no probe times, that is a share of its rating. A type with no rate is left out.

Shapes are drawn from the run's seed, evenly on a log scale: M from 32, N and K from 256, all up to 11,585. M is a
multiple of 16, and N and K of 64. Half are set aside before they are measured, and only those give the error. The model
knows nothing of cuBLAS's own choice of kernel, and does not hold for unaligned shapes or a warm L2.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import (
    Axes,
    Device,
    Finding,
    Gpu,
    Interval,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    arch_at_least,
    inferred,
    plots,
    select,
)
from microbench.families.tensor import gemm_model
from microbench.families.tensor.formats import FORMATS

from ._fitted import MEASURED_RATES, as_columns, cost_finding, doubt_of, shape_error
from ._gemm import SINGLE, SINGLE_GEMMS, gemm_load, gemm_samples, gemm_types, library, type_ceiling

SHAPES_A_TYPE = 20
COST_TITLES = {
    "feed_ns": "feeding a KiB of operands to an SM",
    "store_ns": "storing a KiB of the product",
    "split_us": "adding up a split K",
    "start_us": "starting a GEMM in {}",
    "efficiency_percent": "share of the {} instruction rate",
}


def axes(device: Device, shapes: int = SHAPES_A_TYPE) -> Axes:
    types = gemm_types(device, *gemm_model.TYPES)
    return {"type": types, "use": ["fit", "held_out"], "shape": list(range(1, shapes + 1))}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    sides = 2 ** gpu.rng.uniform([5, 8, 8], 13.5)
    m, n, k = (step * round(side / step) for side, step in zip(sides, (16, 64, 64), strict=True))
    for sample in gemm_samples(gpu, gemm_load(gpu, point.type, m, n, k)):
        yield {**sample, "m": m, "n": n, "k": k}


def shapes_of(samples: DataFrame) -> DataFrame:
    numbers = [name for name in ("m", "n", "k", "time_us", "predicted_us") if name in samples]
    return samples.groupby(["gpu", "point", "type", "use"], as_index=False, sort=False)[numbers].median()


def fitted(shapes: DataFrame, unfitted: list[gemm_model.GemmTime]) -> dict[str, Interval]:
    guesses = {**gemm_model.SHARED_COSTS, **gemm_model.COSTS_BY_TYPE}
    names = {gemm_model.finding_name(cost, model.dtype): guesses[cost] for cost in guesses for model in unfitted}
    sides = [shapes.loc[shapes["type"] == model.dtype, ["m", "n", "k", "time_us"]].to_numpy().T for model in unfitted]

    def predict(values: NDArray[np.float64]) -> NDArray[np.float64]:
        costs = dict(zip(names, values, strict=True))
        return np.concatenate(
            [model.with_costs(costs).time_us(*rows[:3]) for model, rows in zip(unfitted, sides, strict=True)]
        )

    limits = [100 if name.endswith("efficiency_percent") else np.inf for name in names]
    found = gemm_model.fit(list(names.values()), predict, np.concatenate([rows[3] for rows in sides]), limits)
    return dict(zip(names, found, strict=True))


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    shapes = shapes_of(samples)
    unfitted, doubts = [], {}
    for dtype in shapes["type"].unique():
        try:
            unfitted.append(gemm_model.GemmTime.unfitted(used, device, dtype))
        except MicrobenchError as error:
            doubts[dtype] = str(error)
    if doubts:
        samples = samples.assign(doubt=samples["type"].map(doubts))
    if not unfitted:
        return samples
    try:
        costs = fitted(select(shapes, {"use": "fit"}), unfitted)
    except MicrobenchError as error:
        return samples.assign(doubt=str(error))
    for model in unfitted:
        rows = select(shapes, {"type": model.dtype})
        with_costs = model.with_costs({name: cost.value for name, cost in costs.items()})
        shapes.loc[rows.index, "predicted_us"] = with_costs.time_us(rows["m"], rows["n"], rows["k"])
    predicted_us = samples["point"].map(shapes.set_index("point")["predicted_us"])
    return samples.assign(predicted_us=predicted_us, **as_columns(costs))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    types = gemm_types(device, *gemm_model.TYPES)
    held_out = select(shapes_of(samples), {"use": "held_out"})
    if "predicted_us" in held_out:
        held_out = held_out.dropna(subset="predicted_us")

    def of_type(dtype: str) -> DataFrame:
        return select(samples, {"type": dtype}) if dtype in set(samples["type"]) else samples

    def error(dtype: str, title: str, shapes: DataFrame, *, headline: bool = False) -> Finding:
        method = f"mean absolute error over {len(shapes)} shapes that were not fitted; {SINGLE}"
        outcome = shape_error(shapes, "predicted_us", "time_us")
        doubt = doubt_of(of_type(dtype))
        return inferred(gemm_model.error_name(dtype), outcome, doubt, title=title, method=method, headline=headline)

    findings = [error("", "Error of the predicted GEMM time", held_out, headline=True)]
    for dtype in types:
        title = f"Error of the predicted {FORMATS[dtype].title} GEMM time"
        findings.append(error(dtype, title, select(held_out, {"type": dtype})))
    titles = {
        gemm_model.finding_name(cost, dtype): (dtype, f"GEMM model: {title.format(FORMATS[dtype].title)}")
        for cost, title in COST_TITLES.items()
        for dtype in types
    }
    return [*findings, *(cost_finding(of_type(dtype), name, title=title) for name, (dtype, title) in titles.items())]


def draw(samples: DataFrame, ax: Plot) -> None:
    shapes = shapes_of(samples)
    shapes = shapes.assign(title=shapes["type"].map(lambda dtype: FORMATS[dtype].title))
    if "predicted_us" not in shapes or "held_out" not in set(shapes["use"]):
        plots.candidates(ax, samples, samples["type"], "rate_tflops")
        return
    plots.errors(ax, select(shapes, {"use": "held_out"}).dropna(), "time_us", "predicted_us", style="title")
    ax.set_xlabel("Measured time of shapes that were not fitted (µs)")


PROBE = Probe(
    version=1,
    needs=[arch_at_least(80, "BF16")],
    axes=axes,
    quick_axes=lambda device: axes(device, SHAPES_A_TYPE // 2),
    build=library,
    measure=measure,
    uses=MEASURED_RATES,
    derive=derive,
    analyze=analyze,
    draw=draw,
    ceilings={"rate_tflops": type_ceiling},
    sampling=SINGLE_GEMMS,
    timed_on_device=True,
    headline=True,
)
