"""Does another warp issue while one waits for a constant operand?

No dependence counter guards a constant operand, so a miss holds its instruction at issue. That might hold the whole
sub-core. One warp reads operands from more lines than the cache keeps, and seven others run chains of additions, so
that one of them shares its sub-core. Each side is timed alone, then both together. If a miss holds the sub-core the
times add up, and if not, the longer hides the shorter. A control with its operands close together shows that the
others do miss.

The chains leave most cycles free. So this shows whether the scheduler turns to another warp, not how soon it does.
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
    Interval,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    check,
    difference,
    inferred,
    plots,
    timed,
    typical,
)

from ._constants import FACTOR, LINE_WORDS, NEEDS, folded

WARPS, READS, ADDS = 8, 128, 64
ADD_LAPS = 48
STRIDES = {"hits": 2, "misses": LINE_WORDS}  # neighbouring words would be read as one
CASES = {  # the kernel, whether warp 0 reads, and the laps of the others
    "hits alone": ("hits", True, 0),
    "misses alone": ("misses", True, 0),
    "additions alone": ("misses", False, ADD_LAPS),
    "misses and additions": ("misses", True, ADD_LAPS),
}
LATEST_START = 400  # cycles after the first warp's
CLEAR_MISS = 3  # times a hit


def axes(device: Device) -> Axes:
    return {"case": list(CASES)}


def build(point: Point) -> Cuda:
    code = Cuda(
        WORDS=READS * LINE_WORDS, READS=READS, ADDS=ADDS, HIT_STRIDE=STRIDES["hits"], MISS_STRIDE=STRIDES["misses"]
    )
    return code.expect(**{CASES[point.case][0]: timed(ULDC=READS, IMAD=READS, FADD=ADDS, LDC=0, others=32)})


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    kernel, reading, add_laps = CASES[point.case]
    table = gpu.rng.integers(2**32, size=READS * LINE_WORDS, dtype=np.uint32)
    code.write_constant("table", table)
    words = table[:: STRIDES[kernel]][:READS].tolist() * reading
    expected = [folded(lane, words) for lane in range(32)] + [
        thread + ADDS * add_laps for thread in range(32, 32 * WARPS)
    ]
    inputs = gpu.upload(np.array([FACTOR, reading, add_laps], np.uint32))
    spans, results = gpu.spans(WARPS), gpu.empty(32 * WARPS, np.uint32)
    while True:
        gpu.poison(results)
        code.launch(kernel, 1, 32 * WARPS, inputs, spans, results)
        took = gpu.read_spans(spans)
        check(results.get().tolist() == expected, "a warp's result is wrong")
        if np.ptp(took.begin_cycle) > LATEST_START:
            raise MicrobenchError("the warps did not start together")
        yield {"slowest_warp_cycles": took.cycles.max(), "reader_cycles": took.cycles[0]}


def overlap(times: list[Finding]) -> Interval | None:
    """The share of the shorter side's time that running together saves, in percent."""
    bounds = np.array([(each.value, each.low, each.high) for each in times], dtype=float)
    hits, misses, additions, both = (Interval(*row) for row in bounds)
    if np.isnan(bounds).any() or misses.low < CLEAR_MISS * hits.high:
        return None
    shorter, longer = sorted((misses, additions))
    added = both.minus(longer)
    shares = [100 * (1 - cycles / time) for cycles in added for time in shorter]
    return Interval(shares[0], min(shares), max(shares))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    times = [typical("core.case_cycles", samples, "slowest_warp_cycles", where={"case": case}) for case in CASES]
    hits, misses = (
        typical("core.reader_cycles", samples, "reader_cycles", where={"case": f"{kernel} alone"}) for kernel in STRIDES
    )
    return [
        inferred(
            "core.constant_miss_overlap_percent",
            overlap(times),
            "a case is missing, or the operands far apart are not clearly slower than those close together",
            title="Overlap of constant misses with other warps' work",
            method="the share of the shorter side's time that running together saves: 0 if a miss holds the sub-core",
        ),
        difference(
            "core.constant_operand_stream_miss_cycles",
            misses,
            hits,
            per=READS,
            title="Penalty of ULDC in a run of misses",
            method="cycles a read, less those of the control that hits",
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.bars(ax, samples, samples["case"].str.capitalize(), "slowest_warp_cycles")


PROBE = Probe(
    version=2,
    needs=NEEDS,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(tolerance=0.01, min_samples=6, max_samples=12),
    timed_on_device=True,
)
