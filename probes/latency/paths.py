"""What is the latency of shared memory, the read-only and texture paths, and the constant caches?

Through each path, one thread chases pointers around a random circular chain with one node per 64 bytes. Each step is
one dependent load, so cycles divided by loads is the latency. The levels are the plateaus of each curve. The constant
path shows two: a small cache in the SM, and the one behind it, which is often called L1.5.

The constant loads here are indexed by a register. A constant at a fixed address is an instruction operand, and takes a
different path. A kernel can address only 64 KiB of constant memory, so the size of a larger second level cannot be
measured.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    KiB,
    MicrobenchError,
    Module,
    Plateau,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    check,
    first_rise,
    geometric,
    inferred,
    plots,
    timed,
)

from ._levels import latency_curve, latency_plateaus, level_findings
from ._one_sm import launch_on

OPCODES = {"shared": "LDS", "readonly": "LDG.64.CONSTANT", "texture": "TLD", "constant": "LDC"}
TITLES = {"shared": "Shared memory", "readonly": "Read-only", "texture": "Texture", "constant": "Constant"}
NODE_BYTES = 64
LOADS_PER_ITERATION, ITERATIONS = 32, 512
LOADS = LOADS_PER_ITERATION * ITERATIONS


def axes(device: Device) -> Axes:
    return [
        {"path": ["shared", "readonly", "texture"], "footprint_bytes": geometric(KiB, 32 * KiB, per_octave=1)},
        {"path": ["constant"], "footprint_bytes": geometric(KiB // 2, 64 * KiB, per_octave=3, multiple_of=NODE_BYTES)},
    ]


def build(point: Point) -> Cuda:
    path_macros: dict[str, Any] = {f"PATH_{path.upper()}": int(path == point.path) for path in OPCODES}
    code = Cuda(LOADS_PER_ITERATION=LOADS_PER_ITERATION, ITERATIONS=ITERATIONS, **path_macros)
    return code.expect(chase=timed({OPCODES[point.path]: LOADS_PER_ITERATION}))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    if not 4 * NODE_BYTES <= point.footprint_bytes <= 64 * KiB:
        raise MicrobenchError("footprint_bytes must be from 256 to 64KiB.")
    nodes = (point.footprint_bytes // NODE_BYTES - 1) | 1  # odd, so that the final pointer proves how many loads ran
    chain = gpu.empty(nodes * NODE_BYTES // 4, np.uint32)
    visit_order = gpu.rng.permutation(nodes)
    offsets = visit_order * NODE_BYTES
    # A texture fetch takes a word index, a global load takes an address, and the other paths take a byte offset.
    pointers = {"texture": offsets // 4, "readonly": offsets + chain.data.ptr}.get(point.path, offsets)
    host_chain = np.zeros((nodes, NODE_BYTES // 8), np.uint64)
    host_chain[visit_order, 0] = np.roll(pointers, -1)
    chain.set(host_chain.view(np.uint32).ravel())
    if point.path == "constant":
        code.write_constant("constants", host_chain)
    code.prefer_l1("chase")
    span, end = gpu.spans(1), gpu.empty(1, np.uint64)
    arguments = (chain, chain.size, gpu.texture(chain), int(pointers[0]), 2 * nodes, span, end)
    shared_bytes = chain.nbytes if point.path == "shared" else 0
    while True:
        gpu.poison(end)
        launch_on(0, gpu, code, "chase", *arguments, shared_bytes=shared_bytes)
        elapsed = gpu.read_spans(span)
        check(int(end.get()[0]) == pointers[LOADS % nodes], "the pointer chase ended on the wrong node")
        yield {"latency_cycles": elapsed.cycles[0] / LOADS, "latency_ns": elapsed.ns[0] / LOADS}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def latency(name: str, title: str, path: str, plateau: Plateau | None) -> Iterator[Finding]:
        method = "random pointer chase on SM 0; median over the footprints on the plateau"
        where = {"path": path}
        return level_findings(
            name,
            samples,
            where,
            plateau,
            title=f"{title} latency",
            method=method,
            headline=name == "shared",
            among=where,
        )

    def first_level(path: str) -> Plateau | None:
        return next((plateau for plateau in latency_plateaus(samples, path=path) if plateau.first <= KiB), None)

    constant_levels = latency_plateaus(samples, path="constant")
    second_level = constant_levels[1] if len(constant_levels) > 1 and constant_levels[0].first <= KiB else None
    curve = latency_curve(samples, path="constant")
    from_second_level = curve[curve.index >= second_level.first] if second_level else curve.iloc[:0]
    findings: list[Finding] = []
    for path in ("shared", "readonly", "texture"):
        findings += latency(path, TITLES[path], path, first_level(path))
    return [
        *findings,
        *latency("constant_l1", "Constant L1", "constant", first_level("constant")),
        *latency("constant_l15", "Constant L1.5", "constant", second_level),
        inferred(
            "latency.constant_l15_size_bytes",
            first_rise(from_second_level.index, from_second_level),
            "the second level does not end within the 64 KiB of constant memory that a kernel can address",
            title="Constant L1.5 size",
            method="the footprint at which latency rises above the second plateau",
            where={"path": "constant"},
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples.assign(path=samples["path"].map(TITLES)), "footprint_bytes", "latency_cycles", style="path")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(tolerance=0.01, min_samples=6, max_samples=12),
    timed_on_device=True,
    headline=True,
)
