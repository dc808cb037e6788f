"""How fast can an SM read its L1 and its shared memory?

One block on each SM reads a small array again and again, up to eight loads at a time, and adds up every word. The
rate is bytes over the block's own cycles. From 16-byte loads, 1024 threads, 32 KiB and all SMs, one thing is changed at
a time.

Accesses are consecutive and free of bank conflicts. With few threads, the loads in flight are the limit.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    Grid,
    KiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    best,
    ceilings,
    geometric,
)

from ._on_chip_read import SAMPLING, reader, reads
from ._sweep_plots import draw_sweeps

USUAL = {"width_bytes": 16, "threads": 1024, "footprint_bytes": 32 * KiB}


def axes(device: Device) -> Axes:
    usual: Grid = {
        "path": ["shared", "l1"],
        **{name: [value] for name, value in USUAL.items()},
        "sms": [device.sm_count],
    }
    footprints = [size * KiB for size in (8, 16, 48, 64, 96, 128, 192) if size * KiB < 0.9 * device.shared_bytes_per_sm]
    return [
        {**usual, "path": ["shared", "l1", "readonly"], "width_bytes": [4, 8, 16]},
        {**usual, "threads": [32, 64, 128, 256, 512]},
        {**usual, "footprint_bytes": footprints},
        {**usual, "sms": geometric(1, device.sm_count, per_octave=0.5)},
    ]


def build(point: Point) -> Cuda:
    return reader(point.path, point.width_bytes)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    return reads(gpu, code, point, point.sms, shared_bytes=point.footprint_bytes * (point.path == "shared"))


RATE = "rate_bytes_per_cycle_per_sm"
TITLES = {"l1": "L1", "readonly": "Read-only path", "shared": "Shared memory"}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def peak(path: str, unit: str, metric: str, scope: str, clock: str) -> Finding:
        return best(
            f"bandwidth.{path}_read_{unit}",
            samples,
            metric,
            where={"path": path, "sms": device.sm_count},
            title=f"{TITLES[path]} read, {scope}",
            method=f"bytes read, all SMs at once; {clock}; best of the sweep",
            headline=metric == RATE and path != "readonly",
        )

    return [
        *(peak(path, "bytes_per_cycle_per_sm", RATE, "an SM", "in-kernel cycles") for path in TITLES),
        *(peak(path, "gbps", "bandwidth_gbps", "whole card", "first start to last stop") for path in ("l1", "shared")),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    draw_sweeps(ax, samples.assign(path=samples["path"].map(TITLES)), USUAL, RATE, style="path")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"rate_bytes_per_cycle_per_sm": ceilings.l1_rate, "bandwidth_gbps": ceilings.l1_gbps},
    sampling=SAMPLING,
    timed_on_device=True,
    headline=True,
)
