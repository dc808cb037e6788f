"""How much memory can be reached without a TLB miss, and what does a miss cost?

The pointer chase visits one page after another, in a random but repeating order, on a different line each time. The
lines are few enough to stay in L2 and too many for L1, so only the number of pages changes along the curve. A rise from
one level to the next is a TLB that is outgrown. Two strides show whether an entry covers more than one page.

Pages are taken to be 2 MiB. One plain allocation of under half the free memory holds all rings, and a TLB that reaches
further than that shows no edge. An integrated GPU's memory is the host's, so there it takes under an eighth.
The figures are for one SM on an idle card.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from pandas import DataFrame, Series

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    GiB,
    Gpu,
    Interval,
    MiB,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    SkipError,
    first_rise,
    format_bytes,
    geometric,
    inferred,
    median_interval,
    medians,
    plots,
    timed,
)

from ._pointer_chain import ITERATIONS, LINE_BYTES, LOADS_PER_ITERATION, SAMPLING, Ring, walk

LEAST_LINES = 8192
PAGE_BYTES, WIDE_STRIDE = 2 * MiB, 32 * MiB


def most_bytes(device: Device) -> float:
    """The largest footprint. It leaves room for the context, and an integrated GPU's memory mostly to the host."""
    return min((0.12 if device.shares_host_memory else 0.48) * device.memory_bytes, 0.49 * (device.memory_bytes - GiB))


def axes(device: Device) -> Axes:
    def footprints(stride: int) -> list[int]:
        largest = int(most_bytes(device)) // stride * stride
        knee = min(largest, 2 * GiB)
        close = geometric(max(stride, 16 * MiB), knee, per_octave=5, multiple_of=stride)
        few_pages = range(stride, min(32 * stride, largest) + 1, stride) if stride == WIDE_STRIDE else ()
        last = (int(largest * share) // stride * stride for share in np.linspace(0.88, 1, 11))
        return sorted({*few_pages, *close, *last, *geometric(knee, largest, per_octave=2, multiple_of=stride)})

    return [{"stride_bytes": [stride], "footprint_bytes": footprints(stride)} for stride in (PAGE_BYTES, WIDE_STRIDE)]


def build(point: Point) -> Cuda:
    return Cuda("chase.cu", LOADS_PER_ITERATION=LOADS_PER_ITERATION, ITERATIONS=ITERATIONS).expect(
        chase=timed({"LDG.64": LOADS_PER_ITERATION})
    )


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    def allocate() -> Any:
        size = min(0.49 * gpu.free_bytes(), most_bytes(gpu.device) if gpu.device.shares_host_memory else math.inf)
        return gpu.empty((int(size) // LINE_BYTES, 16), np.uint64)

    lines = gpu.keep("lines", allocate)
    pages = point.footprint_bytes // point.stride_bytes
    if not pages or point.stride_bytes % (PAGE_BYTES):
        raise MicrobenchError("stride_bytes must be a multiple of 2MiB, and footprint_bytes at least one stride.")
    if point.footprint_bytes > lines.nbytes:
        raise SkipError(f"the footprint is more than the {format_bytes(lines.nbytes)} of free memory that it may take")
    # Each page starts at a random line and moves on by an odd step, so that it repeats none and L2 is evenly used.
    lines_a_page = PAGE_BYTES // LINE_BYTES
    turns = np.arange(math.ceil(LEAST_LINES / pages))[:, None]
    within = (gpu.rng.integers(lines_a_page, size=pages) + 6151 * turns) % lines_a_page
    visits = (gpu.rng.permutation(pages) * (point.stride_bytes // LINE_BYTES) + within).ravel()
    return walk(gpu, code, Ring(gpu, lines, visits[: len(visits) - 1 | 1]))


def miss_cost(wide: Series, outgrown: Interval) -> tuple[Interval | None, Interval | None]:
    """The step to the level on which every load misses, and where that level ends."""
    beyond = wide[wide.index >= 1.5 * outgrown.high]
    second = first_rise(beyond.index, beyond)
    missed = beyond[beyond.index <= second.low] if second else beyond
    if missed.empty:
        return None, None
    before, after = median_interval(wide[wide.index <= outgrown.low]), median_interval(missed)
    return Interval(after.value - before.value, after.low - before.high, after.high - before.low), second


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    dense, wide = (
        medians(samples, "latency_cycles", "footprint_bytes", stride_bytes=n) for n in (PAGE_BYTES, WIDE_STRIDE)
    )
    # A curve that starts at many pages may already be past the first TLB.
    reach, outgrown = (
        first_rise(curve.index, curve) if len(curve) and curve.index[0] <= 2 * WIDE_STRIDE else None
        for curve in (dense, wide)
    )
    cost, second = miss_cost(wide, outgrown) if outgrown else (None, None)
    entries = outgrown and outgrown._replace(high=max(outgrown.low, outgrown.high - WIDE_STRIDE)).scaled(
        1 / WIDE_STRIDE
    )
    flat = "latency does not rise from a level as pages are added to a few"
    apart = f"pages {format_bytes(WIDE_STRIDE)} apart"
    return [
        inferred(
            "latency.tlb_reach_bytes",
            reach,
            flat,
            title="First TLB's reach",
            method="where latency starts to rise, with every page used",
        ),
        inferred(
            "latency.tlb_entry_bytes",
            reach and entries and reach.divided_by(entries),
            flat,
            title="Covered by an entry",
            method="reach over entries",
        ),
        inferred("latency.tlb_entries_count", entries, flat, title="First TLB's entries", method=f"{apart} that fit"),
        inferred(
            "latency.tlb_miss_cycles",
            cost,
            flat,
            title="Miss in the first TLB",
            method="added to an L2 hit when every load misses",
        ),
        inferred(
            "latency.tlb2_reach_bytes",
            second,
            f"no clear second rise up to {format_bytes(max(wide.index, default=0))}",
            title="Next TLB's reach",
            method=f"where latency rises again, with {apart}",
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "footprint_bytes", "latency_cycles", style="stride_bytes")
    ax.set_ylim(0.98 * samples["latency_cycles"].min(), 1.02 * samples["latency_cycles"].max())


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
