"""Question?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from microbench import FORMATS, Axes, Ceiling, Cuda, Code, Device, Finding, Gpu, Interval, Library, MicrobenchError, Module, Plot, Point, Probe, Sample, Sampling, SkipError, arch_at_least, arch_exactly, arithmetic, best, ceilings, check, inferred, median_interval, medians, plots, published_arithmetic, select, switch, tensor_forms, timed, typical, whole

from ._cycles import SAMPLING, cycle_samples
from ._repeated import Loop, mma_code

CHAINS, WARPS = (1, 2, 3, 4, 8), (1, 4, 8, 16)
USUAL = "mma_fp16_m16n8k16"
TILES, CYCLES = 2, 50_000


def warp_forms(device: Device) -> dict[tensor_forms.Form, str]:
    known = ((tensor_forms.named(name), support) for name, support in tensor_forms.supported(device.arch).items())
    return {form: support for form, support in known if form.threads == 32}


def axes(device: Device) -> Axes:
    by_support = {
        wanted: [form.name for form, support in warp_forms(device).items() if support == wanted]
        for wanted in ("native", "emulated")
    }
    return [
        {"form": by_support["native"], "chains": CHAINS[:-1], "warps": WARPS},
        {"form": by_support["native"], "chains": CHAINS[-1:], "warps": WARPS[:-1]},
        {"form": [name for name in by_support["native"] if name == USUAL], "chains": CHAINS, "warps": [2, 6]},
        {"form": by_support["emulated"], "chains": [1, 2], "warps": [4, 16]},
    ]


def loop(name: str, chains: int, warps: int) -> Loop:
    form = tensor_forms.named(name)
    a_trip = 4 if tensor_forms.emulated_on(form) else 32  # an emulated operation takes dozens of instructions
    return Loop(form, warps, TILES, chains, unroll=max(1, a_trip // (TILES * chains)))


def build(point: Point) -> Cuda:
    beside = tuple(loop(point.form, chains, 1) for chains in CHAINS)
    return mma_code(loop(point.form, point.chains, point.warps), beside)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    return cycle_samples(gpu, code, loop(point.form, point.chains, point.warps), CYCLES)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return []


def draw(samples: DataFrame, ax: Plot) -> None:
    pass


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, needs=[arch_at_least(75, "mma.sync m16n8k8")], sampling=SAMPLING)
