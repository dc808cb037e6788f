"""What does one more pass cost, once the data lies where it will stay?

Several passes are queued ahead and timed on the device. They read, or read and rewrite, device or host-mapped memory:
all of it, as drawn, or 32 bytes of each page. Small arrays show the gap between kernels, and middling ones stay in L2.
One point adds so much FP32 arithmetic that nothing else counts. On a single page, the host's clock also times a turn of
one pass and a turn of many, which gives the costs of waiting and of a launch from CuPy with seven arguments. These are
the access, compute and synchronisation terms of the cost model.
"""

from collections.abc import Iterator
from dataclasses import replace

from pandas import DataFrame

from microbench import (
    Axes,
    Ceiling,
    Device,
    Finding,
    Gpu,
    Grid,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    ceilings,
    format_bytes,
    plots,
    typical,
)
from microbench.families.unified import placement_model as model

from ._states import STATES
from ._turns import Turns, build
from ._words import AFRESH

DENSE, SPARSE = ["read", "update"], ["sparse_read", "sparse_update"]
COMPUTING: dict[str, int | str] = {
    "memory": "device",
    "access": "update",
    "size_bytes": 32 * MiB,
    "flops_per_byte": 1024,
}


def axes(device: Device) -> Axes:
    plain: list[Grid] = [
        {"memory": [memory], "access": DENSE, "size_bytes": sizes, "flops_per_byte": [0]}
        for memory, sizes in model.PASS_SIZES.items()
    ]
    sparse: Grid = {**plain[0], "memory": list(model.PASS_SIZES), "access": SPARSE, "size_bytes": [model.SPARSE_BYTES]}
    return [*plain, sparse, {axis: [value] for axis, value in COMPUTING.items()}]


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    pattern, writes = "sparse" if point.access in SPARSE else "sequential", point.access.endswith("update")
    work = model.Workload(point.size_bytes, writes=writes, pattern=pattern, flops_per_byte=point.flops_per_byte)
    slow = point.flops_per_byte or (point.memory == "host_mapped" and work.pages * work.bytes_a_page > 4 * MiB)
    count = 8 if slow else 64
    short, long = (Turns(gpu, code, replace(work, passes=passes), point.memory) for passes in (1, count))
    while True:
        pass_us = long.run(queued=True).total / count
        rate_gbps = work.pages * work.bytes_a_page / pass_us / 1000
        sample = {
            "pass_us": pass_us,
            "bandwidth_gbps": rate_gbps,
            "rate_tflops": rate_gbps * point.flops_per_byte / 1000,
        }
        if point.size_bytes == model.PAGE_BYTES:
            long_us, short_us = long.run().total, short.run().total
            sample |= {"launch_us": (long_us - short_us) / (count - 1), "turn_us": short_us}
        yield sample


def ceiling(samples: DataFrame, device: Device) -> Ceiling:
    return (ceilings.l1_gbps if samples["memory"].iloc[0] == "device" else ceilings.host_link_one_way)(samples, device)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    smallest = {**COMPUTING, "size_bytes": model.PAGE_BYTES, "flops_per_byte": 0}
    passes = (
        typical(
            model.pass_name(memory, access.endswith("update"), size, sparse=access in SPARSE),
            samples,
            "pass_us",
            where={"memory": memory, "access": access, "size_bytes": size, "flops_per_byte": 0},
            title=f"{STATES[memory]}: one more {access.replace('_', ' ')} of {format_bytes(size)}",
            method="one of several that were queued ahead",
        )
        for memory, sizes in model.PASS_SIZES.items()
        for access in (*DENSE, *SPARSE)
        for size in (sizes if access in DENSE else [model.SPARSE_BYTES])
    )
    waiting = {"title": "Launching one small kernel and waiting for it", "method": "by the host's clock, from CuPy"}
    launching = {"title": "Launching one more", "method": "the difference between a long turn and a short one"}
    computing = {"title": "FP32 rate of the model's kernel", "method": "two FLOPs an FMA, on small whole numbers"}
    return [
        typical(model.WAIT, samples, "turn_us", where=smallest, **waiting),
        typical(model.LAUNCH, samples, "launch_us", where=smallest, **launching),
        typical(model.COMPUTE_RATE, samples, "rate_tflops", where=COMPUTING, **computing),
        *passes,
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = samples[samples["flops_per_byte"] == samples["flops_per_byte"].min()]
    rows = rows.assign(
        kind=rows["memory"].map(STATES).str.removesuffix(" memory") + ", " + rows["access"].str.replace("_", " ")
    )
    rows = rows[rows["access"].isin(DENSE)] if rows["access"].isin(DENSE).any() else rows
    plots.curve(ax, rows, "size_bytes", "pass_us", style="kind", log=True)
    ax.set_ylabel("One more pass (µs)")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"bandwidth_gbps": ceiling, "rate_tflops": ceilings.fp32_tflops},
    sampling=AFRESH,
)
