"""How long can a loop be before it misses in the instruction cache?

One warp runs an ordinary loop that grows by one 128-byte line at a time. Each line adds the same time to an iteration,
because straight-line code is prefetched. The jump back to the top is not prefetched, so the time steps up once the top
has been evicted from the first-level instruction cache. This cross-checks the first level of the backward walk with a
different kernel, whose code is contiguous.

Just past that length, only some iterations may miss, and the interval covers those lengths. Lines that are prefetched
past the end of the loop may also take space, so the cache itself may be larger still.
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
    Interval,
    KiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    arch_at_least,
    inferred,
    medians,
    plots,
    switch,
    timed,
)

from ._layout import require_plain_loop
from ._lines import LINE_BYTES, SAMPLING, iteration_cycles

LINES, ADDS, ITERATIONS = 16 * KiB // LINE_BYTES, 6, 256
MIN_STEP, MARGIN = 4, 1  # cycles per iteration
BASELINE_POINTS = 4


def axes(device: Device) -> Axes:
    return {"longest_bytes": [LINES * LINE_BYTES]}


def build(point: Point) -> Cuda:
    lines = point.longest_bytes // LINE_BYTES
    code = Cuda().with_header("lines.h", "#define LINES " + " ".join(f"LINE({line + 1})" for line in range(lines)))
    return code.expect(loop=timed(FADD=ADDS * lines, BRA=lines + 1, others=lines + 16))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    lengths = range(1, point.longest_bytes // LINE_BYTES + 1)
    require_plain_loop(code.listings[0].sass, len(lengths))
    for cycles in iteration_cycles(
        gpu, code, positions=lengths, lines=lengths, iterations=[ITERATIONS] * len(lengths), adds=ADDS
    ):
        yield {"lap_cycles": cycles, "loop_bytes": LINE_BYTES * np.array(lengths)}


def extra_cycles(samples: DataFrame) -> Series:
    """Return each length's cycles per iteration above the linear trend of the shortest loops."""
    cycles = medians(samples, "lap_cycles", "loop_bytes")
    if len(cycles) < 2 * BASELINE_POINTS:
        return cycles.iloc[:0]
    slope = np.median(np.diff(cycles.iloc[: 2 * BASELINE_POINTS]))
    detrended = cycles - slope * np.arange(len(cycles))
    return Series(detrended - detrended.iloc[:BASELINE_POINTS].median())


def longest_loop_without_misses(extra: Series) -> Interval | None:
    """Locate the step. To rule out a drift, the curve must be flat at zero, and then mostly flat at the penalty."""
    penalty = extra.median() if len(extra) else 0
    if penalty < MIN_STEP:
        return None
    first_misses = switch(extra.index, extra.abs() > MARGIN)
    always_misses = switch(extra.index, (extra - penalty).abs() <= MARGIN)
    if first_misses is None or always_misses is None or (extra.abs() <= MARGIN).sum() < 2 * BASELINE_POINTS:
        return None
    return Interval(first_misses.low, first_misses.low, always_misses.high)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        inferred(
            "core.instruction_loop_bytes",
            longest_loop_without_misses(extra_cycles(samples)),
            "the time per iteration shows no clear step",
            title="Longest loop with no instruction cache misses",
            method="the last length with no wait, excluding the loop counter; bounded by the first that always waits",
        )
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    extra = samples.groupby("gpu", sort=False)[["loop_bytes", "lap_cycles"]].apply(
        lambda gpu_samples: extra_cycles(gpu_samples).to_frame("wait_cycles")
    )
    plots.curve(ax, extra.reset_index(), "loop_bytes", "wait_cycles", linear_x=True)
    ax.set(xlabel="Length of the loop", ylabel="Extra cycles per iteration")
    ax.set_ylim(bottom=-1)


PROBE = Probe(
    version=1,
    needs=[arch_at_least(90, "a long loop that ptxas closes without a call")],
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=SAMPLING,
    timed_on_device=True,
)
