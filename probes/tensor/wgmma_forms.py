"""Question?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from microbench import FORMATS, Axes, Ceiling, Cuda, Code, Device, Finding, Gpu, Interval, Library, MicrobenchError, Module, Plot, Point, Probe, Sample, Sampling, SkipError, arch_at_least, arch_exactly, arithmetic, best, ceilings, check, inferred, median_interval, medians, plots, published_arithmetic, select, switch, tensor_forms, timed, typical, whole

from ._cycles import SAMPLING, cycle_samples
from ._repeated import Loop, wgmma_code

KINDS = [form.kind for form in tensor_forms.FORMS.values() if form.family == "wgmma"]
WIDTHS = (8, 16, 32, 64, 128, 256)
SOURCES = ("shared", "registers")
SWIZZLES = {16: "none", 32: "32 B", 64: "64 B", 128: "128 B"}
CYCLES = 500_000


def axes(device: Device) -> Axes:
    usual = {"type": KINDS, "matrix": ["dense", "sparse"], "a_from": SOURCES, "swizzle_bytes": [128], "n": WIDTHS}
    swizzled = {**usual, "type": ["bf16"], "matrix": ["dense"], "swizzle_bytes": list(SWIZZLES)}
    return [
        {**usual, "issue": ["stream", "alone"], "warpgroups": [1]},
        {**usual, "n": [256], "issue": ["stream"], "warpgroups": [2]},
        {**swizzled, "issue": ["stream"], "warpgroups": [1]},
    ]


def loop(point: Point) -> Loop:
    form = tensor_forms.wgmma(point.type, point.n, sparse=point.matrix == "sparse")
    alone = point.issue == "alone"
    # Only narrow instructions are short enough to need a longer trip, and wide ones are slow to compile.
    return Loop(form, 4 * point.warpgroups, unroll=4 if point.n <= 32 and not alone else 1, alone=alone)


def build(point: Point) -> Cuda:
    beside = tuple(loop(Point(point, n=n, issue=issue)) for n in WIDTHS for issue in ("stream", "alone"))
    return wgmma_code(loop(point), beside, a_in_registers=point.a_from == "registers", swizzle=point.swizzle_bytes)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    return cycle_samples(gpu, code, loop(point), CYCLES)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return []


def draw(samples: DataFrame, ax: Plot) -> None:
    pass


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, needs=[arch_exactly(90, "wgmma")], sampling=SAMPLING)
