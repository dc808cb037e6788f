"""What is the read bandwidth of L1 and of shared memory?

One block per SM repeatedly reads a small array, with up to eight loads in flight per thread, and sums every word. The
bandwidth is the bytes read divided by the block's elapsed cycles. The baseline has 16-byte loads, 1024 threads, a
footprint of 32 KiB and all SMs, and one parameter is varied at a time.

The accesses are coalesced and free of bank conflicts. At low occupancy, the number of loads in flight is the limit.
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

from ._on_chip_read import SAMPLING, measure_on_chip_reads, on_chip_read_code
from ._sweep_plots import draw_sweeps

BASELINE = {"width_bytes": 16, "threads": 1024, "footprint_bytes": 32 * KiB}
PER_SM_METRIC = "rate_bytes_per_cycle_per_sm"
TITLES = {"l1": "L1", "readonly": "Read-only path", "shared": "Shared memory"}


def axes(device: Device) -> Axes:
    baseline: Grid = {
        "path": ["shared", "l1"],
        **{axis: [value] for axis, value in BASELINE.items()},
        "sms": [device.sm_count],
    }
    footprints = [size * KiB for size in (8, 16, 48, 64, 96, 128, 192) if size * KiB < 0.9 * device.shared_bytes_per_sm]
    return [
        {**baseline, "path": ["shared", "l1", "readonly"], "width_bytes": [4, 8, 16]},
        {**baseline, "threads": [32, 64, 128, 256, 512]},
        {**baseline, "footprint_bytes": footprints},
        {**baseline, "sms": geometric(1, device.sm_count, per_octave=0.5)},
    ]


def build(point: Point) -> Cuda:
    return on_chip_read_code(point.path, point.width_bytes)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    shared_bytes = point.footprint_bytes if point.path == "shared" else 0
    return measure_on_chip_reads(gpu, code, point, point.sms, shared_bytes=shared_bytes)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def peak(path: str, unit: str, metric: str, scope: str, timing: str) -> Finding:
        return best(
            f"bandwidth.{path}_read_{unit}",
            samples,
            metric,
            where={"path": path, "sms": device.sm_count},
            title=f"{TITLES[path]} read, {scope}",
            method=f"bytes read with all SMs active; timed {timing}; best of the sweep",
            headline=metric == PER_SM_METRIC and path != "readonly",
        )

    per_sm = [peak(path, "bytes_per_cycle_per_sm", PER_SM_METRIC, "per SM", "in the kernel") for path in TITLES]
    first_to_last = "from the first block's start to the last block's end"
    return per_sm + [peak(path, "gbps", "bandwidth_gbps", "whole GPU", first_to_last) for path in ("l1", "shared")]


def draw(samples: DataFrame, ax: Plot) -> None:
    draw_sweeps(ax, samples.assign(path=samples["path"].map(TITLES)), BASELINE, PER_SM_METRIC, style="path")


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
