"""How many bytes does one miss fetch into each cache?

The first word of a cold, aligned region is loaded. After a pause, a word at some distance from it is timed twice.
Within the fetch granularity the two timings agree, and beyond it the first is a miss. The constant path has two cache
levels, and so shows two steps. For L2, the first load is also run with each prefetch-size hint.

For L2, the timed access is an atomic. It always executes at the line's home, so a hit in the far partition cannot be
mistaken for a miss.
"""

from collections.abc import Iterator
from typing import NamedTuple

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

from ._trace import NEEDS_SM_80, Access, Step, TraceRunner, hit_flags, is_hit, pause, sweep, timed_loads, trace_code


class Case(NamedTuple):
    name: str  # in the finding's name
    title: str
    missing_load: Access
    timed_access: Access


CASES = {
    "l1": Case("l1", "L1", Access.CA, Access.CA),
    "readonly": Case("readonly", "read-only", Access.NC, Access.NC),
    "texture": Case("texture", "texture", Access.TEXTURE, Access.TEXTURE),
    "constant": Case("constant_l1", "constant L1", Access.CONSTANT, Access.CONSTANT),
    "l2": Case("l2", "L2", Access.CG, Access.ATOMIC),
    "l2_128b": Case("l2_hint128", "L2 with L2::128B", Access.L2_128B, Access.ATOMIC),
    "l2_256b": Case("l2_hint256", "L2 with L2::256B", Access.L2_256B, Access.ATOMIC),
}
DISTANCES = [4, 12, 16, 28, 32, 60, 64, 124, 128, 252, 256, 508, 512]  # the words on either side of each power of two
REGIONS = 24


def axes(device: Device) -> Axes:
    return {"case": [key for key, case in CASES.items() if device.arch >= 80 or case.missing_load not in NEEDS_SM_80]}


def build(point: Point) -> Cuda:
    return trace_code(CASES[point.case].timed_access)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    case = CASES[point.case]
    trace = TraceRunner(gpu, code, case.timed_access, MiB)
    first, spacing = (0, 2 * KiB) if point.case == "constant" else (128 * KiB, 12 * KiB)

    def script(distance: int) -> list[Step]:
        steps = []
        for start in range(first, first + REGIONS * spacing, spacing):
            steps += [sweep(case.missing_load, start), pause(), *timed_loads(start + distance)]
        return steps

    scripts = [script(distance) for distance in DISTANCES]
    while True:
        runs = [trace.run(steps, cold_l2=True) for steps in scripts]
        yield {
            "latency_cycles": np.concatenate([run.first for run in runs]),
            "repeat_cycles": np.concatenate([run.repeat for run in runs]),
            "distance_bytes": np.repeat(DISTANCES, REGIONS),
        }


def fetch_size(samples: DataFrame, case: str, *, second_level: bool = False) -> Interval | None:
    """Return the distance from which most loads miss.

    For the second cache level, the loads just beyond the first level's fetch give the latency of a hit.
    """
    rows = select(samples, {"case": case})
    if rows.empty:
        return None
    sure_hit_cycles = rows["repeat_cycles"]
    if second_level:
        first_level = fetch_size(samples, case)
        if first_level is None:
            return None
        rows = rows[rows["distance_bytes"] >= first_level.value]
        sure_hit_cycles = rows["latency_cycles"][rows["distance_bytes"] == first_level.value].median()
    hits = Series(is_hit(rows["latency_cycles"], sure_hit_cycles), rows.index)
    hit_rates = hits.groupby(rows["distance_bytes"]).mean()
    if hit_rates.between(0.25, 0.75).any():
        return None
    size = switch(hit_rates.index, hit_rates < 0.5)
    return size and size._replace(low=size.low + 4)  # all 4 bytes of the last word that hit were fetched


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    otherwise = "loads do not hit up to one distance and miss beyond it"

    def fetch_finding(name: str, title: str, case: str, *, second_level: bool = False) -> Finding:
        return inferred(
            f"latency.{name}_fetch_bytes",
            fetch_size(samples, case, second_level=second_level),
            otherwise,
            title=f"Fetch granularity, {title}",
            method="the distance from a missed word at which loads start to miss",
            where={"case": case},
        )

    l1_paths = ["l1", "readonly", "texture"]
    return [
        *(fetch_finding(case.name, case.title, key) for key, case in CASES.items()),
        fetch_finding("constant_l15", "constant L1.5", "constant", second_level=True),
        inferred(
            "latency.l1_sector_bytes",
            min(filter(None, (fetch_size(samples, path) for path in l1_paths)), default=None),
            otherwise,
            title="L1 sector size",
            method="the smallest part of a line that a miss fetches, over all paths through L1",
            where={"case": l1_paths},
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    paths = samples["case"].map(lambda case: CASES[case].title).rename("")
    distances = samples["distance_bytes"].astype(int).rename("Distance from the word that missed (bytes)")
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
