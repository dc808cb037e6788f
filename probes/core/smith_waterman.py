"""How much faster does DPX make Smith-Waterman?

Each thread aligns a query of 32 letters, held in registers, with a subject of 256 letters, using affine gap penalties.
One block runs on each of six SMs, and one result is one cell of the score matrix. Every score must equal the CPU
reference.

The four kernels share one loop. The compiler fuses ordinary additions and maxima into DPX by itself, so the kernel
without DPX is written to prevent that, at no cost in instructions. It needs six maxima per cell. The 16-bit kernel
aligns two pairs in each thread. This measures only the arithmetic, with no traceback and no long query to split among
threads. A kernel's ceiling is the issue rate divided by the instructions that its contract names, so the ceiling is
loose if the contract names few.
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
from ._loops import RATE, SAMPLING, SMS, block_cycles, samples_per_sm

COLUMNS, ROWS, THREADS = 32, 256, 384
TITLES = {
    "plain": "Without DPX",
    "compiled": "C++, fused by the compiler",
    "dpx": "DPX, 32-bit",
    "dpx_16x2": "DPX, two 16-bit halves",
}
# Each kernel's required instructions per row, and how many other instructions it may have. The first column has no gap
# from its left. The kernel without DPX must contain all of its maxima, which proves that none was fused.
ROW_CONTRACTS = {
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


def pairs_per_thread(kernel: str) -> int:
    return 2 if kernel == "dpx_16x2" else 1


def build(point: Point) -> Cuda:
    if point.kernel not in ROW_CONTRACTS:
        raise MicrobenchError(f"There is no kernel {point.kernel!r}. Choose from {', '.join(ROW_CONTRACTS)}.")
    counts, others = ROW_CONTRACTS[point.kernel]
    contract = looped({**counts, "PRMT": COLUMNS}, others=others)
    return Cuda(None, flags=(), COLUMNS=COLUMNS, THREADS=THREADS, **SCORING).expect(**{point.kernel: contract})


def alignment_problem(gpu: Gpu) -> tuple[Array, Array, Array]:
    """Return the queries, the padded subjects and the expected scores, for two pairs per thread."""
    queries, subjects = related_sequences(gpu.rng, 2 * THREADS, COLUMNS, ROWS)
    return queries, np.pad(subjects, ((0, 1), (0, 0))), best_scores(queries, subjects)


def packed(values: Array, pairs: int) -> Array:
    """Return one word per thread. With two pairs per thread, the second is in the upper 16 bits."""
    first, second = values[..., :THREADS], values[..., THREADS:]
    return (first | second << 16 if pairs == 2 else first).astype(np.uint32)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    pairs = pairs_per_thread(point.kernel)
    blocks = min(SMS, gpu.device.sm_count)
    queries, subjects, expected = (
        packed(values, pairs) for values in gpu.keep("problem", lambda: alignment_problem(gpu))
    )
    scores, spans = gpu.empty((blocks, THREADS), np.uint32), gpu.spans(blocks * THREADS // LANES)
    launch = code.bind(point.kernel, blocks, THREADS, gpu.upload(queries), gpu.upload(subjects), scores, spans, ROWS, 1)
    launch()  # brings the code and the subjects into the caches
    while True:
        gpu.poison(scores)
        launch()
        cycles = block_cycles(gpu, spans, THREADS)
        wrong = np.count_nonzero(scores.get() != expected)
        check(not wrong, f"{wrong} of {scores.size} threads' alignment scores differ from the CPU reference")
        yield from samples_per_sm(gpu, {RATE: pairs * THREADS * ROWS * COLUMNS / cycles})


def rate_ceiling(samples: DataFrame, device: Device) -> Ceiling:
    kernel = samples["kernel"].iloc[0]
    counts, _ = ROW_CONTRACTS[kernel]
    instructions_per_cell = 1 + sum(counts.values()) / COLUMNS  # the 1 is the PRMT
    return ceilings.issue_rate(device, instructions=instructions_per_cell, results=pairs_per_thread(kernel))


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
            title=f"Smith-Waterman speed-up: {TITLES[kernel]}",
            method="relative to the 32-bit kernel without DPX",
            headline=kernel == "dpx",
        )
        for kernel in TITLES
        if kernel != "plain"
    ]
    return [*rates.values(), *gains]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.bars(ax, samples, samples["kernel"].map(TITLES), RATE)
    ax.set_xlabel("Cells per cycle per SM")


PROBE = Probe(
    version=1,
    needs=[arch_exactly(90, "The DPX comparison")],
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
