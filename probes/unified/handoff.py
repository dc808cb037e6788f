"""What does it cost to hand an array back and forth between the CPU and the GPU?

An array starts on the host. The GPU rewrites all of it, the CPU writes one word of each page, and so on in turn. Each
turn is timed by the host's clock, with whatever its strategy needs: a copy, a prefetch, or nothing but faults. A second
sweep lengthens the GPU's turn with arithmetic.

A round is a turn of each. When pages bounce quickly, the driver stalls one side now and then, so there are ten rounds,
or four if they are long. The first two give the single turns that the cost model uses. A round is the mean of the rest,
since a median would hide the stalls. Past 16 MiB only one round is made.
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
    typical,
)
from microbench.families.unified import placement_model as model

from ._turns import Turns, build
from ._words import AFRESH

TURNS = {
    "first": "the GPU's first turn",
    "gpu": "a later turn of the GPU",
    "fetch": "fetching it back",
    "cpu": "the CPU's writes",
    "round": "a whole round",
}
COMPUTING_BYTES = MiB
FLOPS = [64, 1024, 8192, 65536]


def quick_axes(device: Device) -> Grid:
    return {"size_bytes": model.TURN_SIZES, "flops_per_byte": [0], "strategy": list(model.STRATEGIES)}


def axes(device: Device) -> Axes:
    return [quick_axes(device), {**quick_axes(device), "size_bytes": [COMPUTING_BYTES], "flops_per_byte": FLOPS}]


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    brief = point.size_bytes <= MiB and point.flops_per_byte < FLOPS[-1]
    rounds = 10 if brief else 4 if point.size_bytes <= 16 * MiB else 1
    work = model.Workload(point.size_bytes, handoffs=2 * rounds, flops_per_byte=point.flops_per_byte)
    turns = Turns(gpu, code, work, point.strategy)
    while True:
        yield turns.run().means()


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def time(name: str, strategy: str, turn: str, what: str, size: int, flops: int = 0) -> Finding:
        return typical(
            name,
            samples,
            f"{turn}_us",
            where={"strategy": strategy, "size_bytes": size, "flops_per_byte": flops},
            title=f"{model.STRATEGIES[strategy]}, {format_bytes(size)}: {what}",
            method=f"by the host's clock, with {flops} FLOPs a byte",
        )

    return [
        *(
            time(
                f"unified.computing_{strategy}_round_us",
                strategy,
                "round",
                "a round with much arithmetic",
                COMPUTING_BYTES,
                FLOPS[-1],
            )
            for strategy in model.STRATEGIES
        ),
        *(
            time(model.turn_name(strategy, turn, size), strategy, turn, what, size)
            for strategy in model.STRATEGIES
            for turn, what in TURNS.items()
            for size in model.TURN_SIZES
            if turn != "fetch" or strategy in model.FETCHING
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(strategy=samples["strategy"].map(model.STRATEGIES))
    plain = shown["flops_per_byte"] == 0
    with plots.panels(ax, 2, share_y=True, row_inches=3.6) as (by_size, by_compute):
        plots.curve(by_size, shown[plain], "size_bytes", "round_us", style="strategy", log=True)
        plots.curve(by_compute, shown[~plain], "flops_per_byte", "round_us", style="strategy", log=True)
        by_compute.set_xlabel(f"FLOPs a byte, over {format_bytes(COMPUTING_BYTES)}")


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
