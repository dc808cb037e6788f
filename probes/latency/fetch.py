"""How much does one miss bring into each cache?

One word of a cold, aligned block is loaded. After a pause, a word at some distance from it is timed, and then timed
again. Within the fetched bytes the two timings agree; beyond them the first is a miss. The constant path has two
levels, and so two steps. For L2, the load is also tried with each hint that asks for a larger fetch.

For L2 the timed access is an atomic, which always goes to the line's home, so that a far hit cannot pass for a miss.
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
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    inferred,
    plots,
    select,
    switch,
)

from ._trace import FROM_SM_80, PATHS, Access, Trace, hit_flags, is_hit, loads, pause, sweep, tracer

# The load that misses, and the access that is timed.
CASES = {
    **{path: (access, access) for path, access in PATHS.items()},
    "l2": (Access.CG, Access.ATOMIC),
    "l2_128b": (Access.L2_128B, Access.ATOMIC),
    "l2_256b": (Access.L2_256B, Access.ATOMIC),
}
NAMES = {
    "l1": ("l1", "L1"),
    "readonly": ("readonly", "read-only"),
    "texture": ("texture", "texture"),
    "constant": ("constant_l1", "constant L1"),
    "l2": ("l2", "L2"),
    "l2_128b": ("l2_hint128", "L2 with L2::128B"),
    "l2_256b": ("l2_hint256", "L2 with L2::256B"),
}
DISTANCES = sorted({4, *(2**power - less for power in range(4, 10) for less in (0, 4))})
BLOCKS = 24


def axes(device: Device) -> Axes:
    return {"case": [case for case, (first, _) in CASES.items() if device.arch >= 80 or first not in FROM_SM_80]}


def build(point: Point) -> Cuda:
    return tracer(CASES[point.case][1])


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    first, second = CASES[point.case]
    trace = Trace(gpu, code, second, MiB)
    starts = np.arange(BLOCKS) * 2 * KiB if first == Access.CONSTANT else 128 * KiB + np.arange(BLOCKS) * 12 * KiB
    scripts = [
        [step for start in starts.tolist() for step in (sweep(first, start), pause(), *loads(start + distance))]
        for distance in DISTANCES
    ]
    while True:
        runs = [trace.run(steps, cold_l2=True) for steps in scripts]
        yield {
            "latency_cycles": np.concatenate([run.first for run in runs]),
            "repeat_cycles": np.concatenate([run.repeat for run in runs]),
            "distance_bytes": np.repeat(DISTANCES, BLOCKS),
        }


def fetched(samples: DataFrame, case: str, *, second_level: bool = False) -> Interval | None:
    """The distance from which most loads miss. A second level's hits are those just beyond the first one's fetch."""
    rows = select(samples, {"case": case})
    if rows.empty:
        return None
    sure_hit = rows["repeat_cycles"]
    if second_level:
        if (first := fetched(samples, case)) is None:
            return None
        rows = rows[rows["distance_bytes"] >= first.value]
        sure_hit = rows["latency_cycles"][rows["distance_bytes"] == first.value].median()
    shares = Series(is_hit(rows["latency_cycles"], sure_hit), rows.index).groupby(rows["distance_bytes"]).mean()
    found = switch(shares.index, shares < 0.5) if not shares.between(0.25, 0.75).any() else None
    return found and found._replace(low=found.low + 4)  # the last word that hit was fetched whole


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    otherwise = "loads do not hit up to one distance and miss beyond it"

    def finding(name: str, title: str, case: str, *, second_level: bool = False) -> Finding:
        found = fetched(samples, case, second_level=second_level)
        about = {"title": title, "method": "the distance from which loads miss", "where": {"case": case}}
        return inferred(f"latency.{name}_fetch_bytes", found, otherwise, **about)

    through_l1 = ["l1", "readonly", "texture"]
    return [
        *(finding(name, f"Fetched by a miss, {title}", case) for case, (name, title) in NAMES.items()),
        finding("constant_l15", "Fetched by a miss, constant L1.5", "constant", second_level=True),
        inferred(
            "latency.l1_sector_bytes",
            min(filter(None, (fetched(samples, case) for case in through_l1)), default=None),
            otherwise,
            title="L1 sector",
            method="the least that any path brings into a line without the rest of it",
            where={"case": through_l1},
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    paths = samples["case"].map(lambda case: NAMES[case][1]).rename("")
    distances = samples["distance_bytes"].astype(int).rename("Bytes from the word that missed")
    plots.shares(ax, samples, paths, distances, hit_flags(samples), "% of loads that hit")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(min_samples=2, max_samples=2, warmup_limit_s=0),
    timed_on_device=True,
)
