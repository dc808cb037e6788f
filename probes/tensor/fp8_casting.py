"""From what size does FP8 beat BF16, once scaling and casting are counted?

A layer that holds BF16 data must find each matrix's largest value, scale it, and cast it to E4M3 before an FP8 GEMM.
Here two kernels do that for both matrices, or for A alone as when weights are cast ahead, and the timer covers them and
the GEMM. Matrices are square, L2 is cold, and the product is BF16. It is checked against FP64 of the same casts made on
the host.

This is the device's time alone. Transformer Engine adds its host's time and a transposed copy, and may save the first
pass by using an earlier step's scale, so its break-even can lie on either side of this one.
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

from ._gemm import SINGLE, SINGLE_GEMMS, Matrix, checked_load, empty_product, gemm_load, gemm_samples, library

SIZES = (256, 512, 768, 1024, 1536, 2048, 2560, 3072, 4096, 6144, 8192, 16384)
CLEAR = 1.1  # a ratio of times that noise does not make
LOADS, THREADS = 4, 256
VALUES_A_BLOCK = 8 * LOADS * THREADS
WAYS = {"bf16": "BF16", "ready": "FP8, both ready", "one_cast": "FP8, A cast", "both_cast": "FP8, both cast"}
_CAST_WHILE_TIMED = {"one_cast": 1, "both_cast": 2}


def axes(device: Device) -> Axes:
    return {"size": SIZES, "way": list(WAYS)}


def build(point: Point) -> Code:
    if point.size % 128:
        raise MicrobenchError("size must be a multiple of 128.")
    if point.way not in _CAST_WHILE_TIMED:
        return library(point)
    return Cuda(LOADS=LOADS).expect(
        find_largest=whole({"LDG.128": LOADS, "LDG.STRONG": 1}, others=120),
        cast=whole({"LDG.128": LOADS, "LDG": LOADS + 1, "STG.64": LOADS, "STG": LOADS + 1}, others=160),
    )


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    size = point.size
    if point.way not in _CAST_WHILE_TIMED:
        return gemm_samples(gpu, gemm_load(gpu, "bf16" if point.way == "bf16" else "e4m3", size, size, size))
    wide = [Matrix(gpu, FORMATS["bf16"], size, size, side) for side in "ab"]
    narrow = [gpu.empty((size, size), np.uint8) for _ in wide]
    largest, undo = gpu.empty((2, 4), np.uint32), gpu.empty((2, 4), np.float32)
    product, grid = empty_product(gpu, "e4m3", size, size), (size**2 // VALUES_A_BLOCK, THREADS)

    def casting(side: int) -> list[Callable[[], None]]:
        return [
            functools.partial(gpu.fill_bytes, largest[side], 0),
            code.bind("find_largest", *grid, wide[side].array, largest[side]),
            code.bind("cast", *grid, wide[side].array, largest[side], narrow[side], undo[side]),
        ]

    def as_cast(matrix: Matrix, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        scale = 2 ** np.floor(np.log2(matrix.largest * 2 / FORMATS["e4m3"].largest))
        return np.asarray(scale * FORMATS["e4m3"].rounded(matrix.rows(rows) / scale))

    for step in casting(1):
        step()
    steps = [step for side in range(_CAST_WHILE_TIMED[point.way]) for step in casting(side)]
    steps.append(gpu.gemm("e4m3", narrow[0], narrow[1], product, scales=undo))

    def queue() -> None:
        for step in steps:
            step()

    references = (functools.partial(as_cast, matrix) for matrix in wide)
    return gemm_samples(gpu, checked_load(gpu, "e4m3", queue, product, *references))


def rate_ceiling(samples: DataFrame, device: Device) -> Ceiling:
    return ceilings.tensor_tflops("bf16" if samples["way"].iloc[0] == "bf16" else "e4m3", samples, device)


def speedups(samples: DataFrame, way: str) -> dict[int, Interval]:
    """Over BF16, by size."""
    times = {key: median_interval(rows["time_us"]) for key, rows in samples.groupby(["way", "size"])}
    both = (size for own, size in times if own == way and ("bf16", size) in times)
    return {size: times["bf16", size].divided_by(times[way, size]) for size in both}


def break_even(gains: dict[int, Interval]) -> Interval | None:
    """The size from which FP8 stays ahead. Waves can make the lead change hands, so the bound is before its first."""
    sizes, ahead = list(gains), [gain.value > 1 for gain in gains.values()]
    if len(sizes) < 4 or gains[sizes[0]].high > 1 / CLEAR or not ahead[-2] or gains[sizes[-1]].low < CLEAR:
        return None
    stays = sizes[len(ahead) - ahead[::-1].index(False)]
    return Interval(stays, sizes[ahead.index(True) - 1], stays)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    findings = []
    for way in list(WAYS)[1:]:
        gains, where = speedups(samples, way), {"way": ["bf16", way]}
        if way in _CAST_WHILE_TIMED:
            name, doubt = f"tensor.fp8_{way}_break_even_count", "FP8 is not clearly behind at first and ahead at last"
            about = {"title": f"{WAYS[way]}: size from which it beats BF16", "method": f"M = N = K; {SINGLE}"}
            findings.append(inferred(name, break_even(gains), doubt, where=where, **about))
        name, largest = f"tensor.fp8_{way}_speedup_ratio", {**where, "size": SIZES[-1]}
        about = {"title": f"{WAYS[way]}: speed over BF16", "method": f"{SIZES[-1]} cubed; {SINGLE}"}
        findings.append(inferred(name, gains.get(SIZES[-1]), "one of the two was not measured", where=largest, **about))
    return findings


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = samples.assign(title=samples["way"].map(WAYS))
    bf16_us = rows["time_us"].where(rows["way"] == "bf16").groupby([rows["gpu"], rows["size"]]).transform("median")
    gains = rows.assign(speed_ratio=bf16_us / rows["time_us"]).dropna(subset="speed_ratio")
    with plots.panels(ax, 2, row_inches=3.1) as (rates, ratios):
        plots.curve(rates, rows, "size", "rate_tflops", style="title", ceiling=False)
        plots.curve(ratios, gains, "size", "speed_ratio", style="title")
        rates.set_xlabel("M = N = K")
        ratios.set(xlabel="M = N = K", ylabel="Speed over BF16")


PROBE = Probe(
    version=1,
    needs=[arch_at_least(89, "FP8")],
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"rate_tflops": rate_ceiling},
    sampling=SINGLE_GEMMS,
    timed_on_device=True,
)
