"""How does read bandwidth fall as the data outgrows each cache?

Each SM reads a slice of its own, in order, again and again. The footprint is the whole card's, and no line is shared.
Loads start at L1, or skip it. On Hopper, all L1s together hold over half as much as L2.

Keeping the warps in order costs L1 about a third of its rate, and the time is that of the slowest SM. The peaks are
measured by the probes that are tuned for them.
"""

import math
from collections.abc import Iterator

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

from ._summed_read import large_array, summing_passes

THREADS, LOADS, STEPS = 512, 4, 2
CHUNK_BYTES = STEPS * LOADS * 32 * 16
READ_AN_SM = 48 * MiB
FIRST_CACHES = {"l1": ("ld.global.ca", "LDG.128"), "l2": ("ld.global.cg", "LDG.128.STRONG.GPU")}


def axes(device: Device) -> Axes:
    least = device.sm_count * THREADS // 32 * CHUNK_BYTES  # with less, two warps would wait for one line
    close = geometric(least, max(least, 2 * device.l2_bytes), per_octave=4, multiple_of=device.sm_count * CHUNK_BYTES)
    return {"first_cache": list(FIRST_CACHES), "footprint_bytes": [*close, *(n * device.l2_bytes for n in (4, 8, 16))]}


def build(point: Point) -> Cuda:
    ptx, opcode = FIRST_CACHES[point.first_cache]
    code = Cuda(LOAD=f'"{ptx}"', WORDS=4, LOADS=LOADS, STEPS=STEPS, THREADS=THREADS)
    return code.expect(read=whole({opcode: LOADS}, others=180))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    words, sms = large_array(gpu), gpu.device.sm_count
    chunks = point.footprint_bytes // (sms * CHUNK_BYTES)
    if chunks < THREADS // 32 or point.footprint_bytes > words.array.nbytes:
        least, most = sms * THREADS // 32 * CHUNK_BYTES, words.array.nbytes
        raise SkipError(f"this card's footprints are from {format_bytes(least)} to {format_bytes(most)}")
    covered, laps = sms * chunks * CHUNK_BYTES, math.ceil(READ_AN_SM / (chunks * CHUNK_BYTES))
    total = laps * int(words.total_before(covered // 4)[0])
    code.prefer_l1("read")
    passes = summing_passes(
        gpu, lambda sums: code.bind("read", sms, THREADS, sums, words.array, chunks, laps), total, cold=False
    )
    for seconds in passes:
        yield {"bandwidth_gbps": laps * covered / seconds / 1e9}


def ceiling(samples: DataFrame, device: Device) -> Ceiling:
    beyond_l2 = samples["footprint_bytes"].min() >= 16 * device.l2_bytes
    return (ceilings.dram_pin_rate if beyond_l2 else ceilings.l1_gbps)(samples, device)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    through, past = (medians(samples, "bandwidth_gbps", "footprint_bytes", first_cache=name) for name in FIRST_CACHES)

    def falloff(cache: str, title: str, rates: Series, next_level: float) -> Finding:
        starts_inside = len(rates) > 3 and rates.iloc[:2].min() > 1.5 * next_level
        return inferred(
            f"bandwidth.{cache}_falloff_bytes",
            switch(rates.index, rates < 0.85 * rates.iloc[:2].min()) if starts_inside else None,
            "the rate does not start above the next level's and fall once",
            title=f"Footprint at which {title} rate falls",
            method="the first at under 85 % of the starting rate; bounded by the one before",
        )

    return [falloff("l1", "L1's", through, past.max()), falloff("l2", "L2's", past, past.iloc[-2:].max())]


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(loads=samples["first_cache"].map({"l1": "through L1", "l2": "past L1"}))
    plots.curve(ax, shown, "footprint_bytes", "bandwidth_gbps", style="loads", log=True, ceiling=False)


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
