"""How much faster does DPX make Smith-Waterman?

Each thread aligns a query of 32 letters, held in registers, with a subject of 256, under affine gaps. One block runs on
each of six SMs, and a result is one cell of the score matrix. Every score must equal the host's.

The four kernels share one loop. The compiler turns ordinary additions and maxima into DPX by itself, so the kernel
without DPX is written to prevent that, at no cost in instructions: it needs six maxima a cell. The 16-bit kernel aligns
two pairs in each thread. This is the arithmetic alone: it has no traceback, and no long query to split among threads. A
ceiling is the issue rate over the instructions that the kernel's contract names, so it is loose where that names few.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pandas import DataFrame

from microbench import (
    Axes,
    Ceiling,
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
    arch_exactly,
    ceilings,
    check,
    looped,
    plots,
    ratio,
    typical,
)

from ._alignment import SCORING, best_scores, related_sequences
from ._form import LANES, Array
from ._loops import RATE, SAMPLING, SMS, block_cycles, by_sm

COLUMNS, ROWS, THREADS = 32, 256, 384
TITLES = {
    "plain": "Without DPX",
    "compiled": "C++, fused by the compiler",
    "dpx": "DPX, 32-bit",
    "dpx_16x2": "DPX, two 16-bit halves",
}
# Instructions a row, and how many others there may be. The first column has no gap from its left. The kernel without
# DPX must hold every one of its maxima, so none can have been fused.
ROW = {
    "plain": ({"VIMNMX|VIMNMX.U32": 6 * COLUMNS - 1, "IMAD": 4 * COLUMNS - 2}, 16),
    "compiled": ({"VIADDMNMX|VIADDMNMX.RELU": 3 * COLUMNS - 2, "VIMNMX3": COLUMNS // 2}, 3 * COLUMNS + 16),
    "dpx": (
        {"VIADDMNMX": 2 * COLUMNS - 2, "VIMNMX3.RELU": COLUMNS - 1, "VIMNMX3": COLUMNS // 2, "IMAD": 2 * COLUMNS - 1},
        48,
    ),
    "dpx_16x2": (
        {"VIADDMNMX.S16x2": 2 * COLUMNS - 2, "VIADDMNMX.S16x2.RELU": COLUMNS, "VIMNMX3.S16x2": COLUMNS // 2},
        4 * COLUMNS + 16,
    ),
}


def axes(device: Device) -> Axes:
    return {"kernel": list(TITLES)}


def pairs_a_thread(kernel: str) -> int:
    return 2 if kernel == "dpx_16x2" else 1


def build(point: Point) -> Cuda:
    if point.kernel not in ROW:
        raise MicrobenchError(f"There is no kernel {point.kernel!r}. Choose from {', '.join(ROW)}.")
    counts, others = ROW[point.kernel]
    contract = looped({**counts, "PRMT": COLUMNS}, others=others)
    return Cuda(None, flags=(), COLUMNS=COLUMNS, THREADS=THREADS, **SCORING).expect(**{point.kernel: contract})


def problem(gpu: Gpu) -> tuple[Array, Array, Array]:
    queries, subjects = related_sequences(gpu.rng, 2 * THREADS, COLUMNS, ROWS)
    return queries, np.pad(subjects, ((0, 1), (0, 0))), best_scores(queries, subjects)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    pairs, blocks = pairs_a_thread(point.kernel), min(SMS, gpu.device.sm_count)
    queries, subjects, expected = (
        (each[..., :THREADS] | (pairs - 1) * each[..., THREADS:] << 16).astype(np.uint32)
        for each in gpu.keep("problem", lambda: problem(gpu))
    )
    scores, spans = gpu.empty((blocks, THREADS), np.uint32), gpu.spans(blocks * THREADS // LANES)
    launch = code.bind(point.kernel, blocks, THREADS, gpu.upload(queries), gpu.upload(subjects), scores, spans, ROWS, 1)
    launch()  # brings the code and the subjects into the caches
    while True:
        gpu.poison(scores)
        launch()
        cycles = block_cycles(gpu, spans, THREADS)
        wrong = np.count_nonzero(scores.get() != expected)
        check(not wrong, f"{wrong} of {scores.size} threads' alignment scores differ from the host's")
        yield from by_sm(gpu, {RATE: pairs * THREADS * ROWS * COLUMNS / cycles})


def rate_ceiling(samples: DataFrame, device: Device) -> Ceiling:
    kernel = samples["kernel"].iloc[0]
    a_cell = 1 + sum(ROW[kernel][0].values()) / COLUMNS
    return ceilings.issue_rate(device, instructions=a_cell, results=pairs_a_thread(kernel))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    rates = {
        kernel: typical(
            f"core.smith_waterman_{kernel}_results_per_cycle_per_sm",
            samples,
            RATE,
            where={"kernel": kernel},
            title=f"Smith-Waterman cells: {title}",
            method="affine gaps, scores only",
        )
        for kernel, title in TITLES.items()
    }
    gains = [
        ratio(
            f"core.smith_waterman_{kernel}_speedup_ratio",
            rates[kernel],
            rates["plain"],
            title=f"Smith-Waterman's speed-up: {TITLES[kernel]}",
            method="over the 32-bit kernel without DPX",
            headline=kernel == "dpx",
        )
        for kernel in TITLES
        if kernel != "plain"
    ]
    return [*rates.values(), *gains]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.bars(ax, samples, samples["kernel"].map(TITLES), RATE)
    ax.set_xlabel("Cells a cycle an SM")


PROBE = Probe(
    version=1,
    needs=[arch_exactly(90, "This comparison of DPX")],
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={RATE: rate_ceiling},
    sampling=replace(SAMPLING, min_samples=3 * SMS, max_samples=3 * SMS),
    timed_on_device=True,
    headline=True,
)
