"""What does a barrier cost across a block, a thread block cluster or the whole grid?

Threads execute barriers back to back, with no work between them. A block uses `__syncthreads()`. A cluster arrives with
release ordering and waits with acquire ordering, as `cluster.sync()` does, or uses relaxed ordering, which avoids a
fence. In a grid, one thread per block increments a counter and polls it, between two block barriers. The blocks of
clusters and grids have 128 threads, with one block per SM.

Before it is timed, each barrier must pass a test: every thread must see a word that a delayed thread wrote before the
barrier. The grid's counter moves to a new address in L2 for each sample. The driver chooses the SMs, and the intervals
do not cover other placements. The cluster and grid results include a fence, whose cost differs between the H100 and the
H200 for a reason that this probe does not reveal.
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
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    SkipError,
    check,
    plots,
    timed,
    typical,
)

BARRIERS, MESSAGES = 256, 8
THREADS_PER_BLOCK = 128


def axes(device: Device) -> Axes:
    cluster_threads = [THREADS_PER_BLOCK * blocks for blocks in (2, 4, 8)] if device.arch >= 90 else []
    grid_threads = [THREADS_PER_BLOCK * blocks for blocks in (2, 8, 32, device.sm_count) if blocks <= device.sm_count]
    return [
        {"scope": ["block"], "threads": [32, 64, 128, 256, 512, 1024]},
        {"scope": ["cluster", "relaxed cluster"], "threads": cluster_threads},
        {"scope": ["grid"], "threads": grid_threads},
    ]


def barriers_per_iteration(point: Point) -> int:
    return 1 if point.scope == "grid" else 16


def build(point: Point) -> Cuda:
    in_cluster = point.scope in ("cluster", "relaxed cluster")
    barriers = barriers_per_iteration(point)
    contracts = {
        "block": timed(BAR=barriers),
        "cluster": timed(UCGABAR_ARV=barriers, UCGABAR_WAIT=barriers, others=16 * barriers),
        "relaxed cluster": timed(UCGABAR_ARV=barriers, UCGABAR_WAIT=barriers, MEMBAR=0, others=12 * barriers),
        "grid": timed(BAR=2, LDG=1, others=48),
    }
    code = Cuda(
        SCOPE_CLUSTER=in_cluster,
        RELAXED=point.scope == "relaxed cluster",
        SCOPE_GRID=point.scope == "grid",
        CLUSTER_BLOCKS=point.threads // THREADS_PER_BLOCK if in_cluster else 1,
        MESSAGES=MESSAGES,
        BARRIERS_PER_ITERATION=barriers,
    )
    return code.expect(time_barriers=contracts[point.scope])


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    threads = point.threads if point.scope == "block" else THREADS_PER_BLOCK
    blocks, remainder = divmod(point.threads, threads)
    if remainder or threads % 32 or threads > 1024:
        raise MicrobenchError(
            "threads must be a multiple of 32 up to 1024 for a block, and otherwise a multiple of 128."
        )
    if blocks > gpu.device.sm_count:
        raise SkipError("a grid barrier needs one SM per block")
    buffer, message = gpu.empty(MiB, np.uint32), gpu.empty(1, np.uint32)
    received, spans = gpu.empty(point.threads, np.uint32), gpu.spans(blocks)
    iterations = BARRIERS // barriers_per_iteration(point)
    shared_bytes = gpu.device.shared_bytes_per_sm // 2 + KiB  # limits occupancy to one block per SM
    while True:
        arrivals = buffer[gpu.rng.integers(buffer.size) :][:1]
        gpu.fill_bytes(arrivals, 0)
        gpu.poison(received)
        arguments = (arrivals, message, received, iterations, spans)
        code.launch("time_barriers", blocks, threads, *arguments, shared_bytes=shared_bytes)
        cycles = gpu.read_spans(spans).cycles.mean()
        check((received.get() == sum(range(MESSAGES + 1))).all(), "a thread passed a barrier before the writer arrived")
        if point.scope == "grid":
            check(arrivals.get()[0] == blocks * (BARRIERS + 2 * MESSAGES), "the grid barrier's arrival count is wrong")
        yield {"latency_cycles": cycles / BARRIERS}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    cases = (
        ("block", 256, "block of 256 threads"),
        ("cluster", 2 * THREADS_PER_BLOCK, "cluster of 2"),
        ("relaxed cluster", 2 * THREADS_PER_BLOCK, "cluster of 2, relaxed"),
        ("grid", device.sm_count * THREADS_PER_BLOCK, "grid across all SMs"),
    )
    return [
        typical(
            f"latency.barrier_{scope.replace(' ', '_')}_cycles",
            samples,
            "latency_cycles",
            where={"scope": scope, "threads": threads},
            title=f"Barrier, {title}",
            method="time per barrier, executed back to back",
        )
        for scope, threads, title in cases
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "threads", "latency_cycles", style="scope", log=True)


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(tolerance=0.01, min_samples=12, max_samples=24, warmup_limit_s=0),
    timed_on_device=True,
)
