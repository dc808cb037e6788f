"""How well does the timing model predict programs that it was not fitted to?

Each seed gives a straight-line program of 24 to 56 instructions, with its own mix of pipes, loads, bank conflicts,
reuse flags, dependences and yields. It runs on one warp, on two to four of one sub-core, or on six spread over the SM,
and its registers are checked bit for bit. Its time is from the first warp's start to the last one's end. The model is
built from the findings of the other probes of this run, and is given the disassembly of the cubin that ran. Its rules
were worked out on other seeds.

Warps leave their barrier some cycles apart, so the model is told when each arrived, in the sample of the median time.
The programs fit the nearest instruction cache, and their loads hit. The figure for each mechanism is the error with
that one switched off; without the policy the warps take turns, and without sharing each has a sub-core to itself.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

from pandas import DataFrame

from microbench import (
    Axes,
    Code,
    Device,
    Finding,
    Gpu,
    Listing,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    assembly,
    inferred,
    mean_error,
    plots,
)
from microbench.families.sm_core import issue_model

from ._cases import NEEDS, SAMPLING, Cases
from ._programs import program, warps_of

FIRST_SEED, PROGRAMS, BATCH = 48000, 240, 24
USES = ("sub_cores", "scheduler", "yielding", "banks", "reuse", "dispatch", "queues")
VARIANTS = {
    "model": "the timing model",
    "stall_sum": "summing the stall counts",
    **{f"model_without_{mechanism}": f"the model without {mechanism}" for mechanism in issue_model.MECHANISMS},
}
_PREDICTED: dict[str, dict[str, int]] = {}


@functools.cache
def batch_of(number: int) -> Cases:
    return Cases(lambda: {seed: program(seed) for seed in range(number * BATCH, (number + 1) * BATCH)})


def axes(device: Device, count: int = PROGRAMS) -> Axes:
    return {"program": range(FIRST_SEED, FIRST_SEED + count)}


def build(point: Point) -> Code:
    return batch_of(point.program // BATCH).build(point.program)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    case, warps = batch_of(point.program // BATCH).open(gpu, code, point.program), warps_of(point.program)
    while True:
        arrivals, begins, ends = case.run(warps).clocks
        yield {"time_cycles": ends.max() - begins.min(), "warp": warps, "arrival": arrivals}


def describe(point: Point, listings: Sequence[Listing]) -> dict[str, str]:
    return {"sass": "\n".join(listings[0].sass)}


def predictions(core: issue_model.Parameters, sass: str, arrivals: Mapping[int, int]) -> dict[str, int]:
    """Remembered, since all the simulations take seconds, and each loading of the results needs them."""
    key = repr((core, sass, arrivals))
    if key not in _PREDICTED:
        _PREDICTED[key] = _simulated(core, sass, arrivals)
    return _PREDICTED[key]


def _simulated(core: issue_model.Parameters, sass: str, arrivals: Mapping[int, int]) -> dict[str, int]:
    statements = assembly.parse(sass)
    _, first, last = (place for place, statement in enumerate(statements) if statement.opcode == "CS2R")

    def cycles(*switched_off: str) -> int:
        issues = issue_model.simulate(issue_model.without(core, switched_off), statements, arrivals)
        begins, ends = ([issue.cycle for issue in issues if issue.place == place] for place in (first, last))
        return max(ends) - min(begins)

    whole = cycles()
    queued = any(statement.form.variable for statement in statements)
    used = {"policy": len(arrivals) > 1, "sharing": len(arrivals) > 1, "counters": queued, "queues": queued}
    used["reuse"] = any(statement.control.reuse for statement in statements)
    used["yield"] = any(
        statement.control.yields and statement.control.stall <= core.yield_cycles for statement in statements
    )
    return {
        "model": whole,
        "stall_sum": sum(statement.control.stall for statement in statements[first:last]),
        **{f"model_without_{name}": cycles(name) if used.get(name, True) else whole for name in issue_model.MECHANISMS},
    }


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    try:
        core = issue_model.Parameters.from_findings(used)
    except MicrobenchError as error:
        return samples.drop(columns="sass").assign(problem=str(error))
    cases = []
    in_order = samples.sort_values(["program", "time_cycles", "sample"]).itertuples()
    for seed, (*rows,) in itertools.groupby(in_order, lambda row: row.program):
        middle = rows[len(rows) // 2]
        arrivals = {int(row.warp): int(row.arrival) for row in rows if row.sample == middle.sample}
        measured = {"program": seed, "measured_cycles": middle.time_cycles, "several_warps": len(arrivals) > 1}
        cases.append(measured | predictions(core, middle.sass, arrivals))
    return samples.drop(columns="sass").join(DataFrame(cases).set_index("program"), on="program")


def one_row_a_program(samples: DataFrame) -> DataFrame:
    cases = samples.dropna(subset="model") if "model" in samples else samples.iloc[:0]
    return cases.drop_duplicates(["gpu", "program"])


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    cases = one_row_a_program(samples)
    reason = samples["problem"].iloc[0] if "problem" in samples else "too few programs were measured"
    several = cases.reindex(columns=["several_warps"])["several_warps"].astype(bool)

    def error(name: str, variant: str, title: str, rows: DataFrame = cases) -> Finding:
        return inferred(
            f"core.{name}_mape_percent",
            mean_error(rows[variant], rows["measured_cycles"]) if len(rows) else None,
            reason,
            title=f"Error of {title}",
            method=f"the mean absolute error over {len(rows)} random programs, with a bootstrap interval",
            headline=name == "model",
        )

    return [
        *(error(variant, variant, title) for variant, title in VARIANTS.items()),
        error("model_one_warp", "model", "the model on one warp", cases[~several]),
        error("stall_sum_one_warp", "stall_sum", "summing the stall counts, on one warp", cases[~several]),
        error("model_several_warps", "model", "the model on several warps", cases[several]),
        inferred("core.model_programs_count", len(cases) or None, reason, title="Programs that the model is tested on"),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    cases = one_row_a_program(samples)
    if cases.empty:
        plots.curve(ax, samples, "program", "time_cycles", linear_x=True)
        return
    cases = cases.assign(warps=cases["several_warps"].map({True: "several warps", False: "one warp"}))
    with plots.panels(ax, 2, share_y=True, row_inches=3.2) as made:
        for panel, variant in zip(made, ("stall_sum", "model"), strict=True):
            own = cases.assign(predicted_cycles=cases[variant])
            plots.parity(panel, own, "measured_cycles", "predicted_cycles", style="warps")
            panel.set_title(VARIANTS[variant].capitalize())
        reach = 0.7 * cases["stall_sum"].min(), 1.4 * cases["measured_cycles"].max()
        for panel in made:
            panel.set(xlim=reach, ylim=reach)


PROBE = Probe(
    version=1,
    needs=NEEDS,
    axes=axes,
    quick_axes=lambda device: axes(device, BATCH),
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=SAMPLING,
    uses={f"core.{probe}": ["*"] for probe in USES},
    describe=describe,
    derive=derive,
    timed_on_device=True,
    headline=True,
)
