"""Which load paths share one physical cache?

A few cache lines are loaded through one path. Other data is then streamed through a second path, and the first lines
are timed. If they have been evicted, the two paths compete for one cache. Each result has two controls: with no
streaming the lines must stay resident, and streaming through the same path must evict them.

Only 64 KiB of constant memory can be streamed, so the largest shared-memory carveout is used to make L1 smaller than
that.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    Interval,
    KiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    inferred,
    plots,
)

from ._trace import (
    CONSTANT_BYTES,
    PATHS,
    SAMPLING,
    TraceRunner,
    hit_flags,
    hit_percent,
    max_shared_bytes,
    sweep,
    sweep_offsets,
    timed_loads,
    trace_code,
)

LINES = 8
TITLES = {"nothing": "Nothing", "l1": "L1", "readonly": "Read-only", "texture": "Texture", "constant": "Constant"}


def axes(device: Device) -> Axes:
    return {"held": list(PATHS), "streamed": ["nothing", *PATHS]}


def build(point: Point) -> Cuda:
    return trace_code(PATHS[point.held])


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    lines = sweep(PATHS[point.held], 0, LINES, 128)
    passes = (
        [sweep(PATHS[point.streamed], KiB, (CONSTANT_BYTES - KiB) // 32, 32)] * 3 if point.streamed in PATHS else []
    )
    script = [lines, *passes, *timed_loads(sweep_offsets(lines))]
    trace = TraceRunner(gpu, code, PATHS[point.held], CONSTANT_BYTES)
    while True:
        yield trace.run(script, shared_bytes=max_shared_bytes(gpu.device)).sample()


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def evicted_percent(held: str, streamed: str) -> Interval | None:
        same_path = hit_percent(samples, held=held, streamed=held)
        no_streaming = hit_percent(samples, held=held, streamed="nothing")
        hits = hit_percent(samples, held=held, streamed=streamed)
        if not (same_path and no_streaming and hits) or same_path.value > 25 or no_streaming.value < 75:
            return None
        return Interval(100 - hits.value, 100 - hits.high, 100 - hits.low)

    return [
        inferred(
            f"latency.{held}_evicted_by_{streamed}_percent",
            evicted_percent(held, streamed),
            "a control failed: the lines must stay with no streaming, and be evicted by streaming through their path",
            title=f"{TITLES[held]} lines evicted through {TITLES[streamed]}",
            method="near 100 % if the two paths share a cache",
            where={"held": held, "streamed": [held, "nothing", streamed]},
        )
        for held, streamed in (("readonly", "l1"), ("texture", "l1"), ("constant", "l1"), ("l1", "constant"))
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = samples["held"].map(TITLES).rename("Lines loaded through")
    columns = samples["streamed"].map(TITLES).rename("Data streamed through")
    plots.shares(ax, samples, rows, columns, ~hit_flags(samples), "% of lines evicted")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=SAMPLING,
    timed_on_device=True,
)
