"""How much power does a repeated BF16 GEMM draw, and can that be predicted?

A dozen shapes, from too small to fill the card to limited by DRAM or by power, each repeat from a CUDA graph for 1.3 s.
Rate and power are read from the last second, as for the sustained loads.

The model adds to an idle power an energy for each operation, for each byte of the matrices, and for each byte again if
they do not fit in L2. It spreads that over the time that the time model predicts, and stops at the power limit. Each
shape is predicted by a fit to the other eleven, so nothing measured on a shape enters its own prediction. A shape at
the limit is easy to predict, so the error of those under it is given too.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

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
    ceilings,
    inferred,
    median_interval,
    plots,
    select,
)
from microbench.families.tensor import gemm_model

from ._fitted import MEASURED_RATES, as_columns, cost_finding, doubt_of, shape_error
from ._gemm import gemm_load, library
from ._power import IN_WINDOW, NO_ENERGY, TO_THE_END, WINDOW, sustained_samples, window_mean, window_watts

# The hungriest come last, so that the others inherit no throttling.
SHAPES = [
    *((size, size, size) for size in (256, 512, 640, 768)),
    (16, 2048, 2048),
    (128, 2048, 2048),
    (1024, 1024, 128),
    (256, 256, 8192),
    (16, 1024, 65536),
    (16, 8192, 8192),
    *((size, size, size) for size in (1024, 4096)),
]
AT_LIMIT = 0.95
COST_TITLES = {
    gemm_model.GAP: "gap between launches",
    "idle_watts": "power with no work",
    "operation_pj": "energy an operation",
    "byte_pj": "energy a byte of the matrices",
    "dram_byte_pj": "further energy a byte from DRAM",
}


def axes(device: Device) -> Axes:
    return [{"m": [m], "n": [n], "k": [k]} for m, n, k in SHAPES]


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    return sustained_samples(gpu, gemm_load(gpu, "bf16", point.m, point.n, point.k), rest_s=0, window_s=1)


def shapes_of(samples: DataFrame) -> DataFrame:
    """One row for each point that has a rate and a power."""
    figures = ((rows.iloc[0], window_mean(rows), window_watts(rows)) for _, rows in samples.groupby(["gpu", "point"]))
    return DataFrame(
        {**first, "rate_tflops": rate.value, "power_watts": watts.value}
        for first, rate, watts in figures
        if rate and watts
    )


def fitted(unfitted: gemm_model.GemmPower, work: NDArray[np.float64], shapes: DataFrame) -> dict[str, Interval]:
    between = (work[0] / shapes["rate_tflops"] / 1e6 - work[3]).clip(lower=0)
    gap_us = median_interval(between[work[3] <= np.median(work[3])])  # it shows best beside short GEMMs

    def predict(values: NDArray[np.float64]) -> NDArray[np.float64]:
        costs: Any = dict(zip(gemm_model.POWER_COSTS, values, strict=True))
        return replace(unfitted, gap_us=gap_us.value, **costs).watts_of(work)

    found = gemm_model.fit(list(gemm_model.POWER_COSTS.values()), predict, shapes["power_watts"].to_numpy())
    return {gemm_model.GAP: gap_us, **dict(zip(gemm_model.POWER_COSTS, found, strict=True))}


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    shapes, predicted = shapes_of(samples), {}
    if len(shapes) < 6:
        return samples.assign(doubt=f"too few shapes have a power. {NO_ENERGY}, or the sweep is short")
    try:
        unfitted = gemm_model.GemmPower.unfitted(used, device)
        work = unfitted.work(shapes["m"], shapes["n"], shapes["k"])
        for place, point in enumerate(shapes["point"]):
            others = (shapes["point"] != point).to_numpy()
            costs: Any = {name: cost.value for name, cost in fitted(unfitted, work[:, others], shapes[others]).items()}
            predicted[point] = replace(unfitted, **costs).watts_of(work[:, place])
    except MicrobenchError as error:
        return samples.assign(doubt=str(error))
    named = {gemm_model.finding_name(name): cost for name, cost in fitted(unfitted, work, shapes).items()}
    return samples.assign(predicted_watts=samples["point"].map(predicted), **as_columns(named))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    shapes = shapes_of(samples)
    under = shapes[shapes["power_watts"] < AT_LIMIT * (device.power_limit_w or np.inf)] if len(shapes) else shapes
    errors = [
        inferred(
            f"tensor.gemm_power_{name}_percent",
            shape_error(own, "predicted_watts", "power_watts"),
            doubt_of(samples),
            only=IN_WINDOW,
            title=f"Error of the predicted GEMM power{title}",
            method=f"mean absolute error over {len(own)} shapes, each left out of its own fit",
        )
        for name, title, own in (("mape", "", shapes), ("under_limit_mape", ", under the limit", under))
    ]
    powers = [
        inferred(
            "tensor.gemm_bf16_m{m}n{n}k{k}_watts".format(**where),
            window_watts(select(samples, where)),
            NO_ENERGY,
            where=where,
            only=IN_WINDOW,
            title=f"BF16 GEMM of {label(where)}, board power",
            method=f"N(0,1) operands; {WINDOW}, for 1 s",
        )
        for where in (dict(zip("mnk", shape, strict=True)) for shape in SHAPES)
    ]
    costs = (
        cost_finding(samples, gemm_model.finding_name(cost), title=f"Power model: {title}", only=IN_WINDOW)
        for cost, title in COST_TITLES.items()
    )
    return [*errors, *powers, *costs]


def label(shape: Mapping[str, Any]) -> str:
    return " x ".join(str(shape[side]) for side in "mnk")


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    return DataFrame(
        {
            "M x N x K": label(shape),
            "TFLOP/s": shape["rate_tflops"],
            "Board, W": shape["power_watts"],
            "Predicted, W": shape.get("predicted_watts"),
            "pJ an operation": shape["power_watts"] / shape["rate_tflops"],
        }
        for _, shape in shapes_of(samples).iterrows()
    )


def draw(samples: DataFrame, ax: Plot) -> None:
    shapes = shapes_of(samples)
    if "predicted_watts" in shapes:
        plots.errors(ax, shapes, "power_watts", "predicted_watts", linear_x=True)
        ax.set_xlabel("Measured power of each shape, which was left out of its own fit (W)")
    else:
        plots.bars(ax, samples, samples.apply(label, axis=1), "rate_tflops")


PROBE = Probe(
    version=1,
    needs=[arch_at_least(80, "BF16")],
    axes=axes,
    quick_axes=lambda device: {side: [4096] for side in "mnk"},
    build=library,
    measure=measure,
    uses={**MEASURED_RATES, "tensor.gemm_model": ["tensor.fitted_*"]},
    derive=derive,
    analyze=analyze,
    draw=draw,
    tabulate=tabulate,
    ceilings={"rate_tflops": ceilings.tensor_16bit_tflops},
    sampling=TO_THE_END,
)
