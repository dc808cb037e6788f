"""Is a histogram faster in distributed shared memory?

Random words from DRAM are binned by their top bits. A cluster of one block is the usual version, in which each block
has a private copy of the whole histogram in shared memory. In a larger thread block cluster, each block holds one part
of the histogram, and most atomics go to another block. The bandwidth counts the words read, and the time includes
merging the parts in global memory.

A cluster can hold histograms that are too large for one block. The words are uniformly distributed, so there is little
contention on the bins.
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
MAX_BITS = 18


def bins_fit(device: Device, bins: int, cluster_blocks: int) -> bool:
    return 4 * bins // cluster_blocks <= device.shared_bytes_per_sm - KiB


def axes(device: Device) -> Axes:
    bin_counts = [2**bits for bits in (10, 12, 14, 15, 16, 17, 18)]
    return [
        {"cluster_blocks": [size], "bins": [bins for bins in bin_counts if bins_fit(device, bins, size)]}
        for size in (1, 2, 4, 8)
    ]


def build(point: Point) -> Cuda:
    if point.cluster_blocks not in (1, 2, 4, 8):
        raise MicrobenchError("cluster_blocks must be 1, 2, 4 or 8.")
    atomic = "ATOMS" if point.cluster_blocks == 1 else "ATOM"
    return Cuda(CLUSTER_BLOCKS=point.cluster_blocks).expect(count=whole({"LDG.128": 2, atomic: 8}, others=180))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    def words_and_finest_histogram() -> tuple[RandomWords, NDArray[np.int64]]:
        words = gpu.random_words(WORDS)
        batches = (words.at(np.arange(start, start + 2**20)) >> (32 - MAX_BITS) for start in range(0, WORDS, 2**20))
        return words, np.sum([np.bincount(batch, minlength=2**MAX_BITS) for batch in batches], axis=0)

    bits = point.bins.bit_length() - 1
    if not 4 <= bits <= MAX_BITS or point.bins != 2**bits:
        raise MicrobenchError(f"bins must be a power of two from 16 to {2**MAX_BITS}.")
    if not bins_fit(gpu.device, point.bins, point.cluster_blocks):
        raise SkipError(f"{point.bins} bins do not fit in the shared memory of a cluster of {point.cluster_blocks}")
    shared_bytes = 4 * point.bins // point.cluster_blocks
    words, finest_histogram = gpu.keep("words", words_and_finest_histogram)
    expected = finest_histogram.reshape(point.bins, -1).sum(axis=1)
    totals = gpu.empty(point.bins, np.uint32)
    blocks = point.cluster_blocks * code.resident_clusters("count", point.cluster_blocks, THREADS, shared_bytes)
    timer = gpu.timer(code.bind("count", blocks, THREADS, words.array, WORDS, bits, totals, shared_bytes=shared_bytes))
    while True:
        gpu.flush_l2()
        gpu.fill_bytes(totals, 0)
        seconds = timer()
        check(np.array_equal(totals.get(), expected), "the histogram differs from the host's")
        yield {"bandwidth_gbps": 4 * WORDS / seconds / 1e9}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    cases = (
        ("block", "one per block", 2**14, [1]),
        ("cluster", "one per cluster", 2**14, [2, 4, 8]),
        ("large", "one per cluster", 2**17, [2, 4, 8]),
    )
    return [
        best(
            f"bandwidth.histogram_{name}_gbps",
            samples,
            "bandwidth_gbps",
            where={"bins": bins, "cluster_blocks": cluster_sizes},
            title=f"Histogram of {bins} bins, {title}",
            method="bytes of input; best cluster size",
        )
        for name, title, bins, cluster_sizes in cases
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
