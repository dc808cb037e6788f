"""Does the shape of a tensor map's box matter?

The same pipeline as for bulk copies, two blocks an SM, reads a tensor of 1024 by 1024 words by some depth. Boxes differ
in size and, at 16 KiB, in shape. The first side is the one that is consecutive in memory.

The maps have no swizzle and no L2 promotion.
"""

import math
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
    best,
    ceilings,
    format_bytes,
    plots,
)

from ._tma_read import NEEDS, SAMPLING, SIDE, tma_array, tma_reader, tma_reads

SIZES = ["256x1x1", "256x4x1"]
SHAPES = ["256x16x1", "64x64x1", "32x128x1", "16x256x1", "16x16x16", "8x32x16", "4x4x256"]


def sides(box: str) -> list[int]:
    return [int(side) for side in box.split("x")]


def axes(device: Device) -> Axes:
    return {"box": [*SIZES, *SHAPES], "stages": [1, 3]}


def build(point: Point) -> Cuda:
    return tma_reader(sides(point.box))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    words, box = tma_array(gpu).array, sides(point.box)
    tensor_map = gpu.tensor_map(words, (SIDE, SIDE, words.size // SIDE**2), box)
    return tma_reads(gpu, code, 2 * gpu.device.sm_count, 4 * math.prod(box), point.stages, source=tensor_map)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        best(
            f"bandwidth.tma_{name}_gbps",
            samples,
            "bandwidth_gbps",
            where={"box": boxes},
            title=title,
            method="bytes read, into shared memory; best of the sweep",
        )
        for name, boxes, title in (
            ("box", [*SIZES, *SHAPES], "TMA through a tensor map"),
            ("narrow_box", SHAPES[-1], f"TMA in boxes of {SHAPES[-1]} words"),
        )
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    sizes = samples["box"].map(lambda box: format_bytes(4 * math.prod(sides(box))))
    plots.candidates(ax, samples, samples["box"].str.replace("x", " by ") + ", " + sizes, "bandwidth_gbps")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    needs=NEEDS,
    ceilings={"bandwidth_gbps": ceilings.dram_pin_rate},
    sampling=SAMPLING,
    timed_on_device=True,
)
