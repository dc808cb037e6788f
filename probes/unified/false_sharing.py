"""How far apart must the CPU's data and the GPU's lie, not to disturb each other?

The GPU counts in one word of an array and the CPU in another, in turn, 32 times. Neither reads the other's word. In
managed memory, words that share a page drag it back and forth. Host-mapped memory, which never moves, is the control. A
sample is the mean round by the host's clock, after eight that are not timed, in which the driver stops moving a page's
neighbours with it.

Sharing has ended from the distance at which rounds stay under three times those at the greatest distance.
"""

from collections.abc import Iterator

import numpy as np
from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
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
    check,
    format_bytes,
    inferred,
    medians,
    migration_on_demand,
    plots,
    ratio,
    switch,
    typical,
    whole,
)

from ._words import AFRESH, new_managed, pinned, require_multiple

MEMORIES = {"managed": "Managed memory", "host_mapped": "Host-mapped memory"}
UNTIMED, ROUNDS = 8, 32
NEAR, FAR = 128, 4 * MiB


def axes(device: Device) -> Axes:
    distances = [NEAR, 512, 2 * KiB, 4 * KiB, 16 * KiB, 64 * KiB, 512 * KiB, FAR]
    return {"memory": list(MEMORIES), "distance_bytes": distances}


def build(point: Point) -> Cuda:
    return Cuda().expect(bump=whole(LDG=1, STG=1))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    require_multiple("distance_bytes", point.distance_bytes, 4)
    size, own = 2 * max(FAR, point.distance_bytes), point.distance_bytes // 4

    def sample() -> Sample:
        managed = point.memory == "managed"
        array, host = new_managed(gpu, size) if managed else (pinned(gpu, size).device, pinned(gpu, size).host)
        host[[0, own]] = starts = gpu.rng.integers(2**31, size=2)
        bump = code.bind("bump", 1, 1, array)

        def rounds(count: int) -> None:
            for _ in range(count):
                bump()
                gpu.synchronize()
                host[own] += np.uint32(1)

        rounds(UNTIMED)
        seconds = gpu.wall_seconds(lambda: rounds(ROUNDS))
        check((host[[0, own]] == starts + UNTIMED + ROUNDS).all(), "a count was lost")
        return {"round_us": seconds / ROUNDS * 1e6}

    while True:
        yield sample()


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    near, far = (
        typical(
            f"unified.{word}_round_us",
            samples,
            "round_us",
            where={"memory": "managed", "distance_bytes": distance},
            title=f"A round of two managed counters, {format_bytes(distance)} apart",
            method="a launch, a wait and one write by the CPU",
        )
        for word, distance in (("same_page", NEAR), ("far_apart", FAR))
    )
    rounds = medians(samples, "round_us", "distance_bytes", memory="managed")
    return [
        near,
        far,
        ratio("unified.false_sharing_ratio", near, far, title="Cost of sharing a page", method="near over far apart"),
        inferred(
            "unified.false_sharing_reach_bytes",
            switch(rounds.index, rounds < 3 * rounds.iloc[-1]) if len(rounds) else None,
            "the rounds do not turn fast once, and stay so",
            where={"memory": "managed"},
            title="Distance at which false sharing ends",
            method="from the start of a block",
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(memory=samples["memory"].map(MEMORIES))
    plots.curve(ax, shown, "distance_bytes", "round_us", style="memory", log=True)


PROBE = Probe(
    version=1,
    needs=[migration_on_demand],
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=AFRESH,
)
