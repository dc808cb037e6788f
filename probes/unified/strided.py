"""Is it faster to copy strided rows as they lie, or to pack them first?

The source holds 4 MiB of rows, each followed by a gap as long as itself, and the target takes them packed. The host's
side is pinned. The driver makes a 2D copy; or the source's own processor packs the rows, by a kernel or by one thread
of NumPy, and one plain copy follows; or a kernel packs them straight across the link. Times are by the host's clock,
and only the rows' own bytes are counted.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pandas import DataFrame

from microbench import (
    Axes,
    Code,
    Device,
    Finding,
    Gpu,
    KiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    ceilings,
    check,
    format_bytes,
    typical,
)

from ._link import DIRECTIONS, by_direction, driver_copy
from ._rows import CODE, PACKED_BYTES, count_rows, packed_checksum, packer
from ._states import placed
from ._words import AFRESH, in_order, on_device, pinned

TABLE_BYTES = 2 * PACKED_BYTES
WAYS = ["h2d", "d2h"]
METHODS = {"copy_2d": "A 2D copy", "packed": "Packed, then copied", "kernel": "A kernel across the link"}
QUOTED = {"short": 16, "long": 4 * KiB}


def axes(device: Device) -> Axes:
    return {"direction": WAYS, "method": list(METHODS), "row_bytes": [4, 16, 64, 256, KiB, 4 * KiB, 64 * KiB]}


def build(point: Point) -> Code:
    by_kernel = point.method == "kernel" or (point.method, point.direction) == ("packed", "d2h")
    return CODE if by_kernel else driver_copy(point)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    rows, up = count_rows(point.row_bytes), point.direction == "h2d"
    starts = np.arange(rows) * (TABLE_BYTES // 4 // rows)
    memory = "host_mapped" if up else "device"
    table = gpu.keep(("table", memory), lambda: placed(gpu, memory, TABLE_BYTES))
    host, device = pinned(gpu, PACKED_BYTES), on_device(gpu, PACKED_BYTES)
    target, staging = (device, host.device) if up else (host.device, device)

    def rows_of(words: Any) -> Any:
        return words.reshape(rows, -1)[:, : point.row_bytes // 4]

    steps: list[Callable[[], object]]
    if point.method == "copy_2d":
        steps = [gpu.copier(rows_of(target), rows_of(table))]
    elif point.method == "kernel":
        steps = [packer(gpu, code, target, table, starts)]
    elif up:
        row = np.dtype(f"V{point.row_bytes}")  # one item a row spares NumPy a loop for each
        by_cpu = functools.partial(np.copyto, host.host.view(row), pinned(gpu, TABLE_BYTES).host.view(row)[::2])
        steps = [by_cpu, gpu.copier(target, staging)]
    else:
        steps = [packer(gpu, code, staging, table, starts), gpu.copier(target, staging)]
    expected = gpu.keep(("expected", rows), lambda: packed_checksum(gpu, TABLE_BYTES, starts))
    gpu.wall_seconds(in_order(steps))
    while True:
        gpu.poison(target)
        gpu.poison(staging)
        seconds = gpu.wall_seconds(in_order(steps))
        check(gpu.checksum(target) == expected, "the packed rows are wrong")
        yield {"bandwidth_gbps": PACKED_BYTES / seconds / 1e9}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        typical(
            f"unified.{word}_rows_{direction}_{method}_gbps",
            samples,
            "bandwidth_gbps",
            where={"direction": direction, "method": method, "row_bytes": size},
            title=f"Rows of {format_bytes(size)}, {DIRECTIONS[direction]}: {title[0].lower()}{title[1:]}",
            method="the rows' own bytes, counted once, by the host's clock",
        )
        for direction in WAYS
        for word, size in QUOTED.items()
        for method, title in METHODS.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(method=samples["method"].map(METHODS))
    by_direction(ax, shown, "row_bytes", "bandwidth_gbps", style="method", log=True)


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"bandwidth_gbps": ceilings.host_link_one_way},
    sampling=AFRESH,
)
