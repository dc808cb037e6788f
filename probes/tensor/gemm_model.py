"""Question?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from microbench import FORMATS, Axes, Ceiling, Cuda, Code, Device, Finding, Gpu, Interval, Library, MicrobenchError, Module, Plot, Point, Probe, Sample, Sampling, SkipError, arch_at_least, arch_exactly, arithmetic, best, ceilings, check, inferred, median_interval, medians, plots, published_arithmetic, select, switch, tensor_forms, timed, typical, whole

from ._gemm import SINGLE_GEMMS, gemm_load, gemm_samples, gemm_types, type_ceiling, library as build

SHAPES_A_TYPE = 14


def axes(device: Device) -> Axes:
    types = gemm_types(device, "fp16", "bf16", "tf32", "e4m3")
    return {"type": types, "use": ["fit", "held_out"], "shape": list(range(1, SHAPES_A_TYPE + 1))}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    sides = 2 ** gpu.rng.uniform([5, 8, 8], 13.5)
    m, n, k = (step * round(side / step) for side, step in zip(sides, (16, 64, 64), strict=True))
    for sample in gemm_samples(gpu, gemm_load(gpu, point.type, m, n, k)):
        yield {**sample, "m": m, "n": n, "k": k}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return []


def draw(samples: DataFrame, ax: Plot) -> None:
    pass


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, needs=[arch_at_least(80, "BF16")], sampling=SINGLE_GEMMS, ceilings={"rate_tflops": type_ceiling})
