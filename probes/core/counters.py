"""How do the dependence counters guard a result whose latency is not fixed?

A shared-memory load overwrites an old value and takes a counter, and the next instruction copies the register. The copy
waits for that counter, or for all the others. The load's stall count is varied, to see when a wait first notices the
counter. Two loads then share a counter, and `DEPBAR.LE` waits for the first of them, with its own stall count varied.
Last, a source of a queued POPC is overwritten, with and without a wait for the counter that its reading releases. In
every case a later copy, made when all counters are free, is the control and must be right.

The encoding has room for six counters, so no more can be found.
"""

from collections.abc import Iterator

import numpy as np
from pandas import DataFrame

from microbench import Axes, Code, Device, Finding, Gpu, Module, Plot, Point, Probe, Sample, assembly, inferred, plots

from ._cases import NEEDS, SAMPLING, SETTLE, Cases, between_clocks, line
from ._steps import NO_THRESHOLD, always_right, least_correct

GUARDED, COPY, CONTROL = 30, 31, 32
OWN, OTHERS = "wait for counter", "wait for all but counter"
PRODUCER, DEPBAR, SOURCE = "stall of the load", "stall of DEPBAR", "wait for the source's reading"
SETTINGS = {
    OWN: assembly.SCOREBOARDS,
    OTHERS: assembly.SCOREBOARDS,
    PRODUCER: (1, 2, 3, 4),
    DEPBAR: range(1, 7),
    SOURCE: (0, 1),
}


def hazard(experiment: str, setting: int) -> list[str]:
    if experiment == SOURCE:
        reading = line("POPC", COPY, GUARDED, stall=2, write=0, read=1)
        return [line("POPC", CONTROL + 1, 19, write=0), reading, line("MOV", GUARDED, 18, wait=(1,) * setting)]
    if experiment == DEPBAR:
        loads = [line("LDS", GUARDED, write=0), line("LDS", CONTROL + 1, stall=2, write=0)]
        return [*loads, f"DEPBAR.LE SB0, 0x1 ; stall={setting}", line("MOV", COPY, GUARDED)]
    counter, stall = (0, setting) if experiment == PRODUCER else (setting, 4)
    wait = tuple(each for each in assembly.SCOREBOARDS if (each == counter) != (experiment == OTHERS))
    return [line("LDS", GUARDED, stall=stall, write=counter), line("MOV", COPY, GUARDED, wait=wait)]


def sequence(experiment: str, setting: int) -> str:
    timed = between_clocks(hazard(experiment, setting))
    return "\n".join([line("MOV", GUARDED, 17, stall=10), timed, SETTLE, line("MOV", CONTROL, GUARDED)])


SEQUENCES = Cases(
    lambda: {(name, each): sequence(name, each) for name, settings in SETTINGS.items() for each in settings}
)


def axes(device: Device) -> Axes:
    return [{"experiment": [experiment], "setting": list(settings)} for experiment, settings in SETTINGS.items()]


def build(point: Point) -> Code:
    return SEQUENCES.build((point.experiment, point.setting))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    case = SEQUENCES.open(gpu, code, (point.experiment, point.setting))
    while True:
        ran = case.run(in_question=[COPY])
        yield {
            "time_cycles": ran.cycles,
            "right_percent": 100 * (ran.registers[COPY, 0] == case.expected[COPY, 0]).mean(),
        }


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    own, others, source = (always_right(samples, "setting", {"experiment": name}) for name in (OWN, OTHERS, SOURCE))
    whole = own is not None and others is not None and list(own.index) == list(others.index) == list(SETTINGS[OWN])
    unsettled = "some cases are missing, or their samples disagree"
    return [
        inferred(
            "core.dependence_counters_count",
            (own & ~others).sum() if whole and own is not None and others is not None else None,
            unsettled,
            title="Independent dependence counters",
            method="those for which a wait gives the right result, and a wait for all the others does not",
            where={"experiment": [OWN, OTHERS]},
        ),
        *(
            inferred(
                f"core.{name}_min_correct_stall_cycles",
                least_correct(samples, "setting", {"experiment": experiment}),
                NO_THRESHOLD,
                title=f"Least correct stall, {title}",
                where={"experiment": experiment},
            )
            for name, experiment, title in (
                ("counter", PRODUCER, "before a wait for a counter"),
                ("depbar", DEPBAR, "DEPBAR"),
            )
        ),
        inferred(
            "core.source_needs_counter_choice",
            int(not source[0]) if source is not None and len(source) == 2 and source[1] else None,
            unsettled,
            title="A queued instruction's source needs a counter",
            method="it is overwritten too early unless the writer waits",
            meaning="" if source is None or 0 not in source else "no" if source[0] else "yes",
            where={"experiment": SOURCE},
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    kinds = ["wrong", "partly right", "right"]
    share = samples["right_percent"]
    rows = samples.assign(kind=np.select([share == 100, share < 50], kinds[::-2], kinds[1]))
    plots.strips(ax, rows, rows["experiment"], "setting", "kind", kinds)
    ax.set_xlabel("Counter, stall count, or whether it waits")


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
