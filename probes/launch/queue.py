"""How many launches can wait in a stream before the next call blocks?

A kernel holds the stream for 20 ms, while the native loop launches as fast as it can. The calls return at once until
the queue is full. The next then returns only when the holding kernel ends. The depth is the number of launches before
that call. A slow call counts only if it ends with the hold, in most samples and at about the same place.

The holding kernel is not counted, and the depth may depend on the size of the arguments. A host too slow to fill the
queue in time gives no figure.
"""

from collections.abc import Iterator

import numpy as np
from pandas import DataFrame

from microbench import (
    MIN_SAMPLES,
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
    Sampling,
    format_bytes,
    inferred,
    median_interval,
    native,
    plots,
    select,
)

from ._tally import Tally, cargo, carrier

SIZES = {"queue_depth": 16, "queue_depth_4kib": 4 * KiB, "queue_depth_16kib": 16 * KiB}
HOLD_MS, LAUNCHES, KEPT_EVERY = 20, 2560, 64


def axes(device: Device) -> Axes:
    return {"argument_bytes": list(SIZES.values())}


def build(point: Point) -> Cuda:
    return carrier(point.argument_bytes)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    struct, each = cargo(gpu, point.argument_bytes)
    tally = Tally(gpu, LAUNCHES, each)
    flood = native.script([code.native("carry").call(1, 1, tally.total, struct)] * LAUNCHES)
    flood()
    tally.verify()
    while True:
        gpu.hold(HOLD_MS / 1000)
        stamps = flood()
        tally.verify()
        since_ms, slowest = (stamps - stamps[0]) / 1e6, int(np.diff(stamps).argmax())
        yield {
            "before_slowest_count": slowest,
            "slowest_from_ms": since_ms[slowest],
            "slowest_until_ms": since_ms[slowest + 1],
            "launch_count": np.arange(0, LAUNCHES + 1, KEPT_EVERY),
            "since_ms": since_ms[::KEPT_EVERY],
        }


def depth(samples: DataFrame) -> Interval | None:
    if (tries := samples.drop_duplicates("sample")).empty:
        return None
    with_the_hold = tries["slowest_until_ms"].between(0.95 * HOLD_MS, 1.1 * HOLD_MS)
    blocked = tries["before_slowest_count"][with_the_hold & (tries["slowest_from_ms"] < 0.9 * HOLD_MS)]
    if len(blocked) < max(MIN_SAMPLES, 0.7 * len(tries)):
        return None
    found = median_interval(blocked)
    return found if found.relative_half_width < 0.2 else None


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        inferred(
            f"launch.{name}_count",
            depth(select(samples, {"argument_bytes": size})),
            f"no one call of {LAUNCHES} blocked until the hold ended, or the samples were too few",
            where={"argument_bytes": size},
            title=f"Launches that a stream queues, with {format_bytes(size)} of arguments",
            method="calls that returned before the one that blocked",
            headline=name == "queue_depth",
        )
        for name, size in SIZES.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "launch_count", "since_ms", style="argument_bytes", linear_x=True)
    ax.set(xlabel="Calls that have returned", ylabel="Time since the first (ms)")


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=lambda device: {"argument_bytes": [SIZES["queue_depth"]]},
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(min_samples=9, max_samples=9, warmup_limit_s=0),
    headline=True,
)
