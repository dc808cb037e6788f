"""What does it cost when the lanes of a warp take different branches?

One warp runs a loop whose body is a tree of branches to 32 ways, each a chain of 16 additions. Every lane takes the
first so many ways in turn, one a lap. Lanes that start at different ways diverge in each lap. In the uniform control
they start together, and run the same code. The predicated form has no branches, and issues all 32 ways whichever are
taken. The fixed cost comes from a lone `if`: the warp issues the same instructions whether all lanes enter or half do,
so the difference is what parting and meeting again cost.

The warp is alone, so these are latencies, and other warps could fill many of the cycles. A way's cost includes its
additions, its share of the tree, and fetching it once the ways taken outgrow the first instruction cache. The ways do
not touch memory, where diverged lanes could overlap their waits.
"""

from collections.abc import Iterator

import numpy as np
from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    check,
    difference,
    medians,
    plots,
    ratio,
    select,
    timed,
    typical,
)

WAYS, LENGTH = 32, 16
LAPS = 257  # a prime, so that each lane's sum depends on the way at which it started
KERNELS = {"divergent": "branches", "uniform": "branches", "predicated": "predicates", "lone if": "lone_if"}
CONTRACTS = {  # a branch at each fork, one out of each way but the last, and the loop's own
    "branches": timed(FADD=WAYS * LENGTH, BRA=2 * (WAYS - 1) + 1, BSSY=1, BSYNC=1, others=2 * WAYS),
    "predicates": timed(FADD=WAYS * LENGTH, BRA=1, BSSY=0, others=WAYS + 16),
    "lone_if": timed(FADD=LENGTH, BRA=2, BSSY=1, BSYNC=1, others=16),
}
MISFIT = 0.15


def axes(device: Device, ways: tuple[int, ...] = (1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 28, WAYS)) -> Axes:
    return [
        {"form": ["divergent", "uniform"], "ways": ways},
        {"form": ["predicated"], "ways": [1, WAYS // 2, WAYS]},
        {"form": ["lone if"], "ways": [1, 2]},
    ]


def build(point: Point) -> Cuda:
    kernel = KERNELS[point.form]
    return Cuda(WAYS=WAYS, LENGTH=LENGTH, ITERATIONS=LAPS).expect(**{kernel: CONTRACTS[kernel]})


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    if not 1 <= point.ways <= WAYS:
        raise MicrobenchError(f"ways must be from 1 to {WAYS}.")
    lanes = np.arange(32, dtype=np.uint32)
    starts = lanes % (1 if point.form == "uniform" else point.ways)
    taken = np.add.outer(starts, np.arange(LAPS)) % point.ways
    expected = lanes + LENGTH * (taken == 0 if point.form == "lone if" else taken + 1).sum(axis=1)
    first_ways, span, values = gpu.upload(starts), gpu.spans(1), gpu.empty(32, np.float32)
    while True:
        gpu.poison(values)
        code.launch(KERNELS[point.form], 1, 32, first_ways, point.ways, span, values)
        cycles = gpu.read_spans(span).cycles[0]
        check(np.array_equal(values.get(), expected), "a lane took the wrong ways")
        yield {"lap_cycles": cycles / LAPS}


def lap(samples: DataFrame, form: str, ways: int) -> Finding:
    return typical("core.lap_cycles", samples, "lap_cycles", where={"form": form, "ways": ways})


def cost_of_a_way(samples: DataFrame) -> Finding:
    """One figure stands for every way only if the curve is a rising line."""
    found = difference(
        "core.divergence_way_cycles",
        lap(samples, "divergent", WAYS),
        lap(samples, "divergent", 1),
        per=WAYS - 1,
        title="Cost of each further way of a divergent branch",
        method=f"a way is {LENGTH} dependent additions; from 1 way to {WAYS}, with the counts between near that line",
    )
    if found.value is None:
        return found
    curve = medians(samples, "lap_cycles", "ways", form="divergent")
    line = curve[1] + found.value * (curve.index.to_numpy() - 1)
    if len(curve) > 3 and (np.diff(curve) > 0).all() and np.abs(curve / line - 1).max() <= MISFIT:
        return found
    return found.withheld("inconclusive", "the time does not rise along a line with the number of ways")


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    slowdowns = [
        ratio(
            f"core.divergence_{ways}_ways_ratio",
            lap(samples, "divergent", ways),
            lap(samples, "uniform", ways),
            title=f"Slowdown of a warp that diverges {ways} ways",
            method="over the same code with all lanes on one way at a time",
        )
        for ways in (2, WAYS)
    ]
    return [
        *slowdowns,
        cost_of_a_way(samples),
        difference(
            "core.divergence_fixed_cycles",
            lap(samples, "lone if", 2),
            lap(samples, "lone if", 1),
            title="Cost of diverging and reconverging",
            method="an `if` that half of the lanes enter, less the same `if` when all do",
        ),
        ratio(
            "core.divergence_over_predication_ratio",
            lap(samples, "divergent", WAYS),
            lap(samples, "predicated", WAYS),
            title=f"Time of {WAYS} ways by branches, over that by predicates",
            method="every lane takes its own way",
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    trees = select(samples, {"form": ["divergent", "uniform", "predicated"]})
    plots.curve(ax, trees if len(trees) else samples, "ways", "lap_cycles", style="form", linear_x=True)


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=lambda device: axes(device, ways=(1, 2, 8, 16, WAYS)),
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(tolerance=0.01, min_samples=6, max_samples=12),
    timed_on_device=True,
)
