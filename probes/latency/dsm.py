"""How slow is another block's shared memory?

One thread of a cluster's first block chases a ring in the shared memory of each block in turn, its own included. Each
block has an SM to itself. As many clusters run as the card can place, and a figure is the median over them.

The loads are generic, through addresses from `mapa`, so a block's own memory costs more here than through `ld.shared`.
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

CLUSTERS = (2, 4, 8, 16)
NODES = 127
LOADS_PER_ITERATION, ITERATIONS = 32, 64
HOPS = LOADS_PER_ITERATION * ITERATIONS


def axes(device: Device) -> Axes:
    return {"cluster_blocks": CLUSTERS}


def build(point: Point) -> Cuda:
    if not 2 <= point.cluster_blocks <= 16:
        raise MicrobenchError("cluster_blocks must be from 2 to 16.")
    code = Cuda(
        CLUSTER_BLOCKS=point.cluster_blocks, NODES=NODES, LOADS_PER_ITERATION=LOADS_PER_ITERATION, ITERATIONS=ITERATIONS
    )
    return code.expect(chase=timed({"LD.64": LOADS_PER_ITERATION}))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    half_an_sm = gpu.device.shared_bytes_per_sm // 2
    blocks = point.cluster_blocks * code.resident_clusters("chase", point.cluster_blocks, 1, half_an_sm)
    visits = np.insert(1 + gpu.rng.permutation(NODES - 1), 0, 0)
    successors = gpu.upload(np.roll(visits, -1)[np.argsort(visits)].astype(np.uint32))
    spans, ends, sms = gpu.spans(blocks), gpu.empty(blocks, np.uint32), gpu.empty(blocks, np.uint32)
    while True:
        gpu.poison(ends)
        code.launch("chase", blocks, 1, successors, spans, ends, sms, shared_bytes=half_an_sm)
        took, owners = gpu.read_spans(spans), sms.get()
        check((ends.get() == visits[HOPS % NODES]).all(), "the chase ended on the wrong link")
        ranks = np.arange(blocks) % point.cluster_blocks
        check(np.array_equal(owners == took.sm, ranks == 0), "another block of the cluster ran on the chasing SM")
        yield {"latency_cycles": took.cycles / HOPS, "latency_ns": took.ns / HOPS, "rank": ranks, "sm": owners}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def of(name: str, title: str, blocks: int, remote: bool = True) -> Finding:
        pairs = medians(samples, f"latency_{name.rpartition('_')[2]}", ["rank", "sm"], cluster_blocks=blocks)
        chosen = [latency for (rank, _), latency in pairs.items() if (rank > 0) == remote]
        return inferred(
            f"latency.dsm_{name}",
            median_interval(chosen) if chosen else None,
            "no cluster of this size was measured",
            where={"cluster_blocks": blocks},
            title=title,
            method="median over the pairs of SMs",
            headline=name == "remote_cycles",
        )

    return [
        *(of(f"remote_{unit}", "Another block's shared memory, cluster of 2", 2) for unit in ("cycles", "ns")),
        *(
            of(f"remote{blocks}_cycles", f"Another block's shared memory, cluster of {blocks}", blocks)
            for blocks in CLUSTERS[1:]
        ),
        of("own_cycles", "A block's own shared memory, through mapa", 2, remote=False),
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
