"""Which warp does a scheduler issue from next?

Four warps of one sub-core run the same sequence, in which every other instruction reads the clock. In one scenario
nothing holds a warp up. In the others its third addition stalls for a few cycles, or yields, or it does both in turn.
Each candidate policy is simulated from the cycles at which the warps arrived, and is eliminated by the first sample
whose clock reads came in another order. A policy is named only if it alone survives every sample.

A warp's age is its index in the block. The figure shows the first sample of each scenario. Policies that are not among
the candidates may fit too, and warps of different blocks are not tried.
"""

from collections.abc import Iterator, Mapping
from typing import Any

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
    core_model,
    inferred,
    plots,
)

from ._cases import NEEDS, SAMPLING, Cases, after_arrival, clock, line

WARPS = (0, 4, 8, 12)
READS = 16
SCENARIOS: dict[str, dict[int, dict[str, Any]]] = {  # the control bits of some additions, by their place
    "nothing in the way": {},
    "a stall": {2: {"stall": 4}},
    "a yield": {2: {"yields": True}},
    "stalls and yields": {2: {"stall": 6}, 6: {"yields": True}, 9: {"stall": 3}, 12: {"yields": True}},
}


def sequence(controls: Mapping[int, Mapping[str, Any]]) -> str:
    lines = [(clock(16 + read), line("FADD", 50, 46, 47, **controls.get(read, {}))) for read in range(READS)]
    return after_arrival("\n".join(text for pair in lines for text in pair))


SEQUENCES = Cases(lambda: {name: sequence(controls) for name, controls in SCENARIOS.items()})


def axes(device: Device) -> Axes:
    return {"scenario": list(SCENARIOS)}


def build(point: Point) -> Code:
    return SEQUENCES.build(point.scenario)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    case = SEQUENCES.open(gpu, code, point.scenario)
    read, warp = np.meshgrid(range(1 + READS), WARPS, indexing="ij")
    while True:
        yield {"issue_cycles": case.run(WARPS).clocks.ravel(), "warp": warp.ravel(), "read": read.ravel()}


def simulated_order(policy: str, scenario: str, arrivals: Mapping[int, int]) -> list[int]:
    statements = assembly.parse(SEQUENCES.text(scenario))
    core = core_model.Parameters(policy=policy, yield_cycles=1, pipes={"CS2R": "ALU"}, pipe_cycles=2)
    issues = core_model.simulate(core, statements, arrivals)
    return [issue.warp for issue in issues if issue.place and statements[issue.place].opcode == "CS2R"]


def counterexamples(samples: DataFrame) -> dict[str, str]:
    """For each policy that is eliminated, why."""
    timelines = {
        (
            str(scenario),
            tuple(rows.sort_values("issue_cycles")[["warp", "read", "issue_cycles"]].itertuples(False, None)),
        )
        for (scenario, _), rows in (samples.groupby(["scenario", "sample"]) if len(samples) else ())
    }
    eliminated: dict[str, str] = {}
    for scenario, timeline in sorted(timelines, key=lambda each: (list(SCENARIOS).index(each[0]), each[1])):
        arrivals = {int(warp): int(cycle) for warp, read, cycle in timeline if not read}
        seen = [(int(warp), int(cycle)) for warp, read, cycle in timeline if read]
        for policy in (policy for policy in core_model.POLICIES if policy not in eliminated):
            for (warp, cycle), expected in zip(seen, simulated_order(policy, scenario, arrivals), strict=True):
                if warp != expected:
                    eliminated[policy] = f"with {scenario}, warp {warp} issued at cycle {cycle}, not warp {expected}"
                    break
    return eliminated


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    eliminated = counterexamples(samples)
    survivors = [policy for policy in core_model.POLICIES if policy not in eliminated]
    chosen = survivors[0] if len(survivors) == 1 else ""
    return [
        inferred(
            "core.issue_policy_choice",
            core_model.POLICIES.index(chosen) if chosen else None,
            f"{len(survivors)} of {len(core_model.POLICIES)} candidates survive",
            title="Issue policy",
            method=f"the only one of {len(core_model.POLICIES)} candidates that gives the order of every sample",
            meaning=chosen,
            headline=True,
        )
    ]


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    eliminated = counterexamples(samples)
    outcomes = [eliminated.get(policy, "none: it survives") for policy in core_model.POLICIES]
    return DataFrame({"Candidate": core_model.POLICIES, "First counterexample": outcomes})


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples[samples["sample"] == samples.groupby(["gpu", "point"])["sample"].transform("min")]
    shown = shown[shown["read"] > 0].astype({"warp": int})
    shown = shown.assign(
        issue_cycles=shown["issue_cycles"] - shown.groupby(["gpu", "point"])["issue_cycles"].transform("min")
    )
    scenarios = shown.groupby("scenario", sort=False)
    with plots.panels(ax, 1, len(scenarios)) as made:
        for panel, (scenario, rows) in zip(made, scenarios, strict=True):
            plots.timeline(panel, rows, "warp " + rows["warp"].astype(str), "issue_cycles", width=2)
            panel.set(title=f"With {scenario}", xlim=(0, shown["issue_cycles"].max() + 3))
            panel.set_xlabel("Cycle" if panel is made[-1] else "")
        made[0].figure.set_figheight(0.8 + 1.35 * len(made))  # type: ignore[union-attr]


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
)
