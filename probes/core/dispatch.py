"""Which execution unit does each instruction of the timing model occupy, and for how long?

One warp alternates two instructions, with stall counts of 1 and every source in the operand reuse cache, so that only
a busy unit can delay it. Each instruction is paired with five example instructions. A candidate pipe predicts whether
each of these pairs can overlap, and it is chosen if it alone gets all five right. The examples are also tested in
the same way, so a core with a different structure gives no answer. A group of three instructions shows whether FP64
can issue in every cycle.

These are custom SASS instructions. The instruction table gives the pipes of PTX forms.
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
from microbench.families.sm_core.parameters import FIXED_LATENCY, PIPES

from ._sequences import NEEDS, PIPE_EXAMPLES, SAMPLING, SequenceSet, line, two_lengths

ODD_GROUP = "DFMA FFMA FFMA"
MARGIN = 0.1  # cycles


def pair(first: str, second: str) -> str:
    return " ".join(sorted((first, second)))


PAIRS = dict.fromkeys(pair(opcode, example) for opcode in FIXED_LATENCY for example in PIPE_EXAMPLES)
GROUPS = [*PAIRS, ODD_GROUP]


def sequence(group: str) -> str:
    def with_reuse(index: int, opcode: str) -> str:
        sources = (16 + 2 * "abc".index(position) for position in assembly.FORMS[opcode].positions)
        return line(opcode, 30 + 4 * index, *sources, reuse="abc")

    return two_lengths([with_reuse(index, opcode) for index, opcode in enumerate(group.split())])


SEQUENCES = SequenceSet(lambda: {group: sequence(group) for group in GROUPS})


def axes(device: Device) -> Axes:
    return {"group": GROUPS}


def build(point: Point) -> Code:
    return SEQUENCES.build(point.group)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    runner = SEQUENCES.runner(gpu, code, point.group)
    while True:
        yield {"group_cycles": runner.cycles_per_group(len(point.group.split()))}


def can_overlap(first: str, second: str) -> bool:
    choices = itertools.product(PIPES[first], PIPES[second])
    return any(set(first_units).isdisjoint(second_units) for first_units, second_units in choices)


def pipe_of(opcode: str, cycles: Series) -> str | None:
    """Return the only pipe that predicts the cycles of all the opcode's pairs, or None."""
    measured = cycles.reindex([pair(opcode, example) for example in PIPE_EXAMPLES])
    # A pair that overlaps takes two cycles, and a pair that does not takes as long as two IADD3s.
    serial = cycles.get("IADD3 IADD3", np.nan)
    survivors = []
    for pipe in PIPES:
        predicted = [2 if can_overlap(pipe, other) else serial for other in PIPE_EXAMPLES.values()]
        if np.allclose(measured, predicted, rtol=0, atol=MARGIN):
            survivors.append(pipe)
    return survivors[0] if len(survivors) == 1 else None


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    cycles = medians(samples, "group_cycles", "group")
    examples_fit = all(pipe_of(example, cycles) == pipe for example, pipe in PIPE_EXAMPLES.items())
    pipes = {opcode: pipe_of(opcode, cycles) if examples_fit else None for opcode in FIXED_LATENCY}
    steps = [step for step in (1, 2) if examples_fit and abs(cycles.get(ODD_GROUP, np.nan) - (2 + step)) <= MARGIN]
    return [
        *(
            inferred(
                f"core.{opcode.lower()}_pipe_choice",
                list(PIPES).index(pipe) if pipe else None,
                "no single candidate fits all of its pairs",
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
            title="Time that a warp instruction occupies an execution unit",
        ),
        inferred(
            "core.fp64_issue_step_cycles",
            steps[0] if steps else None,
            "a DFMA and two FFMAs take neither three cycles nor four",
            title="Step between the cycles on which FP64 can issue",
            method="a DFMA and two FFMAs take four cycles instead of three if the step is two",
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    pairs = [
        (opcode, column, pair(opcode, example))
        for opcode in FIXED_LATENCY
        for column, example in enumerate(PIPE_EXAMPLES)
    ]
    cells = DataFrame(pairs, columns=["opcode", "example", "group"]).merge(samples)
    if cells.empty:
        plots.bars(ax, samples, samples["group"], "group_cycles")
        return
    serial, between, overlapped = "4 cycles per pair or more", "in between", "2 cycles per pair"
    cycles = cells["group_cycles"]
    cells["outcome"] = np.select([cycles >= 4 - MARGIN, cycles <= 2 + MARGIN], [serial, overlapped], between)
    plots.strips(ax, cells, cells["opcode"], "example", "outcome", [serial, between, overlapped])
    ax.set(xlabel="Alternating with", xticks=range(len(PIPE_EXAMPLES)), xticklabels=list(PIPE_EXAMPLES))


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
