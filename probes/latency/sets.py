"""How many sets has L1, and how many ways has each?

A cycle over some lines keeps missing if, and only if, one set has more of them than ways. Starting from more lines than
L1 holds, lines are left out for as long as the misses go on. What remains is one set's ways, plus one. Each of 128
consecutive lines then takes the place of one of those: if the misses go on, it belongs to the same set. The share that
do is one over the number of sets. None of this needs to know the policy or the hash.

The ways are those of the smallest L1, at the largest carve-out. Each sample is a search from another order of lines.
One that stalls before it is down to one set shows as a full row, and does not count.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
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
    Sampling,
    SkipError,
    inferred,
    median_interval,
    plots,
)

from ._trace import Access, Trace, most_steps, tracer

LINE_BYTES = 128
TESTED_LINES, SEARCHED_LINES = 128, 448
MOST_TURNS = 150  # a set that just fits can take many turns to settle

Overfull = Callable[[NDArray[np.int64]], bool]


def axes(device: Device) -> Axes:
    return {"first_line": [0]}


def build(point: Point) -> Cuda:
    return tracer(Access.CA)


def smallest_overfull(overfull: Overfull, lines: NDArray[np.int64]) -> NDArray[np.int64]:
    for size in (32, 8, 2, 1, 1):
        for start in reversed(range(0, len(lines), size)):
            if len(fewer := np.delete(lines, slice(start, start + size))) and overfull(fewer):
                lines = fewer
    return lines


def search(overfull: Overfull, rng: np.random.Generator) -> Sample:
    searched = TESTED_LINES + rng.permutation(SEARCHED_LINES)
    if not overfull(searched):
        raise SkipError(f"the smallest L1 holds {SEARCHED_LINES} lines, too many to search")
    core = smallest_overfull(overfull, searched)
    tested = np.arange(TESTED_LINES)
    return {
        "same_set": [overfull(np.append(core[1:], line)) for line in tested],
        "line": tested,
        "core_count": len(core),
    }


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    def overfull(lines: NDArray[np.int64]) -> bool:
        turns = min(MOST_TURNS, most_steps(gpu.device) // len(lines))
        return bool(trace.misses(LINE_BYTES * (point.first_line + np.tile(lines, turns)))[-len(lines) :].any())

    trace = Trace(gpu, code, Access.CA, LINE_BYTES * (point.first_line + TESTED_LINES + SEARCHED_LINES))
    while True:
        yield search(overfull, gpu.rng)


def geometry(search: DataFrame) -> tuple[int, int] | None:
    """Sets and ways, if the lines of the set are one in a whole number."""
    share, ways = search["same_set"].mean(), int(search["core_count"].iloc[0]) - 1
    sets = round(1 / share) if share else 0
    return (sets, ways) if sets and abs(share * sets - 1) < 0.1 and 0 < sets * ways < SEARCHED_LINES else None


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    searches = [geometry(rows) for _, rows in samples.groupby(["point", "sample"])]
    # A search can stall on a large core of sets that are slow to settle. Every line then seems to belong, as in a
    # cache of one set. So one set is believed only if every search ends on the same core size.
    unanimous = len(set(searches)) == 1
    found = [shape for shape in searches if shape and (unanimous or shape[0] > 1)]
    agreed = len({sets for sets, _ in found}) == 1 and 2 * len(found) > len(searches)
    otherwise = "most searches did not end on one set, or they disagree on the number of sets"
    tally = f"{len(found)} of {len(searches)} searches ended on one set"
    return [
        inferred(
            "latency.l1_sets_count",
            found[0][0] if agreed else None,
            otherwise,
            title="L1 sets",
            method=f"lines for each one in a given set; {tally}",
        ),
        inferred(
            "latency.l1_ways_count",
            median_interval([ways for _, ways in found]) if agreed else None,
            otherwise,
            title="L1 ways, at the largest carve-out",
            method=f"one less than the fewest lines that keep missing; {tally}",
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    colours, searches = plots.gpu_colours(samples), samples.groupby(["gpu", "point", "sample"], sort=False)
    labels = []
    for row, ((gpu, *_), rows) in enumerate(searches):
        ax.barh(row, 0.9, 0.7, rows["line"][rows["same_set"] > 0], color=colours[gpu])
        labels.append(f"{gpu.upper()}, core of {rows['core_count'].iloc[0]:.0f}")
    ax.set_yticks(range(len(labels)), labels)
    ax.set_xticks(range(0, TESTED_LINES + 1, 16))
    ax.set(xlabel="Consecutive lines, marked if in the set that a search found", xlim=(0, TESTED_LINES))
    ax.invert_yaxis()
    ax.grid(False, axis="y")
    ax.figure.set_figheight(0.8 + 0.3 * len(labels))  # type: ignore[union-attr]


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(min_samples=5, max_samples=5, warmup_limit_s=0),
    timed_on_device=True,
)
