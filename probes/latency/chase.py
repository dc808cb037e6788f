"""How slow is each level of the memory hierarchy, and where does it end?

One thread follows a ring of pointers, one in each 128-byte line. Every load needs the result of the last, so cycles
over hops is the latency of a load. After two untimed turns, the ring is timed in stretches of 4096 hops. Levels are
the flat parts of the curve for a random order. An edge is the footprint at which latency is halfway between two
levels, and it is given only if a second ring, in address order, crosses halfway within the same bounds.

SMs lie nearer to or further from L2, so all are tried first and the curve is taken on the median one, with the largest
L1. Intervals do not cover the other SMs. The figures are averages over a chain on an idle card, and include any TLB
misses. An edge is what this walk can keep in a cache, not the cache's size.

Where L2 has two partitions, the second plateau is a mixture. The near partition also holds copies of far lines, and so
overflows first: near lines then come from DRAM, while far lines still hit at their home.
"""

import itertools
from collections.abc import Iterator

from pandas import DataFrame, Series

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    KiB,
    Module,
    Plateau,
    Plot,
    Point,
    Probe,
    Sample,
    crossing,
    edge,
    geometric,
    medians,
    plots,
    timed,
)

from ._levels import level_findings, plateaus
from ._pointer_chain import ITERATIONS, LINE_BYTES, LOADS_PER_ITERATION, SAMPLING, Ring, walk

LEVELS = {"l1": "L1 latency", "l2": "L2 latency", "l2_far": "L2 latency, second plateau", "dram": "DRAM latency"}
EDGES = {"l1": "L1", "l2": "L2's first plateau", "l2_far": "L2's second plateau"}
LEVEL_METHOD = "random chain of 128-byte lines; median over the footprints on the plateau"
EDGE_METHOD = "halfway between two levels; bounded by the last footprint on one and the first on the next"


def footprints(device: Device, density: float) -> list[int]:
    """Closest together where L1 and L2 can end."""
    l1, l2 = device.shared_bytes_per_sm, device.l2_bytes
    bands = [(4 * KiB, l1 // 2, 2), (l1 // 2, 2 * l1, 6), (2 * l1, l2 // 4, 2), (l2 // 4, 3 * l2 // 2, 10)]
    bands.append((3 * l2 // 2, 4 * l2, 2))
    steps = (geometric(first, last, per_octave=density * n, multiple_of=LINE_BYTES) for first, last, n in bands)
    return sorted(set(itertools.chain(*steps)))


def axes(device: Device) -> Axes:
    coarse = [size for size in footprints(device, 0.5) if size <= 2 * device.l2_bytes]
    return [
        {"order": ["random"], "footprint_bytes": footprints(device, 1)},
        {"order": ["sequential"], "footprint_bytes": coarse},
    ]


def build(point: Point) -> Cuda:
    return Cuda(LOADS_PER_ITERATION=LOADS_PER_ITERATION, ITERATIONS=ITERATIONS).expect(
        chase=timed({"LDG.64": LOADS_PER_ITERATION})
    )


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    return walk(gpu, code, Ring.over(gpu, point.footprint_bytes, point.order))


def curve(samples: DataFrame, order: str) -> Series:
    return medians(samples, "latency_cycles", "footprint_bytes", order=order)


def name_levels(flats: list[Plateau], device: Device) -> dict[str, Plateau]:
    """The device's sizes only choose the names, so that a partial sweep cannot pass one level off as another."""
    levels: dict[str, Plateau] = {}
    for plateau in flats:
        if plateau.first <= 16 * KiB:
            if plateau.last <= 4 * device.shared_bytes_per_sm:
                levels["l1"] = plateau
        elif plateau.last >= 2 * device.l2_bytes:
            if plateau.first >= device.l2_bytes / 2:
                levels["dram"] = plateau
        elif plateau.first <= device.l2_bytes / 4 and plateau.last >= 4 * device.shared_bytes_per_sm:
            levels.setdefault("l2", plateau)
        elif "l2" in levels and plateau.first < device.l2_bytes:
            levels.setdefault("l2_far", plateau)
    return levels


def level(key: str, plateau: Plateau | None, samples: DataFrame) -> Iterator[Finding]:
    headline = plateau is not None or key != "l2_far"  # only an L2 of two partitions has that one
    return level_findings(
        key, samples, {"order": "random"}, plateau, title=LEVELS[key], method=LEVEL_METHOD, headline=headline, among={}
    )


def edge_finding(key: str, plateau: Plateau | None, flats: list[Plateau], samples: DataFrame) -> Finding:
    name, title = f"latency.{key}_edge_bytes", f"Footprint halfway out of {EDGES[key]}"
    random, sequential = curve(samples, "random"), curve(samples, "sequential")
    above = dict(itertools.pairwise(flats)).get(plateau) if plateau else None
    if plateau is None or above is None:
        reason = "the curve does not show this level and the next"
    elif (found := edge(random.index, random, plateau, above)) is None:
        reason = "the curve does not rise steadily from this level to the next"
    elif sequential.empty:
        reason = "the ring in address order, which must agree, was not measured"
    elif (second := crossing(sequential.index, sequential, plateau, above)) is None:
        reason = "the ring in address order shows no such edge"
    elif second.high < found.low or second.low > found.high:
        reason = "the random ring and the ring in address order disagree"
    else:
        return Finding(name, *found, title=title, method=EDGE_METHOD)
    return Finding(name, title=title, status="inconclusive", reason=reason)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    flats = plateaus(samples, order="random")
    levels = name_levels(flats, device)
    latencies = [finding for key in LEVELS for finding in level(key, levels.get(key), samples)]
    return latencies + [edge_finding(key, levels.get(key), flats, samples) for key in EDGES]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "footprint_bytes", "latency_cycles", style="order")
    for row, (gpu, own) in enumerate(samples.groupby("gpu", sort=False)):
        for plateau in plateaus(own, order="random"):
            plots.level(ax, plateau.first, plateau.last, plateau.level.value, gpu=gpu, row=row)


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=lambda device: {"order": ["random"], "footprint_bytes": footprints(device, 0.6)},
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=SAMPLING,
    timed_on_device=True,
    headline=True,
)
