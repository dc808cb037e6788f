"""From what size does FP8 beat BF16, once scaling and casting are counted?

Before an FP8 GEMM, a layer that holds BF16 data must find each matrix's largest magnitude (amax), scale the matrix, and
cast it to E4M3. Here two kernels do that for both matrices, or for A alone, as when the weights are cast in advance.
The timer covers those kernels and the GEMM. The matrices are square, L2 is cold, and the output is BF16. It is checked
against an FP64 product of the same casts, made on the host.

Only device time is counted. Transformer Engine adds host time and a transposed copy, and with delayed scaling it can
skip the first pass, so its break-even size may be larger or smaller than this one.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import (
    Axes,
    Ceiling,
    Code,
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
    arch_at_least,
    ceilings,
    inferred,
    median_interval,
    plots,
    whole,
)
from microbench.families.tensor.formats import FORMATS

from ._gemm import (
    SINGLE_GEMM_SAMPLING,
    SINGLE_METHOD,
    Matrix,
    checked_load,
    empty_product,
    gemm_load,
    gemm_samples,
    library,
)

SIZES = (256, 512, 768, 1024, 1536, 2048, 2560, 3072, 4096, 6144, 8192, 16384)
SIGNIFICANT_RATIO = 1.1  # noise alone does not produce this ratio of times
LOADS, THREADS = 4, 256
VALUES_PER_BLOCK = 8 * LOADS * THREADS
VARIANTS = {"bf16": "BF16", "ready": "FP8, no casts", "one_cast": "FP8, A cast", "both_cast": "FP8, both cast"}
_TIMED_CASTS = {"one_cast": 1, "both_cast": 2}


def axes(device: Device) -> Axes:
    return {"size": SIZES, "way": list(VARIANTS)}


def build(point: Point) -> Code:
    if point.size % 128:
        raise MicrobenchError("size must be a multiple of 128.")
    if point.way not in _TIMED_CASTS:
        return library(point)
    return Cuda(LOADS=LOADS).expect(
        find_largest=whole({"LDG.128": LOADS, "LDG.STRONG": 1}, others=120),
        cast=whole({"LDG.128": LOADS, "LDG": LOADS + 1, "STG.64": LOADS, "STG": LOADS + 1}, others=160),
    )


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    size = point.size
    if point.way not in _TIMED_CASTS:
        return gemm_samples(gpu, gemm_load(gpu, "bf16" if point.way == "bf16" else "e4m3", size, size, size))
    inputs = [Matrix(gpu, FORMATS["bf16"], size, size, role) for role in "ab"]
    fp8 = [gpu.empty((size, size), np.uint8) for _ in inputs]
    largest = gpu.empty((2, 4), np.uint32)
    inverse_scales = gpu.empty((2, 4), np.float32)
    product = empty_product(gpu, "e4m3", size, size)
    grid = (size**2 // VALUES_PER_BLOCK, THREADS)

    def cast_steps(index: int) -> list[Callable[[], None]]:
        return [
            functools.partial(gpu.fill_bytes, largest[index], 0),
            code.bind("find_largest", *grid, inputs[index].array, largest[index]),
            code.bind("cast", *grid, inputs[index].array, largest[index], fp8[index], inverse_scales[index]),
        ]

    def rows_after_cast(matrix: Matrix, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        scale = 2 ** np.floor(np.log2(matrix.largest * 2 / FORMATS["e4m3"].max_value))
        return np.asarray(scale * FORMATS["e4m3"].rounded(matrix.rows(rows) / scale))

    for step in cast_steps(1):  # B is cast in advance, in case the timed steps do not cast it
        step()
    steps = [step for index in range(_TIMED_CASTS[point.way]) for step in cast_steps(index)]
    steps.append(gpu.gemm("e4m3", fp8[0], fp8[1], product, scales=inverse_scales))

    def queue() -> None:
        for step in steps:
            step()

    references = (functools.partial(rows_after_cast, matrix) for matrix in inputs)
    return gemm_samples(gpu, checked_load(gpu, "e4m3", queue, product, *references))


def rate_ceiling(samples: DataFrame, device: Device) -> Ceiling:
    return ceilings.tensor_tflops("bf16" if samples["way"].iloc[0] == "bf16" else "e4m3", samples, device)


def speedups(samples: DataFrame, way: str) -> dict[int, Interval]:
    """Return the speedup over BF16 at each size at which both were measured."""
    times = {key: median_interval(rows["time_us"]) for key, rows in samples.groupby(["way", "size"])}
    sizes = (size for variant, size in times if variant == way and ("bf16", size) in times)
    return {size: times["bf16", size].divided_by(times[way, size]) for size in sizes}


def break_even(gains: dict[int, Interval]) -> Interval | None:
    """Return the size from which FP8 stays faster.

    Wave quantisation can make the lead alternate, so the lower bound is the size before FP8 first leads.
    """
    sizes = list(gains)
    if len(sizes) < 4:
        return None
    faster = [gain.value > 1 for gain in gains.values()]
    starts_slower = gains[sizes[0]].high <= 1 / SIGNIFICANT_RATIO
    ends_faster = faster[-2] and gains[sizes[-1]].low >= SIGNIFICANT_RATIO
    if not (starts_slower and ends_faster):
        return None
    stays_faster_from = sizes[len(faster) - faster[::-1].index(False)]
    return Interval(stays_faster_from, sizes[faster.index(True) - 1], stays_faster_from)


def variant_findings(samples: DataFrame, way: str) -> Iterator[Finding]:
    gains = speedups(samples, way)
    where = {"way": ["bf16", way]}
    if way in _TIMED_CASTS:
        yield inferred(
            f"tensor.fp8_{way}_break_even_count",
            break_even(gains),
            "FP8 is not clearly slower at the smallest size and faster at the largest",
            where=where,
            title=f"{VARIANTS[way]}: size from which it beats BF16",
            method=f"M = N = K; {SINGLE_METHOD}",
        )
    yield inferred(
        f"tensor.fp8_{way}_speedup_ratio",
        gains.get(SIZES[-1]),
        "FP8 or BF16 was not measured at this size",
        where={**where, "size": SIZES[-1]},
        title=f"{VARIANTS[way]}: speedup over BF16",
        method=f"{SIZES[-1]} cubed; {SINGLE_METHOD}",
    )


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [finding for way in ("ready", *_TIMED_CASTS) for finding in variant_findings(samples, way)]


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = samples.assign(title=samples["way"].map(VARIANTS))
    bf16_us = rows["time_us"].where(rows["way"] == "bf16").groupby([rows["gpu"], rows["size"]]).transform("median")
    gains = rows.assign(speed_ratio=bf16_us / rows["time_us"]).dropna(subset="speed_ratio")
    with plots.panels(ax, 2, row_inches=3.1) as (rates, ratios):
        plots.curve(rates, rows, "size", "rate_tflops", style="title", ceiling=False)
        plots.curve(ratios, gains, "size", "speed_ratio", style="title")
        rates.set_xlabel("M = N = K")
        ratios.set(xlabel="M = N = K", ylabel="Speedup over BF16")


PROBE = Probe(
    version=1,
    needs=[arch_at_least(89, "FP8")],
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"rate_tflops": rate_ceiling},
    sampling=SINGLE_GEMM_SAMPLING,
    timed_on_device=True,
)
