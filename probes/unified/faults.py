"""What does one page fault cost, and how much does it move?

One thread loads a word from each 4 KiB page of a new managed array, in order, and times each load. The GPU walks pages
that the CPU has filled, or that nothing has touched; the CPU walks pages that were prefetched to the GPU. A page whose
median is ten times the usual load's took a fault, and the distance to the next fault is how much that one brought in.

The least distance is the granule. Longer ones are the driver's prefetch, which grows as a region fills, until the
pattern starts again in the next block. The first block's faults are slower than later ones, as is the fault that opens
a block. The time of one fault leaves those out.
"""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import (
    Axes,
    Device,
    Finding,
    Gpu,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    check,
    inferred,
    medians,
    migration_on_demand,
    plots,
    select,
    typical,
)
from microbench.families.unified import placement_model as model

from ._states import placed
from ._touch import FAULT_OVER_LOAD, Touches, build
from ._words import AFRESH, host_words, new_managed

ARRAY_BYTES = 6 * MiB
WALKS = {"gpu": "GPU, pages on the host", "untouched": "GPU, untouched pages", "cpu": "CPU, pages on the GPU"}
_FEWEST_FAULTS = 6


class Steps(NamedTuple):
    offsets: NDArray[np.int64]  # of the faults
    sizes: NDArray[np.int64]  # what each brought in
    block: int | None  # after which the sizes repeat

    @property
    def plain(self) -> list[int]:
        """Offsets of the faults that bring in one granule, past the first block. If possible, none opens a block."""
        block = self.block or ARRAY_BYTES
        later = [int(at) for at in self.offsets[self.sizes == self.sizes.min()] if at >= block]
        return [at for at in later if at % block] or later


def axes(device: Device) -> Axes:
    return {"walk": list(WALKS)}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    offsets = np.arange(0, ARRAY_BYTES, model.PAGE_BYTES)
    touches, expected = Touches(gpu, code, offsets // 4), host_words(gpu, ARRAY_BYTES)[offsets // 4]

    def by_gpu() -> Sample:
        cold = point.walk == "gpu"
        array = placed(gpu, "managed_cold" if cold else "managed_untouched", ARRAY_BYTES)
        return {"load_cycles": touches.cycles(array, expected * cold), "offset_bytes": offsets}

    def by_cpu() -> Sample:
        array, host = new_managed(gpu, ARRAY_BYTES)
        gpu.fill_on_host(host, host_words(gpu, ARRAY_BYTES))
        gpu.prefetch(array)
        gpu.synchronize()
        seen, stamps = np.ones_like(expected), np.ones(1 + len(offsets), np.int64)  # written, so they take no fault
        words = host[:: model.PAGE_BYTES // 4]
        stamps[0] = time.perf_counter_ns()
        for page in range(len(words)):
            seen[page] = words[page]
            stamps[page + 1] = time.perf_counter_ns()
        check((seen == expected).all(), "the CPU read a wrong word")
        return {"load_ns": np.diff(stamps), "offset_bytes": offsets}

    while True:
        yield by_cpu() if point.walk == "cpu" else by_gpu()


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    times = samples.reindex(columns=["load_cycles", "load_ns", "clock_mhz"])
    return samples.assign(load_us=(times["load_cycles"] / times["clock_mhz"]).fillna(times["load_ns"] / 1000))


def steps_of(samples: DataFrame, walk: str) -> Steps | None:
    """None unless faults recur at the same pages in most samples."""
    pages = medians(samples, "load_us", "offset_bytes", walk=walk)
    offsets = pages.index[pages > FAULT_OVER_LOAD * pages.median()].to_numpy(np.int64)
    if len(offsets) < _FEWEST_FAULTS or offsets[0]:
        return None
    sizes = np.diff(offsets, append=ARRAY_BYTES)
    periods = (n for n in range(1, len(sizes) // 2 + 1) if np.array_equal(sizes[n:], sizes[:-n]))
    return Steps(offsets, sizes, next((int(offsets[n]) for n in periods), None))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [finding for walk in WALKS for finding in walk_findings(samples, walk)]


def walk_findings(samples: DataFrame, walk: str) -> list[Finding]:
    found = steps_of(samples, walk)
    steps = found if found and found.block else None
    doubt = "the faults follow no pattern that repeats" if found else "no faults stand out at the same pages"
    where = {"walk": walk}

    def size(name: str, value: float | None, title: str, method: str) -> Finding:
        title = f"{WALKS[walk]}: {title}"
        return inferred(f"unified.{walk}_{name}", value, doubt, where=where, title=title, method=method)

    def wait(name: str, offsets: list[int] | None, title: str, method: str) -> Finding:
        if not offsets:
            return size(name, None, title, method)
        rows = select(samples, {"offset_bytes": offsets})
        title = f"{WALKS[walk]}: {title}"
        return typical(f"unified.{walk}_{name}", rows, "load_us", where=where, title=title, method=method)

    growth = steps and float((steps.sizes[1:] / steps.sizes[:-1]).max())
    return [
        wait(
            "fault_us", steps and steps.plain, "a fault of one granule", "inside a block, after the walk's first block"
        ),
        wait("first_fault_us", found and [0], "the first fault", "the walk's first load"),
        size("granule_bytes", steps and steps.sizes.min(), "granule", "the least distance between faults"),
        size("prefetch_bytes", steps and steps.sizes.max(), "largest prefetch", "the greatest distance between faults"),
        size("prefetch_growth_ratio", growth, "growth of the prefetch", "the most from one fault to the next"),
        size("block_bytes", steps and steps.block, "block", "the distance after which the pattern of faults repeats"),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    walks = list(samples["walk"].unique())
    with plots.panels(ax, 1, len(walks), row_inches=1.45) as panels:
        for panel, walk in zip(panels, walks, strict=True):
            for layer, (gpu, colour) in enumerate(plots.gpu_colours(samples).items()):
                pages = medians(samples, "load_us", "offset_bytes", walk=walk, gpu=gpu)
                panel.plot(pages.index / MiB, pages, color=colour, linewidth=1.3 / (1 + layer), label=gpu.upper())
            panel.set(ylabel="Load (µs)", ylim=(0, None))
            panel.set_title(WALKS[walk], fontsize=9.5, loc="left")
            panel.legend()
        panels[-1].set_xlabel("Offset of the page (MiB)")


PROBE = Probe(
    version=1,
    needs=[migration_on_demand],
    axes=axes,
    build=build,
    measure=measure,
    derive=derive,
    analyze=analyze,
    draw=draw,
    sampling=AFRESH,
)
