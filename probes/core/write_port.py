"""What happens when a load and an addition are due to write the same bank in the same cycle?

A shared-memory load writes an even register. An addition issues a varied number of cycles after it, and writes an even
register or an odd one. A clock read waits for the load. If the bank has one write port and the addition has the right
of way, the load is late at one distance, and only when both write the same bank.

The addition's result is checked, but not timed. A load that is never late decides nothing, since the sweep may have
missed the clash.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import Axes, Code, Device, Finding, Gpu, Module, Plot, Point, Probe, Sample, inferred, plots, select

from ._cases import NEEDS, SAMPLING, Cases, clock, line

DISTANCES = range(12, 22)
TARGETS = {"same bank": 32, "other bank": 33}


def sequence(banks: str, distance: int) -> str:
    load, idle = line("LDS", 30, stall=10, write=0), line("NOP", stall=distance - 10)
    return "\n".join([clock(62), load, idle, line("FADD", TARGETS[banks], 16, 17), clock(63, wait=(0,))])


SEQUENCES = Cases(lambda: {(banks, distance): sequence(banks, distance) for banks in TARGETS for distance in DISTANCES})


def axes(device: Device) -> Axes:
    return {"banks": list(TARGETS), "distance": DISTANCES}


def build(point: Point) -> Code:
    return SEQUENCES.build((point.banks, point.distance))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    case = SEQUENCES.open(gpu, code, (point.banks, point.distance))
    while True:
        yield {"load_cycles": case.run().cycles - 1}  # the load issues a cycle after the first clock read


def slip(samples: DataFrame) -> float | None:
    """The control must be flat, every case the same in all its samples, and exactly one distance late."""
    if samples.empty or samples["point"].nunique() < 2 * len(DISTANCES):
        return None
    control, same = (select(samples, {"banks": banks}) for banks in ("other bank", "same bank"))
    if not control["load_cycles"].nunique() == samples.groupby("point")["load_cycles"].nunique().max() == 1:
        return None
    late = same.groupby("distance")["load_cycles"].first() - control["load_cycles"].iloc[0]
    return float(late.max()) if late.min() == 0 and (late > 0).sum() == 1 else None


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        inferred(
            "core.load_slip_cycles",
            slip(samples),
            "the load is not late at just one distance, or its time varies without a clash too",
            title="Delay of a load whose bank an addition writes at once",
            method="at the one distance where it is late, over an addition that writes the other bank",
        )
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "distance", "load_cycles", style="banks", linear_x=True)
    lowest, highest = samples["load_cycles"].min(), samples["load_cycles"].max()
    ax.set(xlabel="Cycles from the load's issue to the addition's", xticks=DISTANCES, ylim=(lowest - 2, highest + 2))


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
