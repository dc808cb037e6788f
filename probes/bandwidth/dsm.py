"""How fast can blocks read each other's shared memory?

The blocks of a cluster form a ring, and each reads the next one's shared memory again and again with 16-byte loads.
Every block has an SM to itself and holds different words, so the sums show whose were read.

As many clusters run as the card can place. Larger clusters leave more SMs without one, so the whole card's rate falls
further than the rate an SM.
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
    MiB,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    arch_at_least,
    best,
    ceilings,
    plots,
)

from ._on_chip_read import SAMPLING, reader, reads

CLUSTERS = [2, 4, 8, 16]


def axes(device: Device) -> Axes:
    return {"cluster_blocks": CLUSTERS, "threads": [256, 1024], "width_bytes": [16], "footprint_bytes": [32 * KiB]}


def build(point: Point) -> Cuda:
    if not 2 <= point.cluster_blocks <= 16:
        raise MicrobenchError("cluster_blocks must be from 2 to 16.")
    return reader("dsm", point.width_bytes, point.cluster_blocks)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    size, shared_bytes = point.cluster_blocks, max(point.footprint_bytes, gpu.device.shared_bytes_per_sm // 2)
    blocks = size * code.resident_clusters("read", size, point.threads, shared_bytes)
    for sample in reads(gpu, code, point, blocks, shared_bytes=shared_bytes, cluster_blocks=size, each=8 * MiB):
        yield {**sample, "sms_count": blocks}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    about = "bytes read from the next block; best of the sweep"
    return [
        best(
            "bandwidth.dsm_read_bytes_per_cycle_per_sm",
            samples,
            "rate_bytes_per_cycle_per_sm",
            title="Another block's shared memory, an SM",
            method=about,
        ),
        *(
            best(
                f"bandwidth.dsm_ring{size}_gbps",
                samples,
                "bandwidth_gbps",
                where={"cluster_blocks": size},
                title=f"Rings of {size} blocks, whole card",
                method=about,
            )
            for size in CLUSTERS
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    with plots.panels(ax, 2) as made:
        for panel, metric in zip(made, ("rate_bytes_per_cycle_per_sm", "bandwidth_gbps"), strict=True):
            plots.curve(panel, samples, "cluster_blocks", metric, style="threads", ceiling=False)


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    needs=[arch_at_least(90, "distributed shared memory")],
    ceilings={"rate_bytes_per_cycle_per_sm": ceilings.l1_rate, "bandwidth_gbps": ceilings.l1_gbps},
    sampling=SAMPLING,
    timed_on_device=True,
)
