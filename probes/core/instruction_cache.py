"""How large are the instruction caches, and is code fetched ahead?

One warp loops over a stretch of one long kernel. Each 128-byte line of it holds seven additions and a branch to the
line before. With the branches not taken, it is straight-line code. With them taken, the same lines run from last to
first, and fetching ahead brings only what has just run. The time of a lap of one line is subtracted, which removes the
loop's own cost. Levels are the flat parts of the backward curve.

With no fetching ahead, a line of straight code would take at least as long as a miss adds to a line of the backward
walk. The gain is the second over the first, beyond the last cache, so a gain above 1 shows a prefetcher.

A size is what this walk can keep in a cache. The loop's own code and any lines fetched ahead take room too, so the
cache itself may be larger, and that matters most for the first. A level that costs nothing extra, or that spans less
than a factor of 1.7, is not seen. Miss costs are means over lines, of which one fetch may bring several, on one SM of
an idle card. The method does not show how far ahead code is fetched, or who shares a level.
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
    Interval,
    KiB,
    Module,
    Plateau,
    Plot,
    Point,
    Probe,
    Sample,
    geometric,
    inferred,
    median_interval,
    medians,
    plots,
    timed,
)

from ._fetch_levels import end_of, levels_of
from ._layout import is_mirrored
from ._lines import LINE_BYTES, SAMPLING, SUMS, lap_cycles

LINES = 384 * KiB // LINE_BYTES
# The lines in a lap. Every power of two is among them.
COUNTS = [1, *geometric(4, 2048, per_octave=8)[:-1], *geometric(2048, LINES, per_octave=8)]
ENTRIES = sorted({line for count in COUNTS for line in (count - 1, LINES - count)})
LINES_A_WALK, FEWEST_LAPS = 4096, 4
ORDINALS = ("first", "second", "third")
BACKWARD = {"walk": "backward"}


def axes(device: Device) -> Axes:
    return {"walk": ["backward", "straight"]}


def build(point: Point) -> Cuda:
    labels = ["out", *(f"line{line}" for line in range(LINES))]
    lines = " ".join(f"LINE({own}, {before})" for before, own in itertools.pairwise(labels))
    entries = ", ".join(labels[1 + line] for line in ENTRIES)
    code = Cuda().with_header("lines.h", f'#define LINES {lines}\n#define ENTRIES "{entries}"\n')
    return code.expect(walk_lines=timed(FADD=SUMS * LINES, BRA=LINES + 1, BRX=1, others=24))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    # The compiler is free to lay the lines out from either end, so only their addresses say which way is backward.
    descending = (point.walk == "backward") != is_mirrored(code.listings[0].sass, LINES, ENTRIES)
    places = [ENTRIES.index(count - 1 if descending else LINES - count) for count in COUNTS]
    laps = [max(LINES_A_WALK // count, FEWEST_LAPS) for count in COUNTS]
    counts = np.array(COUNTS[1:])
    for lap in lap_cycles(gpu, code, int(descending), places=places, lines=COUNTS, laps=laps, adds=SUMS):
        yield {"line_cycles": (lap[1:] - lap[0]) / (counts - 1), "footprint_bytes": LINE_BYTES * counts}


def curve(samples: DataFrame, walk: str) -> Series:
    return medians(samples, "line_cycles", "footprint_bytes", walk=walk)


def cache_findings(backward: Series, levels: list[Plateau]) -> Iterator[Finding]:
    steps = list(itertools.pairwise(levels))
    ends = [end_of(backward, *step) for step in steps]
    yield inferred(
        "core.instruction_caches_count",
        len(ends) if ends and all(ends) else None,
        "the curve shows no clear steps",
        title="Levels of instruction cache",
        method=f"steps in the time a line, up to {LINES * LINE_BYTES // KiB} KiB of code",
        where=BACKWARD,
    )
    for ordinal, end, upper in itertools.islice(itertools.zip_longest(ORDINALS, ends, levels[1:]), len(ORDINALS)):
        yield inferred(
            f"core.instruction_{ordinal}_level_bytes",
            end,
            "the curve shows no such step",
            title=f"Code that fits the {ordinal} instruction cache",
            method="the last footprint at which four lines in five hit; bounded by the levels on either side",
            where=BACKWARD,
        )
        yield inferred(
            f"core.instruction_{ordinal}_miss_cycles",
            upper.level.minus(levels[0].level) if upper else None,
            "the curve shows no such step",
            title=f"Cost of a jump to code beyond the {ordinal} instruction cache",
            method="cycles a line of the backward walk, less those in the first level",
            where=BACKWARD,
        )


def straight_level(samples: DataFrame, level: Plateau) -> Interval | None:
    own = curve(samples, "straight").reindex(list(level.sizes))
    return median_interval(own) if (own > 0).all() else None


def prefetch_findings(samples: DataFrame, levels: list[Plateau]) -> Iterator[Finding]:
    gain = slowdown = None
    if len(levels) > 1:
        near, far = straight_level(samples, levels[0]), straight_level(samples, levels[-1])
        if near and far:
            gain, slowdown = levels[-1].level.minus(levels[0].level).divided_by(far), far.divided_by(near)
    reason = "the walks do not both reach beyond a cache"
    yield inferred(
        "core.prefetch_gain_ratio",
        gain,
        reason,
        title="Gain from fetching code ahead",
        method="what a miss adds to a line run backward, over the whole time of one run straight; at most 1 with none",
    )
    yield inferred(
        "core.instruction_straight_slowdown_ratio",
        slowdown,
        reason,
        title="Slowdown of straight code beyond the last instruction cache",
        method="cycles a line, over those in the first level",
    )


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    backward = curve(samples, "backward")
    levels = levels_of(backward)
    return [*cache_findings(backward, levels), *prefetch_findings(samples, levels)]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "footprint_bytes", "line_cycles", style="walk")
    ax.set_ylabel("Cycles a line of 128 bytes")
    for row, (gpu, own) in enumerate(samples.groupby("gpu", sort=False)):
        for level in levels_of(curve(own, "backward")):
            plots.level(ax, level.first, level.last, level.level.value, gpu=gpu, row=row)


PROBE = Probe(
    version=2,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=SAMPLING,
    timed_on_device=True,
)
