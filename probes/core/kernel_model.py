"""How well does `explain` predict the time of whole kernels that never shaped its model?

Everyday kernels of twenty kinds were written without sight of the simulator. Each is launched back to back in a CUDA
graph, for a few milliseconds. Before any is timed, `explain` predicts it from the same cubin and arguments, and from
the findings in this results folder. The samples hold those predictions, so the analysis only compares. What the
emulated blocks store must equal what the GPU stores.

The roofline has the same counts and this GPU's measured roofs. Some launches come in pairs, of which the second mends
one fault of the first. There, the speed-up that `what_if` predicts from the first alone is compared with the measured
one.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    Interval,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    arch_exactly,
    inferred,
    mean_error,
    plots,
    whole,
)

from ._predictions import BY_NAME, LIMITERS, check_stored, explain_small_kernel, outcome_of, predict_all

GRAPH_US, MAX_LAUNCHES = 3000, 256
CACHED_INSTRUCTIONS = 8192  # so that no launch depends on the last instruction cache
CLOSE_PERCENT = 20
FEWEST_LAUNCHES = 10
# Why a prediction is too low (-1) or too high (1), judged from Nsight Compute's counters on both cards.
LARGE_PERCENT = 15
_AT_L2_EDGE = "Its data partly fit L2, which keeps less of them between launches than it does of the probe's."
LIKELY_CAUSES = {
    **{
        (name, -1): _AT_L2_EDGE
        for name in ("transpose_padded", "scan_padded", "thomas_interleaved", "thomas_contiguous")
    },
    ("wgmma_64x64", -1): "Its small tiles wait for L2, whose latency under load is not measured.",
    ("wave_step", -1): "It waits for DRAM, whose latency is measured under reads alone, and not among writes.",
    ("kmeans_feature_major", -1): "The card has dispatch stalls that the simulator lacks, and L1 misses more often.",
    ("ell_row_major", 1): "Its rows just overflow L1, so the time depends on a replacement policy that is not known.",
    ("deposit_charge", -1): "Its sectors are counted exactly, but L2 takes scattered atomics slower than ordered ones.",
    (
        "jacobi_by_columns",
        -1,
    ): "Its sectors are counted exactly, but L2 takes lone words slower when they are far apart.",
}


def axes(device: Device) -> Axes:
    return {"launch": list(BY_NAME)}


def build(point: Point) -> Cuda:
    launch = BY_NAME[point.launch]
    return Cuda(launch.source).expect(**{launch.kernel: whole(others=CACHED_INSTRUCTIONS, local_memory=True)})


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    launch = BY_NAME[point.launch]
    predicted = outcome_of(gpu, launch)
    arguments = [gpu.upload(value) if isinstance(value, np.ndarray) else value for value in launch.build_arguments()]
    run = code.bind(launch.kernel, launch.grid, launch.block, *arguments, shared_bytes=launch.shared_bytes)
    seconds = gpu.timer(run, warm=False)
    run()
    check_stored(predicted.stored, arguments)
    timer = gpu.graph_timer(run, int(np.clip(GRAPH_US / (1e6 * seconds()), 2, MAX_LAUNCHES)))
    while True:
        yield {"measured_us": 1e6 * timer(), **predicted.metrics}


def by_launch(samples: DataFrame) -> DataFrame:
    """Return a row for each launch of each GPU, with its median time and its predictions."""
    columns = ["measured_us", "predicted_us", "roofline_us", "what_if_us", "limiter", "model_hash"]
    launches = samples.reindex(columns=["gpu", "launch", *columns]).groupby(["gpu", "launch"], sort=False).median()
    return launches.assign(error_percent=100 * (launches["predicted_us"] / launches["measured_us"] - 1)).reset_index()


def pairs_in(launches: DataFrame) -> DataFrame:
    """Return a row for each mended launch, with its measured speed-up and the one predicted from the naive launch."""
    launches = launches.astype({"gpu": str, "launch": str})
    naive = launches["launch"].map({name: launch.mends for name, launch in BY_NAME.items()})
    mended = launches.assign(naive=naive.astype(str))
    both = mended.merge(launches, left_on=["gpu", "naive"], right_on=["gpu", "launch"], suffixes=("", "_naive"))
    measured, predicted = (
        both["measured_us_naive"] / both["measured_us"],
        both["predicted_us_naive"] / both["what_if_us_naive"],
    )
    return both[["gpu", "launch"]].assign(measured_speedup=measured, predicted_speedup=predicted)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    launches = by_launch(samples)
    pairs, errors = pairs_in(launches), launches["error_percent"].abs()
    models = " and ".join(f"{int(number):08x}" for number in launches["model_hash"].unique())

    def finding(name: str, outcome: Interval | float | None, title: str, method: str) -> Finding:
        known = outcome if len(launches) >= FEWEST_LAUNCHES else None
        return inferred(f"core.{name}", known, "too few launches were measured", title=title, method=method)

    def error(name: str, column: str, title: str) -> Finding:
        method = f"the mean absolute error of model {models} over {len(launches)} launches, with a bootstrap interval"
        outcome = mean_error(launches[column], launches["measured_us"])
        return finding(f"{name}_mape_percent", outcome, f"Error of {title}", method)

    speedup_errors = 100 * (pairs["predicted_speedup"] / pairs["measured_speedup"] - 1).abs()
    of_pairs = f"over {len(pairs)} pairs of a naive and a mended kernel"
    return [
        error("kernel_model", "predicted_us", "a whole kernel's predicted time"),
        finding(
            "kernel_model_p90_percent",
            errors.quantile(0.9),
            "Error that nine predictions in ten are within",
            "the 90th percentile",
        ),
        finding("kernel_model_worst_percent", errors.max(), "Largest error of a predicted time", "over all launches"),
        finding(
            "kernel_model_close_percent",
            100 * (errors <= CLOSE_PERCENT).mean(),
            f"Predicted times that are within {CLOSE_PERCENT} %",
            "as a share of all launches",
        ),
        finding("kernel_model_launches_count", len(launches), "Launches that the simulator is tested on", ""),
        error("kernel_roofline", "roofline_us", "a roofline on whole kernels"),
        finding(
            "what_if_mape_percent",
            mean_error(pairs["predicted_speedup"], pairs["measured_speedup"]),
            "Error of a predicted speed-up",
            f"the mean absolute error {of_pairs}",
        ),
        finding(
            "what_if_worst_percent",
            speedup_errors.max() if len(pairs) else None,
            "Largest error of a predicted speed-up",
            of_pairs,
        ),
    ]


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    launches = by_launch(samples)
    launches = launches.merge(pairs_in(launches), how="left").sort_values("error_percent", key=abs, ascending=False)
    signs = np.sign(launches["error_percent"]) * (launches["error_percent"].abs() > LARGE_PERCENT)
    causes = zip(launches["launch"], signs, strict=True)
    columns = {
        "Launch": launches["launch"],
        "Kind": [BY_NAME[name].kind if name in BY_NAME else "" for name in launches["launch"]],
        "Measured, µs": launches["measured_us"],
        "Predicted, µs": launches["predicted_us"],
        "Error, %": launches["error_percent"],
        "Predicted limiter": [LIMITERS[int(index)] for index in launches["limiter"]],
        "Speed-up": launches["measured_speedup"],
        "Predicted speed-up": launches["predicted_speedup"],
        "Likely cause of a large error": [LIKELY_CAUSES.get(key, "Not known." if key[1] else "") for key in causes],
    }
    return DataFrame(columns).reset_index(drop=True)


def draw(samples: DataFrame, ax: Plot) -> None:
    launches = by_launch(samples)
    with plots.panels(ax, 2, share_y=True, row_inches=3.2) as panels:
        for panel, column, title in zip(
            panels, ("roofline_us", "predicted_us"), ("A roofline", "The simulator"), strict=True
        ):
            shown = launches.assign(predicted_us=launches[column])
            plots.parity(panel, shown[shown["predicted_us"] > 0], "measured_us", "predicted_us")
            panel.set_title(title)
        limits = 0.1 * launches["measured_us"].min(), 1.5 * launches["measured_us"].max()
        for panel in panels:
            panel.set(xlim=limits, ylim=limits)


PROBE = Probe(
    version=1,
    needs=[arch_exactly(90, "the emulator")],
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    tabulate=tabulate,
    sampling=Sampling(tolerance=0.01, min_samples=6, max_samples=8, warmup_limit_s=0.01),
    deadline_s=1200,
    set_up=explain_small_kernel,
    precompute=predict_all,
)
