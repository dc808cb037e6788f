"""Question?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from microbench import FORMATS, Axes, Ceiling, Cuda, Code, Device, Finding, Gpu, Interval, Library, MicrobenchError, Module, Plot, Point, Probe, Sample, Sampling, SkipError, arch_at_least, arch_exactly, arithmetic, best, ceilings, check, inferred, median_interval, medians, plots, published_arithmetic, select, switch, tensor_forms, timed, typical, whole

from ._gemm import gemm_load, library as build
from ._power import TO_THE_END, sustained_samples

SHAPES = [
    *((size, size, size) for size in (256, 512, 640, 768, 1024, 2048, 4096)),
    (16, 2048, 2048),
    (16, 8192, 8192),
    (128, 2048, 2048),
    (1024, 1024, 128),
    (256, 256, 8192),
]


def axes(device: Device) -> Axes:
    return [{"m": [m], "n": [n], "k": [k]} for m, n, k in SHAPES]


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    return sustained_samples(gpu, gemm_load(gpu, "bf16", point.m, point.n, point.k), rest_s=0)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return []


def draw(samples: DataFrame, ax: Plot) -> None:
    pass


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, needs=[arch_at_least(80, "BF16")], sampling=TO_THE_END, ceilings={"rate_tflops": ceilings.tensor_16bit_tflops})
