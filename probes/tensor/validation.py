"""Question?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from microbench import FORMATS, Axes, Ceiling, Cuda, Code, Device, Finding, Gpu, Interval, Library, MicrobenchError, Module, Plot, Point, Probe, Sample, Sampling, SkipError, arch_at_least, arch_exactly, arithmetic, best, ceilings, check, inferred, median_interval, medians, plots, published_arithmetic, select, switch, tensor_forms, timed, typical, whole

from ._dots import Cases, build, dot_form, dot_forms, on_card
from ._fresh import BATCH, digests, fresh_cases

RAW_BATCHES = 2
# First batch, batches, and instructions in each chain. The first part is also stored raw.
PARTS = ((0, RAW_BATCHES, 1), *((first, 13, 1) for first in range(2, 80, 13)), (80, 10, 2), (90, 10, 3))


def axes(device: Device) -> Axes:
    return {"form": [form.name for form in dot_forms(device)]}


def operand_words(dtype: str, cases: Cases) -> dict[str, NDArray[np.uint32]]:
    """The inputs as they lie in memory: eight words of a, eight of b, and one of c."""
    words = {
        f"{name}_word{index}": column
        for name, values in (("a", cases.a), ("b", cases.b))
        for index, column in enumerate(FORMATS[dtype].packed(values).view(np.uint32).T)
    }
    return {**words, "c_word": cases.c.view(np.uint32)}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    form = dot_form(point.form)
    seed = gpu.keep("seed", lambda: int(gpu.rng.integers(2**32)))
    parts = gpu.keep(form.kind, lambda: [fresh_cases(form.kind, seed, *part) for part in PARTS])
    results = np.concatenate([on_card(gpu, code, form, cases) for cases in parts])
    yield {"digest": digests(results), "batch": np.arange(len(results) // BATCH), "case_seed": seed}
    yield {"result_word": results[: RAW_BATCHES * BATCH].view(np.uint32), **operand_words(form.kind, parts[0])}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return []


def draw(samples: DataFrame, ax: Plot) -> None:
    pass


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, needs=[arch_at_least(75, "mma.sync m16n8k8")], sampling=Sampling(min_samples=2, max_samples=2, warmup_limit_s=0))
