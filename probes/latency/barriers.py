"""What does it cost to wait for a block, a cluster or the whole grid?

Threads pass one barrier after another with no work between. A block uses `__syncthreads()`. A cluster arrives with
release and waits with acquire ordering, as `cluster.sync()` does, or relaxed, which saves a fence. In a grid, one
thread of each block adds to a counter and polls it, between two block barriers. Cluster and grid blocks have 128
threads and an SM each.

First, the same barrier must carry a word from a late writer to every thread. The grid's counter moves to another place
in L2 for each sample. The blocks run wherever the driver puts them, and the intervals do not cover other placements.
The cluster's and the grid's figures include a fence, whose cost differs between the H100 and the H200 for a reason that
this probe does not show.
"""

from collections.abc import Iterator, Sequence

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
THREADS_A_BLOCK = 128


def axes(device: Device) -> Axes:
    clusters = [2, 4, 8] if device.arch >= 90 else []
    grids = [count for count in (2, 8, 32, device.sm_count) if count <= device.sm_count]
    blocks = {"cluster": clusters, "relaxed cluster": clusters, "grid": grids}
    spread: list[dict[str, Sequence[int | str]]] = [
        {"scope": [scope], "threads": [THREADS_A_BLOCK * n for n in counts]} for scope, counts in blocks.items()
    ]
    return [{"scope": ["block"], "threads": [32, 64, 128, 256, 512, 1024]}, *spread]


def barriers_a_lap(point: Point) -> int:
    return 1 if point.scope == "grid" else 16


def build(point: Point) -> Cuda:
    in_cluster = point.scope.endswith("cluster")
    a_lap = barriers_a_lap(point)
    contracts = {
        "block": timed(BAR=a_lap),
        "cluster": timed(UCGABAR_ARV=a_lap, UCGABAR_WAIT=a_lap, others=16 * a_lap),
        "relaxed cluster": timed(UCGABAR_ARV=a_lap, UCGABAR_WAIT=a_lap, MEMBAR=0, others=12 * a_lap),
        "grid": timed(BAR=2, LDG=1, others=48),
    }
    code = Cuda(
        SCOPE_CLUSTER=in_cluster,
        RELAXED=point.scope == "relaxed cluster",
        SCOPE_GRID=point.scope == "grid",
        CLUSTER_BLOCKS=point.threads // THREADS_A_BLOCK if in_cluster else 1,
        MESSAGES=MESSAGES,
        BARRIERS_PER_ITERATION=a_lap,
    )
    return code.expect(time_barriers=contracts[point.scope])


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    threads = point.threads if point.scope == "block" else THREADS_A_BLOCK
    blocks, rest = divmod(point.threads, threads)
    if rest or threads % 32 or threads > 1024:
        raise MicrobenchError("threads must be whole warps up to 1024 in a block, and otherwise a multiple of 128.")
    if blocks > gpu.device.sm_count:
        raise SkipError("a grid barrier needs an SM for each block")
    room, message = gpu.empty(MiB, np.uint32), gpu.empty(1, np.uint32)
    received, spans = gpu.empty(point.threads, np.uint32), gpu.spans(blocks)
    laps = BARRIERS // barriers_a_lap(point)
    while True:
        arrivals = room[gpu.rng.integers(room.size) :][:1]
        gpu.fill_bytes(arrivals, 0)
        gpu.poison(received)
        half_an_sm = gpu.device.shared_bytes_per_sm // 2 + KiB
        code.launch("time_barriers", blocks, threads, arrivals, message, received, laps, spans, shared_bytes=half_an_sm)
        cycles = gpu.read_spans(spans).cycles.mean()
        check((received.get() == sum(range(MESSAGES + 1))).all(), "a thread passed a barrier before the writer came")
        if point.scope == "grid":
            check(arrivals.get()[0] == blocks * (BARRIERS + 2 * MESSAGES), "the arrivals do not add up")
        yield {"latency_cycles": cycles / BARRIERS}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    quoted = (
        ("block", 256, "a block of 256 threads"),
        ("cluster", 2 * THREADS_A_BLOCK, "a cluster of 2"),
        ("relaxed cluster", 2 * THREADS_A_BLOCK, "a cluster of 2, relaxed"),
        ("grid", device.sm_count * THREADS_A_BLOCK, "a grid on every SM"),
    )
    return [
        typical(
            f"latency.barrier_{scope.replace(' ', '_')}_cycles",
            samples,
            "latency_cycles",
            where={"scope": scope, "threads": threads},
            title=f"Barrier, {title}",
            method="back to back",
        )
        for scope, threads, title in quoted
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
