"""Which warp does a scheduler issue from next?

Four warps of one sub-core run the same sequence, in which every other instruction reads the clock. In one scenario
nothing holds a warp up. In the next two its third addition stalls, or yields. The rest stall and yield at random. Each
candidate policy is simulated from the cycles at which the warps arrived, and is eliminated by the first clock read that
came in another cycle. The simulation assumes that a yield costs a cycle and a
clock read holds the ALU for two; where that is wrong, no candidate survives. Some candidates leave a choice open, and
there the simulation follows what was seen. Of those that survive every sample, the one that leaves the fewest choices
open is named.

A warp's age is its index in the block. What decides an open choice is not identified: two figures say how often a
choice between two warps went to the younger, and to the one that had issued less. A timeline counts until its first
warp ends. The figure shows the first sample of three scenarios. It leaves out the idle reads that each warp begins
with, so a warp that was kept from those leaves a gap. Warps of different blocks are not tried.
"""

import functools
import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pandas import DataFrame

from microbench import (
    Axes,
    Code,
    Device,
    Finding,
    Gpu,
    Interval,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    assembly,
    bootstrap_mean,
    inferred,
    plots,
)
from microbench.families.sm_core import issue_model

from ._cases import NEEDS, SAMPLING, Cases, clock, line

WARPS = (0, 4, 8, 12)
IDLE_READS, READS = 3, 24  # warps arrive some cycles apart, and idle until all have
Controls = dict[int, dict[str, Any]]  # the control bits of some additions, by their place


def random_controls(seed: int) -> Controls:
    draw = random.Random(seed).random
    return {place: {"stall": 1 + int(6 * draw()), "yields": draw() < 0.5} for place in range(READS) if draw() < 0.6}


SHOWN: dict[str, Controls] = {"nothing in the way": {}, "a stall": {2: {"stall": 4}}, "a yield": {2: {"yields": True}}}
SCENARIOS = SHOWN | {f"random bits {seed}": random_controls(seed) for seed in range(1, 7)}


def sequence(controls: Controls) -> str:
    idle = [clock(16 + read, stall=15) for read in range(IDLE_READS)]
    pairs = [(clock(20 + read), line("FADD", 50, 46, 47, **controls.get(read, {}))) for read in range(READS)]
    return "\n".join([*idle, *itertools.chain(*pairs)])


SEQUENCES = Cases(lambda: {name: sequence(controls) for name, controls in SCENARIOS.items()})


def axes(device: Device) -> Axes:
    return {"scenario": list(SCENARIOS)}


def build(point: Point) -> Code:
    return SEQUENCES.build(point.scenario)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    case = SEQUENCES.open(gpu, code, point.scenario)
    read, warp = np.meshgrid(range(IDLE_READS + READS), WARPS, indexing="ij")
    while True:
        yield {"issue_cycles": case.run(WARPS).clocks.ravel(), "warp": warp.ravel(), "read": read.ravel()}


class Replay(NamedTuple):
    scenario: str
    counterexample: str
    open_choices: list[tuple[issue_model.Contender, ...]]  # each with the warp that was seen to issue first


@functools.lru_cache(maxsize=4096)
def replay(policy: str, scenario: str, timeline: tuple[tuple[int, int, int], ...]) -> Replay:
    """From each warp's second clock read, when nothing from before the sequence competes any more."""
    statements = assembly.parse(SEQUENCES.text(scenario))[1:]
    reads = list(itertools.accumulate(statement.opcode == "CS2R" for statement in statements))
    seen = {(warp, read): cycle for warp, read, cycle in timeline}
    end = min(seen[warp, reads[-1]] for warp in WARPS)
    open_choices = []

    def as_seen(contenders: Sequence[issue_model.Contender]) -> issue_model.Contender:
        ordered = sorted(contenders, key=lambda one: seen[one.warp, reads[one.place]])
        if seen[ordered[0].warp, reads[ordered[0].place]] <= end:
            open_choices.append(tuple(ordered))
        return ordered[0]

    core = issue_model.Parameters(policy=policy, yield_cycles=1, pipes={"CS2R": "ALU"}, pipe_cycles=2)
    starts = {each: seen[each, 1] for each in WARPS}
    for warp, place, cycle, *_ in issue_model.simulate(core, statements, starts, as_seen):
        real = seen[warp, reads[place]]
        if statements[place].opcode == "CS2R" and min(cycle, real) <= end and cycle != real:
            return Replay(scenario, f"with {scenario}, warp {warp} read the clock at cycle {real}, not {cycle}", [])
    return Replay(scenario, "", open_choices)


