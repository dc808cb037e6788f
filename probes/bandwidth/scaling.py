"""How many SMs, threads per SM and bytes per load does it take to saturate L2 and DRAM?

Warps read private slices for a fixed time, bypassing L1, with four loads in flight per thread. The baseline has all
SMs, 1024 threads per SM and 16-byte loads, and one parameter is varied at a time. If the bytes in flight would exceed
half of L2, the L2 sweeps use fewer threads.

When only some SMs are used, the driver chooses which. Thousands of separate sequential reads suit DRAM slightly less
well than the single sequential pass of the tuned read.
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

from ._sliced_read import SAMPLING, default_l2_footprint, l2_footprint, measure_sliced_reads, sliced_read_code
from ._sweep_plots import draw_sweeps

BASELINE = {"width_bytes": 16, "threads": 1024}
LEVELS = ("l2", "dram")
THREADS = [32, 64, 128, 192, 256, 384, 512, 768]
SMALL_L2_THREADS = [96, 160, 320, 448, 640]  # a sweep that ends early needs finer steps to show that it levels off


def threads_fit(device: Device, level: str, threads: int) -> bool:
    """Return whether the bytes in flight on all SMs fit in the level, with this many threads per SM."""
    return level == "dram" or l2_footprint(device, sms=device.sm_count, threads=threads) is not None


def thread_counts(device: Device, level: str) -> list[int]:
    counts = [*THREADS, device.threads_per_sm or 1024]
    if not threads_fit(device, level, BASELINE["threads"]):
        counts += SMALL_L2_THREADS
    return sorted(threads for threads in counts if threads_fit(device, level, threads))


def baseline_point(device: Device, level: str) -> dict[str, int]:
    threads = BASELINE["threads"]
    if not threads_fit(device, level, threads):
        threads = max(thread_counts(device, level), default=THREADS[0])
    return {**BASELINE, "threads": threads, "sms": device.sm_count}


def axes(device: Device) -> Axes:
    def baseline(level: str) -> Grid:
        return {"level": [level], **{axis: [value] for axis, value in baseline_point(device, level).items()}}

    sms = sorted({1, 2, 4, *(device.sm_count * twelfths // 12 for twelfths in range(1, 13))} - {0})
    return [
        *({**baseline(level), "sms": sms} for level in LEVELS),
        *({**baseline(level), "threads": thread_counts(device, level)} for level in LEVELS),
        *({**baseline(level), "width_bytes": [4, 8]} for level in LEVELS),
        # A single SM is measured with the same number of threads on every GPU.
        {**baseline("l2"), "threads": [BASELINE["threads"]], "sms": [1]},
    ]


def build(point: Point) -> Cuda:
    return sliced_read_code(width_bytes=point.width_bytes, threads=point.threads)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    shape = {"sms": point.sms, "width_bytes": point.width_bytes, "threads": point.threads}
    if point.level == "l2":
        footprint = l2_footprint(gpu.device, **shape) or default_l2_footprint(gpu.device)
    else:
        footprint = max(GiB, 16 * gpu.device.l2_bytes)
    return measure_sliced_reads(gpu, code, footprint, **shape)


def ceiling(samples: DataFrame, device: Device) -> Ceiling:
    in_l2 = (samples["level"] == "l2").all()
    return ceilings.l1_gbps(samples, device) if in_l2 else ceilings.dram_pin_rate(samples, device)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def saturation_point(level: str, axis: str, label: str) -> Finding:
        where = {"level": level, **baseline_point(device, level)}
        baseline_value = where.pop(axis)
        bandwidths = medians(samples, "bandwidth_gbps", axis, **where)
        count = reaching(bandwidths.index, bandwidths, 0.9) if baseline_value in bandwidths.index else None
        return inferred(
            f"bandwidth.{level}_saturating_{axis}_count",
            count and count._replace(value=math.ceil(count.value)),
            "the sweep ends early, or bandwidth does not level off",
            title=f"{label} that saturate {level.upper()}",
            method="where bandwidth reaches 90 % of its peak; bounded by the points on either side",
            where=where,
        )

    def single_sm(level: str) -> Finding:
        return typical(
            f"bandwidth.{level}_one_sm_gbps",
            samples,
            "bandwidth_gbps",
            where={**BASELINE, "sms": 1, "level": level},
            title=f"{level.upper()} read by one SM",
            method="bytes read; the other SMs are idle",
        )

    findings = []
    for level in LEVELS:
        findings.append(single_sm(level))
        findings.append(saturation_point(level, "sms", "SMs"))
        findings.append(saturation_point(level, "threads", "Threads per SM"))
    return findings


def draw(samples: DataFrame, ax: Plot) -> None:
    baseline_threads = samples.groupby(["gpu", "level"])["threads"].transform(lambda threads: threads.mode().max())
    samples = samples.assign(level=samples["level"].str.upper())
    draw_sweeps(ax, samples, {**BASELINE, "threads": baseline_threads}, "bandwidth_gbps", style="level", ceiling=False)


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
