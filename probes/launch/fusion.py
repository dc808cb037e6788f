"""What does fusing a chain of small kernels save, beside putting it in a graph?

Each stage changes every word of 256 KiB. The stages are launched one by one, replayed as a graph, or done by one
kernel. The host's clock runs from the first call to the end of the wait.

The stages are elementwise and cheap, which is the best case for fusion: it also spares each stage's trip through L2.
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
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    check,
    graphs,
    native,
    plots,
    ratio,
    typical,
    whole,
)

from ._layers import IN_TURN, took_us
from ._stir import new_words, stir

WAYS = {"cupy": "One by one, CuPy", "native": "One by one, native", "graph": "As a graph", "fused": "Fused"}
BLOCKS, THREADS, QUOTED = 256, 256, 16


def axes(device: Device) -> Axes:
    return {"way": list(WAYS), "stage_count": [1, 2, 4, 8, QUOTED, 32, 64]}


def build(point: Point) -> Cuda:
    return Cuda().expect(apply=whole(LDG=1, STG=1, others=32))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    launcher, main = code.through("cupy" if point.way == "cupy" else "native", "apply"), native.Stream.main()
    expected = new_words(gpu, BLOCKS * THREADS)
    source, words = gpu.upload(expected), gpu.empty(len(expected), np.uint32)
    for stage in range(point.stage_count):
        expected = stir(expected + np.uint32(stage))
    checksum = gpu.checksum(expected)
    each = point.stage_count if point.way == "fused" else 1
    calls = [
        launcher.call(BLOCKS, THREADS, words, words if stage else source, stage, each)
        for stage in range(0, point.stage_count, each)
    ]
    if point.way == "graph":
        calls = [graphs.Graph(main, native.script(calls)).instantiate().replay(main)]
    chain = native.script([*calls, launcher.wait()])
    while True:
        chain()  # the other points have left this path cold
        gpu.poison(words)
        gpu.synchronize()
        time_us = took_us(chain())
        check(gpu.checksum(words) == checksum, "the chain's result differs from the host's")
        yield {"time_us": time_us}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    *apart, fused = (
        typical(
            f"launch.stages_{way}_us",
            samples,
            "time_us",
            where={"way": way, "stage_count": QUOTED},
            title=f"{QUOTED} stages: {title[0].lower()}{title[1:]}",
            method="from the first call to the end of the wait",
        )
        for way, title in WAYS.items()
    )
    gains = (
        ratio(f"launch.fusion_speedup_on_{way}_ratio", slower, fused, title=f"{slower.title}, over fused")
        for way, slower in zip(WAYS, apart, strict=False)
    )
    return [*apart, fused, *gains]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples.assign(way=samples["way"].map(WAYS)), "stage_count", "time_us", style="way", log=True)
    ax.set(xlabel="Stages", ylabel="Time of the chain (µs)")


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=lambda device: {"way": list(WAYS), "stage_count": [1, QUOTED]},
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=IN_TURN,
)
