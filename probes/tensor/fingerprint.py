"""Question?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from microbench import FORMATS, Axes, Ceiling, Cuda, Code, Device, Finding, Gpu, Interval, Library, MicrobenchError, Module, Plot, Point, Probe, Sample, Sampling, SkipError, arch_at_least, arch_exactly, arithmetic, best, ceilings, check, inferred, median_interval, medians, plots, published_arithmetic, select, switch, tensor_forms, timed, typical, whole

from ._crafted import BIG, Case, cases_of
from ._dots import ONCE, Cases, build, dot_form, newest_forms, on_card

TERMS = 32
_CANCELLING = {0: BIG, 1: -BIG}
# Each result is a sum of those small terms that came through.
INPUTS: dict[str, dict[str, Case]] = {
    "fp16": {
        "FP16 bits": ({**_CANCELLING, 2: 1.75 * BIG * 2.0**-23}, 0),
        "FP16 block": ({**_CANCELLING, 4: BIG * 2.0**-26, 8: BIG * 2.0**-27, 16: BIG * 2.0**-28}, 0),
    },
    "e4m3": {
        "FP8 bits": ({**_CANCELLING, 4: 1.75 * BIG * 2.0**-13}, 0),
        "FP8 block": ({**_CANCELLING, 16: BIG * 2.0**-28}, 0),
    },
}


def inputs(dtype: str) -> Cases:
    return cases_of(INPUTS[dtype].values(), TERMS)


def axes(device: Device) -> Axes:
    return {"form": [form.name for dtype in INPUTS if (form := newest_forms(device).get(dtype))]}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    form = dot_form(point.form)
    results = on_card(gpu, code, form, inputs(form.kind))
    yield {"result_word": results.view(np.uint32), "case": np.arange(len(results))}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return []


def draw(samples: DataFrame, ax: Plot) -> None:
    pass


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, needs=[arch_at_least(75, "mma.sync m16n8k8")], sampling=ONCE)
