"""After how many passes is it faster to move the data than to read it over the host link?

The GPU reads an array that starts on the host, once or many times. Zero-copy (mapped) memory crosses the link on every
pass. The other strategies cross it once, but with more overhead. The break-even point is the first measured pass count
from which a strategy's median time stays below that of zero-copy memory. Its interval allows for the uncertainty of the
times, and for the pass counts that were not measured. The cost model's prediction is shown next to it, and was not
fitted to these samples.
"""

from collections.abc import Iterator, Mapping

from pandas import DataFrame

from microbench import (
    Axes,
    Device,
    Finding,
    Gpu,
    Interval,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    format_bytes,
    inferred,
    median_interval,
    plots,
    switch,
)
from microbench.families.unified.workload import STRATEGY_TITLES, Workload

from ._phases import PhaseRunner, build
from ._predicted import CALIBRATION, failure_reason, with_predictions
from ._words import SLOW_SAMPLING

SIZE_BYTES = 16 * MiB
ZERO_COPY = "host_mapped"
MOVING = ["pinned_copy", "managed_prefetch", "managed"]


def axes(device: Device) -> Axes:
    return {"passes": [1, 2, 3, 4, 6, 8, 10, 16], "strategy": [ZERO_COPY, *MOVING]}


def quick_axes(device: Device) -> Axes:
    return {"passes": [1, 4, 16], "strategy": [ZERO_COPY, *MOVING]}


def workload(passes: int) -> Workload:
    return Workload(SIZE_BYTES, passes=passes, writes=False)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    runner = PhaseRunner(gpu, code, workload(point.passes), point.strategy)
    while True:
        yield {"time_us": runner.run().total}


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    return with_predictions(samples, device, used, lambda row: workload(row["passes"]))


def break_even(samples: DataFrame, metric: str, strategy: str) -> Interval | None:
    if metric not in samples:
        return None
    times = {key: median_interval(values) for key, values in samples.groupby(["strategy", "passes"])[metric]}
    counts = [passes for name, passes in times if name == strategy and (ZERO_COPY, passes) in times]
    moving = {passes: times[strategy, passes] for passes in counts}
    zero_copy = {passes: times[ZERO_COPY, passes] for passes in counts}
    crossing = switch([0, *counts], [False, *(moving[passes].value < zero_copy[passes].value for passes in counts)])
    clearly_slower = [passes for passes in counts if moving[passes].low >= zero_copy[passes].high]
    clearly_faster = [passes for passes in counts if moving[passes].high < zero_copy[passes].low]
    if not crossing or not clearly_faster:
        return None
    return Interval(crossing.value, max(clearly_slower, default=0) + 1, min(clearly_faster))


def strategy_findings(samples: DataFrame, strategy: str) -> list[Finding]:
    reason = "it does not become and stay faster than zero-copy memory within the measured pass counts"
    where = {"strategy": [ZERO_COPY, strategy]}
    title = f"{STRATEGY_TITLES[strategy]}: passes to beat zero-copy memory"
    method = f"reads of {format_bytes(SIZE_BYTES)}"
    measured = inferred(
        f"unified.{strategy}_break_even_count",
        break_even(samples, "time_us", strategy),
        reason,
        where=where,
        title=title,
        method=method,
    )
    predicted = inferred(
        f"unified.{strategy}_predicted_break_even_count",
        break_even(samples, "predicted_us", strategy),
        failure_reason(samples) if "no_model_reason" in samples else reason,
        where=where,
        title=f"{title}, predicted",
        method=f"{method}, according to the cost model",
    )
    return [measured, predicted]


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [finding for strategy in MOVING for finding in strategy_findings(samples, strategy)]


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(strategy=samples["strategy"].map(STRATEGY_TITLES))
    times = {"time_us": "Measured", "predicted_us": "Predicted"}
    with plots.panels(ax, 2, share_y=True, row_inches=3.2) as panels:
        for panel, (metric, title) in zip(panels, times.items(), strict=True):
            if metric in shown:
                plots.curve(panel, shown.dropna(subset=metric), "passes", metric, style="strategy", log=True)
            panel.set_title(title, fontsize=9.5)


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    uses=CALIBRATION,
    derive=derive,
    analyze=analyze,
    draw=draw,
    sampling=SLOW_SAMPLING,
)
