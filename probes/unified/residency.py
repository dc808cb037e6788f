"""Where are the pages really resident, before a kernel and after it?

Each memory state is set up from scratch. Then a kernel reads or writes the first half of the array, or nothing runs.
Next, the array is advised as accessed by the GPU, which maps host pages without migrating them, and one thread times
four loads in each 2 MiB block. If the first load takes ten times as long as a load from host memory, it took a page
fault: the GPU had no mapping, and the page was on the host or not yet allocated. Otherwise, the fastest of the other
three loads is compared with loads from device memory and from zero-copy memory, which are timed the same way in the
same sample. The driver is never queried, because it only remembers the destination of the last prefetch.

A page fault migrates the page, so each observation gets a new allocation and tests one location per block. A
read-mostly page may have a copy on each side, and the map shows the copy that the GPU uses.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pandas import DataFrame, Series

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    inferred,
    median_interval,
    migration_on_demand,
    plots,
)

from ._chase import CHASE_LOADS
from ._kernels import Pass, kernel_code
from ._states import STATE_TITLES, STATES, make_array
from ._touch import CONTRACT, MIN_FAULT_RATIO, TimedLoads
from ._words import BLOCK_BYTES, SLOW_SAMPLING, host_words

ARRAY_BYTES = 16 * MiB
BLOCKS = ARRAY_BYTES // BLOCK_BYTES
LOADS = 4
MOMENTS = {"before": "Before", "read": "After a read", "write": "After a write"}
LOCATIONS = {"gpu": "in the GPU's memory", "host": "on the host, mapped", "fault": "not mapped: a page fault"}
CONTROLS = ("device", "host_mapped")


def axes(device: Device) -> Axes:
    return {"state": list(STATES), "moment": list(MOMENTS)}


def quick_axes(device: Device) -> Axes:
    return {"state": ["managed_cold", "managed_prefetched"], "moment": list(MOMENTS)}


def build(point: Point) -> Cuda:
    contracts = {} if point.moment == "before" else kernel_code(point.moment).contracts
    return Cuda(CHASE_LOADS=CHASE_LOADS).expect(touch=CONTRACT, **contracts)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    middles = (np.arange(BLOCKS) * BLOCK_BYTES + BLOCK_BYTES // 2) // 4
    loads = TimedLoads(gpu, code, (middles[:, None] + 128 * np.arange(LOADS)).ravel())
    original = host_words(gpu, ARRAY_BYTES)[loads.indices]

    def time_loads(array: Any, expected: Any) -> tuple[Any, Any]:
        """Return the cycles of each block's first load, and of the fastest of its later loads."""
        cycles = loads.cycles(array, expected).reshape(BLOCKS, LOADS)
        return cycles[:, 0], cycles[:, 1:].min(axis=1)

    def sample() -> Sample:
        controls = {
            f"{state}_cycles": time_loads(make_array(gpu, state, ARRAY_BYTES), original)[1] for state in CONTROLS
        }
        array = make_array(gpu, point.state, ARRAY_BYTES)
        zeros = STATES[point.state].first_touch == "none"
        expected = original * (not zeros)
        if point.moment != "before":
            work = Pass(gpu, code, point.moment, ARRAY_BYTES // 2, zeros=zeros)
            first_half = array[: array.size // 2]
            work.bind(first_half)()
            if point.moment == "read":
                work.check(first_half)
            else:  # the timed loads below check the write, because a checksum could migrate pages
                half = len(expected) // 2
                expected[:half] = work.written.at(loads.indices[:half])
        gpu.synchronize()
        if point.state not in CONTROLS:
            gpu.advise(array, "accessed_by")
        first, later = time_loads(array, expected)
        return {"later_cycles": later, "first_cycles": first, **controls, "block": np.arange(BLOCKS)}

    while True:
        yield sample()


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    """Add each block's location as the column "place", unless the latencies of the two controls overlap."""
    device_cycles, host_cycles = samples["device_cycles"], samples["host_mapped_cycles"]
    threshold = np.sqrt(device_cycles.median() * host_cycles.median())
    if not device_cycles.quantile(0.99) < threshold < host_cycles.quantile(0.01):
        return samples
    faulted = samples["first_cycles"] > MIN_FAULT_RATIO * host_cycles.median()
    return samples.assign(place=np.select([faulted, samples["later_cycles"] < threshold], ["fault", "gpu"], "host"))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    shares = Series(dtype=float)
    if "place" in samples:
        half = samples[samples["block"] < BLOCKS // 2]
        shares = 100 * (half["place"] == "gpu").groupby([half["state"], half["moment"], half["sample"]]).mean()
    return [
        inferred(
            f"unified.{state}_on_gpu_{'' if moment == 'before' else 'after_'}{moment}_percent",
            median_interval(shares[state, moment]) if (state, moment, 0) in shares else None,
            "loads from device and host memory are too close in latency to tell where a page is",
            where={"state": state, "moment": moment},
            title=f"{title}: on the GPU {when.lower()}",
            method="share of the blocks in the half that the kernel uses, judged by their latency",
        )
        for state, title in STATE_TITLES.items()
        for moment, when in MOMENTS.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    if "place" not in samples or samples["place"].isna().all():
        plots.distributions(ax, samples, samples["state"].map(STATE_TITLES), "later_cycles")
        return
    rows = samples.dropna(subset="place")
    with plots.panels(ax, len(MOMENTS), share_y=True) as panels:
        for panel, (moment, title) in zip(panels, MOMENTS.items(), strict=True):
            shown = rows.assign(place=rows["place"].map(LOCATIONS).where(rows["moment"] == moment))
            plots.strips(panel, shown, shown["state"].map(STATE_TITLES), "block", "place", list(LOCATIONS.values()))
            edges = np.array([0, BLOCKS // 2, BLOCKS])
            panel.set_xticks(edges - 0.5, [str(edge * BLOCK_BYTES // MiB) for edge in edges])
            panel.set_xlabel("Offset (MiB)")
            panel.set_title(title, fontsize=9.5)


PROBE = Probe(
    version=1,
    needs=[migration_on_demand],
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    derive=derive,
    analyze=analyze,
    draw=draw,
    sampling=replace(SLOW_SAMPLING, min_samples=3, max_samples=3),
)
