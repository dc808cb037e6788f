"""Which unit does each instruction of the timing model occupy, and for how long?

One warp alternates two instructions with stall counts of 1 and every source in the reuse cache, so that only a busy
unit can hold it up. Each instruction is paired with five examples. A candidate for its pipe predicts, for each of
these, whether the two can overlap; it is named if it alone is right five times. The examples are tested in the same
way, so a core that is built otherwise gives no answer. A group of an odd length shows whether FP64 issues on any cycle.

These are machine instructions, placed by hand. The instruction table finds the pipes of PTX forms.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from pandas import DataFrame, Series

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
    inferred,
    medians,
    plots,
    typical,
)
from microbench.families.sm_core import issue_model

from ._cases import NEEDS, PIPE_EXAMPLES, SAMPLING, Cases, line, two_lengths

ASSUMED = dict(
    zip(PIPE_EXAMPLES, ("either half of FMA", "heavy half of FMA", "ALU", "both halves of FMA", "FP64"), strict=True)
)
ODD_GROUP = "DFMA FFMA FFMA"
MARGIN = 0.1  # cycles


def pair(first: str, second: str) -> str:
    return " ".join(sorted((first, second)))


GROUPS = [*dict.fromkeys(itertools.starmap(pair, itertools.product(issue_model.FIXED_LATENCY, ASSUMED))), ODD_GROUP]


def sequence(group: str) -> str:
    def flagged(place: int, opcode: str) -> str:
        sources = (16 + 2 * "abc".index(position) for position in assembly.FORMS[opcode].positions)
        return line(opcode, 30 + 4 * place, *sources, reuse="abc")

    return two_lengths(list(itertools.starmap(flagged, enumerate(group.split()))))


SEQUENCES = Cases(lambda: {group: sequence(group) for group in GROUPS})


def axes(device: Device) -> Axes:
    return {"group": GROUPS}


def build(point: Point) -> Code:
    return SEQUENCES.build(point.group)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    case = SEQUENCES.open(gpu, code, point.group)
    while True:
        yield {"group_cycles": case.cycles_a_group(len(point.group.split()))}


def overlap(first: str, second: str) -> bool:
    choices = itertools.product(issue_model.PIPES[first], issue_model.PIPES[second])
    return any(not set(one) & set(other) for one, other in choices)


def pipe_of(opcode: str, cycles: Series) -> str | None:
    """Two that overlap take a cycle each, and two that do not take as long as two IADD3s."""
    seen, serial = cycles.reindex([pair(opcode, example) for example in ASSUMED]), cycles.get("IADD3 IADD3", np.nan)
    survivors = [
        pipe
        for pipe in issue_model.PIPES
        if np.allclose(seen, [2 if overlap(pipe, other) else serial for other in ASSUMED.values()], 0, MARGIN)
    ]
    return survivors[0] if len(survivors) == 1 else None


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    cycles = medians(samples, "group_cycles", "group")
    sound = all(pipe_of(example, cycles) == pipe for example, pipe in ASSUMED.items())
    pipes = {opcode: pipe_of(opcode, cycles) if sound else None for opcode in issue_model.FIXED_LATENCY}
    steps = [step for step in (1, 2) if sound and abs(cycles.get(ODD_GROUP, np.nan) - (2 + step)) <= MARGIN]
    unsettled = "no one candidate fits all of its pairs"
    return [
        *(
            inferred(
                f"core.{opcode.lower()}_pipe_choice",
                list(issue_model.PIPES).index(pipe) if pipe else None,
                unsettled,
                title=f"Pipe of {opcode}",
                meaning=pipe or "",
            )
            for opcode, pipe in pipes.items()
        ),
        typical(
            "core.pipe_busy_cycles",
            samples.assign(busy_cycles=samples["group_cycles"] / 2) if len(samples) else samples,
            "busy_cycles",
            where={"group": "IADD3 IADD3"},
            title="Time for which a warp's instruction occupies a unit",
        ),
        inferred(
            "core.fp64_issue_step_cycles",
            steps[0] if steps else None,
            "a DFMA and two FFMAs take neither three cycles nor four",
            title="Step between the cycles on which FP64 can issue",
            method="a DFMA and two FFMAs take four cycles in the place of three if the step is two",
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    places = [
        (opcode, at, pair(opcode, example))
        for opcode in issue_model.FIXED_LATENCY
        for at, example in enumerate(ASSUMED)
    ]
    cells = DataFrame(places, columns=["opcode", "example", "group"]).merge(samples)
    if cells.empty:
        plots.bars(ax, samples, samples["group"], "group_cycles")
        return
    kinds = ["4 cycles a pair or more", "in between", "2 cycles a pair"]
    cycles = cells["group_cycles"]
    cells["kind"] = np.select([cycles >= 4 - MARGIN, cycles <= 2 + MARGIN], kinds[::2], kinds[1])
    plots.strips(ax, cells, cells["opcode"], "example", "kind", kinds)
    ax.set(xlabel="Alternating with", xticks=range(len(ASSUMED)), xticklabels=list(ASSUMED))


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
