"""What does it cost to hand an array back and forth between the CPU and the GPU?

The CPU fills an array. The GPU then rewrites all of it, the CPU writes one word of each page, and so on in turn. Each
turn is timed by the host's clock, with whatever its strategy needs: a copy, a prefetch, or nothing but faults. A second
sweep lengthens the GPU's turn with arithmetic.

A round is a turn of each, after the GPU's first. Small arrays make eight rounds, and a sample is their mean: when
pages bounce quickly, the driver stalls one side now and then, and a median would hide that.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Device,
    Finding,
    Gpu,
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
from microbench import placement_model as model

from ._turns import Turns, build
from ._words import AFRESH

TURNS = {
    "first": "the GPU's first turn",
    "gpu": "a later turn of the GPU",
    "fetch": "fetching it back",
    "cpu": "the CPU's writes",
}
COMPUTING_BYTES = 2 * MiB
FLOPS = [64, 1024, 8192, 65536]
ROUNDS = {
    "2mib": ("a round", COMPUTING_BYTES, 0),
    "2mib_computing": ("a round with much arithmetic", COMPUTING_BYTES, FLOPS[-1]),
    "32mib": ("a round", 32 * MiB, 0),
}


def axes(device: Device) -> Axes:
    strategies = list(model.STRATEGIES)
    return [
        {"size_bytes": model.TURN_SIZES, "flops_per_byte": [0], "strategy": strategies},
        {"size_bytes": [COMPUTING_BYTES], "flops_per_byte": FLOPS, "strategy": strategies},
    ]


def quick_axes(device: Device) -> Axes:
    return {"size_bytes": [COMPUTING_BYTES], "flops_per_byte": [0], "strategy": list(model.STRATEGIES)}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    rounds = min(8, max(1, 24 * MiB // point.size_bytes)) if point.flops_per_byte < FLOPS[-1] else 4
    work = model.Workload(point.size_bytes, handoffs=2 * rounds, flops_per_byte=point.flops_per_byte)
    turns = Turns(gpu, code, work, point.strategy)
    while True:
        means = turns.run().means()
        yield {"round_us": means["gpu_us"] + means["fetch_us"] + means["cpu_us"], **means}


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
            time(f"unified.round_{strategy}_{word}_us", strategy, "round", *about)
            for strategy in model.STRATEGIES
            for word, about in ROUNDS.items()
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
