"""What do strides, misalignment and random gathers cost?

Each thread loads 4-byte words from an array of at least 16 times L2. Neighbouring threads are a stride apart; or
consecutive but shifted from the line's start by an offset; or gather runs of consecutive words from random places.
Every pattern reads each word once, and the rate counts only those bytes, not the rest of the sectors that come with
them.

A gather finds a few percent of its sectors still in L2.
"""

from collections.abc import Callable, Iterator
from typing import Any

from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    MiB,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    ceilings,
    plots,
    typical,
    whole,
)

from ._summed_read import large_array, summing_passes

LOADS, THREADS = 8, 256
PATTERNS = ("stride", "offset", "gather")


def axes(device: Device) -> Axes:
    return [
        {"pattern": ["stride", "gather"], "size_bytes": [4, 8, 16, 32, 64, 128, 256, 512]},
        {"pattern": ["offset"], "size_bytes": [4, 8, 16, 32, 64, 128]},
    ]


def build(point: Point) -> Cuda:
    chosen: dict[str, Any] = {f"PATTERN_{pattern.upper()}": int(pattern == point.pattern) for pattern in PATTERNS}
    return Cuda(LOADS=LOADS, **chosen).expect(read=whole(LDG=LOADS, others=56 + 18 * LOADS))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    size = point.size_bytes
    if not 4 <= size <= MiB or size & (size - 1):
        raise MicrobenchError("size_bytes must be a power of two from 4 to 1MiB.")
    words = large_array(gpu)
    count = words.array.size
    shape = (count.bit_length() - 1, size // 4 if point.pattern == "offset" else (size // 4).bit_length() - 1)

    def bind(sums: Any) -> Callable[[], None]:
        return code.bind("read", count // (LOADS * THREADS), THREADS, sums, words.array, *shape)

    for seconds in summing_passes(gpu, bind, words.total):
        yield {"bandwidth_gbps": 4 * count / seconds / 1e9}


QUOTED = {
    "consecutive": ("stride", 4, "Consecutive words"),
    "stride32": ("stride", 32, "One word in each 32 bytes"),
    "stride128": ("stride", 128, "One word in each 128 bytes"),
    "misaligned": ("offset", 4, "Consecutive words, 4 bytes off a line"),
    "gather4": ("gather", 4, "Random words"),
    "gather32": ("gather", 32, "Random runs of 32 bytes"),
    "gather128": ("gather", 128, "Random runs of 128 bytes"),
}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        typical(
            f"bandwidth.dram_{name}_gbps",
            samples,
            "bandwidth_gbps",
            where={"pattern": pattern, "size_bytes": size},
            title=title,
            method="only the bytes asked for, by 4-byte loads",
        )
        for name, (pattern, size, title) in QUOTED.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "size_bytes", "bandwidth_gbps", style="pattern")
    ax.set_xlabel("Stride, length of a gathered run, or offset")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"bandwidth_gbps": ceilings.dram_pin_rate},
    sampling=Sampling(min_samples=6, max_samples=12),
    timed_on_device=True,
)
