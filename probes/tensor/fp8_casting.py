"""Question?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from microbench import FORMATS, Axes, Ceiling, Cuda, Code, Device, Finding, Gpu, Interval, Library, MicrobenchError, Module, Plot, Point, Probe, Sample, Sampling, SkipError, arch_at_least, arch_exactly, arithmetic, best, ceilings, check, inferred, median_interval, medians, plots, published_arithmetic, select, switch, tensor_forms, timed, typical, whole

import functools
from collections.abc import Callable

from ._gemm import SINGLE_GEMMS, Matrix, checked_load, empty_product, gemm_load, gemm_samples, library

SIZES = (256, 512, 768, 1024, 1536, 2048, 2560, 3072, 4096, 6144, 8192, 16384)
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
    steps.append(gpu.gemm("e4m3", *narrow, product, scales=undo))

    def queue() -> None:
        for step in steps:
            step()

    references = (functools.partial(as_cast, matrix) for matrix in wide)
    return gemm_samples(gpu, checked_load(gpu, "e4m3", queue, product, *references))


def rate_ceiling(samples: DataFrame, device: Device) -> Ceiling:
    return ceilings.tensor_tflops("bf16" if samples["way"].iloc[0] == "bf16" else "e4m3", samples, device)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return []


def draw(samples: DataFrame, ax: Plot) -> None:
    pass


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, needs=[arch_at_least(89, "FP8")], sampling=SINGLE_GEMMS, ceilings={"rate_tflops": rate_ceiling})
