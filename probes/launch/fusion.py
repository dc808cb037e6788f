"""How much does fusing a chain of small kernels save, compared with putting it in a graph?

Each stage changes every word of a 256 KiB array. The stages are launched one by one, replayed as a graph, or fused into
one kernel. The host times the chain from the first call to the end of the wait.

The stages are elementwise and cheap. That is the best case for fusion, which also saves each stage's traffic to L2.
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

from ._hash import draw_words, hash_word
from ._layers import INTERLEAVED, elapsed_us

WAYS = {"cupy": "One by one, CuPy", "native": "One by one, native", "graph": "As a graph", "fused": "Fused"}
BLOCKS, THREADS, QUOTED_STAGES = 256, 256, 16


def axes(device: Device) -> Axes:
    return {"way": list(WAYS), "stage_count": [1, 2, 4, 8, QUOTED_STAGES, 32, 64]}


def build(point: Point) -> Cuda:
    return Cuda().expect(apply=whole(LDG=1, STG=1, others=32))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    launcher = code.through("cupy" if point.way == "cupy" else "native", "apply")
    main = native.Stream.main()
    expected = draw_words(gpu, BLOCKS * THREADS)
    source, words = gpu.upload(expected), gpu.empty(len(expected), np.uint32)
    for stage in range(point.stage_count):
        expected = hash_word(expected + np.uint32(stage))
    checksum = gpu.checksum(expected)
    stages_per_launch = point.stage_count if point.way == "fused" else 1
    calls = [
        launcher.call(BLOCKS, THREADS, words, words if stage else source, stage, stages_per_launch)
        for stage in range(0, point.stage_count, stages_per_launch)
    ]
    if point.way == "graph":
        calls = [graphs.Graph(main, native.script(calls)).instantiate().replay(main)]
    chain = native.script([*calls, launcher.wait()])
    while True:
        chain()  # the other points have left this path cold
        gpu.poison(words)
        gpu.synchronize()
        time_us = elapsed_us(chain())
        check(gpu.checksum(words) == checksum, "the chain's result differs from the CPU reference")
        yield {"time_us": time_us}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    *unfused, fused = (
        typical(
            f"launch.stages_{way}_us",
            samples,
            "time_us",
            where={"way": way, "stage_count": QUOTED_STAGES},
            title=f"{QUOTED_STAGES} stages: {title[0].lower()}{title[1:]}",
            method="from the first call to the end of the wait",
        )
        for way, title in WAYS.items()
    )
    speedups = (
        ratio(f"launch.fusion_speedup_on_{way}_ratio", slower, fused, title=f"{slower.title}, relative to fused")
        for way, slower in zip(WAYS, unfused, strict=False)
    )
    return [*unfused, fused, *speedups]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples.assign(way=samples["way"].map(WAYS)), "stage_count", "time_us", style="way", log=True)
    ax.set(xlabel="Stages", ylabel="Time of the chain (µs)")


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=lambda device: {"way": list(WAYS), "stage_count": [1, QUOTED_STAGES]},
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=INTERLEAVED,
)
