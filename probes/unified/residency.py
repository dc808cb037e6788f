"""Where do the pages really lie, before a kernel and after it?

Each state is set up afresh, and a kernel reads or writes the first half of the array, or nothing runs. The array is
then advised as accessed by the GPU, which maps host pages without moving them, and one thread times four loads in each
2 MiB block. If the first takes ten times as long as a load from host memory, it faulted: the GPU had no mapping, and
the page was on the host or nowhere. Otherwise the fastest of the other three is held against device and host-mapped
memory, timed alike in the same sample. The driver is never asked: it only remembers where the last prefetch went.

A fault moves the page, so each look gets an allocation of its own, and one place a block. A read-mostly page may have a
copy on each side; the map shows the one that the GPU uses.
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
from ._kernels import Pass, code_of
from ._states import STATES, placed
from ._touch import CONTRACT, FAULT_OVER_LOAD, Touches
from ._words import AFRESH, BLOCK_BYTES, host_words

ARRAY_BYTES = 16 * MiB
BLOCKS = ARRAY_BYTES // BLOCK_BYTES
LOADS = 4
MOMENTS = {"before": "Before", "read": "After a read", "write": "After a write"}
PLACES = {"gpu": "in the GPU's memory", "host": "on the host, mapped", "fault": "not mapped: a fault"}
CONTROLS = ("device", "host_mapped")


def axes(device: Device) -> Axes:
    return {"state": list(STATES), "moment": list(MOMENTS)}


def quick_axes(device: Device) -> Axes:
    return {"state": ["managed_cold", "managed_prefetched"], "moment": list(MOMENTS)}


def build(point: Point) -> Cuda:
    mover = {} if point.moment == "before" else code_of(point.moment).contracts
    return Cuda(CHASE_LOADS=CHASE_LOADS).expect(touch=CONTRACT, **mover)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    middles = (np.arange(BLOCKS) * BLOCK_BYTES + BLOCK_BYTES // 2) // 4
    touches = Touches(gpu, code, (middles[:, None] + 128 * np.arange(LOADS)).ravel())
    original = host_words(gpu, ARRAY_BYTES)[touches.indices]

    def look(array: Any, expected: Any) -> tuple[Any, Any]:
        cycles = touches.cycles(array, expected).reshape(BLOCKS, LOADS)
        return cycles[:, 0], cycles[:, 1:].min(axis=1)

    def sample() -> Sample:
        controls = {f"{state}_cycles": look(placed(gpu, state, ARRAY_BYTES), original)[1] for state in CONTROLS}
        array, zeros = placed(gpu, point.state, ARRAY_BYTES), point.state == "managed_untouched"
        expected = original * (not zeros)
        if point.moment != "before":
            work, used = Pass(gpu, code, point.moment, ARRAY_BYTES // 2, zeros=zeros), array[: array.size // 2]
            work.bound(used)()
            if point.moment == "read":
                work.check(used)
            else:  # the loads below check a write, since a checksum could move pages
                half = len(expected) // 2
                expected[:half] = work.written.at(touches.indices[:half])
        gpu.synchronize()
        if point.state not in CONTROLS:
            gpu.advise(array, "accessed_by")
        first, later = look(array, expected)
        return {"later_cycles": later, "first_cycles": first, **controls, "block": np.arange(BLOCKS)}

    while True:
        yield sample()


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    """Each look's place. There is none unless the controls stand clear of each other."""
    near, far = samples["device_cycles"], samples["host_mapped_cycles"]
    between = np.sqrt(near.median() * far.median())
    if not near.quantile(0.99) < between < far.quantile(0.01):
        return samples
    faulted = samples["first_cycles"] > FAULT_OVER_LOAD * far.median()
    return samples.assign(place=np.select([faulted, samples["later_cycles"] < between], ["fault", "gpu"], "host"))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    shares = Series(dtype=float)
    if "place" in samples:
        half = samples[samples["block"] < BLOCKS // 2]
        shares = 100 * (half["place"] == "gpu").groupby([half["state"], half["moment"], half["sample"]]).mean()
    return [
        inferred(
            f"unified.{state}_on_gpu_{'after_' * (moment != 'before')}{moment}_percent",
            median_interval(shares[state, moment]) if (state, moment, 0) in shares else None,
            "loads from device and host memory take too nearly the same time to tell pages apart",
            where={"state": state, "moment": moment},
            title=f"{title}: on the GPU {when.lower()}",
            method="share of the blocks in the half that the kernel uses, by their latency",
        )
        for state, title in STATES.items()
        for moment, when in MOMENTS.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    if "place" not in samples or samples["place"].isna().all():
        plots.distributions(ax, samples, samples["state"].map(STATES), "later_cycles")
        return
    rows = samples.dropna(subset="place")
    with plots.panels(ax, len(MOMENTS), share_y=True) as panels:
        for panel, (moment, title) in zip(panels, MOMENTS.items(), strict=True):
            own = rows.assign(place=rows["place"].map(PLACES).where(rows["moment"] == moment))
            plots.strips(panel, own, own["state"].map(STATES), "block", "place", list(PLACES.values()))
            panel.set_xticks(
                [-0.5, BLOCKS / 2 - 0.5, BLOCKS - 0.5], [f"{half * ARRAY_BYTES / MiB / 2:g}" for half in range(3)]
            )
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
    sampling=replace(AFRESH, min_samples=3, max_samples=3),
)
