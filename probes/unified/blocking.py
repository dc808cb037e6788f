"""Does an asynchronous copy really return at once?

A kernel holds the stream for 3 ms, and the copy is queued behind it. A call that takes over three quarters of that has
waited for the stream; any other only queued its work, or staged its data. The copy is checked once it is done.
"""

import time
from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Device,
    Finding,
    Gpu,
    KiB,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    format_bytes,
    inferred,
    medians,
    switch,
)

from ._link import DIRECTIONS, MEMORIES, Transfer, by_direction, driver_copy
from ._words import AFRESH, require_multiple

HOLD_US = 3000
WAYS = ["h2d", "d2h"]
ANSWERS = ("never", "from {}", "always")


def axes(device: Device) -> Axes:
    sizes = [4 * KiB, 64 * KiB, 256 * KiB, MiB, 2 * MiB, 4 * MiB]
    return {"memory": list(MEMORIES), "direction": WAYS, "size_bytes": sizes}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    require_multiple("size_bytes", point.size_bytes, 4)
    transfer = Transfer(gpu, point.memory, point.direction, point.size_bytes)
    copy = gpu.copier(*transfer.moves[0])

    def call_us() -> float:
        gpu.synchronize()
        gpu.hold(HOLD_US / 1e6)
        began = time.perf_counter()
        copy()
        return (time.perf_counter() - began) * 1e6

    while True:
        yield {"call_us": transfer.checked(call_us)}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [verdict(samples, memory, direction) for memory in MEMORIES for direction in WAYS]


def verdict(samples: DataFrame, memory: str, direction: str) -> Finding:
    blocks = medians(samples, "call_us", "size_bytes", memory=memory, direction=direction) > 0.75 * HOLD_US
    start = switch(blocks.index, blocks)
    answer = None if blocks.empty else 1 if start else {0: 0, len(blocks): 2}.get(blocks.sum())
    return inferred(
        f"unified.{memory}_{direction}_blocks_choice",
        answer,
        "it blocks at some sizes and not at larger ones",
        meaning="" if answer is None else ANSWERS[answer].format(format_bytes(start.value if start else 0)),
        where={"memory": memory, "direction": direction},
        title=f"{MEMORIES[memory]}, {DIRECTIONS[direction]}: the call blocks",
        method="on a busy stream" + (f", up to {format_bytes(blocks.index[-1])}" if len(blocks) else ""),
    )


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(memory=samples["memory"].map(MEMORIES))
    by_direction(ax, shown, "size_bytes", "call_us", style="memory", log=True)


PROBE = Probe(version=1, axes=axes, build=driver_copy, measure=measure, analyze=analyze, draw=draw, sampling=AFRESH)
