"""How much energy does each class of instruction take, and a byte from each level of memory?

Each load repeats one instruction on every SM, first on random data and then on zeros, with the same machine code.
Random floats are uniform between -1 and 1, and other data are random bits. A load runs until two steps of NVML's energy
counter agree within 1.5 %, which takes about 0.3 s, and its power is the median of its steps. Tensor loads run on half
the SMs, so that they stay under the power limit, at their top clock.

An energy is the power above a baseline, divided by the rate. One baseline is the idle card with its context open. The
other is an active but stalled SM, whose warps all wait at a barrier or for one load from L2. An energy includes the
load's share of its loop, and the leakage that its heat adds in that time. A byte's includes its whole way to or from
the registers, 16 bytes per lane unless stated, and for a global load the LOP3 that uses it. An FMA is two operations.

Last, wgmma runs on every SM for 1.5 s, so that the power limit lowers the clock and the voltage. The elasticity says
how many percent less energy an operation then takes, for each percent less clock. No setting is changed.

NVML reports the whole board, and the error of its sensor is in no interval.
"""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np
from pandas import DataFrame

from microbench import (
    Cuda,
    Device,
    Finding,
    Gpu,
    Grid,
    Interval,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    arch_exactly,
    ceilings,
    inferred,
    no_output,
    plots,
    select,
)
from microbench.families.energy import costs
from microbench.families.energy.classes import CLASSES, INSTRUCTION, finding_name

from ._loads import LOADS, RANDOM, STALLED, ZEROS, bind_load, code_of
from ._steps import BRIEF, EVERY_STEP, IDLE, SUSTAINED, celsius_of, step_samples, watts_of, window, with_watts

LIMITED_LOAD = "wgmma_bf16"
LOADS_BETWEEN_BASELINES = 9
LEAST_CLOCK_DROP = 0.04
TOO_FAINT = "it has too few steps, or its power is below the baseline's"


