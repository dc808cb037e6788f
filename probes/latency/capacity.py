"""How much does each cache hold, and how long is its line?

A warp touches one sector in each stride, twice over, and a sample of those addresses is then timed one by one. A load
hit if it was about as fast as its own immediate repeat. The share that hit, times the addresses touched, is the number
that the cache holds; it stops growing once the cache is full. While the stride is under a line, doubling it halves that
number. From a line up, each address takes a line of its own and the number stays. The size is lines times line.

L1 has the smallest carve-out that the kernel allows. L2 is filled by atomics, which keep a line only at its home;
loads also leave a copy in the partition next to the SM, and "near L2" is what one SM's loads can keep there. A size is
what data can occupy, which may be less than the array that was built.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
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

from ._cache_fill import fill, held, line_of, size_of
from ._trace import CONSTANT_BYTES, PATHS, Access, Trace, tracer

CACHES = {**PATHS, "l2": Access.ATOMIC, "l2_near": Access.CG}
NAMES = {
    "l1": ("l1", "L1"),
    "readonly": ("readonly", "Read-only cache"),
    "texture": ("texture", "Texture cache"),
    "constant": ("constant_l1", "Constant L1"),
    "l2": ("l2", "L2"),
    "l2_near": ("l2_near", "Near L2"),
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
    return tracer(CACHES[point.cache])


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    access, stride = CACHES[point.cache], point.stride_bytes
    if not 4 <= stride <= 4 * KiB or stride & (stride - 1):
        raise MicrobenchError("stride_bytes must be a power of two from 4 to 4KiB.")
    # The device's sizes only bound the sweep.
    scale = gpu.device.l2_bytes if point.cache.startswith("l2") else gpu.device.shared_bytes_per_sm
    first, last = (KiB // 2, CONSTANT_BYTES) if access == Access.CONSTANT else (scale // 4, 16 * scale)
    counts = geometric(max(1, first // min(stride, 256)), last // stride, per_octave=4)
    trace = Trace(gpu, code, access, last + 128 * KiB)
    while True:
        yield fill(trace, access, stride, counts)


def stayed(samples: DataFrame, cache: str) -> dict[int, NDArray[np.float64]]:
    strides = select(samples, {"cache": cache})["stride_bytes"].unique()
    return {int(stride): held(samples, cache=cache, stride_bytes=stride) for stride in strides}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    found, by_cache = [], {cache: stayed(samples, cache) for cache in NAMES}
    for cache, (name, title) in NAMES.items():
        counts, line = by_cache[cache], line_of(by_cache["l2" if cache == "l2_near" else cache])
        size = inferred(
            f"latency.{name}_size_bytes",
            size_of({stride: values for stride, values in counts.items() if line and stride <= line}),
            "the addresses that stay do not level off at a number that goes with a line",
            title=f"{title} size",
            method="addresses that stay in the overfilled cache times their stride, for strides up to a line",
            where={"cache": cache},
            headline=cache in ("l1", "l2"),
            reported=device.l2_bytes if cache == "l2" else None,
        )
        otherwise = "what stays does not first halve with the stride and then hold"
        about = {
            "title": f"{title} line",
            "method": "the stride from which as many addresses stay",
            "where": size.where,
        }
        found += (
            [size] if cache == "l2_near" else [size, inferred(f"latency.{name}_line_bytes", line, otherwise, **about)]
        )
    return found


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(stayed_count=samples["addresses_count"] * samples["hits_percent"] / 100)
    with plots.panels(ax, 3) as made:
        for panel, cache in zip(made, ("constant", "l1", "l2"), strict=True):
            rows = select(shown, {"cache": cache, "stride_bytes": [64, 128, 256]})
            plots.curve(panel, rows, "addresses_count", "stayed_count", style="stride_bytes")
            panel.set(xlabel="Addresses touched", ylabel="Addresses that stay" if cache == "constant" else "")
            panel.yaxis.set_major_formatter(lambda value, _: plots.count_text(value))
            panel.set_title(NAMES[cache][1], fontsize=9.5)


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
