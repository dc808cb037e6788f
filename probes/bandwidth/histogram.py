"""Does spreading a histogram over a cluster pay?

Random words from DRAM are counted by their top bits. A cluster of one is the usual version: each block has a whole
histogram in its shared memory. In a larger cluster each block has a part, and most additions go to another block. The
rate counts the words read, and the time includes adding the parts up in global memory.

A cluster can hold histograms that no single block can. Words are uniform, so bins are rarely contended.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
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
    RandomWords,
    Sample,
    Sampling,
    SkipError,
    arch_at_least,
    best,
    ceilings,
    check,
    plots,
    whole,
)

WORDS, THREADS = 2**27, 1024
MOST_BITS = 18


def axes(device: Device) -> Axes:
    room = device.shared_bytes_per_sm - KiB
    return [
        {
            "cluster_blocks": [size],
            "bins": [2**bits for bits in (10, 12, 14, 15, 16, 17, 18) if 4 << bits <= size * room],
        }
        for size in (1, 2, 4, 8)
    ]


def build(point: Point) -> Cuda:
    if point.cluster_blocks not in (1, 2, 4, 8):
        raise MicrobenchError("cluster_blocks must be 1, 2, 4 or 8.")
    contract = whole({"LDG.128": 2, "ATOMS" if point.cluster_blocks == 1 else "ATOM": 8}, others=180)
    return Cuda(CLUSTER_BLOCKS=point.cluster_blocks).expect(count=contract)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    def counted_words() -> tuple[RandomWords, NDArray[np.int64]]:
        words = gpu.random_words(WORDS)
        parts = (words.at(np.arange(start, start + 2**20)) >> (32 - MOST_BITS) for start in range(0, WORDS, 2**20))
        return words, np.sum([np.bincount(part, minlength=2**MOST_BITS) for part in parts], axis=0)

    size, bits = point.cluster_blocks, point.bins.bit_length() - 1
    if not 4 <= bits <= MOST_BITS or point.bins != 2**bits:
        raise MicrobenchError(f"bins must be a power of two from 16 to {2**MOST_BITS}.")
    shared_bytes = 4 * point.bins // size
    if shared_bytes > gpu.device.shared_bytes_per_sm - KiB:
        raise SkipError(f"{point.bins} bins do not fit into {size} blocks")
    words, finest = gpu.keep("words", counted_words)
    expected, totals = finest.reshape(point.bins, -1).sum(axis=1), gpu.empty(point.bins, np.uint32)
    blocks = size * code.resident_clusters("count", size, THREADS, shared_bytes)
    timer = gpu.timer(code.bind("count", blocks, THREADS, words.array, WORDS, bits, totals, shared_bytes=shared_bytes))
    while True:
        gpu.flush_l2()
        gpu.fill_bytes(totals, 0)
        seconds = timer()
        check(np.array_equal(totals.get(), expected), "the histogram differs from the host's")
        yield {"bandwidth_gbps": 4 * WORDS / seconds / 1e9}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def rate(name: str, title: str, bins: int, clusters: list[int]) -> Finding:
        where = {"bins": bins, "cluster_blocks": clusters}
        about = {"title": f"Histogram of {bins} bins, {title}", "method": "bytes of input; best cluster size"}
        return best(f"bandwidth.histogram_{name}_gbps", samples, "bandwidth_gbps", where=where, **about)

    return [
        rate("block", "in each block", 2**14, [1]),
        rate("cluster", "over a cluster", 2**14, [2, 4, 8]),
        rate("large", "over a cluster", 2**17, [2, 4, 8]),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    versions = samples["cluster_blocks"].map(lambda blocks: f"cluster of {blocks}" if blocks > 1 else "one block")
    plots.curve(ax, samples.assign(version=versions), "bins", "bandwidth_gbps", style="version", log=True)


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    needs=[arch_at_least(90, "distributed shared memory")],
    ceilings={"bandwidth_gbps": ceilings.dram_pin_rate},
    sampling=Sampling(min_samples=12, max_samples=16),
    timed_on_device=True,
)
