"""After how many passes does moving the data beat reading it over the link?

The GPU reads an array that starts on the host, once or many times. Host-mapped memory pays for the link on every
pass; the other strategies pay once, and more. The break-even is the first count of passes that was tried from which a
strategy stays faster than host-mapped memory, by the medians. Its interval allows for those of the times, and for the
counts in between. The cost model's answer stands beside it, and was not fitted to these samples.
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
from microbench.families.unified import placement_model as model

from ._predicted import CALIBRATION, doubt_of, with_predictions
from ._turns import Turns, build
from ._words import AFRESH

SIZE_BYTES = 16 * MiB
REMOTE, MOVING = "host_mapped", ["pinned_copy", "managed_prefetch", "managed"]


def axes(device: Device) -> Axes:
    return {"passes": [1, 2, 3, 4, 6, 8, 10, 16], "strategy": [REMOTE, *MOVING]}


def quick_axes(device: Device) -> Axes:
    return {"passes": [1, 4, 16], "strategy": [REMOTE, *MOVING]}


def workload(passes: int) -> model.Workload:
    return model.Workload(SIZE_BYTES, passes=passes, writes=False)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    turns = Turns(gpu, code, workload(point.passes), point.strategy)
    while True:
        yield {"time_us": turns.run().total}


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    return with_predictions(samples, device, used, lambda row: workload(row["passes"]))


def break_even(samples: DataFrame, metric: str, strategy: str) -> Interval | None:
    if metric not in samples:
        return None
    times = {key: median_interval(own) for key, own in samples.groupby(["strategy", "passes"])[metric]}
    counts = [passes for each, passes in times if each == strategy and (REMOTE, passes) in times]
    pairs = [(times[strategy, passes], times[REMOTE, passes]) for passes in counts]
    found = switch([0, *counts], [False, *(moving.value < remote.value for moving, remote in pairs)])
    slower = [0, *(n for n, (moving, remote) in zip(counts, pairs, strict=True) if moving.low >= remote.high)]
    faster = [n for n, (moving, remote) in zip(counts, pairs, strict=True) if moving.high < remote.low]
    return Interval(found.value, max(slower) + 1, min(faster)) if found and faster else None


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    never = "it does not become faster than host-mapped memory, and stay so, within the passes tried"
    return [
        inferred(
            f"unified.{strategy}_{'predicted_' * predicted}break_even_count",
            break_even(samples, "predicted_us" if predicted else "time_us", strategy),
            doubt_of(samples) if predicted and "doubt" in samples else never,
            where={"strategy": [REMOTE, strategy]},
            title=f"{model.STRATEGIES[strategy]}: passes to beat host-mapped memory{', predicted' * predicted}",
            method=f"reads of {format_bytes(SIZE_BYTES)}{', by the cost model' * predicted}",
        )
        for strategy in MOVING
        for predicted in (False, True)
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(strategy=samples["strategy"].map(model.STRATEGIES))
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
    sampling=AFRESH,
)
