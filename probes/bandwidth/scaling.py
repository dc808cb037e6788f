"""How many SMs, threads and bytes a load does it take to saturate L2 and DRAM?

Warps read slices of their own for a fixed time, with four loads in flight for each thread and L1 skipped. From all SMs,
1024 threads an SM and 16-byte loads, one thing is changed at a time.

The driver chooses which SMs run when fewer than all do. Thousands of separate streams suit DRAM a little less well than
the tuned read's single sweep.
"""

import math
from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Ceiling,
    Cuda,
    Device,
    Finding,
    GiB,
    Gpu,
    Grid,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    ceilings,
    inferred,
    medians,
    reaching,
    typical,
)

from ._slices import SAMPLING, inside_l2, slice_reader, slice_reads
from ._sweeps import draw_sweeps

USUAL = {"width_bytes": 16, "threads": 1024}


def axes(device: Device) -> Axes:
    usual: Grid = {
        "level": ["l2", "dram"],
        **{name: [value] for name, value in USUAL.items()},
        "sms": [device.sm_count],
    }
    return [
        {**usual, "sms": sorted({1, 2, 4, *(device.sm_count * twelfths // 12 for twelfths in range(1, 13))} - {0})},
        {**usual, "threads": [32, 64, 128, 192, 256, 384, 512, 768, device.threads_per_sm or 1024]},
        {**usual, "width_bytes": [4, 8]},
    ]


def build(point: Point) -> Cuda:
    return slice_reader(width_bytes=point.width_bytes, threads=point.threads)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    footprint = inside_l2(gpu.device) if point.level == "l2" else max(GiB, 16 * gpu.device.l2_bytes)
    return slice_reads(gpu, code, footprint, sms=point.sms, width_bytes=point.width_bytes, threads=point.threads)


def ceiling(samples: DataFrame, device: Device) -> Ceiling:
    in_l2 = (samples["level"] == "l2").all()
    return (ceilings.l1_gbps if in_l2 else ceilings.dram_pin_rate)(samples, device)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    usual = {**USUAL, "sms": device.sm_count}

    def saturating(level: str, axis: str, what: str) -> Finding:
        where = {"level": level, **{name: value for name, value in usual.items() if name != axis}}
        rates = medians(samples, "bandwidth_gbps", axis, **where)
        found = reaching(rates.index, rates, 0.9) if usual[axis] in rates.index else None
        return inferred(
            f"bandwidth.{level}_saturating_{axis}_count",
            found and found._replace(value=math.ceil(found.value)),
            "the sweep ends early, or the rate does not level off",
            title=f"{what} that saturate {level.upper()}",
            method="where the rate reaches 90 % of its highest; bounded by the points on either side",
            where=where,
        )

    def alone(level: str) -> Finding:
        where = {**usual, "level": level, "sms": 1}
        about = {"title": f"{level.upper()} read by one SM", "method": "bytes read; the other SMs are idle"}
        return typical(f"bandwidth.{level}_one_sm_gbps", samples, "bandwidth_gbps", where=where, **about)

    return [
        finding
        for level in ("l2", "dram")
        for finding in (alone(level), saturating(level, "sms", "SMs"), saturating(level, "threads", "Threads an SM"))
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(level=samples["level"].str.upper())
    draw_sweeps(ax, shown, USUAL, "bandwidth_gbps", style="level", ceiling=False)


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"bandwidth_gbps": ceiling},
    sampling=SAMPLING,
    timed_on_device=True,
)
