"""Do the grid size, shared memory or the number of streams change what a launch costs?

An almost empty kernel is launched in bursts, with one warp per block. One parameter changes at a time: the number of
blocks, the dynamic shared memory, or the number of streams that receive the launches round-robin. A burst is timed on
the host, and again on the device with all of it queued in advance.

With several streams, the device's time includes one fork and one join. Only the native loop, cuda-bindings and CuPy
are measured with more than 48 KiB of shared memory.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import (
    Axes,
    Code,
    Cuda,
    Device,
    Finding,
    Gpu,
    Grid,
    KiB,
    Module,
    Numba,
    Plot,
    Point,
    Probe,
    Sample,
    cuda,
    difference,
    native,
    select,
    whole,
)

from ._layers import BURST_SIZE, INTERLEAVED, LAYERS, burst_sampler, cost_findings, draw_sweeps
from ._total import LaunchTotal

BASELINE = {"block_count": 1, "shared_bytes": 0, "stream_count": 1}
SOME_BLOCKS, MANY_BLOCKS, SOME_STREAMS = 4096, 65536, 8


def report(total: NDArray[np.uint64]) -> None:
    shared_bytes = cuda.shared.array(0, np.uint8).size
    if cuda.blockIdx.x + 1 == cuda.gridDim.x and cuda.threadIdx.x == 0:
        cuda.atomic.add(total, 0, (shared_bytes << 32) + cuda.gridDim.x)


def axes(device: Device) -> Axes:
    baseline: Grid = {"layer": list(LAYERS), **{axis: [value] for axis, value in BASELINE.items()}}
    return [
        {**baseline, "block_count": [1, 16, 256, SOME_BLOCKS, MANY_BLOCKS]},
        {**baseline, "shared_bytes": [KiB, 8 * KiB, 48 * KiB]},
        {**baseline, "layer": ["native", "bindings", "cupy"], "shared_bytes": [device.shared_bytes_per_sm - KiB]},
        {**baseline, "stream_count": [2, 4, SOME_STREAMS, 16]},
    ]


def quick_axes(device: Device) -> Axes:
    baseline: Grid = {"layer": ["native"], **{axis: [value] for axis, value in BASELINE.items()}}
    return [
        {**baseline, "block_count": [1, SOME_BLOCKS, MANY_BLOCKS]},
        {**baseline, "shared_bytes": [KiB, device.shared_bytes_per_sm - KiB]},
        {**baseline, "stream_count": [SOME_STREAMS]},
    ]


def build(point: Point) -> Code:
    return (Numba(report) if point.layer == "numba" else Cuda()).expect(report=whole(LDG=0, others=48))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    launcher, main = code.through(point.layer, "report"), native.Stream.main()
    side_streams = [gpu.keep(("stream", index), native.Stream) for index in range(1, point.stream_count)]
    total = LaunchTotal(gpu, BURST_SIZE, (point.shared_bytes << 32) + point.block_count)
    launches = [
        launcher.call(point.block_count, 32, total.array, shared_bytes=point.shared_bytes, stream=stream)
        for stream in (main, *side_streams)
    ]
    round_robin = native.script([launches[index % len(launches)] for index in range(BURST_SIZE)])
    fork = native.script([step for side in side_streams for step in side.after(main)])
    join = native.script([step for side in side_streams for step in main.after(side)])

    def burst() -> NDArray[np.int64]:
        fork()
        timestamps = round_robin()
        join()
        return timestamps

    sample = burst_sampler(gpu, burst, total.verify)
    while True:
        yield sample()


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def costs(name: str, title: str, **change: int) -> dict[str, Finding]:
        return cost_findings(name, f"Native, {title}", samples, {"layer": "native", **BASELINE, **change})

    many = costs("many_blocks", f"{MANY_BLOCKS} blocks", block_count=MANY_BLOCKS)
    one_more_block = difference(
        "launch.per_block_ns",
        many["period"],
        costs("some_blocks", "some blocks", block_count=SOME_BLOCKS)["period"],
        per=(MANY_BLOCKS - SOME_BLOCKS) / 1000,
        title="Device time per additional empty block",
        method=f"from {SOME_BLOCKS} single-warp blocks to {MANY_BLOCKS}",
    )
    return [
        *costs("one_block", "one block").values(),
        *many.values(),
        one_more_block,
        *costs("most_shared", "all shared memory", shared_bytes=device.shared_bytes_per_sm - KiB).values(),
        *costs("eight_streams", f"{SOME_STREAMS} streams", stream_count=SOME_STREAMS).values(),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    sweeps = {
        axis: select(samples, {other: BASELINE[other] for other in BASELINE if other != axis}) for axis in BASELINE
    }
    draw_sweeps(
        ax, {axis: rows[rows[axis] > 0] for axis, rows in sweeps.items()}, ["Blocks", "Shared memory", "Streams"]
    )


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=INTERLEAVED,
)
