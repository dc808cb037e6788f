"""How long does a new process take to reach its first finished kernel?

Each point is a new process, alone on the card, which times three steps as it opens it: starting the driver, making the
context, and the first launch through CuPy with its wait. Imports and compiling are not counted. Without the driver's
persistence mode, the first step also wakes the card.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    FEWEST_SAMPLES,
    Axes,
    Device,
    Finding,
    Gpu,
    Library,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    inferred,
    median_interval,
    no_output,
    plots,
)

STAGES = {"driver": "Starting the driver", "context": "Making the context", "first_kernel": "The first kernel"}


def axes(device: Device) -> Axes:
    return {"process": list(range(FEWEST_SAMPLES))}


def build(point: Point) -> Library:
    return Library("the time is the driver's")


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    no_output("opening a card has no result")
    yield {f"{stage}_ms": 1000 * gpu.opening_s[stage] for stage in STAGES}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        inferred(
            f"launch.startup_{stage}_ms",
            median_interval(samples[f"{stage}_ms"]) if len(samples) >= FEWEST_SAMPLES else None,
            f"{len(samples)} processes are too few for an interval",
            title=f"{title}, in a new process",
            method="median over processes",
        )
        for stage, title in STAGES.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    stages = {f"{stage}_ms": title for stage, title in STAGES.items()}
    rows = samples.rename(columns=stages).melt("gpu", list(stages.values()), "stage", "time_ms")
    plots.bars(ax, rows, rows["stage"], "time_ms")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    process_axis="process",
    sampling=Sampling(warmup_limit_s=0),
)