def replays(samples: DataFrame) -> dict[str, list[Replay]]:
    """For each policy, of each sample up to the one that eliminates it."""
    made: dict[str, list[Replay]] = {policy: [] for policy in issue_model.POLICIES}
    for (scenario, _), rows in samples.groupby(["scenario", "sample"], sort=False) if len(samples) else ():
        timeline = tuple(map(tuple, rows[["warp", "read", "issue_cycles"]].to_numpy(int).tolist()))
        for policy, earlier in made.items():
            if not earlier or not earlier[-1].counterexample:
                earlier.append(replay(policy, scenario, timeline))
    return made


def left_open(made: Mapping[str, list[Replay]]) -> dict[str, int]:
    """For each survivor, how many rivals of the warps that issued it would have allowed."""
    return {
        policy: sum(len(choice) - 1 for each in own for choice in each.open_choices)
        for policy, own in made.items()
        if own and not own[-1].counterexample
    }


def share_won(own: list[Replay], feature: Callable[[issue_model.Contender], int]) -> Interval | None:
    """Of the open choices between two warps that differ in the feature, those that went to the lower."""
    won: dict[str, list[int]] = {}  # by scenario, since the samples of one nearly repeat
    for each in own:
        for first, second in (map(feature, choice) for choice in each.open_choices if len(choice) == 2):
            if first != second:
                won.setdefault(each.scenario, []).append(100 * (first < second))
    return bootstrap_mean([np.mean(shares) for shares in won.values()])


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    made = replays(samples)
    survivors = left_open(made)
    tightest = [policy for policy, count in survivors.items() if count == min(survivors.values())]
    chosen = tightest[0] if len(tightest) == 1 else ""
    unsettled = f"{len(survivors)} of {len(made)} candidates survive, and no one of them says most"
    greedy = "greedy" in survivors
    features: dict[str, Callable[[issue_model.Contender], int]] = {
        "younger": lambda one: -one.warp,
        "less advanced": lambda one: one.place,
    }
    return [
        inferred(
            "core.issue_policy_choice",
            issue_model.POLICIES.index(chosen) if chosen else None,
            unsettled,
            title="Issue policy",
            method=f"of the {len(survivors)} among {len(made)} candidates that give every timeline to the cycle, the "
            f"one that says most; it still allows {survivors.get(chosen, 0)} other choices",
            meaning=chosen,
            headline=True,
        ),
        inferred(
            "core.greedy_scheduler_choice",
            int(greedy) if survivors else None,
            unsettled,
            title="A warp keeps the scheduler until it stalls or yields",
            meaning="" if not survivors else "yes" if greedy else "no",
        ),
        *(
            inferred(
                f"core.open_choice_to_{name.replace(' ', '_')}_percent",
                share_won(made[chosen], feature) if chosen else None,
                "too few samples have a choice that the policy leaves open",
                title=f"Open choices that go to the {name} warp",
                method="between two warps, where chance is 50 %; the mean over scenarios, with a bootstrap interval",
            )
            for name, feature in features.items()
        ),
    ]


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    made = replays(samples)
    survivors = left_open(made)
    outcomes = [
        f"survives, and allows {survivors[policy]} other choices" if policy in survivors else own[-1].counterexample
        for policy, own in made.items()
    ]
    return DataFrame({"Candidate": list(made), "First counterexample": outcomes})


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples[samples["sample"] == samples.groupby(["gpu", "point"])["sample"].transform("min")]
    shown = shown[shown["scenario"].isin([*SHOWN, samples["scenario"].iloc[0]]) & (shown["read"] >= IDLE_READS)]
    shown = shown.astype({"warp": int})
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
    timed_on_device=True,
    headline=True,
)
