"""Question?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from microbench import FORMATS, Axes, Ceiling, Cuda, Code, Device, Finding, Gpu, Interval, Library, MicrobenchError, Module, Plot, Point, Probe, Sample, Sampling, SkipError, arch_at_least, arch_exactly, arithmetic, best, ceilings, check, inferred, median_interval, medians, plots, published_arithmetic, select, switch, tensor_forms, timed, typical, whole

from ._crafted import crafted, crafted_digest
from ._dots import ONCE, build, dot_form, dot_forms, on_card


def axes(device: Device) -> Axes:
    return {"form": [form.name for form in dot_forms(device)]}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    form = dot_form(point.form)
    first, again = (on_card(gpu, code, form, crafted(form.kind, form.k)).view(np.uint32) for _ in range(2))
    check(np.array_equal(first, again), "the same inputs gave two results")
    yield {
        "result_word": first,
        "inputs_crc": crafted_digest(form.kind, form.k),
        "native": tensor_forms.is_native(code.listings[0]),
    }


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return []


def draw(samples: DataFrame, ax: Plot) -> None:
    pass


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, needs=[arch_at_least(75, "mma.sync m16n8k8")], sampling=ONCE)
