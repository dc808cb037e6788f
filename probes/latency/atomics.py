"""What is the latency of an atomic, with and without contention?

Every thread runs a chain of dependent 32-bit atomic adds, either on a private counter or on one counter that all
threads share. The result is the time that a thread waits for each atomic. Above 1024 threads, there is one warp per SM.
A sample in global memory is the mean over 16 random addresses, in both near and far parts of L2.

The chain has one integer instruction between atomics. The compiler cannot tell that threads share an address, so it
does not use warp-aggregated atomics, as it would for a fixed address.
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
GLOBAL_ADDRESSES = 16


def axes(device: Device) -> Axes:
    threads = [1, 4, 32, 256, 1024]
    return [
        {"memory": ["shared"], "counter": ["own", "one"], "threads": threads},
        {"memory": ["global"], "counter": ["own", "one"], "threads": [*threads, 32 * device.sm_count]},
    ]


def build(point: Point) -> Cuda:
    in_shared = point.memory == "shared"
    opcode = "ATOMS.ADD" if in_shared else "ATOMG.ADD"
    code = Cuda(IN_SHARED=in_shared, ATOMICS_PER_ITERATION=ATOMICS_PER_ITERATION, ITERATIONS=ITERATIONS)
    return code.expect(count=timed({opcode: ATOMICS_PER_ITERATION}, others=ATOMICS_PER_ITERATION + 16))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    blocks, threads_per_block = (1, point.threads) if point.threads <= 1024 else (point.threads // 32, 32)
    if blocks > 1 and (point.memory == "shared" or blocks > gpu.device.sm_count or point.threads % 32):
        raise MicrobenchError("threads must be at most 1024 or, in global memory, at most one whole warp per SM.")
    is_private = point.counter == "own"
    counter_count = point.threads if is_private else 1
    expected = ATOMICS if is_private else ATOMICS * point.threads
    addresses = GLOBAL_ADDRESSES if point.memory == "global" else 1
    buffer = gpu.keep("counters", lambda: gpu.empty(4 * MiB, np.uint32))
    spans = gpu.spans(blocks)
    while True:
        latencies = []
        for start in 32 * gpu.rng.integers((buffer.size - point.threads) // 32, size=addresses):
            counters = buffer[start : start + counter_count]
            gpu.fill_bytes(counters, 0)
            code.launch("count", blocks, threads_per_block, counters, int(is_private), spans)
            latencies.append(gpu.read_spans(spans).cycles.mean() / ATOMICS)
            check((counters.get() == expected).all(), "a counter does not equal the number of atomic adds")
        yield {"latency_cycles": np.mean(latencies)}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    cases = (
        ("", "own", 1, "one thread"),
        ("_spread", "own", 1024, "1024 threads on private counters"),
        ("_contended", "one", 1024, "1024 threads on one counter"),
    )
    return [
        typical(
            f"latency.atomic_{memory}{suffix}_cycles",
            samples,
            "latency_cycles",
            where={"memory": memory, "counter": counter, "threads": threads},
            title=f"{memory.capitalize()} atomic, {title}",
            method="latency of each dependent atomic add, as one thread sees it",
        )
        for memory in ("shared", "global")
        for suffix, counter, threads, title in cases
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    cases = samples["memory"] + samples["counter"].map({"own": ", private", "one": ", contended"})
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
