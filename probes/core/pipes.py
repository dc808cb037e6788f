"""Which instructions share a pipe?

One form of each opcode runs alone, and then in turn with each of five others that stand for a pipe.
"""

import functools
from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Ceiling,
    Cuda,
    Device,
    Finding,
    Gpu,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    arch_exactly,
    ceilings,
)

from ._forms import FORMS
from ._loops import FULL_BLOCK, RATE, SAMPLING, Loop, code_for, run

ALONE = "alone"
PIPES = {
    "shr.u32": "ALU",
    "mul.lo.s32": "IMAD",
    "add.rn.f64": "FP64",
    "sqrt.approx.ftz.f32": "XU",
    "shfl.sync.bfly.b32": "shuffle",
}
PAIRED = (
    *PIPES,
    *("lop3.b32", "prmt.b32", "bmsk.wrap.b32", "szext.wrap.s32", "sad.u32", "min.s32", "add.u16x2"),
    *("__vimax3_s32", "__viaddmax_s32", "__viaddmax_s16x2", "mul.hi.u32", "mul.wide.u32", "dp4a.u32.u32"),
    *("add.rn.f32", "mul.rn.f32", "fma.rn.f32", "min.f32", "set.lt.f32.f32", "mul.rn.f64", "fma.rn.f64"),
    *(
        "min.f16x2",
        "set.lt.f16x2.f16x2",
        "fma.rn.f16x2",
        "cvt.f32.f16",
        "cvt.rn.f16x2.f32",
        "cvt.rn.f32.s32",
        "cvt.pack.sat.s16.s32",
    ),
    *("popc.b32", "bfind.u32", "brev.b32", "cvt.rp.f32.u32", "cvt.rni.s32.f32", "cvt.rni.f32.f32", "cvt.f64.f32"),
    "match.any.sync.b32",
)
CHAINS, BODY, DEPTH = 4, 96, 384


def axes(device: Device) -> Axes:
    return {"form": PAIRED, "beside": [ALONE, *PIPES]}


def quick_axes(device: Device) -> Axes:
    return {"form": list(PIPES), "beside": [ALONE, *PIPES]}


@functools.cache
def loop(form: str, beside: str) -> Loop:
    forms = tuple(FORMS[name] for name in (form, beside) if name != ALONE)
    steps = BODY // CHAINS // len(forms)
    return Loop(forms, CHAINS, steps, DEPTH // steps, FULL_BLOCK)


@functools.cache
def _loops_with(form: str) -> tuple[Loop, ...]:
    first = PAIRED.index(form) // len(PIPES) * len(PIPES)
    return tuple(loop(name, beside) for name in PAIRED[first : first + len(PIPES)] for beside in (ALONE, *PIPES))


def build(point: Point) -> Cuda:
    return code_for([loop(point.form, point.beside)], _loops_with(point.form))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    timed = loop(point.form, point.beside)
    while True:
        cycles = run(gpu, code, timed)
        clock_mhz = gpu.conditions()["clock_mhz"]
        for each in cycles:
            gpu.note_clock(round(clock_mhz))
            yield {RATE: round(timed.threads * timed.timed_steps / each, 3)}


def rate_ceiling(samples: DataFrame, device: Device) -> Ceiling:
    return ceilings.issue_rate(device, instructions=1 if samples["beside"].iloc[0] == ALONE else 2)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return []


def draw(samples: DataFrame, ax: Plot) -> None:
    pass


PROBE = Probe(
    version=1,
    needs=[arch_exactly(90, "This map of pipes")],
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={RATE: rate_ceiling},
    sampling=SAMPLING,
)
