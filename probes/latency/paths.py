"""How slow are shared memory, the read-only and texture paths, and the constant caches?

One thread follows a random ring, with a link in every 64 bytes, through each path. A hop is one instruction, so cycles
over hops is its latency. Levels are the flat parts of each curve. The constant path shows two: a small cache in the SM,
and the one behind it that is often called L1.5.

Constant loads here are indexed by a register. A constant at a fixed address is an operand, and takes another path. A
kernel can address only 64 KiB of constants, so a second level that is larger shows no end.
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
    medians,
    plots,
    timed,
)

from ._levels import level_findings, plateaus
from ._one_sm import launch_on

OPCODES = {"shared": "LDS", "readonly": "LDG.64.CONSTANT", "texture": "TLD", "constant": "LDC"}
TITLES = {"shared": "Shared memory", "readonly": "Read-only", "texture": "Texture", "constant": "Constant"}
LINK_BYTES = 64
LOADS_PER_ITERATION, ITERATIONS = 32, 512
HOPS = LOADS_PER_ITERATION * ITERATIONS


def axes(device: Device) -> Axes:
    return [
        {"path": ["shared", "readonly", "texture"], "footprint_bytes": geometric(KiB, 32 * KiB, per_octave=1)},
        {"path": ["constant"], "footprint_bytes": geometric(KiB // 2, 64 * KiB, per_octave=3, multiple_of=LINK_BYTES)},
    ]


def build(point: Point) -> Cuda:
    paths: dict[str, Any] = {f"PATH_{path.upper()}": int(path == point.path) for path in OPCODES}
    return Cuda(LOADS_PER_ITERATION=LOADS_PER_ITERATION, ITERATIONS=ITERATIONS, **paths).expect(
        chase=timed({OPCODES[point.path]: LOADS_PER_ITERATION})
    )


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    if not 4 * LINK_BYTES <= point.footprint_bytes <= 64 * KiB:
        raise MicrobenchError("footprint_bytes must be from 256 to 64KiB.")
    links = point.footprint_bytes // LINK_BYTES - 1 | 1  # odd, so that the last link proves the count of hops
    ring = gpu.empty(links * LINK_BYTES // 4, np.uint32)
    visits = gpu.rng.permutation(links)
    offsets = visits * LINK_BYTES
    names = {"texture": offsets // 4, "readonly": offsets + ring.data.ptr}.get(point.path, offsets)
    host_ring = np.zeros((links, LINK_BYTES // 8), np.uint64)
    host_ring[visits, 0] = np.roll(names, -1)
    ring.set(host_ring.view(np.uint32).ravel())
    if point.path == "constant":
        code.write_constant("constants", host_ring)
    code.prefer_l1("chase")
    span, end = gpu.spans(1), gpu.empty(1, np.uint64)
    arguments = (ring, ring.size, gpu.texture(ring), int(names[0]), 2 * links, span, end)
    while True:
        gpu.poison(end)
        launch_on(0, gpu, code, "chase", *arguments, shared_bytes=ring.nbytes * (point.path == "shared"))
        took = gpu.read_spans(span)
        check(int(end.get()[0]) == names[HOPS % links], "the chase ended on the wrong link")
        yield {"latency_cycles": took.cycles[0] / HOPS, "latency_ns": took.ns[0] / HOPS}


def level(samples: DataFrame, name: str, title: str, path: str, plateau: Plateau | None) -> Iterator[Finding]:
    method, curve = "random chain on SM 0; median over the footprints on the plateau", {"path": path}
    return level_findings(
        name, samples, curve, plateau, title=f"{title} latency", method=method, headline=name == "shared", among=curve
    )


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    found: list[Finding] = []
    for path, title in TITLES.items():
        first = next((plateau for plateau in plateaus(samples, path=path) if plateau.first <= KiB), None)
        name, title = ("constant_l1", f"{title} L1") if path == "constant" else (path, title)
        found += level(samples, name, title, path, first)
    levels = plateaus(samples, path="constant")
    second = levels[1] if len(levels) > 1 and levels[0].first <= KiB else None
    curve = medians(samples, "latency_cycles", "footprint_bytes", path="constant")
    beyond = curve[curve.index >= second.first] if second else curve.iloc[:0]
    end = inferred(
        "latency.constant_l15_size_bytes",
        first_rise(beyond.index, beyond),
        "the second level shows no end within the 64 KiB that a kernel can address",
        title="Constant L1.5 size",
        method="where the chain leaves the second level",
        where={"path": "constant"},
    )
    return [*found, *level(samples, "constant_l15", "Constant L1.5", "constant", second), end]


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
