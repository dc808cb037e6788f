"""What does an atomic cost, alone and under contention?

Every thread makes a chain of 32-bit additions, each of which needs the last one's result, on a counter of its own or on
one that all share. The figure is the time that a thread waits for each. Threads beyond 1024 are one warp on each SM. A
global sample is the mean over 16 random places, near and far.

The chain has one integer instruction between atomics. Addresses differ by thread as far as the compiler knows, so it
does not pool a warp's atomics as it would for a fixed address.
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
    MiB,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    check,
    plots,
    timed,
    typical,
)

ATOMICS_PER_ITERATION, ITERATIONS = 16, 16
ATOMICS = ATOMICS_PER_ITERATION * ITERATIONS
PLACES = 16


def axes(device: Device) -> Axes:
    threads = [1, 4, 32, 256, 1024]
    return [
        {"memory": ["shared"], "counter": ["own", "one"], "threads": threads},
        {"memory": ["global"], "counter": ["own", "one"], "threads": [*threads, 32 * device.sm_count]},
    ]


def build(point: Point) -> Cuda:
    in_shared = point.memory == "shared"
    contract = timed(
        {"ATOMS.ADD" if in_shared else "ATOMG.ADD": ATOMICS_PER_ITERATION}, others=ATOMICS_PER_ITERATION + 16
    )
    return Cuda(IN_SHARED=in_shared, ATOMICS_PER_ITERATION=ATOMICS_PER_ITERATION, ITERATIONS=ITERATIONS).expect(
        count=contract
    )


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    blocks, threads = (1, point.threads) if point.threads <= 1024 else (point.threads // 32, 32)
    if blocks > 1 and (point.memory == "shared" or blocks > gpu.device.sm_count or point.threads % 32):
        raise MicrobenchError("threads must be at most 1024 or, in global memory, at most one whole warp an SM.")
    stride = int(point.counter == "own")
    room, spans = gpu.keep("counters", lambda: gpu.empty(4 * MiB, np.uint32)), gpu.spans(blocks)
    expected = ATOMICS if stride else ATOMICS * point.threads
    while True:
        waits = []
        for start in 32 * gpu.rng.integers(
            (room.size - point.threads) // 32, size=PLACES if point.memory == "global" else 1
        ):
            counters = room[start : start + (point.threads if stride else 1)]
            gpu.fill_bytes(counters, 0)
            code.launch("count", blocks, threads, counters, stride, spans)
            waits.append(gpu.read_spans(spans).cycles.mean() / ATOMICS)
            check((counters.get() == expected).all(), "a counter does not hold the number of additions")
        yield {"latency_cycles": np.mean(waits)}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    cases = (
        ("", "own", 1, "one thread"),
        ("_spread", "own", 1024, "1024 threads on their own counters"),
        ("_contended", "one", 1024, "1024 threads on one counter"),
    )
    return [
        typical(
            f"latency.atomic_{memory}{suffix}_cycles",
            samples,
            "latency_cycles",
            where={"memory": memory, "counter": counter, "threads": threads},
            title=f"{memory.capitalize()} atomic, {title}",
            method="what a thread waits for each dependent addition",
        )
        for memory in ("shared", "global")
        for suffix, counter, threads, title in cases
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    cases = samples["memory"] + samples["counter"].map({"own": ", own", "one": ", contended"})
    plots.curve(ax, samples.assign(case=cases), "threads", "latency_cycles", style="case", log=True)


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(tolerance=0.02, min_samples=6, max_samples=10, warmup_limit_s=0),
    timed_on_device=True,
)
