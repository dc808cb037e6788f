"""How fast can kernels read, write, copy and combine arrays in DRAM?

Four kernels stream over arrays of random 32-bit words, up to 40 times the size of L2. Each is tuned over the width of
an access, the accesses a thread, and the threads a block. Candidates take turns, one pass at a time. The winner is
chosen on half of its samples and quoted from the other half. Every pass is checked over the whole array against sums
that the host works out alone.

A GB is 10^9 bytes. Copy and triad count the bytes read plus the bytes written. The time includes the start and the
tail of one launch. Triad is in integers, so that its check is exact.
"""

from collections.abc import Iterator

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
    best,
    ceilings,
    plots,
    whole,
)

from ._stream_arrays import ARRAYS_MOVED, BYTES_COUNTED, FACTOR, SAMPLING, Streams, array_bytes
from ._summed_read import summing_passes, width_suffix


def quick_axes(device: Device) -> dict[str, list[int] | list[str]]:
    shape = {"width_bytes": [16], "unroll": [1, 4], "threads": [256, 1024]}
    return {"operation": list(ARRAYS_MOVED), "array_bytes": [array_bytes(device)], **shape}


def axes(device: Device) -> Axes:
    common = quick_axes(device)
    return [
        {**common, "width_bytes": [4, 8], "unroll": [1, 4], "threads": [256]},
        {**common, "unroll": [1], "threads": [128, 256, 512, 1024]},
        {**common, "unroll": [2, 4], "threads": [128]},
    ]


def build(point: Point) -> Cuda:
    words, suffix = point.width_bytes // 4, width_suffix(point.width_bytes)
    stores = int(point.operation != "read")
    loads = ARRAYS_MOVED[point.operation] - stores
    accesses = {f"LDG{suffix}": loads * point.unroll, f"STG{suffix}": stores * point.unroll}
    arithmetic_a_word = 12 if point.operation == "write" else 1
    contract = whole(accesses, others=40 + point.unroll * (6 + words * arithmetic_a_word))
    return Cuda(WORDS=words, UNROLL=point.unroll).expect(**{point.operation: contract})


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    streams = Streams.of(gpu, point.array_bytes)
    blocks, rest = divmod(point.array_bytes, point.width_bytes * point.unroll * point.threads)
    if rest or point.threads % 32 or point.threads > 1024:
        raise MicrobenchError("threads must be whole warps, at most 1024, and a block's tile must divide array_bytes.")
    a, b, c = streams.a, streams.b.array, streams.c.array
    if point.operation != "read":
        arguments = {"write": (a, streams.b.seed), "copy": (a, b), "triad": (a, b, c, FACTOR)}[point.operation]
        yield from streams.passes(gpu, point.operation, code.bind(point.operation, blocks, point.threads, *arguments))
    for seconds in summing_passes(gpu, lambda sums: code.bind("read", blocks, point.threads, sums, b), streams.b.total):
        yield streams.sample("read", seconds)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        best(
            f"bandwidth.dram_{operation}_gbps",
            samples,
            "bandwidth_gbps",
            where={"operation": operation},
            title=f"DRAM {operation}",
            method=f"{counted}, by the SMs; random words in plain allocations; best tuning candidate",
            headline=True,
        )
        for operation, counted in BYTES_COUNTED.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = samples["operation"] + ", " + samples["width_bytes"].astype(str) + " B accesses"
    order = samples["operation"].map(list(ARRAYS_MOVED).index) * 100 + samples["width_bytes"]
    plots.candidates(ax, samples.loc[order.sort_values(kind="stable").index], rows, "bandwidth_gbps")


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"bandwidth_gbps": ceilings.dram_pin_rate},
    sampling=SAMPLING,
    timed_on_device=True,
    headline=True,
)
