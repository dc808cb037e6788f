"""How long does an SM stay empty between two blocks, and the GPU between two kernels of a graph?

Each warp waits for a fixed number of cycles. With so much shared memory that an SM holds one block, each further wave
adds that wait and the turnaround. With one wave, what a launch takes beyond the wait is its fixed cost, from the end of
the kernel before it. Blocks that do not wait, and fill the SMs, show how fast blocks and warps can be started.

The launches are back to back in a CUDA graph. A warp polls its clock, so it overshoots its wait by up to 30 cycles.
"""

from collections.abc import Iterator

import numpy as np
from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    Grid,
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

WAIT_CYCLES, MANY_WAVES = 4000, 17
LAST, EVERY = "last block", "every block"
WARPS = [1, 4, 8, 16, 32]


def axes(device: Device) -> Axes:
    alone: Grid = {"blocks": ["alone"], "warps": WARPS, "stores": [LAST, EVERY]}
    return [
        {**alone, "blocks_per_sm": [1, MANY_WAVES]},
        {"blocks": ["empty"], "warps": WARPS, "stores": [LAST], "blocks_per_sm": [64, 256]},
        {"blocks": ["empty"], "warps": [1, 8], "stores": [EVERY], "blocks_per_sm": [1]},
        {"blocks": ["together"], "warps": [4, 8], "stores": [EVERY], "blocks_per_sm": [1, 8, 8 * MANY_WAVES]},
    ]


def build(point: Point) -> Cuda:
    return Cuda(STORES=int(point.stores == EVERY)).expect(linger=whole(STG=1, others=40))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    blocks, wait = point.blocks_per_sm * gpu.device.sm_count, 0 if point.blocks == "empty" else WAIT_CYCLES
    shared_bytes = gpu.device.shared_bytes_per_sm * 5 // 8 if point.blocks == "alone" else 0
    words = gpu.empty((blocks, 32), np.uint32)
    launch = code.bind("linger", blocks, 32 * point.warps, wait, words, shared_bytes=shared_bytes)
    timer = gpu.graph_timer(launch, 256 if point.blocks_per_sm <= 8 else 32)
    first = 0 if point.stores == EVERY else blocks - 1
    while True:
        gpu.poison(words)
        seconds = timer()
        found = words[first:].get()[:, : point.warps]
        check((found == wait + np.arange(first, blocks)[:, None]).all(), "a warp did not store its word")
        yield {"period_us": 1e6 * seconds}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [typical("launch.blocks_us", samples, "period_us", title="L2")]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "warps", "period_us", style="blocks")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(tolerance=0.005, min_samples=6, max_samples=8, warmup_limit_s=0.01),
    timed_on_device=True,
)
