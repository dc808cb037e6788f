"""What does it cost when the lanes of a warp take different branches?

One warp runs a loop whose body is a tree of branches to 32 paths, each a chain of 16 additions. In an n-way case, every
lane cycles through the first n paths, one per iteration. Lanes that start on different paths diverge in every
iteration. In the uniform control, they start on the same path and run the same code. The predicated form has no
branches, and issues all 32 paths whichever are taken. The fixed cost comes from a lone `if`. The warp issues the same
instructions whether all lanes enter it or half do, so the difference is the cost of diverging and reconverging.

The warp runs alone, so these are latencies, and other warps could fill many of the cycles. A path's cost includes its
additions, its share of the tree, and fetching it once the paths outgrow the first-level instruction cache. The paths do
not access memory, where diverged lanes could overlap their waits.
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
ITERATIONS = 257  # a prime, so that each lane's sum depends on the path on which it started
KERNELS = {"divergent": "branches", "uniform": "branches", "predicated": "predicates", "lone if": "lone_if"}
CONTRACTS = {  # a branch at each fork, one at the end of each path but the last, and one for the loop
    "branches": timed(FADD=WAYS * LENGTH, BRA=2 * (WAYS - 1) + 1, BSSY=1, BSYNC=1, others=2 * WAYS),
    "predicates": timed(FADD=WAYS * LENGTH, BRA=1, BSSY=0, others=WAYS + 16),
    "lone_if": timed(FADD=LENGTH, BRA=2, BSSY=1, BSYNC=1, others=16),
}
MAX_DEVIATION = 0.15


def axes(device: Device, ways: tuple[int, ...] = (1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 28, WAYS)) -> Axes:
    return [
        {"form": ["divergent", "uniform"], "ways": ways},
        {"form": ["predicated"], "ways": [1, WAYS // 2, WAYS]},
        {"form": ["lone if"], "ways": [1, 2]},
    ]


def build(point: Point) -> Cuda:
    kernel = KERNELS[point.form]
    return Cuda(WAYS=WAYS, LENGTH=LENGTH, ITERATIONS=ITERATIONS).expect(**{kernel: CONTRACTS[kernel]})


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    if not 1 <= point.ways <= WAYS:
        raise MicrobenchError(f"ways must be from 1 to {WAYS}.")
    lanes = np.arange(32, dtype=np.uint32)
    starts = lanes % (1 if point.form == "uniform" else point.ways)
    taken = np.add.outer(starts, np.arange(ITERATIONS)) % point.ways
    addends = taken == 0 if point.form == "lone if" else taken + 1
    expected = lanes + LENGTH * addends.sum(axis=1)
    first_paths = gpu.upload(starts)
    span, values = gpu.spans(1), gpu.empty(32, np.float32)
    while True:
        gpu.poison(values)
        code.launch(KERNELS[point.form], 1, 32, first_paths, point.ways, span, values)
        cycles = gpu.read_spans(span).cycles[0]
        check(np.array_equal(values.get(), expected), "a lane took the wrong paths")
        yield {"lap_cycles": cycles / ITERATIONS}


def iteration_time(samples: DataFrame, form: str, ways: int) -> Finding:
    return typical("core.lap_cycles", samples, "lap_cycles", where={"form": form, "ways": ways})


def cost_per_path(samples: DataFrame) -> Finding:
    """Return the cost of each further path. One value describes all paths only if the time rises linearly."""
    cost = difference(
        "core.divergence_way_cycles",
        iteration_time(samples, "divergent", WAYS),
        iteration_time(samples, "divergent", 1),
        per=WAYS - 1,
        title="Cost of each further path of a divergent branch",
        method=f"a path is {LENGTH} dependent additions; the slope from 1 path to {WAYS}, if the curve is linear",
    )
    if cost.value is None:
        return cost
    curve = medians(samples, "lap_cycles", "ways", form="divergent")
    fitted = curve[1] + cost.value * (curve.index.to_numpy() - 1)
    if len(curve) > 3 and (np.diff(curve) > 0).all() and np.abs(curve / fitted - 1).max() <= MAX_DEVIATION:
        return cost
    return cost.withheld("inconclusive", "the time does not rise linearly with the number of paths")


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    slowdowns = [
        ratio(
            f"core.divergence_{ways}_ways_ratio",
            iteration_time(samples, "divergent", ways),
            iteration_time(samples, "uniform", ways),
            title=f"Slowdown of a warp that diverges {ways} ways",
            method="relative to the same code with all lanes on one path at a time",
        )
        for ways in (2, WAYS)
    ]
    return [
        *slowdowns,
        cost_per_path(samples),
        difference(
            "core.divergence_fixed_cycles",
            iteration_time(samples, "lone if", 2),
            iteration_time(samples, "lone if", 1),
            title="Cost of diverging and reconverging",
            method="an `if` that half of the lanes enter, minus the same `if` when all do",
        ),
        ratio(
            "core.divergence_over_predication_ratio",
            iteration_time(samples, "divergent", WAYS),
            iteration_time(samples, "predicated", WAYS),
            title=f"Time of {WAYS} paths with branches, relative to predication",
            method="every lane takes a different path",
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    trees = select(samples, {"form": ["divergent", "uniform", "predicated"]})
    plots.curve(ax, trees if len(trees) else samples, "ways", "lap_cycles", style="form", linear_x=True)
    ax.set(xlabel="Paths taken by the warp", ylabel="Cycles per iteration")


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
