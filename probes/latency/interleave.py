"""In how large pieces are addresses dealt out between L2's partitions?

One SM times a chain of atomics on consecutive addresses. Each is near or far. The granularity is the largest aligned
block within which that never changes.

Addresses are virtual, and stay within one 2 MiB page, where they are physically consecutive too.
"""

from collections.abc import Iterator

import numpy as np
from pandas import DataFrame, Series

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    KiB,
    MiB,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    inferred,
    medians,
    plots,
    upper_mode,
)

from ._l2_distance import SECTOR_BYTES, distances, visitor

ADDRESSES = 1024


def axes(device: Device) -> Axes:
    return {"step_bytes": [64, 512]}


def build(point: Point) -> Cuda:
    return visitor()


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    if point.step_bytes % SECTOR_BYTES or point.step_bytes * ADDRESSES > 2 * MiB:
        raise MicrobenchError("step_bytes must be a multiple of 32, up to 2KiB.")
    return distances(gpu, code, [0], point.step_bytes * np.arange(ADDRESSES))


def block_of(latencies: Series) -> int | None:
    """The largest power of two that divides every offset at which the side changes, if that is well sampled."""
    far = upper_mode(latencies)
    if far is None:
        return None
    offsets = latencies.index.to_numpy(int)
    changes = offsets[1:][np.diff(far)]
    block = int(np.gcd.reduce(changes))
    return block & -block if len(changes) >= 8 and block > offsets[1] - offsets[0] else None


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    steps = samples["step_bytes"].unique()
    blocks = {block_of(medians(samples, "latency_cycles", "offset_bytes", step_bytes=step)) for step in steps} - {None}
    return [
        inferred(
            "latency.l2_interleave_bytes",
            blocks.pop() if len(blocks) == 1 else None,
            "addresses do not change between near and far in aligned blocks of one size",
            title="Interleave between L2's partitions",
            method="the largest aligned block that is always near or always far",
        )
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    finest = samples[samples["step_bytes"] == samples["step_bytes"].min()]
    colours = plots.gpu_colours(finest)
    with plots.panels(ax, 1, len(colours), row_inches=2) as made:
        for panel, (gpu, colour) in zip(made, colours.items(), strict=True):
            latencies = medians(finest, "latency_cycles", "offset_bytes", gpu=gpu)
            panel.step(latencies.index / KiB, latencies, where="post", color=colour, linewidth=1.1)
            panel.set(xlabel="Offset (KiB)", ylabel=f"{gpu.upper()} latency (cycles)")
            panel.set_xticks(np.linspace(0, ADDRESSES * finest["step_bytes"].min() / KiB, 17))


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(min_samples=3, max_samples=3, warmup_limit_s=0),
    timed_on_device=True,
)
