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
from microbench import placement_model as model

from ._turns import Turns, build
from ._words import AFRESH

TURNS = (("managed", "first"), ("managed", "cpu"), ("host_mapped", "first"))
STRATEGIES = ["managed", "host_mapped"]
SIZED_ONE_IN = 16


def quick_axes(device: Device) -> Grid:
    touched = {"size_bytes": [model.PATTERN_BYTES], "one_page_in": model.ONE_PAGE_IN}
    return {**touched, "strategy": STRATEGIES, "pattern": model.PATTERNS}


def axes(device: Device) -> Axes:
    by_size = {"size_bytes": [MiB, 4 * MiB, 64 * MiB], "one_page_in": [SIZED_ONE_IN]}
    return [quick_axes(device), {**quick_axes(device), **by_size}]


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    handoffs = int(point.size_bytes == model.PATTERN_BYTES)
    work = model.Workload(point.size_bytes, handoffs=handoffs, pattern=point.pattern, share=1 / point.one_page_in)
    turns = Turns(gpu, code, work, point.strategy)
    while True:
        yield turns.run().means()


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    size = model.PATTERN_BYTES
    return [
        typical(
            model.pattern_name(strategy, turn, pattern, one_in),
            samples,
            f"{turn}_us",
            where={"strategy": strategy, "pattern": pattern, "one_page_in": one_in, "size_bytes": size},
            title=f"{model.STRATEGIES[strategy]}, {pattern}, 1 page in {one_in}: {'CPU' if turn == 'cpu' else 'GPU'}",
            method=f"its first turn at {format_bytes(size)}, by the host's clock",
        )
        for strategy, turn in TURNS
        for pattern in model.PATTERNS
        for one_in in model.ONE_PAGE_IN
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    sweeps = {
        "one_page_in": (
            {"size_bytes": model.PATTERN_BYTES},
            f"One page in so many, of {format_bytes(model.PATTERN_BYTES)}",
        ),
        "size_bytes": ({"one_page_in": SIZED_ONE_IN}, f"Size, with one page in {SIZED_ONE_IN} touched"),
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
