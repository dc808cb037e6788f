"""How large are the instruction caches, and is code fetched ahead?

One warp loops over a stretch of one long kernel. Each 128-byte line of it holds seven additions and a branch to the
line before. With the branches not taken, it is straight-line code. With them taken, the same lines run from last to
first, and fetching ahead only brings what has just run. The time of a lap of one line is subtracted, which removes the
loop's own cost. Levels are the flat parts of the backward curve.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from pandas import DataFrame, Series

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
    edge,
    find_plateaus,
    inferred,
    medians,
    plots,
    timed,
)

from ._lines import ADDS_A_LINE, COUNTS, LINE_BYTES, LINES, entry_for, header, require_layout

LINES_A_WALK, FEWEST_LAPS = 4096, 4


def axes(device: Device, every: int = 1) -> Axes:
    return {"direction": ["backward", "forward"], "every": [every]}


def build(point: Point) -> Cuda:
    contract = timed(FADD=ADDS_A_LINE * LINES, BRA=LINES + 1, BRX=1, others=24)
    return Cuda().with_header("lines.h", header()).expect(walk=contract)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    require_layout(code.listings[0].sass)
    backward = point.direction == "backward"
    counts = np.array([1, *COUNTS[: 0 : -point.every][::-1]])
    laps = np.maximum(LINES_A_WALK // counts, FEWEST_LAPS)
    entries = [entry_for(count, backward=backward) for count in counts]
    plan = [gpu.upload(np.array(column, np.uint32)) for column in (entries, laps)]
    spans, totals = gpu.spans(len(counts)), gpu.empty((len(counts), ADDS_A_LINE), np.float32)
    expected = np.add.outer(counts * laps, np.arange(ADDS_A_LINE))
    while True:
        gpu.poison(totals)
        code.launch("walk", 1, 32, *plan, len(counts), int(backward), spans, totals)
        lap = gpu.read_spans(spans).cycles / laps
        check(np.array_equal(totals.get(), expected), "a walk ran the wrong number of lines")
        yield {"line_cycles": (lap[1:] - lap[0]) / (counts[1:] - 1), "footprint_bytes": LINE_BYTES * counts[1:]}


def curve(samples: DataFrame, direction: str) -> Series:
    return medians(samples, "line_cycles", "footprint_bytes", direction=direction)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    backward = curve(samples, "backward")
    steps = list(itertools.pairwise(find_plateaus(backward.index, backward)))
    first = edge(backward.index, backward, *steps[0]) if steps else None
    return [inferred("core.instruction_l0_bytes", first, "the curve has no step", title="L0 instruction cache")]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "footprint_bytes", "line_cycles", style="direction", log=True)


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=lambda device: axes(device, every=2),
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(tolerance=0.01, min_samples=6, max_samples=6, warmup_limit_s=0.05),
)
