"""How much does microbench's event timer add to a kernel's time, and does host time leak into it?

A kernel spins for a set number of cycles and times itself. The event timer's excess over that time is the timer's
floor, which every event-timed value in this report includes. The host then sleeps between recording the first event
and launching the kernel. If host time leaked in, the excess would grow by the length of the sleep.

The floor is mostly the start and the end of one launch, so it is not subtracted from other values.
"""

import time
from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    check,
    plots,
    typical,
    whole,
)

HOLD_CYCLES = 100_000
SLEEP_US = 1000


def axes(device: Device) -> Axes:
    return {"host_sleep_us": [0, SLEEP_US]}


def build(point: Point) -> Cuda:
    return Cuda().expect(hold=whole(LDG=0, others=40))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    span = gpu.spans(1)
    launch = code.bind("hold", 1, 1, span, HOLD_CYCLES)

    def sleep_then_launch() -> None:
        time.sleep(point.host_sleep_us / 1e6)
        launch()

    timer = gpu.timer(sleep_then_launch)
    while True:
        seconds = timer()
        spans = gpu.read_spans(span)
        check(spans.cycles[0] >= HOLD_CYCLES, "the kernel stopped early")
        yield {"excess_us": seconds * 1e6 - spans.ns[0] / 1000}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    cases = [
        ("timer_floor", 0, "Event timer's floor"),
        ("timer_floor_slow_host", SLEEP_US, "Event timer's floor, with the host 1 ms late"),
    ]
    method = "event time minus the kernel's own time"
    return [
        typical(f"launch.{name}_us", samples, "excess_us", where={"host_sleep_us": sleep}, title=title, method=method)
        for name, sleep, title in cases
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.bars(ax, samples, samples["host_sleep_us"].map("Host sleeps {} µs".format), "excess_us")
    ax.set_xlabel("Event time minus the kernel's own time (µs)")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(tolerance=0.02, min_samples=30, interleave=True),
)
