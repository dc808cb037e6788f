"""Question?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from microbench import FORMATS, Axes, Ceiling, Cuda, Code, Device, Finding, Gpu, Interval, Library, MicrobenchError, Module, Plot, Point, Probe, Sample, Sampling, SkipError, arch_at_least, arch_exactly, arithmetic, best, ceilings, check, inferred, median_interval, medians, plots, published_arithmetic, select, switch, tensor_forms, timed, typical, whole

from ._gemm import SINGLE_GEMMS, gemm_load, gemm_samples, gemm_types, type_ceiling, library as build

SIZES = (256, 512, 1024, 2048, 4096, 8192)
WIDE = 4096


def axes(device: Device) -> Axes:
    rows = [16, 64, 128, *range(256, 2305, 128)]
    return [
        *({"type": gemm_types(device), "m": [size], "n": [size], "k": [size]} for size in SIZES),
        {"type": gemm_types(device, "bf16", "e4m3"), "m": rows, "n": [WIDE], "k": [WIDE]},
    ]


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    return gemm_samples(gpu, gemm_load(gpu, point.type, point.m, point.n, point.k))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return []


def draw(samples: DataFrame, ax: Plot) -> None:
    pass


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, needs=[arch_at_least(80, "BF16")], sampling=SINGLE_GEMMS, ceilings={"rate_tflops": type_ceiling})
