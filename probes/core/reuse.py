"""When does the reuse cache spare a register read?

One warp repeats a group of FFMAs whose sources crowd the even bank, so that every read of it costs a cycle. Each group
is timed with its reuse flags and without them, and the cycles saved are its hits. The groups vary what stands between
the flagged read and the next one of that register: another position, another register of the same or the other bank, a
read without the flag, or another warp. In that last case two warps of a sub-core stall in turn.

The FFMAs take turns to write 24 registers. The last result in each is checked, so the probe fails if a hit among those
gives another warp's value.
"""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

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
    difference,
    plots,
    typical,
)

from ._cases import NEEDS, SAMPLING, Cases, two_lengths


class Rule(NamedTuple):
    title: str
    sources: tuple[str, ...]  # of each FFMA, with * for a flag
    stall: int = 1
    warps: tuple[int, ...] = (0,)


TARGETS = range(36, 60)
RULES = {
    "position_a": Rule("first position", ("16* 18 20", "16 22 24")),
    "position_b": Rule("second position", ("18 16* 20", "22 16 24")),
    "position_c": Rule("third position", ("18 20 16*", "22 24 16")),
    "other_position": Rule("read in another position", ("16* 18 20", "22 16 24")),
    "other_register": Rule("another register read", ("16* 18 20", "26 22 24")),
    "flagged_once": Rule("two more reads, flagged once", ("16* 18 20", "16 22 24", "16 26 28")),
    "flagged_again": Rule("two more reads, flagged again", ("16* 18 20", "16* 22 24", "16 26 28")),
    "same_bank_between": Rule("the same bank read between", ("16* 18 20", "32 22 24", "16 26 28")),
    "other_bank_between": Rule("the other bank flagged between", ("16* 18 20", "17* 22 24", "16 26 28")),
    "stall_between": Rule("a stall between", ("16* 18 20", "16 22 24"), stall=2),
    "warp_between": Rule("another warp between", ("16* 18 20", "16 22 24"), stall=2, warps=(0, 4)),
}


def sequence(rule: Rule, flags: str) -> str:
    flag = ".reuse" if flags == "set" else ""
    operands = [", ".join(f"R{source}" for source in sources.split()).replace("*", flag) for sources in rule.sources]
    text, targets = two_lengths([f"FFMA *, {each} ; stall={rule.stall}" for each in operands]), itertools.cycle(TARGETS)
    return re.sub(r"\*", lambda _: f"R{next(targets)}", text)


SEQUENCES = Cases(lambda: {(name, flags): sequence(RULES[name], flags) for name in RULES for flags in ("set", "clear")})


def axes(device: Device) -> Axes:
    return {"rule": list(RULES), "flags": ["set", "clear"]}


def build(point: Point) -> Code:
    return SEQUENCES.build((point.rule, point.flags))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    case, rule = SEQUENCES.open(gpu, code, (point.rule, point.flags)), RULES[point.rule]
    while True:
        yield {"group_cycles": case.cycles_a_group(len(rule.sources), rule.warps) / len(rule.warps)}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def group(rule: str, flags: str) -> Finding:
        return typical("core.group_cycles", samples, "group_cycles", where={"rule": rule, "flags": flags})

    return [
        difference(
            f"core.reuse_{name}_saved_cycles",
            group(name, "clear"),
            group(name, "set"),
            title=f"Saved by reuse flags: {rule.title}",
            method=f"FFMAs of registers {', then '.join(rule.sources)}, where * is the flag",
        )
        for name, rule in RULES.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = samples.assign(flags="flags " + samples["flags"])
    plots.dots(ax, rows, rows["rule"].map(lambda name: RULES[name].title), "group_cycles", style="flags")
    ax.set(xscale="linear", xlabel="Cycles a group of FFMAs")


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
