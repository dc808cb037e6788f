"""What is the latency of distributed shared memory?

In each thread block cluster, one thread of the first block chases pointers through the shared memory of every block,
including its own. There is one block per SM. As many clusters run as can be resident at once, and each result is the
median over them.

The loads are generic loads through addresses from `mapa`, so a block's local shared memory is slower here than it is
through `ld.shared`.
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
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    arch_at_least,
    check,
    inferred,
    median_interval,
    medians,
    plots,
    timed,
)

CLUSTER_SIZES = (2, 4, 8, 16)
NODES = 127
LOADS_PER_ITERATION, ITERATIONS = 32, 64
LOADS = LOADS_PER_ITERATION * ITERATIONS


def axes(device: Device) -> Axes:
    return {"cluster_blocks": CLUSTER_SIZES}


def build(point: Point) -> Cuda:
    if not 2 <= point.cluster_blocks <= 16:
        raise MicrobenchError("cluster_blocks must be from 2 to 16.")
    code = Cuda(
        CLUSTER_BLOCKS=point.cluster_blocks, NODES=NODES, LOADS_PER_ITERATION=LOADS_PER_ITERATION, ITERATIONS=ITERATIONS
    )
    return code.expect(chase=timed({"LD.64": LOADS_PER_ITERATION}))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    shared_bytes = gpu.device.shared_bytes_per_sm // 2  # limits occupancy to one block per SM
    blocks = point.cluster_blocks * code.resident_clusters("chase", point.cluster_blocks, 1, shared_bytes)
    ranks = np.arange(blocks) % point.cluster_blocks
    visit_order = np.insert(1 + gpu.rng.permutation(NODES - 1), 0, 0)
    successors = gpu.upload(np.roll(visit_order, -1)[np.argsort(visit_order)].astype(np.uint32))
    spans, ends, sms = gpu.spans(blocks), gpu.empty(blocks, np.uint32), gpu.empty(blocks, np.uint32)
    while True:
        gpu.poison(ends)
        code.launch("chase", blocks, 1, successors, spans, ends, sms, shared_bytes=shared_bytes)
        elapsed = gpu.read_spans(spans)
        target_sms = sms.get()
        check((ends.get() == visit_order[LOADS % NODES]).all(), "the pointer chase ended on the wrong node")
        check(
            np.array_equal(target_sms == elapsed.sm, ranks == 0), "a second block of the cluster ran on the chasing SM"
        )
        yield {
            "latency_cycles": elapsed.cycles / LOADS,
            "latency_ns": elapsed.ns / LOADS,
            "rank": ranks,
            "sm": target_sms,
        }


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def latency(name: str, unit: str, blocks: int, *, remote: bool = True) -> Finding:
        by_pair = medians(samples, f"latency_{unit}", ["rank", "sm"], cluster_blocks=blocks)
        latencies = [value for (rank, _), value in by_pair.items() if (rank > 0) == remote]
        return inferred(
            f"latency.dsm_{name}_{unit}",
            median_interval(latencies) if latencies else None,
            "no cluster of this size was measured",
            where={"cluster_blocks": blocks},
            title=f"Distributed shared memory, cluster of {blocks}" if remote else "Local shared memory, through mapa",
            method="pointer chase; median over the pairs of SMs",
            headline=(name, unit) == ("remote", "cycles"),
        )

    return [
        latency("remote", "cycles", 2),
        latency("remote", "ns", 2),
        *(latency(f"remote{blocks}", "cycles", blocks) for blocks in CLUSTER_SIZES[1:]),
        latency("own", "cycles", 2, remote=False),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    remote = samples[samples["rank"] > 0]
    plots.distributions(ax, remote, "Cluster of " + remote["cluster_blocks"].astype(str), "latency_cycles", log=False)


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    needs=[arch_at_least(90, "distributed shared memory")],
    sampling=Sampling(min_samples=6, max_samples=6),
    timed_on_device=True,
    headline=True,
)
