"""Question?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from microbench import FORMATS, Axes, Ceiling, Cuda, Code, Device, Finding, Gpu, Interval, Library, MicrobenchError, Module, Plot, Point, Probe, Sample, Sampling, SkipError, arch_at_least, arch_exactly, arithmetic, best, ceilings, check, inferred, median_interval, medians, plots, published_arithmetic, select, switch, tensor_forms, timed, typical, whole

from ._power import REST_S, TO_THE_END, build, instruction_loads, load_ceiling, load_of, sustained_samples


def axes(device: Device) -> Axes:
    return [
        {"load": instruction_loads(device), "operands": ["normal", "zeros"]},
        {"load": ["mma_bf16", "cublas_bf16", *["cublas_fp8"] * (device.arch >= 89)], "operands": ["normal"]},
    ]


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    return sustained_samples(gpu, load_of(gpu, code, point), REST_S)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return []


def draw(samples: DataFrame, ax: Plot) -> None:
    pass


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, needs=[arch_at_least(80, "BF16")], sampling=TO_THE_END, ceilings={"rate_tflops": load_ceiling})
