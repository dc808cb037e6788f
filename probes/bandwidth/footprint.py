"""How does read bandwidth fall as the working set outgrows each cache?

Each SM repeatedly reads a private slice in sequential order. The footprint is the total over all SMs, and no cache line
is shared. The loads either go through L1 or bypass it. On Hopper, all the L1 caches together hold more than half as
much as L2.

Keeping the warps in order costs about a third of L1's bandwidth, and the time is that of the slowest SM. Peak
bandwidths come from the probes that are tuned for them.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

from pandas import DataFrame, Series

from microbench import (
    Axes,
    Ceiling,
    Cuda,
    Device,
    Finding,
    Gpu,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    SkipError,
    ceilings,
    format_bytes,
    geometric,
    inferred,
    medians,
    plots,
    switch,
    whole,
)

from ._summed_read import large_array, time_summed_reads

THREADS, LOADS, STEPS = 512, 4, 2
CHUNK_BYTES = STEPS * LOADS * 32 * 16
BYTES_READ_PER_SM = 48 * MiB
# The PTX instruction and the SASS opcode of a load that starts at each cache.
FIRST_CACHES = {"l1": ("ld.global.ca", "LDG.128"), "l2": ("ld.global.cg", "LDG.128.STRONG.GPU")}


def min_footprint(device: Device) -> int:
    """Return one chunk per warp. With less, two warps would wait for the same line."""
    return device.sm_count * THREADS // 32 * CHUNK_BYTES


def axes(device: Device) -> Axes:
    first = min_footprint(device)
    fine = geometric(first, max(first, 2 * device.l2_bytes), per_octave=4, multiple_of=device.sm_count * CHUNK_BYTES)
    return {"first_cache": list(FIRST_CACHES), "footprint_bytes": [*fine, *(n * device.l2_bytes for n in (4, 8, 16))]}


def build(point: Point) -> Cuda:
    ptx, opcode = FIRST_CACHES[point.first_cache]
    code = Cuda(LOAD=f'"{ptx}"', WORDS=4, LOADS=LOADS, STEPS=STEPS, THREADS=THREADS)
    return code.expect(read=whole({opcode: LOADS}, others=180))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    words, sms = large_array(gpu), gpu.device.sm_count
    min_bytes, max_bytes = min_footprint(gpu.device), words.array.nbytes
    if not min_bytes <= point.footprint_bytes <= max_bytes:
        raise SkipError(
            f"on this GPU, the footprint must be from {format_bytes(min_bytes)} to {format_bytes(max_bytes)}"
        )
    chunks_per_sm = point.footprint_bytes // (sms * CHUNK_BYTES)
    bytes_per_pass = sms * chunks_per_sm * CHUNK_BYTES
    passes = math.ceil(BYTES_READ_PER_SM / (chunks_per_sm * CHUNK_BYTES))
    expected_sum = passes * int(words.total_before(bytes_per_pass // 4)[0])
    code.prefer_l1("read")

    def bind(sums: Any) -> Callable[[], None]:
        return code.bind("read", sms, THREADS, sums, words.array, chunks_per_sm, passes)

    for seconds in time_summed_reads(gpu, bind, expected_sum, cold_l2=False):
        yield {"bandwidth_gbps": passes * bytes_per_pass / seconds / 1e9}


def ceiling(samples: DataFrame, device: Device) -> Ceiling:
    beyond_l2 = samples["footprint_bytes"].min() >= 16 * device.l2_bytes
    return ceilings.dram_pin_rate(samples, device) if beyond_l2 else ceilings.l1_gbps(samples, device)


def falloff(cache: str, bandwidths: Series, next_level_gbps: float) -> Finding:
    initial_gbps = bandwidths.iloc[:2].min()
    starts_in_cache = len(bandwidths) > 3 and initial_gbps > 1.5 * next_level_gbps
    return inferred(
        f"bandwidth.{cache}_falloff_bytes",
        switch(bandwidths.index, bandwidths < 0.85 * initial_gbps) if starts_in_cache else None,
        "bandwidth does not start above the next level's and then fall once",
        title=f"Footprint at which {cache.upper()} bandwidth falls",
        method="the first footprint below 85 % of the initial bandwidth; bounded by the one before",
    )


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    through_l1 = medians(samples, "bandwidth_gbps", "footprint_bytes", first_cache="l1")
    bypassing_l1 = medians(samples, "bandwidth_gbps", "footprint_bytes", first_cache="l2")
    return [
        falloff("l1", through_l1, next_level_gbps=bypassing_l1.max()),
        falloff("l2", bypassing_l1, next_level_gbps=bypassing_l1.iloc[-2:].max()),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    samples = samples.assign(loads=samples["first_cache"].map({"l1": "through L1", "l2": "bypassing L1"}))
    plots.curve(ax, samples, "footprint_bytes", "bandwidth_gbps", style="loads", log=True, ceiling=False)


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"bandwidth_gbps": ceiling},
    sampling=Sampling(min_samples=6, max_samples=12),
    timed_on_device=True,
)
