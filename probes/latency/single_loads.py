"""How long does one load take, and how widely do loads differ?

Each load is timed alone, between two reads of the cycle counter. A store of its value lies before the second read, so
that the clock waits for it. The same region with no load gives the timer's cost, which is subtracted. L2 is read twice:
once after this SM has loaded the lines, and once after an atomic has left each line only in its home partition.

A chain's average and a single load differ in three ways. A chain has no timer in it, and subtracting one is only good
to a cycle or two. A chain averages over near and far lines, where single loads show the two apart. And a chain's mean
includes the rare slow loads that a median leaves out.

The loads run on the SM with the median L2 latency, over 1 MiB at most. The second constant level is nearer to some SMs
than to others, and a texture fetch also reads its handle inside the timed region.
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
from ._trace import SAMPLING, Access, Step, Trace, loads, places, sweep, tracer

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
    "l2": "L2, loaded before",
    "l2_home": "L2, only at its home",
    "dram": "DRAM",
}


def axes(device: Device) -> Axes:
    return {"level": list(LEVELS)}


def build(point: Point) -> Cuda:
    return tracer(LEVELS[point.level])


def script(level: str) -> list[Step]:
    access = LEVELS[level]
    if level in ("timer", "shared"):
        return loads(4 * (np.arange(LOADS) % 32), twice=False)
    if access == Access.CG:
        lines = sweep(access, 64 * KiB, LOADS, 4 * KiB)
        every_sector = sweep(Access.ATOMIC, 64 * KiB, LOADS * 128, 32)  # a load also asks for the sector beside its own
        return [*{"l2": [lines], "l2_home": [every_sector], "dram": []}[level], *loads(places(lines), twice=False)]
    lines = sweep(access, 0, LOADS, 128) if level == "constant_l15" else sweep(access, 0, 16, 32)
    return [lines, *loads(np.resize(places(lines), LOADS), twice=False)]


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    def choose_sm() -> int:
        scout = Trace(gpu, gpu.load(tracer(Access.CG).beside(Path(__file__))), Access.CG, 2 * MiB)
        return median_sm(gpu, lambda sm: scout.run(steps_in_l2, sm=sm).first.mean())

    steps, steps_in_l2 = script(point.level), script("l2")
    sm = gpu.keep("median SM", choose_sm)
    trace = Trace(gpu, code, LEVELS[point.level], 2 * MiB)
    while True:
        yield {"timed_cycles": trace.run(steps, sm=sm, cold_l2=True).first, "sm": sm}


def net_cycles(samples: DataFrame) -> DataFrame:
    """The loads, with the cost of their own GPU's timer taken off."""
    is_timer = samples["level"] == "timer"
    cost = samples["gpu"].map(samples[is_timer].groupby("gpu")["timed_cycles"].median())
    return samples.assign(latency_cycles=samples["timed_cycles"] - cost)[~is_timer].dropna(subset="latency_cycles")


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    net = net_cycles(samples) if len(samples) else samples

    def of(name: str, title: str, level: str, far: bool | None = None) -> Finding:
        rows = select(net, {"level": level})
        if far is not None and len(rows):
            upper = upper_mode(rows["latency_cycles"])
            rows = rows.iloc[:0] if upper is None else rows[upper == far]
        return inferred(
            f"latency.single_{name}_cycles",
            median_interval(medians(rows, "latency_cycles", "sample")) if len(rows) else None,
            "the loads or the timer were not measured" if far is None else "the loads do not fall into two modes",
            title=f"One load, {title}",
            method="median, less the timer's cost",
            where={"level": [level, "timer"]},
        )

    modes = (("l2", "L2", "l2_home"), ("dram", "DRAM", "dram"))
    return [
        typical(
            "latency.timer_cycles", samples, "timed_cycles", where={"level": "timer"}, title="The timer, with no load"
        ),
        *(of(level, TITLES[level], level) for level in TITLES if level not in ("l2_home", "dram")),
        *(
            of(f"{name}_{side}", f"{side} {title}", level, side == "far")
            for name, title, level in modes
            for side in ("near", "far")
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    if len(net := net_cycles(samples)):
        plots.distributions(ax, net, net["level"].map(TITLES), "latency_cycles")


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
