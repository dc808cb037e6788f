"""How fast do TMA's bulk copies write DRAM?

A block fills a stage of shared memory with hashed words, and one thread sends it to DRAM while the next stage is
filled. Each block makes eight copies. The array, the check and the bytes counted are those of the plain write.

Hashing is part of the timed kernel, as it is for the plain write.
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
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    best,
    ceilings,
    plots,
    whole,
)

from ._stream_arrays import SAMPLING, Streams, array_bytes
from ._tma_read import NEEDS, check_stages

THREADS, COPIES_A_BLOCK = 128, 8


def axes(device: Device) -> Axes:
    return {"stages": [1, 2], "copy_bytes": [KiB // 2, KiB, 2 * KiB, 4 * KiB, 8 * KiB, 16 * KiB]}


def build(point: Point) -> Cuda:
    return Cuda(STAGES=point.stages).expect(write=whole(UBLKCP=1, STG=0, others=140))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    check_stages(gpu.device, point.copy_bytes, point.stages)
    streams = Streams.of(gpu, array_bytes(gpu.device))
    copies = streams.a.nbytes // point.copy_bytes
    arguments = (streams.a, streams.b.seed, copies, point.copy_bytes)
    shared_bytes = point.stages * point.copy_bytes
    launch = code.bind("write", copies // COPIES_A_BLOCK, THREADS, *arguments, shared_bytes=shared_bytes)
    return streams.passes(gpu, "write", launch)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    about = {"title": "DRAM write by TMA", "method": "bytes written, from shared memory; best tuning candidate"}
    return [best("bandwidth.tma_write_gbps", samples, "bandwidth_gbps", where={}, **about)]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "copy_bytes", "bandwidth_gbps", style="stages")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    needs=NEEDS,
    ceilings={"bandwidth_gbps": ceilings.dram_pin_rate},
    sampling=SAMPLING,
    timed_on_device=True,
)
