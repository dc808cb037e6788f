"""How long does a kernel wait for one word of host memory?

One thread makes 256 dependent loads, each from a different cache line, scattered over zero-copy memory (pinned host
memory that is mapped into the GPU). L2 is flushed first, so every load crosses the host link. The same pointer chase
over device memory is the control. Each load's time includes a few instructions that compute the next address. The chase
is repeated, so the GPU's TLBs are warm as far as they reach. The result depends on the host.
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
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    format_bytes,
    plots,
    typical,
)

from ._chase import CHASE_LOADS, LINE_BYTES, Chase
from ._kernels import kernel_code
from ._states import STATE_TITLES, make_array
from ._words import host_words, require_multiple

DEFAULT_BYTES, LARGE_BYTES = 2 * MiB, 128 * MiB  # nvbandwidth also uses 2 MiB


def axes(device: Device) -> Axes:
    sizes = [128 * KiB, 512 * KiB, DEFAULT_BYTES, 8 * MiB, 32 * MiB, LARGE_BYTES]
    return {"memory": ["host_mapped", "device"], "footprint_bytes": sizes}


def quick_axes(device: Device) -> Axes:
    return {"memory": ["host_mapped", "device"], "footprint_bytes": [DEFAULT_BYTES]}


def build(point: Point) -> Cuda:
    return kernel_code("chase")


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    size = point.footprint_bytes
    require_multiple("footprint_bytes", size, CHASE_LOADS * LINE_BYTES)
    array = make_array(gpu, point.memory, size)
    while True:
        chase = Chase(gpu, size, host_words(gpu, size))
        launch = chase.bind(code, array)
        gpu.flush_l2()
        launch()
        yield {"latency_ns": chase.checked_ns()}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    cases = (
        ("host_latency", "host_mapped", DEFAULT_BYTES, "A load from host memory"),
        ("host_latency_128mib", "host_mapped", LARGE_BYTES, "A load from host memory, over 128 MiB"),
        ("device_latency", "device", DEFAULT_BYTES, "A load from device memory, by the same chase"),
    )
    return [
        typical(
            f"unified.{name}_ns",
            samples,
            "latency_ns",
            where={"memory": memory, "footprint_bytes": size},
            title=title,
            method=f"dependent loads scattered over {format_bytes(size)}, from a flushed L2",
            headline=name == "host_latency",
        )
        for name, memory, size, title in cases
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(memory=samples["memory"].map(STATE_TITLES))
    plots.curve(ax, shown, "footprint_bytes", "latency_ns", style="memory")


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(tolerance=0.01, min_samples=12, max_samples=24, warmup_limit_s=0.01),
    headline=True,
)
