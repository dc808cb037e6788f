"""Do the two ways to read a constant share a cache?

A constant whose address is in a register is loaded by LDC. One at a fixed address is an operand. Older chips name it in
the ALU instruction itself, and on sm_90 the compiler reads it by ULDC, into a uniform register. One warp empties the
first-level caches by reading other constants both ways. It reads eight lines one way, or not at all, and then times
reading them again. If the two ways share a cache, a read by either makes the other hit.

A penalty is the time a line over that of a hit on the same path, so the cost of the clock and of the arithmetic drops
out. A miss here is served by the next level, which keeps all of the lines. The count is of the caches that these two
paths reach from one warp. It does not say whether each sub-core has its own. The penalties are those of one SM.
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
    KiB,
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

PATHS = {"load": "LDC", "operand": "ULDC"}
LINKS, STRIDE = 8, 5 * LINE_WORDS  # an odd number of lines apart, so that they spread over the sets
FILLER, WORDS = KiB, 3 * KiB  # the filler is 8 KiB, four times the cache that LDC reads
PASSES, WARM_PASSES = 12, 3
CLEAR_MISS = 1.5  # times a hit
NEAR = 0.2  # of the way between a hit and a miss


def axes(device: Device) -> Axes:
    return {"timed": list(PATHS), "after": ["nothing", *PATHS]}


def build(point: Point) -> Cuda:
    contracts = {
        "load": timed(LDC=LINKS, ULDC=0, STG=1, others=2),
        "operand": timed(ULDC=LINKS, IMAD=LINKS, LDC=0, STG=1, others=2),
    }
    code = Cuda(WORDS=WORDS, FILLER=FILLER, LINE_WORDS=LINE_WORDS, POINTERS=LINKS, STRIDE=STRIDE, PASSES=PASSES)
    return code.expect(**{point.timed: contracts[point.timed]})


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    table = gpu.rng.integers(2**32, size=WORDS, dtype=np.uint32)
    links, filler = table[: LINKS * STRIDE : STRIDE], table[FILLER::LINE_WORDS]
    links[:] = 4 * STRIDE * np.arange(1, LINKS + 1)
    code.write_constant("table", table)
    evicted = folded(int(filler.sum()), filler)
    before = {"nothing": evicted, "load": (evicted + int(links[-1])) % 2**32, "operand": folded(evicted, links)}
    expected = [before[point.after], {"load": links[-1], "operand": folded(0, links)}[point.timed]]
    inputs = gpu.upload(np.array([0, FACTOR, point.after == "load", point.after == "operand"], np.uint32))
    spans, results = gpu.spans(PASSES), gpu.empty((PASSES, 2), np.uint32)
    while True:
        gpu.poison(results)
        code.launch(point.timed, 1, 32, inputs, spans, results)
        cycles = gpu.read_spans(spans).cycles
        check(bool((results.get() == expected).all()), "the constants read are not the table's")
        yield {"read_cycles": np.median(cycles[WARM_PASSES:]) / LINKS}


def read(samples: DataFrame, path: str, after: str) -> Finding:
    return typical("core.read_cycles", samples, "read_cycles", where={"timed": path, "after": after})


def other(path: str) -> str:
    return next(name for name in PATHS if name != path)


def caches_seen_by(samples: DataFrame, path: str) -> int | None:
    """One if a read by the other path leaves a hit, and two if it leaves a miss. None if the controls cannot tell."""
    hit, crossed, cold = (read(samples, path, after) for after in (path, other(path), "nothing"))
    if hit.high is None or cold.low is None or crossed.low is None or crossed.high is None:
        return None
    if cold.low < CLEAR_MISS * hit.high:
        return None
    low, high = ((bound - hit.high) / (cold.low - hit.high) for bound in (crossed.low, crossed.high))
    return next((count for count in (1, 2) if count - 1 - NEAR <= low and high <= count - 1 + NEAR), None)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    counts = {caches_seen_by(samples, path) for path in PATHS}
    found = [
        inferred(
            "core.constant_l0_caches_count",
            counts.pop() if len(counts) == 1 else None,
            "the two orders do not both match a hit, or both a clearly slower miss",
            title="Separate first-level constant caches",
            method="two if a line read by either path is as slow for the other as a cold one; one if it is a hit",
        )
    ]
    for path, opcode in PATHS.items():
        cases = {
            "miss": ("nothing", "a cold line"),
            f"after_{other(path)}": (other(path), f"a line that {PATHS[other(path)]} has read"),
        }
        found += [
            difference(
                f"core.constant_{path}_{case}_cycles",
                read(samples, path, after),
                read(samples, path, path),
                title=f"Penalty of {opcode} on {line}",
                method="cycles a line, less those of a hit on the same path",
            )
            for case, (after, line) in cases.items()
        ]
    return found


def draw(samples: DataFrame, ax: Plot) -> None:
    earlier = samples["after"].map({"nothing": ", cold"} | {path: f" after {name}" for path, name in PATHS.items()})
    plots.bars(ax, samples, samples["timed"].map(PATHS) + earlier, "read_cycles")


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
