"""Which load paths share one physical cache?

A few lines are loaded through one path. Other data is then streamed through a second path, and the first lines are
timed. If they are gone, the two paths compete for one cache. Two controls go with each row: with no stream the lines
must stay, and with a stream through their own path they must go.

Constant memory has only 64 KiB to stream, so L1 is made smaller than that by the largest carve-out.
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
    Trace,
    hit_flags,
    hit_share,
    loads,
    most_shared_bytes,
    places,
    sweep,
    tracer,
)

HELD_LINES = 8
TITLES = {"nothing": "Nothing", "l1": "L1", "readonly": "Read-only", "texture": "Texture", "constant": "Constant"}


def axes(device: Device) -> Axes:
    return {"held": list(PATHS), "streamed": ["nothing", *PATHS]}


def build(point: Point) -> Cuda:
    return tracer(PATHS[point.held])


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    held = sweep(PATHS[point.held], 0, HELD_LINES, 128)
    turns = [sweep(PATHS[point.streamed], KiB, (CONSTANT_BYTES - KiB) // 32, 32)] * 3 if point.streamed in PATHS else []
    trace = Trace(gpu, code, PATHS[point.held], CONSTANT_BYTES)
    while True:
        yield trace.run([held, *turns, *loads(places(held))], shared_bytes=most_shared_bytes(gpu.device)).sample()


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def evicted(held: str, streamed: str) -> Interval | None:
        own, idle, tried = (hit_share(samples, held=held, streamed=path) for path in (held, "nothing", streamed))
        if not (own and idle and tried) or own.value > 25 or idle.value < 75:
            return None
        return Interval(100 - tried.value, 100 - tried.high, 100 - tried.low)

    return [
        inferred(
            f"latency.{held}_evicted_by_{streamed}_percent",
            evicted(held, streamed),
            "a control failed: the lines must stay with no stream, and go with one through their own path",
            title=f"{TITLES[held]} lines evicted through {TITLES[streamed]}",
            method="near 100 % where the two paths share a cache",
            where={"held": held, "streamed": [held, "nothing", streamed]},
        )
        for held, streamed in (("readonly", "l1"), ("texture", "l1"), ("constant", "l1"), ("l1", "constant"))
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    rows, columns = (samples[axis].map(TITLES).rename(f"{axis.capitalize()} through") for axis in ("held", "streamed"))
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
