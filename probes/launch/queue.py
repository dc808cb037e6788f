"""How many launches can wait in a stream before the next call blocks?

A kernel occupies the stream for 20 ms, while the native loop launches as fast as it can. The calls return immediately
until the queue is full. The next call returns only when the first kernel ends. The queue depth is the number of
launches before that call. A slow call counts only if it ends when that kernel does, in most samples, and at about the
same position.

The kernel that occupies the stream is not counted, and the depth may depend on the size of the arguments. A host that
is too slow to fill the queue in time gives no value.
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

from ._total import LaunchTotal, random_struct, struct_kernel

SIZES = {"queue_depth": 16, "queue_depth_4kib": 4 * KiB, "queue_depth_16kib": 16 * KiB}
HOLD_MS, LAUNCHES, STORED_EVERY = 20, 2560, 64


def axes(device: Device) -> Axes:
    return {"argument_bytes": list(SIZES.values())}


def build(point: Point) -> Cuda:
    return struct_kernel(point.argument_bytes)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    struct, increment = random_struct(gpu, point.argument_bytes)
    total = LaunchTotal(gpu, LAUNCHES, increment)
    flood = native.script([code.native("carry").call(1, 1, total.array, struct)] * LAUNCHES)
    flood()
    total.verify()
    while True:
        gpu.hold(HOLD_MS / 1000)
        timestamps = flood()
        total.verify()
        since_ms = (timestamps - timestamps[0]) / 1e6
        slowest = int(np.diff(timestamps).argmax())
        yield {
            "before_slowest_count": slowest,
            "slowest_from_ms": since_ms[slowest],
            "slowest_until_ms": since_ms[slowest + 1],
            "launch_count": np.arange(0, LAUNCHES + 1, STORED_EVERY),
            "since_ms": since_ms[::STORED_EVERY],
        }


def depth(samples: DataFrame) -> Interval | None:
    """Return the queue depth, or None unless most samples blocked at about the same launch."""
    floods = samples.drop_duplicates("sample")
    if floods.empty:
        return None
    began_during_hold = floods["slowest_from_ms"] < 0.9 * HOLD_MS
    ended_with_hold = floods["slowest_until_ms"].between(0.95 * HOLD_MS, 1.1 * HOLD_MS)
    depths = floods["before_slowest_count"][began_during_hold & ended_with_hold]
    if len(depths) < max(MIN_SAMPLES, 0.7 * len(floods)):
        return None
    interval = median_interval(depths)
    return interval if interval.relative_half_width < 0.2 else None


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        inferred(
            f"launch.{name}_count",
            depth(select(samples, {"argument_bytes": size})),
            f"none of the {LAUNCHES} calls consistently blocked until the stream was free, or the samples are too few",
            where={"argument_bytes": size},
            title=f"Launch queue depth, with {format_bytes(size)} of arguments",
            method="calls that returned before the one that blocked",
            headline=name == "queue_depth",
        )
        for name, size in SIZES.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "launch_count", "since_ms", style="argument_bytes", linear_x=True)
    ax.set(xlabel="Calls that have returned", ylabel="Time since the first call (ms)")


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
