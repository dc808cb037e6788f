"""Do cooperative and cluster launches cost more than plain ones?

The native loop launches one small kernel of 16 blocks in each way. All but the plain launch go through
cuLaunchKernelEx. The kernel uses no barrier, so only the launch differs. Two checks show that the attributes took
effect: the kernel reports its cluster size, and the driver must refuse a cooperative grid that does not fit on the GPU.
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
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    check,
    native,
    typical,
    whole,
)

from ._layers import BURST_SIZE, INTERLEAVED, burst_sampler, cost_findings, draw_costs, round_trip_timer
from ._total import LaunchTotal

KINDS: dict[str, tuple[str, dict[str, Any]]] = {
    "plain": ("Plain", {}),
    "extended": ("Extended, no attribute", {}),
    "cooperative": ("Cooperative", {"cooperative": True}),
    "cluster_of_2": ("Clusters of 2", {"cluster_blocks": 2}),
    "cluster_of_8": ("Clusters of 8", {"cluster_blocks": 8}),
}
TITLES = {kind: title for kind, (title, _) in KINDS.items()}
PANELS = {"call": "Host time", "period": "Device time", "trip": "Round trip"}
BLOCKS = 16
TOO_LARGE = 720  # CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE


def axes(device: Device) -> Axes:
    return {"kind": [kind for kind in KINDS if device.arch >= 90 or "cluster" not in kind]}


def build(point: Point) -> Cuda:
    return Cuda().expect(report=whole(LDG=0, BAR=0, others=48))


def refused_as_too_large(launch: native.Step) -> bool:
    try:
        launch()
    except native.StepError as error:
        return error.status == TOO_LARGE
    return False


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    kernel = code.native("report")
    _, attributes = KINDS[point.kind]
    total = LaunchTotal(gpu, BURST_SIZE, attributes.get("cluster_blocks", 1))
    prepare = kernel.call if point.kind == "plain" else kernel.extended
    launch = prepare(BLOCKS, 32, total.array, **attributes)
    if point.kind == "cooperative":
        check(
            refused_as_too_large(kernel.extended(2**20, 32, total.array, **attributes)), "the launch is not cooperative"
        )
    costs = burst_sampler(gpu, native.script([launch] * BURST_SIZE), total.verify)
    trips_us = round_trip_timer([launch] * BURST_SIZE, kernel.wait())
    while True:
        sample = {**costs(), "trip_us": float(np.median(trips_us()))}
        total.verify()
        yield sample


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    findings: list[Finding] = []
    method = f"median of {BURST_SIZE}"
    for kind, title in TITLES.items():
        where = {"kind": kind}
        findings += cost_findings(kind, title, samples, where).values()
        name = f"launch.{kind}_trip_us"
        findings.append(typical(name, samples, "trip_us", where=where, title=f"{title}: round trip", method=method))
    return findings


def draw(samples: DataFrame, ax: Plot) -> None:
    draw_costs(ax, samples, samples["kind"].map(TITLES), PANELS)


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, sampling=INTERLEAVED)
