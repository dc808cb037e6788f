"""How many SMs, threads and bytes a load does it take to saturate L2 and DRAM?

Warps read slices of their own for a fixed time, with four loads in flight for each thread and L1 skipped. From all SMs,
1024 threads an SM and 16-byte loads, one thing is changed at a time. Where the loads in flight would fill over half of
L2, its sweeps have fewer threads.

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

from ._sliced_read import SAMPLING, inside_l2, l2_footprint, slice_reader, slice_reads
from ._sweep_plots import draw_sweeps

USUAL = {"width_bytes": 16, "threads": 1024}
LEVELS = ("l2", "dram")
THREADS = [32, 64, 128, 192, 256, 384, 512, 768]
SMALL_L2_THREADS = [96, 160, 320, 448, 640]  # a sweep that ends early needs closer steps to show that it levels off


def thread_counts(device: Device, level: str) -> list[int]:
    """Those at which the loads in flight on all SMs fit into the level."""

    def fits(threads: int) -> bool:
        return level == "dram" or l2_footprint(device, sms=device.sm_count, threads=threads) is not None

    closer = [] if fits(USUAL["threads"]) else SMALL_L2_THREADS
    return sorted(filter(fits, [*THREADS, *closer, device.threads_per_sm or 1024]))


def usual_point(device: Device, level: str) -> dict[str, int]:
    fits = level == "dram" or l2_footprint(device, sms=device.sm_count, threads=USUAL["threads"])
    threads = USUAL["threads"] if fits else max(thread_counts(device, level), default=THREADS[0])
    return {**USUAL, "threads": threads, "sms": device.sm_count}


def axes(device: Device) -> Axes:
    def usual(level: str) -> Grid:
        return {"level": [level], **{name: [value] for name, value in usual_point(device, level).items()}}

    sms = sorted({1, 2, 4, *(device.sm_count * twelfths // 12 for twelfths in range(1, 13))} - {0})
    return [
        *({**usual(level), "sms": sms} for level in LEVELS),
        *({**usual(level), "threads": thread_counts(device, level)} for level in LEVELS),
        *({**usual(level), "width_bytes": [4, 8]} for level in LEVELS),
        {**usual("l2"), "threads": [USUAL["threads"]], "sms": [1]},  # one SM's rate is taken alike on every card
    ]


def build(point: Point) -> Cuda:
    return slice_reader(width_bytes=point.width_bytes, threads=point.threads)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    device, shape = gpu.device, {"sms": point.sms, "width_bytes": point.width_bytes, "threads": point.threads}
    if point.level == "l2":
        return slice_reads(gpu, code, l2_footprint(device, **shape) or inside_l2(device), **shape)
    return slice_reads(gpu, code, max(GiB, 16 * device.l2_bytes), **shape)


def ceiling(samples: DataFrame, device: Device) -> Ceiling:
    in_l2 = (samples["level"] == "l2").all()
    return (ceilings.l1_gbps if in_l2 else ceilings.dram_pin_rate)(samples, device)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def saturating(level: str, axis: str, what: str) -> Finding:
        usual = usual_point(device, level)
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
        where = {**USUAL, "sms": 1, "level": level}
        about = {"title": f"{level.upper()} read by one SM", "method": "bytes read; the other SMs are idle"}
        return typical(f"bandwidth.{level}_one_sm_gbps", samples, "bandwidth_gbps", where=where, **about)

    return [
        finding
        for level in LEVELS
        for finding in (alone(level), saturating(level, "sms", "SMs"), saturating(level, "threads", "Threads an SM"))
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(level=samples["level"].str.upper())
    usual_threads = samples.groupby(["gpu", "level"])["threads"].transform(lambda threads: threads.mode().max())
    draw_sweeps(ax, shown, {**USUAL, "threads": usual_threads}, "bandwidth_gbps", style="level", ceiling=False)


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
