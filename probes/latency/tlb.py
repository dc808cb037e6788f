"""What is the TLB reach, and what does a TLB miss cost?

A pointer chase visits pages in a random but repeating order, and uses a different cache line on each visit. The lines
are few enough to stay in L2 and too many for L1, so only the number of pages changes along the curve. A rise from one
plateau to the next shows that the footprint has exceeded a TLB's reach. Two strides show whether one entry covers more
than one page.

Pages are assumed to be 2 MiB. All chains are in one plain allocation of less than half the free memory, so a TLB with a
larger reach shows no edge. An integrated GPU shares the host's memory, so there the allocation is under an eighth of
it. The results are for one SM on an idle GPU.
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
    plots,
)

from ._levels import latency_curve
from ._pointer_chain import LINE_BYTES, SAMPLING, PointerChain, chase_code, measure_chase

MIN_LINES = 8192
PAGE_BYTES, WIDE_STRIDE = 2 * MiB, 32 * MiB
LINES_PER_PAGE = PAGE_BYTES // LINE_BYTES


def max_footprint(device: Device) -> float:
    """Return a footprint that leaves space for the CUDA context, and most of an integrated GPU's memory to the host."""
    fraction = 0.12 if device.shares_host_memory else 0.48
    return min(fraction * device.memory_bytes, 0.49 * (device.memory_bytes - GiB))


def footprints(device: Device, stride: int) -> list[int]:
    """Return the footprints to sweep, spaced most closely up to 2 GiB and just below the largest."""
    largest = int(max_footprint(device)) // stride * stride
    knee = min(largest, 2 * GiB)
    first_pages = range(stride, min(32 * stride, largest) + 1, stride) if stride == WIDE_STRIDE else ()
    fine = geometric(max(stride, 16 * MiB), knee, per_octave=5, multiple_of=stride)
    coarse = geometric(knee, largest, per_octave=2, multiple_of=stride)
    near_largest = (int(largest * fraction) // stride * stride for fraction in np.linspace(0.88, 1, 11))
    return sorted({*first_pages, *fine, *coarse, *near_largest})


def axes(device: Device) -> Axes:
    strides = (PAGE_BYTES, WIDE_STRIDE)
    return [{"stride_bytes": [stride], "footprint_bytes": footprints(device, stride)} for stride in strides]


def build(point: Point) -> Cuda:
    return chase_code()


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    def allocate() -> Any:
        size = min(0.49 * gpu.free_bytes(), max_footprint(gpu.device) if gpu.device.shares_host_memory else math.inf)
        return gpu.empty((int(size) // LINE_BYTES, 16), np.uint64)

    lines = gpu.keep("lines", allocate)
    pages = point.footprint_bytes // point.stride_bytes
    if not pages or point.stride_bytes % PAGE_BYTES:
        raise MicrobenchError("stride_bytes must be a multiple of 2MiB, and footprint_bytes at least one stride.")
    if point.footprint_bytes > lines.nbytes:
        raise SkipError(f"the footprint exceeds the {format_bytes(lines.nbytes)} of free memory that the probe may use")
    # Each page starts at a random line and advances by an odd step per pass, so no line repeats and L2 fills evenly.
    passes = np.arange(math.ceil(MIN_LINES / pages))[:, None]
    line_in_page = (gpu.rng.integers(LINES_PER_PAGE, size=pages) + 6151 * passes) % LINES_PER_PAGE
    visit_order = (gpu.rng.permutation(pages) * (point.stride_bytes // LINE_BYTES) + line_in_page).ravel()
    odd_length = (len(visit_order) - 1) | 1
    return measure_chase(gpu, code, PointerChain(gpu, lines, visit_order[:odd_length]))


def first_tlb_edge(curve: Series) -> Interval | None:
    # A curve that starts at many pages may already be beyond the first TLB.
    if curve.empty or curve.index[0] > 2 * WIDE_STRIDE:
        return None
    return first_rise(curve.index, curve)


def miss_penalty_and_next_edge(curve: Series, first_edge: Interval) -> tuple[Interval | None, Interval | None]:
    """Return the step up to the plateau on which every load misses the first TLB, and where that plateau ends."""
    beyond = curve[curve.index >= 1.5 * first_edge.high]
    next_edge = first_rise(beyond.index, beyond)
    plateau = beyond[beyond.index <= next_edge.low] if next_edge else beyond
    if plateau.empty:
        return None, None
    hit = median_interval(curve[curve.index <= first_edge.low])
    miss = median_interval(plateau)
    return Interval(miss.value - hit.value, miss.low - hit.high, miss.high - hit.low), next_edge


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    reach = first_tlb_edge(latency_curve(samples, stride_bytes=PAGE_BYTES))
    wide_curve = latency_curve(samples, stride_bytes=WIDE_STRIDE)
    wide_edge = first_tlb_edge(wide_curve)
    entries = penalty = second_reach = None
    if wide_edge:
        penalty, second_reach = miss_penalty_and_next_edge(wide_curve, wide_edge)
        # The upper bound is a footprint that already misses, so at most one page fewer fits.
        entries = wide_edge._replace(high=max(wide_edge.low, wide_edge.high - WIDE_STRIDE)).scaled(1 / WIDE_STRIDE)
    no_rise = "latency does not rise from a plateau that starts at a few pages"
    wide_pages = f"pages {format_bytes(WIDE_STRIDE)} apart"
    return [
        inferred(
            "latency.tlb_reach_bytes",
            reach,
            no_rise,
            title="First-level TLB reach",
            method="where latency starts to rise, with every page in use",
        ),
        inferred(
            "latency.tlb_entry_bytes",
            reach and entries and reach.divided_by(entries),
            no_rise,
            title="Coverage per TLB entry",
            method="reach divided by entries",
        ),
        inferred(
            "latency.tlb_entries_count",
            entries,
            no_rise,
            title="First-level TLB entries",
            method=f"the number of {wide_pages} that fit",
        ),
        inferred(
            "latency.tlb_miss_cycles",
            penalty,
            no_rise,
            title="First-level TLB miss penalty",
            method="latency added to an L2 hit when every load misses the TLB",
        ),
        inferred(
            "latency.tlb2_reach_bytes",
            second_reach,
            f"no clear second rise up to {format_bytes(max(wide_curve.index, default=0))}",
            title="Next-level TLB reach",
            method=f"where latency rises again, with {wide_pages}",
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
