"""Can a small model predict the time of a GEMM that it has not seen?

The model covers the output with tiles, runs them in waves over the SMs, and takes the fastest tiling, with split-K of
up to four. A step of a tile takes the longer of two times: multiplying at this card's measured instruction rate, and
loading the operands. DRAM works concurrently, at its measured rate or else its pin rate. Three costs are fitted for all
types together. For each type, a start-up time and the fraction of the instruction rate that is reached are fitted too.
Where cuBLAS uses `tcgen05`, which no probe times, that fraction is of its rated throughput. A type with no rate is left
out.

Shapes are drawn log-uniformly from the run's seed: M from 32, N and K from 256, and all up to 11,585. M is a multiple
of 16, and N and K are multiples of 64. Half are held out before they are measured, and only those give the error. The
model knows nothing of the kernel that cuBLAS picks, and does not apply to unaligned shapes or a warm L2.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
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

from ._fitting import MEASURED_RATES, as_columns, cost_finding, failure_reason, fit, shape_error
from ._gemm import SINGLE_GEMM_SAMPLING, SINGLE_METHOD, gemm_load, gemm_samples, gemm_types, library, type_ceiling

SHAPES_PER_TYPE = 20
COST_TITLES = {
    "feed_ns": "loading one KiB of operands into an SM",
    "store_ns": "storing one KiB of output",
    "split_us": "the split-K reduction",
    "start_us": "start-up time in {}",
    "efficiency_percent": "fraction of the {} instruction rate",
}


def axes(device: Device, shapes: int = SHAPES_PER_TYPE) -> Axes:
    types = gemm_types(device, *gemm_model.TYPES)
    return {"type": types, "use": ["fit", "held_out"], "shape": list(range(1, shapes + 1))}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    sizes = 2 ** gpu.rng.uniform([5, 8, 8], 13.5)
    m, n, k = (step * round(size / step) for size, step in zip(sizes, (16, 64, 64), strict=True))
    for sample in gemm_samples(gpu, gemm_load(gpu, point.type, m, n, k)):
        yield {**sample, "m": m, "n": n, "k": k}


def median_by_shape(samples: DataFrame) -> DataFrame:
    numbers = [name for name in ("m", "n", "k", "time_us", "predicted_us") if name in samples]
    return samples.groupby(["gpu", "point", "type", "use"], as_index=False, sort=False)[numbers].median()


def with_costs(model: gemm_model.GemmTime, costs: Mapping[str, Any]) -> gemm_model.GemmTime:
    """Return the model with those of the costs, keyed by finding name, that apply to its type."""
    return replace(model, **{cost: costs[gemm_model.finding_name(cost, model.dtype)] for cost in gemm_model.TIME_COSTS})


def fit_costs(shapes: DataFrame, models: list[gemm_model.GemmTime]) -> dict[str, Interval]:
    guesses, limits = {}, {}
    for cost, model in itertools.product(gemm_model.TIME_COSTS, models):
        name = gemm_model.finding_name(cost, model.dtype)
        guesses[name] = gemm_model.TIME_COSTS[cost]
        limits[name] = 100 if cost == "efficiency_percent" else np.inf
    rows = {model: shapes[shapes["type"] == model.dtype] for model in models}
    sizes = {model: rows[model][["m", "n", "k"]].to_numpy().T for model in models}

    def predict(costs: Mapping[str, Any]) -> gemm_model.Numbers:
        return np.concatenate([with_costs(model, costs).time_us(*sizes[model]) for model in models])

    measured = np.concatenate([rows[model]["time_us"] for model in models])
    return fit(guesses, predict, measured, list(limits.values()))


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    shapes = median_by_shape(samples)
    unfitted, reasons = [], {}
    for dtype in shapes["type"].unique():
        try:
            unfitted.append(gemm_model.GemmTime.unfitted(used, device, dtype))
        except MicrobenchError as error:
            reasons[dtype] = str(error)
    if reasons:
        samples = samples.assign(no_model_reason=samples["type"].map(reasons))
    if not unfitted:
        return samples
    try:
        costs = fit_costs(select(shapes, {"use": "fit"}), unfitted)
    except MicrobenchError as error:
        return samples.assign(no_model_reason=str(error))
    values = {name: cost.value for name, cost in costs.items()}
    for model in unfitted:
        rows = select(shapes, {"type": model.dtype})
        shapes.loc[rows.index, "predicted_us"] = with_costs(model, values).time_us(rows["m"], rows["n"], rows["k"])
    predicted_us = samples["point"].map(shapes.set_index("point")["predicted_us"])
    return samples.assign(predicted_us=predicted_us, **as_columns(costs))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    types = gemm_types(device, *gemm_model.TYPES)
    held_out = select(median_by_shape(samples), {"use": "held_out"})
    if "predicted_us" in held_out:
        held_out = held_out.dropna(subset="predicted_us")

    def samples_of_type(dtype: str) -> DataFrame:
        return select(samples, {"type": dtype}) if dtype in set(samples["type"]) else samples

    def error(dtype: str, title: str, shapes: DataFrame, *, headline: bool = False) -> Finding:
        method = f"mean absolute error over {len(shapes)} held-out shapes; {SINGLE_METHOD}"
        outcome = shape_error(shapes, "predicted_us", "time_us")
        reason = failure_reason(samples_of_type(dtype))
        return inferred(gemm_model.error_name(dtype), outcome, reason, title=title, method=method, headline=headline)

    findings = [error("", "Error of the predicted GEMM time", held_out, headline=True)]
    for dtype in types:
        title = f"Error of the predicted {FORMATS[dtype].title} GEMM time"
        findings.append(error(dtype, title, select(held_out, {"type": dtype})))
    titles = {
        gemm_model.finding_name(cost, dtype): (dtype, f"GEMM model: {title.format(FORMATS[dtype].title)}")
        for cost, title in COST_TITLES.items()
        for dtype in types
    }
    return [
        *findings,
        *(cost_finding(samples_of_type(dtype), name, title=title) for name, (dtype, title) in titles.items()),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    shapes = median_by_shape(samples)
    shapes = shapes.assign(title=shapes["type"].map(lambda dtype: FORMATS[dtype].title))
    if "predicted_us" not in shapes or "held_out" not in set(shapes["use"]):
        plots.candidates(ax, samples, samples["type"], "rate_tflops")
        return
    plots.errors(ax, select(shapes, {"use": "held_out"}).dropna(), "time_us", "predicted_us", style="title")
    ax.set_xlabel("Measured time of held-out shapes (µs)")


PROBE = Probe(
    version=1,
    needs=[arch_at_least(80, "BF16")],
    axes=axes,
    quick_axes=lambda device: axes(device, SHAPES_PER_TYPE // 2),
    build=library,
    measure=measure,
    uses=MEASURED_RATES,
    derive=derive,
    analyze=analyze,
    draw=draw,
    ceilings={"rate_tflops": type_ceiling},
    sampling=SINGLE_GEMM_SAMPLING,
    timed_on_device=True,
    headline=True,
)
