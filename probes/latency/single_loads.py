"""What is the latency of a single load, and how much does it vary?

Each load is timed individually, between two reads of the cycle counter. A store of the loaded value comes before the
second read, so that the clock waits for the load. The same region with no load gives the timer's overhead, which is
subtracted. L2 is measured in two states: after this SM has loaded the lines, and after atomics have left each line only
in its home partition.

A single load differs from the average over a pointer chase in three ways. A chase contains no timer, whereas
subtracting the timer is accurate only to a cycle or two. A chase averages over near and far lines, whereas single loads
separate them. And a chase's mean includes the rare slow loads that a median ignores.

The loads run on the SM with the median L2 latency, over at most 1 MiB. The second-level constant cache is nearer to
some SMs than to others, and a texture fetch also reads its handle inside the timed region.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    KiB,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    inferred,
    median_interval,
    medians,
    plots,
    select,
    typical,
    upper_mode,
)

from ._one_sm import median_sm
from ._trace import SAMPLING, Access, Step, TraceRunner, sweep, sweep_offsets, timed_loads, trace_code

LOADS = 256
LEVELS = {
    "timer": Access.NOTHING,
    "shared": Access.SHARED,
    "l1": Access.CA,
    "readonly": Access.NC,
    "texture": Access.TEXTURE,
    "constant_l1": Access.CONSTANT,
    "constant_l15": Access.CONSTANT,
    "l2": Access.CG,
    "l2_home": Access.CG,
    "dram": Access.CG,
}
TITLES = {
    "shared": "shared memory",
    "l1": "L1",
    "readonly": "read-only",
    "texture": "texture",
    "constant_l1": "constant L1",
    "constant_l15": "constant L1.5",
    "l2": "L2, previously loaded",
    "l2_home": "L2, home partition only",
    "dram": "DRAM",
}


def axes(device: Device) -> Axes:
    return {"level": list(LEVELS)}


def build(point: Point) -> Cuda:
    return trace_code(LEVELS[point.level])


def script(level: str) -> list[Step]:
    """Return the steps that bring data into a level and then time loads from it."""
    access = LEVELS[level]
    if level in ("timer", "shared"):
        return timed_loads(4 * (np.arange(LOADS) % 32), twice=False)
    if access == Access.CG:
        lines = sweep(access, 64 * KiB, LOADS, 4 * KiB)
        every_sector = sweep(Access.ATOMIC, 64 * KiB, LOADS * 128, 32)  # a load also requests the adjacent sector
        setup = {"l2": [lines], "l2_home": [every_sector], "dram": []}[level]
        return [*setup, *timed_loads(sweep_offsets(lines), twice=False)]
    lines = sweep(access, 0, LOADS, 128) if level == "constant_l15" else sweep(access, 0, 16, 32)
    return [lines, *timed_loads(np.resize(sweep_offsets(lines), LOADS), twice=False)]


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    def choose_sm() -> int:
        l2_trace = TraceRunner(gpu, gpu.load(trace_code(Access.CG).with_probe_path(Path(__file__))), Access.CG, 2 * MiB)
        l2_steps = script("l2")
        return median_sm(gpu, lambda sm: l2_trace.run(l2_steps, sm=sm).first.mean())

    steps = script(point.level)
    sm = gpu.keep("median SM", choose_sm)
    trace = TraceRunner(gpu, code, LEVELS[point.level], 2 * MiB)
    while True:
        yield {"timed_cycles": trace.run(steps, sm=sm, cold_l2=True).first, "sm": sm}


def subtract_timer(samples: DataFrame) -> DataFrame:
    """Return the rows of the loads, with `latency_cycles` net of the timer's overhead on the same GPU."""
    is_timer = samples["level"] == "timer"
    overhead = samples["gpu"].map(samples[is_timer].groupby("gpu")["timed_cycles"].median())
    return samples.assign(latency_cycles=samples["timed_cycles"] - overhead)[~is_timer].dropna(subset="latency_cycles")


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    loads = subtract_timer(samples) if len(samples) else samples

    def latency(name: str, title: str, level: str, *, far: bool | None = None) -> Finding:
        """Return a level's median latency. `far` selects one mode of a bimodal distribution."""
        rows = select(loads, {"level": level})
        if far is not None and len(rows):
            is_far = upper_mode(rows["latency_cycles"])
            rows = rows.iloc[:0] if is_far is None else rows[is_far == far]
        return inferred(
            f"latency.single_{name}_cycles",
            median_interval(medians(rows, "latency_cycles", "sample")) if len(rows) else None,
            "the loads or the timer were not measured" if far is None else "the latencies are not bimodal",
            title=f"Single load, {title}",
            method="median, minus the timer's overhead",
            where={"level": [level, "timer"]},
        )

    from_dram = select(loads, {"level": "dram"})
    by_sample = from_dram.reindex(columns=["sample", "latency_cycles"]).groupby("sample")["latency_cycles"]
    return [
        typical("latency.timer_cycles", samples, "timed_cycles", where={"level": "timer"}, title="Timer overhead"),
        *(latency(level, title, level) for level, title in TITLES.items() if level not in ("l2_home", "dram")),
        latency("l2_near", "near L2", "l2_home", far=False),
        latency("l2_far", "far L2", "l2_home", far=True),
        latency("dram_near", "near DRAM", "dram", far=False),
        latency("dram_far", "far DRAM", "dram", far=True),
        inferred(
            "latency.single_dram_p99_cycles",
            median_interval(by_sample.quantile(0.99)) if len(from_dram) else None,
            "the loads or the timer were not measured",
            title="Single load, DRAM, 99th percentile",
            method="the median of each sample's 99th percentile, minus the timer's overhead",
            where={"level": ["dram", "timer"]},
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    loads = subtract_timer(samples)
    if len(loads):
        plots.distributions(ax, loads, loads["level"].map(TITLES), "latency_cycles")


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
