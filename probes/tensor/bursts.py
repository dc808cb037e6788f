"""Question?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from microbench import FORMATS, Axes, Ceiling, Cuda, Code, Device, Finding, Gpu, Interval, Library, MicrobenchError, Module, Plot, Point, Probe, Sample, Sampling, SkipError, arch_at_least, arch_exactly, arithmetic, best, ceilings, check, inferred, median_interval, medians, plots, published_arithmetic, select, switch, tensor_forms, timed, typical, whole

from ._bursts import bursts
from ._power import REST_S, build, instruction_loads, load_ceiling, load_of


def axes(device: Device) -> Axes:
    return {"load": instruction_loads(device), "operands": ["normal", "zeros"]}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    load = load_of(gpu, code, point)
    for seconds in bursts(gpu, load, REST_S):
        yield {"rate_tflops": load.operations / seconds / 1e12, "time_ms": 1000 * seconds}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return []


def draw(samples: DataFrame, ax: Plot) -> None:
    pass


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, needs=[arch_at_least(80, "BF16")], sampling=Sampling(min_samples=6, max_samples=6, warmup_limit_s=0, interleave=True), ceilings={"rate_tflops": load_ceiling})
