"""How many sub-partitions (sub-cores) does an SM have, and which warps of a block share one?

Two of a block's 16 warps each try to issue an addition in every cycle. Two warps that share a warp scheduler take twice
as long as two that do not. All 120 pairs are run. The warps must fall into groups, such that every pair within a group
is slow and every pair across groups is fast. These groups are the sub-cores. The mapping is then compared with the
warp's index modulo the number of sub-cores.

One block runs on an otherwise idle SM. The method does not show which physical sub-core each group is on.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from pandas import DataFrame, concat

from microbench import (
    Axes,
    Code,
    Device,
    Finding,
    Gpu,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    cubin,
    inferred,
    medians,
    plots,
)

from ._sequences import NEEDS, SAMPLING, SequenceSet, between_clocks, line

LENGTH = 64
SHARED, SEPARATE = (1.8, 2.3), (1, 1.25)  # ranges of the slowdown relative to one issue per cycle
PAIRS = list(itertools.combinations(range(cubin.Bench.WARPS), 2))
SEQUENCES = SequenceSet(lambda: {LENGTH: between_clocks([line("FADD", 30, 16, 17)] * LENGTH)})


def axes(device: Device) -> Axes:
    return {"length": [LENGTH]}


def build(point: Point) -> Code:
    return SEQUENCES.build(point.length)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    runner = SEQUENCES.runner(gpu, code, point.length)
    first, second = np.transpose(PAIRS)
    while True:
        yield {"pair_cycles": [runner.run(pair).cycles for pair in PAIRS], "first": first, "second": second}


def warp_groups(samples: DataFrame) -> list[frozenset[int]]:
    """Return the sets of warps that share a sub-core, or an empty list if the pairs do not determine them."""
    slowdown = medians(samples, "pair_cycles", ["first", "second"]) / LENGTH
    if len(slowdown) < len(PAIRS) or not (slowdown.between(*SHARED) | slowdown.between(*SEPARATE)).all():
        return []
    sharing = {warp: {warp} for warp in range(cubin.Bench.WARPS)}
    for first, second in slowdown.index[slowdown.between(*SHARED)]:
        sharing[int(first)].add(int(second))
        sharing[int(second)].add(int(first))
    groups = set(map(frozenset, sharing.values()))
    # If no pair is slow, there could be any number of sub-cores from 16 up.
    partitioned = sum(map(len, groups)) == len(sharing) > len(groups)
    return sorted(groups, key=min) if partitioned else []


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    groups = warp_groups(samples)
    by_modulo = sum(warp % len(groups) == min(group) for group in groups for warp in group)
    undecided = "the slow pairs do not divide the warps into groups"
    return [
        inferred(
            "core.sub_cores_count",
            len(groups) if groups else None,
            undecided,
            title="Sub-partitions (sub-cores) per SM",
            method="; ".join("warps " + ", ".join(map(str, sorted(group))) for group in groups),
            headline=True,
        ),
        inferred(
            "core.warps_placed_by_modulo_percent",
            100 * by_modulo / cubin.Bench.WARPS if groups else None,
            undecided,
            title="Warps whose sub-core is their index modulo the number of sub-cores",
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    both = concat([samples, samples.rename(columns={"first": "second", "second": "first"})], ignore_index=True)
    both = both.astype({"first": int}).sort_values("first", kind="stable")  # for the same order on every CPU
    shared, between, separate = "share a scheduler", "in between", "run in parallel"
    slowdown = both["pair_cycles"] / LENGTH
    both["outcome"] = np.select([slowdown >= SHARED[0], slowdown <= SEPARATE[1]], [shared, separate], between)
    plots.strips(ax, both, "warp " + both["first"].astype(str), "second", "outcome", [shared, between, separate])
    ax.set(xlabel="The other warp", xticks=range(cubin.Bench.WARPS))


PROBE = Probe(
    version=1,
    needs=NEEDS,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=SAMPLING,
    timed_on_device=True,
    headline=True,
)
