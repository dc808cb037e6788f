"""What does multicast gain when a cluster's blocks need the same data?

Every block of a cluster must receive the same 16 KiB copies from DRAM. Either each fetches all of a copy for itself, or
each fetches its part and multicasts it to all. The blocks keep in step either way. The rate counts the bytes delivered,
over all blocks; DRAM is read only once.

Small clusters are bound by DRAM either way. Large ones are bound by shared memory, since every block also adds up what
it receives and each byte so passes through it twice. The probe therefore shows whether separate copies fall short of
those limits, not how much traffic multicast spares L2.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    KiB,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    ceilings,
    plots,
    typical,
)

from ._tma_read import SAMPLING, tma_array, tma_reader, tma_reads

COPY_BYTES, STAGES, COPIES_A_CLUSTER = 16 * KiB, 3, 32
CLUSTERS = (2, 4, 8)


def axes(device: Device) -> Axes:
    return {"cluster_blocks": CLUSTERS, "fetch": ["each", "multicast"]}


def build(point: Point) -> Cuda:
    if point.cluster_blocks not in CLUSTERS:
        raise MicrobenchError("cluster_blocks must be 2, 4 or 8.")
    return tma_reader(cluster_blocks=point.cluster_blocks, multicast=point.fetch == "multicast")


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    size = point.cluster_blocks
    clusters = tma_array(gpu).array.nbytes // (COPY_BYTES * COPIES_A_CLUSTER)
    for sample in tma_reads(gpu, code, size * clusters, COPY_BYTES, STAGES, cluster_blocks=size):
        yield {"delivered_gbps": size * sample["bandwidth_gbps"], **sample}


def hardware_multicast(device: Device) -> str | None:
    return None if 90 <= device.arch < 120 else f"multicast needs sm_90 or sm_100; this is sm_{device.arch}"


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    delivered = [
        typical(
            f"bandwidth.tma_{name}{size}_gbps",
            samples,
            "delivered_gbps",
            where={"cluster_blocks": size, "fetch": fetch},
            title=f"{title} {size} blocks",
            method="bytes delivered, summed over the blocks",
        )
        for size in CLUSTERS
        for fetch, name, title in (
            ("each", "separate", "Separate copies by"),
            ("multicast", "multicast", "Multicast to"),
        )
    ]
    source = typical(
        "bandwidth.tma_multicast4_dram_gbps",
        samples,
        "bandwidth_gbps",
        where={"cluster_blocks": 4, "fetch": "multicast"},
        title="DRAM read under multicast to 4 blocks",
        method="bytes read from DRAM",
    )
    return [*delivered, source]


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = samples["cluster_blocks"].astype(str) + samples["fetch"].map(
        {"each": ", separately", "multicast": ", multicast"}
    )
    plots.bars(ax, samples, "Cluster of " + rows, "delivered_gbps")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    needs=[hardware_multicast],
    ceilings={"delivered_gbps": ceilings.l1_gbps, "bandwidth_gbps": ceilings.dram_pin_rate},
    sampling=SAMPLING,
    timed_on_device=True,
)
