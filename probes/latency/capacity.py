"""What are the capacity and the line size of each cache?

A warp makes two passes that touch one sector per stride, and then a subset of those addresses is timed one by one. A
load counts as a hit if it is about as fast as its immediate repeat. The hit rate times the number of addresses touched
is the number that are resident, which stops growing once the cache is full. While the stride is below the line size,
doubling it halves that number. From the line size up, each address occupies a whole line, and the number is constant.
The capacity is the number of lines times the line size.

L1 is measured with the smallest shared-memory carveout that the kernel allows. L2 is filled by atomics, which cache a
line only in its home partition. Loads also leave a copy in the SM's local partition, and "near L2" is what one SM's
loads can keep there. A capacity is what data can occupy, which may be less than the physical array.
"""

from collections.abc import Iterator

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
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    geometric,
    inferred,
    plots,
    select,
)

from ._cache_fill import ResidentCounts, capacity_bytes, line_size, measure_fill, resident_counts
from ._trace import CONSTANT_BYTES, PATHS, Access, TraceRunner, trace_code

CACHES = {**PATHS, "l2": Access.ATOMIC, "l2_near": Access.CG}
TITLES = {
    "l1": "L1",
    "readonly": "Read-only cache",
    "texture": "Texture cache",
    "constant": "Constant L1",
    "l2": "L2",
    "l2_near": "Near L2",
}


def axes(device: Device) -> Axes:
    return [
        {"cache": ["l1", "readonly", "texture"], "stride_bytes": [32, 64, 128, 256, 512]},
        {"cache": ["constant"], "stride_bytes": [16, 32, 64, 128, 256]},
        {"cache": ["l2"], "stride_bytes": [64, 128, 256, 512]},
        {"cache": ["l2_near"], "stride_bytes": [64]},
    ]


def quick_axes(device: Device) -> Axes:
    return {"cache": ["l1", "l2"], "stride_bytes": [64, 128, 256]}


def build(point: Point) -> Cuda:
    return trace_code(CACHES[point.cache])


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    access, stride = CACHES[point.cache], point.stride_bytes
    if not 4 <= stride <= 4 * KiB or stride & (stride - 1):
        raise MicrobenchError("stride_bytes must be a power of two from 4 to 4KiB.")
    if access == Access.CONSTANT:
        min_bytes, max_bytes = KiB // 2, CONSTANT_BYTES
    else:
        # The sizes that the driver reports only bound the sweep. They do not enter the result.
        nominal_bytes = gpu.device.l2_bytes if point.cache in ("l2", "l2_near") else gpu.device.shared_bytes_per_sm
        min_bytes, max_bytes = nominal_bytes // 4, 16 * nominal_bytes
    counts = geometric(max(1, min_bytes // min(stride, 256)), max_bytes // stride, per_octave=4)
    trace = TraceRunner(gpu, code, access, max_bytes + 128 * KiB)
    while True:
        yield measure_fill(trace, access, stride, counts)


def resident_by_stride(samples: DataFrame, cache: str) -> ResidentCounts:
    strides = select(samples, {"cache": cache})["stride_bytes"].unique()
    return {int(stride): resident_counts(samples, cache=cache, stride_bytes=stride) for stride in strides}


def cache_findings(samples: DataFrame, device: Device) -> Iterator[Finding]:
    resident = {cache: resident_by_stride(samples, cache) for cache in CACHES}
    for cache, title in TITLES.items():
        name = "constant_l1" if cache == "constant" else cache
        line_bytes = line_size(resident["l2" if cache == "l2_near" else cache])
        yield inferred(
            f"latency.{name}_size_bytes",
            capacity_bytes(resident[cache], line_bytes) if line_bytes else None,
            "the number of resident addresses does not level off in a way that fits any line size",
            title=f"{title} size",
            method="resident addresses in the overfilled cache times their stride, for strides up to the line size",
            where={"cache": cache},
            headline=cache in ("l1", "l2"),
            reported=device.l2_bytes if cache == "l2" else None,
        )
        if cache != "l2_near":
            yield inferred(
                f"latency.{name}_line_bytes",
                line_bytes,
                "the number of resident addresses does not first halve as the stride doubles and then stay constant",
                title=f"{title} line size",
                method="the stride from which the number of resident addresses is constant",
                where={"cache": cache},
            )


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return list(cache_findings(samples, device))


def draw(samples: DataFrame, ax: Plot) -> None:
    samples = samples.assign(resident_count=samples["addresses_count"] * samples["hits_percent"] / 100)
    with plots.panels(ax, 3) as panels:
        for panel, cache in zip(panels, ("constant", "l1", "l2"), strict=True):
            rows = select(samples, {"cache": cache, "stride_bytes": [64, 128, 256]})
            plots.curve(panel, rows, "addresses_count", "resident_count", style="stride_bytes")
            panel.set(xlabel="Addresses touched", ylabel="Addresses resident" if cache == "constant" else "")
            panel.yaxis.set_major_formatter(lambda value, _: plots.count_text(value))
            panel.set_title(TITLES[cache], fontsize=9.5)


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(min_samples=3, max_samples=3, warmup_limit_s=0),
    timed_on_device=True,
    headline=True,
)
