"""How fast can the SMs read L2?

Loads skip L1. Each warp reads a slice of its own again and again for a fixed time, so that no line is ever asked for by
two SMs. The slices together fill under half of L2. Loads in flight and threads are tuned.

Two other cases show why that matters. Warps can go round all lines in turn, each from its own start. Or all SMs can
read the same lines at once: requests are then merged on their way, and the rate is what the SMs receive, not what L2
delivers.

The ceiling is the SMs' own data path. L2's is far lower, but is not published.
"""

from collections.abc import Iterator
from itertools import product

from pandas import DataFrame

from microbench import (
    Cuda,
    Device,
    Finding,
    Gpu,
    Grid,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    best,
    ceilings,
    format_bytes,
    plots,
)

from ._sliced_read import inside_l2, l2_footprint, slice_reader, slice_reads

SMALL_L2_CANDIDATES = [(256, 4), (256, 8), (768, 2), (1024, 1)]  # threads and loads


def axes(device: Device) -> list[Grid]:
    def footprint(threads: int, loads: int) -> int | None:
        return l2_footprint(device, sms=device.sm_count, threads=threads, loads=loads)

    sweeps = [list(product([512, 1024], [2, 4, 8])), list(product([device.threads_per_sm or 1024], [1, 2, 4]))]
    if not all(footprint(*candidate) for sweep in sweeps for candidate in sweep):
        sweeps.append(SMALL_L2_CANDIDATES)
    return [
        {"lines": [lines], "footprint_bytes": [size], "threads": [threads], "loads": [loads]}
        for sweep in sweeps
        for lines, (threads, loads) in product(CASES, sweep)
        if (size := footprint(threads, loads))
    ]


def build(point: Point) -> Cuda:
    return slice_reader(loads=point.loads, threads=point.threads)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    shape = {"sms": gpu.device.sm_count, "loads": point.loads, "threads": point.threads}
    return slice_reads(gpu, code, point.footprint_bytes, lines=point.lines, **shape)


CASES = {
    "own": ("", "L2 read", "each line is read by one warp"),
    "in turn": ("_in_turn", "L2 read, all lines in turn", "warps start apart, and may meet"),
    "at once": ("_at_once", "L2 read, the same lines at once", "includes merged requests, so it is not L2's own rate"),
}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    footprints = [size for size in samples["footprint_bytes"].unique() if size <= device.l2_bytes / 2]
    ends = sorted({min(footprints), max(footprints)}) if footprints else []
    sizes = " to ".join(map(format_bytes, ends)) or "half of L2 at most"
    return [
        best(
            f"bandwidth.l2_read{suffix}_gbps",
            samples,
            "bandwidth_gbps",
            where={"lines": lines, "footprint_bytes": footprints or [inside_l2(device)]},
            title=title,
            method=f"bytes received over about {sizes}, with L1 skipped; {remark}; best tuning candidate",
            headline=lines == "own",
        )
        for lines, (suffix, title, remark) in CASES.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    labels = {"own": "own lines", "in turn": "all lines in turn", "at once": "same lines at once"}
    plots.candidates(ax, samples, samples["lines"].map(labels), "bandwidth_gbps")


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=lambda device: [{**grid, "lines": ["own"]} for grid in axes(device)],
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"bandwidth_gbps": ceilings.l1_gbps},
    sampling=Sampling(tolerance=0.002, min_samples=12, max_samples=24, interleave=True),
    timed_on_device=True,
    headline=True,
)
