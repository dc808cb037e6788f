"""How long can a loop be before it waits for its own code?

One warp runs an ordinary loop that grows by a 128-byte line at a time. Each line adds the same time to a lap, since
straight code is fetched ahead. The jump back to the top is not, so a lap takes a step longer once the top has left the
first instruction cache. This checks the first level of the backward walk with another kernel, whose code lies in one
piece.

Just past that length only some laps may wait, and the interval covers those lengths. Lines fetched ahead, past the
loop's end, may take room too, so the cache itself may be larger still.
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

from ._layout import require_a_plain_loop
from ._lines import LINE_BYTES, SAMPLING, lap_cycles

LINES, ADDS, LAPS = 16 * KiB // LINE_BYTES, 6, 256
LEAST_STEP, FLAT = 4, 1  # cycles a lap
FEWEST_ON_A_SIDE = 4


def axes(device: Device) -> Axes:
    return {"longest_bytes": [LINES * LINE_BYTES]}


def build(point: Point) -> Cuda:
    lines = point.longest_bytes // LINE_BYTES
    code = Cuda().with_header("lines.h", "#define LINES " + " ".join(f"LINE({line + 1})" for line in range(lines)))
    return code.expect(loop=timed(FADD=ADDS * lines, BRA=lines + 1, others=lines + 16))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    lengths = range(1, point.longest_bytes // LINE_BYTES + 1)
    require_a_plain_loop(code.listings[0].sass, len(lengths))
    for lap in lap_cycles(gpu, code, places=lengths, lines=lengths, laps=[LAPS] * len(lengths), adds=ADDS):
        yield {"lap_cycles": lap, "loop_bytes": LINE_BYTES * np.array(lengths)}


def waits(samples: DataFrame) -> Series:
    """For each length, a lap's cycles beyond what the shortest loops lead one to expect."""
    laps = medians(samples, "lap_cycles", "loop_bytes")
    if len(laps) < 2 * FEWEST_ON_A_SIDE:
        return laps.iloc[:0]
    beyond = laps - np.median(np.diff(laps.iloc[: 2 * FEWEST_ON_A_SIDE])) * np.arange(len(laps))
    return Series(beyond - beyond.iloc[:FEWEST_ON_A_SIDE].median())


def longest_free_loop(waited: Series) -> Interval | None:
    """The curve must be flat at no wait, and flat again at the full wait for most of its length: a drift is not."""
    full = waited.median() if len(waited) else 0
    if full < LEAST_STEP:
        return None
    some, every = switch(waited.index, waited.abs() > FLAT), switch(waited.index, (waited - full).abs() <= FLAT)
    if some is None or every is None or (waited.abs() <= FLAT).sum() < 2 * FEWEST_ON_A_SIDE:
        return None
    return Interval(some.low, some.low, every.high)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        inferred(
            "core.instruction_loop_bytes",
            longest_free_loop(waits(samples)),
            "the time of a lap shows no clear step",
            title="Longest loop that never waits for its code",
            method="the last length, less the counter, with no wait; bounded by the first at which every lap waits",
        )
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    waited = samples.groupby("gpu", sort=False)[["loop_bytes", "lap_cycles"]].apply(
        lambda own: waits(own).to_frame("wait_cycles")
    )
    plots.curve(ax, waited.reset_index(), "loop_bytes", "wait_cycles", linear_x=True)
    ax.set(xlabel="Length of the loop", ylabel="Cycles a lap, beyond those of its lines")
    ax.set_ylim(bottom=-1)


PROBE = Probe(
    version=1,
    needs=[arch_at_least(90, "a long loop that the assembler closes with no call")],
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=SAMPLING,
    timed_on_device=True,
)
