"""Does the hardware wait for a result, or only for as long as the stall count says?

A register is given an old value. A producer overwrites it, and the next instruction reads it, with the producer's stall
count set from 1 to 12. Without an interlock, a short stall is simply faster, and the consumer reads the old value. The
least stall that is right in every lane is the latency that a compiler must respect. The longest stall is the control,
and must be right. The consumer is of the producer's own kind, or of another pipe's. One case takes all of the
producer's sources from one register bank: a core that collected its operands in its own time would need longer there.

The consumer reads the result as its first source. Results that feed an address are not tried, since a wrong one faults.
"""

from collections.abc import Iterator, Mapping

import numpy as np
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
    plots,
    select,
    typical,
)
from microbench.families.sm_core import issue_model

from ._cases import NEEDS, PIPE_EXAMPLES, SAMPLING, Cases, clock, line
from ._steps import NO_THRESHOLD, least_correct

STALLS = range(1, 13)
RESULT, OLD = 22, 24
CASES = [
    *((opcode, opcode, 2) for opcode in issue_model.FIXED_LATENCY),
    *((producer, consumer, 2) for producer in PIPE_EXAMPLES for consumer in PIPE_EXAMPLES if consumer != producer),
    ("FFMA", "FFMA", 1),
]


def output(stall: int) -> int:
    return 24 + 2 * stall


def sequence(producer: str, consumer: str, banks: int) -> str:
    makes, takes = assembly.FORMS[producer], assembly.FORMS[consumer]
    sources = (16, 18 if makes.width == 2 or banks == 1 else 19, 20)
    operands = (RESULT, 16, 18) if takes.width == 2 else (RESULT + makes.width - 1, 19, 21)
    lines = []
    for stall in STALLS:
        lines += [line("MOV", RESULT, OLD, stall=2), line("MOV", RESULT + 1, OLD + 1, stall=8), clock(49 + stall)]
        lines.append(line(producer, RESULT, *sources[: len(makes.positions)], stall=stall))
        lines.append(line(consumer, output(stall), *operands[: len(takes.positions)], stall=15))
    return "\n".join([*lines, clock(50 + STALLS[-1])])


SEQUENCES = Cases(lambda: {case: sequence(*case) for case in CASES})


def axes(device: Device) -> Axes:
    return [{"producer": [producer], "consumer": [consumer], "banks": [banks]} for producer, consumer, banks in CASES]


def build(point: Point) -> Code:
    return SEQUENCES.build((point.producer, point.consumer, point.banks))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    case = SEQUENCES.open(gpu, code, (point.producer, point.consumer, point.banks))
    outputs = np.array([range(output(stall), output(stall) + 2) for stall in STALLS])
    # Each producer follows a clock read.
    statements = case.statements
    stale = case.result_of(
        [now for last, now in zip([None, *statements], statements, strict=False) if not last or last.opcode != "CS2R"]
    )
    while True:
        ran = case.run(in_question=outputs[:-1].ravel().tolist())
        right, old = ((ran.registers[outputs, 0] == wanted[outputs, 0]).all(1) for wanted in (case.expected, stale))
        yield {
            "step_cycles": np.diff(ran.clocks[:, 0]),
            "stall": STALLS,
            "right_percent": 100 * right.mean(1),
            "old_percent": 100 * old.mean(1),
        }


def where(producer: str, consumer: str, banks: int = 2) -> dict[str, str | int]:
    return {"producer": producer, "consumer": consumer, "banks": banks}


def least(name: str, samples: DataFrame, case: Mapping[str, str | int], title: str, headline: bool = False) -> Finding:
    found = least_correct(samples, "stall", case)
    method = "the least stall count that is right in all lanes of every sample; each shorter one is wrong"
    about = {"title": f"Least correct stall, {title}", "method": method, "where": case, "headline": headline}
    return inferred(f"core.{name}_min_correct_stall_cycles", found, NO_THRESHOLD, **about)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def of_fadd(name: str, metric: str, stall: int, title: str = "") -> Finding:
        rows = samples if samples.empty else select(samples, {"stall": stall})
        return typical(name, rows, metric, where=where("FADD", "FADD"), title=title)

    return [
        *(
            least(name.lower(), samples, where(name, name), name, headline=name == "FADD")
            for name in issue_model.FIXED_LATENCY
        ),
        least("ffma_to_iadd3", samples, where("FFMA", "IADD3"), "FFMA into IADD3"),
        least("one_bank", samples, where("FFMA", "FFMA", 1), "FFMA from one bank"),
        difference(
            "core.stall_step_cycles",
            of_fadd("core.step_cycles", "step_cycles", 2),
            of_fadd("core.step_cycles", "step_cycles", 1),
            title="Time saved by a stall of 1 for 2, before a dependent FADD",
            method="an interlock would save nothing",
        ),
        of_fadd("core.early_read_old_percent", "old_percent", 1, "Lanes that get the old value after a stall of 1"),
    ]


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    def cell(producer: str, consumer: str) -> str:
        return str(least_correct(samples, "stall", where(producer, consumer)) or "?")

    columns = {f"Least stall before {to}": [cell(each, to) for each in PIPE_EXAMPLES] for to in PIPE_EXAMPLES}
    return DataFrame({"Producer": PIPE_EXAMPLES, **columns})


def draw(samples: DataFrame, ax: Plot) -> None:
    own = samples[samples["producer"] == samples["consumer"]]
    rows = own if len(own) else samples
    kinds = ["old value", "neither", "right"]
    rows = rows.assign(
        kind=np.select([rows["right_percent"] == 100, rows["old_percent"] == 100], kinds[::-2], kinds[1])
    )
    plots.strips(ax, rows, rows["producer"] + np.where(rows["banks"] == 1, ", one bank", ""), "stall", "kind", kinds)
    ax.set(xlim=(0.5, STALLS[-1] + 0.5), xticks=STALLS, xlabel="Stall count of the producer")


PROBE = Probe(
    version=1,
    needs=NEEDS,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    tabulate=tabulate,
    sampling=SAMPLING,
    timed_on_device=True,
    headline=True,
)
