"""Do cooperative and cluster launches cost more than plain ones?

The native loop launches one small kernel of 16 blocks in each way. All but the plain launch go through
cuLaunchKernelEx. The kernel uses no barrier, so only the launch differs. It reports the size of its cluster, and the
driver must refuse a cooperative grid that does not fit on the card.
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

from ._layers import BURST, IN_TURN, both_costs, burst_costs, draw_costs, round_trips
from ._tally import Tally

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


def refused(launch: native.Step) -> bool:
    try:
        launch()
    except native.StepError as error:
        return error.status == TOO_LARGE
    return False


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    kernel, attributes = code.native("report"), KINDS[point.kind][1]
    tally = Tally(gpu, BURST, attributes.get("cluster_blocks", 1))
    launch = (kernel.call if point.kind == "plain" else kernel.extended)(BLOCKS, 32, tally.total, **attributes)
    if point.kind == "cooperative":
        check(refused(kernel.extended(2**20, 32, tally.total, **attributes)), "the launch is not cooperative")
    costs = burst_costs(gpu, native.script([launch] * BURST), tally.verify)
    trips_us = round_trips([launch] * BURST, kernel.wait())
    while True:
        sample = {**costs(), "trip_us": float(np.median(trips_us()))}
        tally.verify()
        yield sample


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    findings: list[Finding] = []
    for kind, title in TITLES.items():
        about: dict[str, Any] = {
            "where": {"kind": kind},
            "title": f"{title}: round trip",
            "method": f"median of {BURST}",
        }
        findings += both_costs(kind, title, samples, {"kind": kind}).values()
        findings.append(typical(f"launch.{kind}_trip_us", samples, "trip_us", **about))
    return findings


def draw(samples: DataFrame, ax: Plot) -> None:
    draw_costs(ax, samples, samples["kind"].map(TITLES), PANELS)


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, sampling=IN_TURN)
