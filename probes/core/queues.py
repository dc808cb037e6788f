"""How many loads can a warp issue back to back, and how fast do they drain with one to four sub-cores active?

A warp issues a burst of independent loads that hit, with stall counts of 1. It reads the clock straight after the last,
again when that one has read its address, and again when all results are in. While there is room in the queue, a burst
takes a cycle a load. From then on its slope is the rate at which the queue drains. The longest bursts are repeated with
a warp on each of two, three and four sub-cores, which share the unit behind the queues. POPC, which waits in another
queue, is timed the same way for the model.

Loads are of 32 bits, with an address in a register, and free of bank conflicts. The loads issued back to back include
those that leave the queue meanwhile; its depth is what is waiting once it is full.
"""

import math
from collections.abc import Iterator

from pandas import DataFrame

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
    assembly,
    difference,
    inferred,
    medians,
    plots,
    select,
    typical,
)
from microbench.families.sm_core import issue_model

from ._cases import NEEDS, SAMPLING, Cases, clock, line

SHORTER, LONGER = 32, 48
LENGTHS = (*range(1, 17), 20, 24, SHORTER, LONGER)
SUB_CORES = (1, 2, 3, 4)


def sequence(opcode: str, length: int) -> str:
    sources = [16] * len(assembly.FORMS[opcode].positions)
    burst = [
        line(opcode, 24 + place % 32, *sources, write=0, read=1 if place == length - 1 else None)
        for place in range(length)
    ]
    return "\n".join([clock(60), *burst, clock(61), clock(62, wait=(1,)), clock(63, wait=(0,))])


SEQUENCES = Cases(lambda: {(name, length): sequence(name, length) for name in issue_model.QUEUED for length in LENGTHS})


def axes(device: Device) -> Axes:
    return [
        {"opcode": list(issue_model.QUEUED), "sub_cores": [1], "length": LENGTHS},
        {"opcode": assembly.LOADS, "sub_cores": SUB_CORES[1:], "length": (8, 16, SHORTER, LONGER)},
    ]


def build(point: Point) -> Code:
    return SEQUENCES.build((point.opcode, point.length))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    case = SEQUENCES.open(gpu, code, (point.opcode, point.length))
    while True:
        clocks = case.run(range(point.sub_cores)).clocks
        # The first load issues a cycle after the first clock read.
        issued, read, written = (clocks[1:] - clocks[0] - 1).max(1)
        yield {"issue_cycles": issued, "source_cycles": read, "result_cycles": written}


def back_to_back(samples: DataFrame, opcode: str) -> int | None:
    cycles = medians(samples, "issue_cycles", "length", opcode=opcode, sub_cores=1)
    unhindered = cycles == cycles.index
    if (
        unhindered.all()
        or not unhindered.any()
        or not unhindered.is_monotonic_decreasing
        or (cycles < cycles.index).any()
    ):
        return None
    longest = int(cycles.index[unhindered].max())
    return longest if longest + 1 in cycles.index else None


def findings_of(samples: DataFrame, opcode: str) -> list[Finding]:
    name, alone = f"core.{opcode.lower()}", {"opcode": opcode, "sub_cores": 1}

    def took(metric: str, length: int, sub_cores: int = 1, title: str = "") -> Finding:
        where = {"opcode": opcode, "sub_cores": sub_cores, "length": length}
        return typical(f"{name}_{metric}", samples, metric, where=where, title=title)

    def interval(sub_cores: int) -> Finding:
        return difference(
            f"{name}_interval_cycles" if sub_cores == 1 else f"{name}_interval_{sub_cores}_sub_cores_cycles",
            took("issue_cycles", LONGER, sub_cores),
            took("issue_cycles", SHORTER, sub_cores),
            per=LONGER - SHORTER,
            title=f"{opcode} issue interval of a sub-core, with {sub_cores} active",
        )

    step, burst = interval(1), took("issue_cycles", LONGER)
    steady = step.value and step.low == step.high and burst.low == burst.high and step.value > 1
    lead = step.value * (LONGER - 1) - (burst.value - 1) if steady and step.value and burst.value else None
    unsteady = "the longest bursts do not drain at one steady rate"
    return [
        inferred(
            f"{name}_back_to_back_count",
            back_to_back(samples, opcode),
            "no one length is the last that takes a cycle an instruction",
            title=f"{opcode}s that issue back to back",
            where=alone,
        ),
        inferred(
            f"{name}_lead_cycles",
            lead,
            unsteady,
            title=f"Time by which {opcode} may issue ahead of its turn",
            where=alone,
        ),
        inferred(
            f"{name}_queue_depth_count",
            math.ceil(lead / step.value) if lead is not None and step.value else None,
            unsteady,
            title=f"{opcode}s waiting in a full queue",
            method="that time over the interval, rounded up",
            where=alone,
        ),
        *map(interval, SUB_CORES if opcode in assembly.LOADS else SUB_CORES[:1]),
        took("source_cycles", 1, title=f"{opcode}, from issue until its source is free"),
        took("result_cycles", 1, title=f"{opcode}, from issue until its result can be used"),
    ]


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [finding for opcode in issue_model.QUEUED for finding in findings_of(samples, opcode)]


def draw(samples: DataFrame, ax: Plot) -> None:
    loads = select(samples, {"opcode": assembly.LOADS})
    rows = (loads if len(loads) else samples).sort_values("sub_cores", kind="stable")
    kinds = rows.assign(active=rows["sub_cores"].astype(str) + " active").groupby("opcode", sort=False)
    with plots.panels(ax, len(kinds), share_y=True) as made:
        for panel, (opcode, own) in zip(made, kinds, strict=True):
            plots.curve(panel, own, "length", "issue_cycles", style="active", linear_x=True)
            panel.set(title=opcode, xlabel="Instructions in the burst", ylabel="Cycles to issue them")
        made[0].set_ylim(0, 1.05 * rows["issue_cycles"].max())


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
)
