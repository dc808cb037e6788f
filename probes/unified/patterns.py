"""What does it cost to touch only some pages, in order or not?

A kernel rewrites a share of the 4 KiB pages of an array that starts on the host: the first ones (sequential),
evenly spaced ones (strided), random ones in random order, or only 32 bytes of each of those (sparse). At 16 MiB the CPU
then writes a word of the same pages. Managed pages move on demand; host-mapped ones never move.

Times are by the host's clock, from the launch until the wait returns. With every page touched, strided is sequential.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Device,
    Finding,
    Gpu,
    Grid,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    format_bytes,
    plots,
    select,
    typical,
)
from microbench.families.unified import placement_model as model

from ._turns import Turns, build
from ._words import AFRESH

TURNS = (("managed", "first"), ("managed", "cpu"), ("host_mapped", "first"))
SIDES = {"first": "GPU", "cpu": "CPU"}
STRATEGIES = ["managed", "host_mapped"]


def by_share() -> Grid:
    touched = {"size_bytes": [model.PATTERN_BYTES], "one_page_in": model.ONE_PAGE_IN}
    return {**touched, "strategy": STRATEGIES, "pattern": model.PATTERNS}


def axes(device: Device) -> Axes:
    by_size = {"size_bytes": [MiB, *model.PATTERN_SIZES], "one_page_in": [model.SIZED_ONE_IN]}
    return [by_share(), {**by_share(), **by_size}]


def quick_axes(device: Device) -> Axes:
    """What the cost model needs."""
    managed = {**by_share(), "strategy": ["managed"]}
    return [managed, {**managed, "size_bytes": list(model.PATTERN_SIZES), "one_page_in": [model.SIZED_ONE_IN]}]


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    handoffs = int(point.size_bytes == model.PATTERN_BYTES)
    work = model.Workload(point.size_bytes, handoffs=handoffs, pattern=point.pattern, share=1 / point.one_page_in)
    turns = Turns(gpu, code, work, point.strategy)
    while True:
        yield turns.run().means()


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    by_shares = [(*turn, one_in, model.PATTERN_BYTES) for turn in TURNS for one_in in model.ONE_PAGE_IN]
    by_sizes = [(*TURNS[0], model.SIZED_ONE_IN, size) for size in model.PATTERN_SIZES if size != model.PATTERN_BYTES]
    return [
        typical(
            model.pattern_name(strategy, turn, pattern, one_in, size),
            samples,
            f"{turn}_us",
            where={"strategy": strategy, "pattern": pattern, "one_page_in": one_in, "size_bytes": size},
            title=f"{model.STRATEGIES[strategy]}, {pattern}, 1 page in {one_in} of {format_bytes(size)}: {SIDES[turn]}",
            method="its first turn, by the host's clock",
        )
        for pattern in model.PATTERNS
        for strategy, turn, one_in, size in (*by_shares, *by_sizes)
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    sweeps = {
        "one_page_in": (
            {"size_bytes": model.PATTERN_BYTES},
            f"One page in so many, of {format_bytes(model.PATTERN_BYTES)}",
        ),
        "size_bytes": ({"one_page_in": model.SIZED_ONE_IN}, f"Size, with one page in {model.SIZED_ONE_IN} touched"),
    }
    with plots.panels(ax, 2, 2, share_y=True, row_inches=2.4) as panels:
        cells = ((x, strategy) for x in sweeps for strategy in STRATEGIES)
        for panel, (x, strategy) in zip(panels, cells, strict=True):
            rows = select(samples, {"strategy": strategy, **sweeps[x][0]})
            plots.curve(panel, rows, x, "first_us", style="pattern", log=True)
            panel.set(xlabel=sweeps[x][1], ylabel="The GPU's turn (µs)")
            panel.set_title(model.STRATEGIES[strategy], fontsize=9.5)


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=AFRESH,
)