def axes(device: Device) -> list[Grid]:
    def baselines(index: int) -> Grid:
        return {"load": [IDLE, STALLED], "fill": [ZEROS], "duration": [BRIEF], "round": [index]}

    grids = []
    for index, name in enumerate(name for name in LOADS if name != STALLED):
        if index % LOADS_BETWEEN_BASELINES == 0:  # since the card warms up
            grids.append(baselines(index // LOADS_BETWEEN_BASELINES))
        grids.append({"load": [name], "fill": [RANDOM, ZEROS], "duration": [BRIEF], "round": [0]})
    return [*grids, {"load": [LIMITED_LOAD], "fill": [RANDOM], "duration": [SUSTAINED], "round": [0]}]


def build(point: Point) -> Cuda:
    return code_of(STALLED if point.load == IDLE else point.load)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    is_idle = point.load == IDLE
    load = bind_load(gpu, code, STALLED if is_idle else point.load, point.fill, every_sm=point.duration == SUSTAINED)
    for sample in step_samples(gpu, None if is_idle else load.queue, point.duration, sm_share=load.sm_share):
        per_s = sample["launches_per_s"] * load.warp_instructions
        moves = point.load.startswith("dram")
        rate = {"dram_gbps": per_s * CLASSES[point.load].units_per_instruction / 1e9} if moves else {}
        yield {**sample, "warp_instructions_per_s": per_s, **rate}
    if is_idle:
        no_output("the card is idle")
    else:
        load.verify()


class Baselines:
    """The power of the idle card, and what stalled SMs add to it."""

    def __init__(self, steps: DataFrame) -> None:
        self.idle = watts_of(select(steps, {"load": IDLE}))
        self.stalled = watts_of(select(steps, {"load": STALLED}))

    def under(self, rows: DataFrame, *, above_idle: bool) -> Interval | None:
        """Return the baseline of one load's steps."""
        if above_idle or not (self.idle and self.stalled):
            return self.idle if above_idle else None
        share = rows["sm_share"].iloc[0]
        return Interval(*((1 - share) * idle + share * on for idle, on in zip(self.idle, self.stalled, strict=True)))


def picojoules(rows: DataFrame, baselines: Baselines, *, above_idle: bool = False) -> Interval | None:
    """Return the energy per unit of one load's steps."""
    watts = watts_of(rows)
    baseline = baselines.under(rows, above_idle=above_idle) if watts else None
    if not (watts and baseline) or watts.high <= baseline.low:
        return None
    units_per_s = rows["warp_instructions_per_s"].mean() * CLASSES[rows["load"].iloc[0]].units_per_instruction
    value, low, high = watts.minus(baseline).scaled(1e12 / units_per_s)
    return Interval(max(value, 0), max(low, 0), high)  # a load that hardly adds to its baseline still has a bound


def elasticity(steps: DataFrame, baselines: Baselines) -> Interval | None:
    rows = select(steps, {"load": LIMITED_LOAD, "fill": RANDOM})
    free, limited = select(rows, {"duration": BRIEF}), window(select(rows, {"duration": SUSTAINED}))
    at_top = picojoules(free, baselines)
    at_limit = picojoules(limited.assign(power_watts=limited["power_watts"].mean()), baselines)
    if not (at_top and at_limit and at_top.low and at_limit.low):
        return None
    clock_ratio = free["clock_mhz"].mean() / limited["clock_mhz"].mean()
    if not clock_ratio > 1 + LEAST_CLOCK_DROP:
        return None
    return Interval(*np.log(at_top.divided_by(at_limit)) / np.log(clock_ratio))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    steps = with_watts(samples)
    baselines = Baselines(steps)
    idle, stalled = baselines.idle, baselines.stalled
    findings = [
        inferred(
            costs.IDLE,
            idle,
            "it has too few steps",
            title="Idle power",
            method="the whole board, with a context open and the top clock; the median over the run",
            where={"load": IDLE},
        ),
        inferred(
            costs.IDLE_TEMPERATURE,
            celsius_of(select(steps, {"load": IDLE})),
            "NVML gave no temperature",
            title="Temperature of the idle card",
            method="the median over the run",
            where={"load": IDLE},
        ),
        inferred(
            costs.STALLED,
            stalled.minus(idle) if idle and stalled else None,
            "it has too few steps",
            title="Power of stalled SMs, above idle",
            method="32 warps on every SM, which wait at a barrier or for one load",
            where={"load": [IDLE, STALLED]},
        ),
        inferred(
            costs.ELASTICITY,
            elasticity(steps, baselines),
            "the power limit did not lower the clock enough",
            title="Elasticity of an operation's energy to the clock",
            method="BF16 wgmma on half the SMs, against all of them at the power limit",
            where={"load": LIMITED_LOAD, "fill": RANDOM},
        ),
    ]
    for (name, kind), fill, above_idle in product(CLASSES.items(), (RANDOM, ZEROS), (False, True)):
        where = {"load": name, "fill": fill, "duration": BRIEF}
        data, baseline = "zeros" if fill == ZEROS else "random data", "idle" if above_idle else "stalled SMs"
        findings.append(
            inferred(
                finding_name(name, zeros=fill == ZEROS, above_idle=above_idle),
                picojoules(select(steps, where), baselines, above_idle=above_idle),
                TOO_FAINT,
                title=f"{kind.title}, per {kind.unit}{', on zeros' * (fill == ZEROS)}{', above idle' * above_idle}",
                method=f"the board's power on {data} above that of {baseline}, divided by the rate",
                where=where,
            )
        )
    return findings


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    steps = select(with_watts(samples), {"fill": RANDOM, "duration": BRIEF})
    rows = []
    for name, of_load in steps[steps["load"].isin(list(CLASSES))].groupby("load", sort=False):
        row: dict[str, object] = {"Instruction": CLASSES[str(name)].title, "Per": CLASSES[str(name)].unit}
        for above_idle, zeros in product((False, True), repeat=2):
            finding = findings.get(finding_name(str(name), zeros=zeros, above_idle=above_idle))
            row[f"{'Zeros' if zeros else 'Random'}{' above idle' * above_idle}, pJ"] = finding and finding.value
        conditions = {"Board, W": "power_watts", "SM clock, MHz": "clock_mhz", "Temperature, °C": "temperature_c"}
        rows.append(row | {heading: of_load[column].median() for heading, column in conditions.items()})
    return DataFrame(rows)


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = []
    for gpu, of_gpu in samples.groupby("gpu", sort=False):
        steps = select(with_watts(of_gpu), {"duration": BRIEF})
        baselines = Baselines(steps)
        for (name, kind), fill in product(CLASSES.items(), (RANDOM, ZEROS)):
            if (energy := picojoules(select(steps, {"load": name, "fill": fill}), baselines)) and energy.low:
                title = kind.title if kind.unit == INSTRUCTION else f"{kind.title}, per {kind.unit}"
                rows.append({"gpu": gpu, "title": title, "data": fill, "energy_pj": energy.value})
    energies = DataFrame(rows, columns=["gpu", "title", "data", "energy_pj"])
    plots.dots(ax, energies, energies["title"], "energy_pj", style="data", log=True)
    ax.set_xlabel("pJ above stalled SMs, per warp instruction unless stated")


PROBE = Probe(
    version=2,
    needs=[arch_exactly(90, "wgmma")],
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    tabulate=tabulate,
    ceilings={"dram_gbps": ceilings.dram_pin_rate},
    sampling=EVERY_STEP,
    sustained=True,  # this also puts it long after the tensor family, which can raise the voltage
    needs_cool_card=True,
)
