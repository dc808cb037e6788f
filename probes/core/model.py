"""How well does the timing model predict programs that it was not fitted to?

Each seed gives a straight-line program of 24 to 56 instructions, with its own mix of pipes, loads, bank conflicts,
reuse flags, dependences and yield flags. It runs on one warp, on two to four warps of one sub-core, or on six spread
over the SM, and its registers are checked bit for bit. Its time runs from the first warp's start to the last warp's
end. The model is built from the findings of the other probes of this run, and is given the disassembly of the cubin
that ran. Its rules were developed on other seeds.

Warps leave their barrier some cycles apart, so the model is given their arrival times from the sample with the median
time. The programs fit the first-level instruction cache, and their loads hit. Each mechanism's finding is the error
with that mechanism switched off. Without the policy, the warps issue round robin. Without sharing, each warp has a
sub-core to itself.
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
from microbench.families.sm_core.issue_model import simulate
from microbench.families.sm_core.parameters import MECHANISMS, PROBES, Parameters

from ._programs import program, warps_of
from ._sequences import NEEDS, SAMPLING, SequenceSet

FIRST_SEED, PROGRAMS, BATCH = 48000, 240, 24
VARIANTS = {
    "model": "the timing model",
    "stall_sum": "summing the stall counts",
    **{f"model_without_{mechanism}": f"the model without {mechanism}" for mechanism in MECHANISMS},
    "model_without_counters": "the model without scoreboards",
}
_PREDICTIONS: dict[str, dict[str, int]] = {}


@functools.cache
def batch_of(number: int) -> SequenceSet:
    return SequenceSet(lambda: {seed: program(seed) for seed in range(number * BATCH, (number + 1) * BATCH)})


def axes(device: Device, count: int = PROGRAMS) -> Axes:
    return {"program": range(FIRST_SEED, FIRST_SEED + count)}


def build(point: Point) -> Code:
    return batch_of(point.program // BATCH).build(point.program)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    runner = batch_of(point.program // BATCH).runner(gpu, code, point.program)
    warps = warps_of(point.program)
    while True:
        arrivals, begins, ends = runner.run(warps).clocks
        yield {"time_cycles": ends.max() - begins.min(), "warp": warps, "arrival": arrivals}


def describe(point: Point, listings: Sequence[Listing]) -> dict[str, str]:
    return {"sass": "\n".join(listings[0].sass)}


def predictions(core: Parameters, sass: str, arrivals: Mapping[int, int]) -> dict[str, int]:
    """Return each variant's predicted cycles. They are cached, because simulating all the programs takes seconds."""
    key = repr((core, sass, arrivals))
    if key not in _PREDICTIONS:
        _PREDICTIONS[key] = _simulate_variants(core, sass, arrivals)
    return _PREDICTIONS[key]


def _simulate_variants(core: Parameters, sass: str, arrivals: Mapping[int, int]) -> dict[str, int]:
    statements = assembly.parse(sass)
    _, first, last = (index for index, statement in enumerate(statements) if statement.opcode == "CS2R")

    def cycles(*switched_off: str) -> int:
        issues = simulate(core.without(switched_off), statements, arrivals)
        begins, ends = ([issue.cycle for issue in issues if issue.instruction == index] for index in (first, last))
        return max(ends) - min(begins)

    full = cycles()
    # Switching off a mechanism that the program does not use changes nothing, so that simulation is skipped.
    controls = [statement.control for statement in statements]
    queued = any(statement.form.variable_latency for statement in statements)
    used = {
        "policy": len(arrivals) > 1,
        "sharing": len(arrivals) > 1,
        "counters": queued,
        "queues": queued,
        "reuse": any(control.reuse for control in controls),
        "yield": any(control.yields and control.stall <= core.yield_cycles for control in controls),
    }
    return {
        "model": full,
        "stall_sum": sum(control.stall for control in controls[first:last]),
        **{f"model_without_{name}": cycles(name) if used.get(name, True) else full for name in MECHANISMS},
    }


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    """Add each program's measured cycles and its predictions, or the reason why no model can be built."""
    try:
        core = Parameters.from_findings(used)
    except MicrobenchError as error:
        return samples.drop(columns="sass").assign(problem=str(error))
    programs = []
    in_order = samples.sort_values(["program", "time_cycles", "sample"]).itertuples()
    for seed, group in itertools.groupby(in_order, lambda row: row.program):
        rows = list(group)
        median = rows[len(rows) // 2]
        arrivals = {int(row.warp): int(row.arrival) for row in rows if row.sample == median.sample}
        measured = {"program": seed, "measured_cycles": median.time_cycles, "several_warps": len(arrivals) > 1}
        programs.append(measured | predictions(core, median.sass, arrivals))
    return samples.drop(columns="sass").join(DataFrame(programs).set_index("program"), on="program")


def one_row_per_program(samples: DataFrame) -> DataFrame:
    programs = samples.dropna(subset="model") if "model" in samples else samples.iloc[:0]
    return programs.drop_duplicates(["gpu", "program"])


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    programs = one_row_per_program(samples)
    reason = samples["problem"].iloc[0] if "problem" in samples else "too few programs were measured"
    several = programs.reindex(columns=["several_warps"])["several_warps"].astype(bool)

    def error(name: str, variant: str, title: str, rows: DataFrame = programs) -> Finding:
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
        error("model_one_warp", "model", "the model on one warp", programs[~several]),
        error("stall_sum_one_warp", "stall_sum", "summing the stall counts, on one warp", programs[~several]),
        error("model_several_warps", "model", "the model on several warps", programs[several]),
        inferred(
            "core.model_programs_count", len(programs) or None, reason, title="Programs that the model is tested on"
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    programs = one_row_per_program(samples)
    if programs.empty:
        plots.curve(ax, samples, "program", "time_cycles", linear_x=True)
        return
    programs = programs.assign(warps=programs["several_warps"].map({True: "several warps", False: "one warp"}))
    with plots.panels(ax, 2, share_y=True, row_inches=3.2) as panels:
        for panel, variant in zip(panels, ("stall_sum", "model"), strict=True):
            predicted = programs.assign(predicted_cycles=programs[variant])
            plots.parity(panel, predicted, "measured_cycles", "predicted_cycles", style="warps")
            panel.set_title(VARIANTS[variant].capitalize())
        limits = 0.7 * programs["stall_sum"].min(), 1.4 * programs["measured_cycles"].max()
        for panel in panels:
            panel.set(xlim=limits, ylim=limits)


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
    uses={probe: ["*"] for probe in PROBES},
    describe=describe,
    derive=derive,
    timed_on_device=True,
    headline=True,
)
