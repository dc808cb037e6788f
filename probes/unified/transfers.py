"""How fast do bytes cross the host link, and what does the smallest transfer cost?

The host memory is pinned by the driver, or is ordinary memory that was then registered, or is left pageable. Ordinary
memory uses huge pages where the system allows, as a large NumPy array does. The bytes are moved either by the driver's
copy, or by a kernel that moves 16 bytes per thread and needs the memory mapped. In a bidirectional transfer, half of
the bytes go each way on two streams. Calls with pageable memory block, so there the two directions run one after the
other. Every target is overwritten first, and checked in full afterwards.

The host times each transfer, from the call in Python until the wait returns. A line is fitted to each curve, which
gives a fixed overhead and a slope, expressed as a rate. The table shows how far each curve deviates from its line,
which NUMA node held the host pages, and the state of the link just after the transfers.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from pandas import DataFrame

from microbench import (
    Axes,
    Code,
    Cuda,
    Device,
    Finding,
    GiB,
    Gpu,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    SkipError,
    format_bytes,
    inferred,
    medians,
    plots,
    select,
    toll_and_slope,
    typical,
    whole,
)

from ._link import DIRECTIONS, MEMORIES, Transfer, driver_copy, link_ceiling
from ._words import SLOW_SAMPLING, require_multiple

LINK_COLUMNS = ["link_generation", "link_lanes"]
SIZES = [4, 64, 1024, 8192, 2**16, 2**18, MiB, 4 * MiB, 16 * MiB, 64 * MiB, GiB]
THREADS = 256


class Route(NamedTuple):
    memory: str
    by_kernel: bool = False  # otherwise the driver copies


ROUTES = {
    "pinned": Route("pinned"),
    "registered": Route("registered"),
    "pageable": Route("pageable"),
    "pinned_kernel": Route("pinned", by_kernel=True),
    "registered_kernel": Route("registered", by_kernel=True),
}
TITLES = {name: MEMORIES[route.memory] + (", by a kernel" if route.by_kernel else "") for name, route in ROUTES.items()}


def curve_title(route: str, direction: str) -> str:
    serialised = (route, direction) == ("pageable", "both")
    return f"{TITLES[route]}, {'one way and then the other' if serialised else DIRECTIONS[direction]}"


def min_bytes(route: str, direction: str) -> int:
    access_bytes = 16 if ROUTES[route].by_kernel else 4
    return 2 * access_bytes if direction == "both" else access_bytes


def max_bytes(route: str, direction: str) -> int:
    """Return a curve's largest size. Some curves stop early, because 1 GiB would take seconds and show nothing new."""
    return SIZES[-2] if route == "registered_kernel" or (direction == "both" and route != "pinned") else SIZES[-1]


def sizes_of(route: str, direction: str) -> list[int]:
    return [size for size in SIZES if min_bytes(route, direction) <= size <= max_bytes(route, direction)]


def axes(device: Device) -> Axes:
    return [
        {"route": [route], "direction": [direction], "size_bytes": sizes_of(route, direction)}
        for route in ROUTES
        for direction in DIRECTIONS
    ]


def quick_axes(device: Device) -> Axes:
    return {"route": ["pinned"], "direction": ["h2d", "d2h"], "size_bytes": SIZES}


def build(point: Point) -> Code:
    if not ROUTES[point.route].by_kernel:
        return driver_copy(point)
    return Cuda().expect(move=whole({"LDG.128": 1, "STG.128": 1}, others=40))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    route = ROUTES[point.route]
    size = point.size_bytes
    minimum = min_bytes(point.route, point.direction)
    if size < minimum:
        raise SkipError(f"this route moves at least {minimum} bytes")
    require_multiple("size_bytes", size, minimum)
    transfer = Transfer(gpu, route.memory, point.direction, size)

    def bind_kernel(target: Any, source: Any) -> Callable[[], None]:
        accesses = source.nbytes // 16
        blocks = min(math.ceil(accesses / THREADS), 2 * gpu.device.sm_count)
        return code.bind("move", blocks, THREADS, target, source, accesses)

    bind = bind_kernel if route.by_kernel else gpu.copier
    moves = [bind(target, source) for target, source in transfer.moves]
    work = gpu.at_once(*moves) if len(moves) > 1 else moves[0]
    conditions: dict[str, float] = {}
    while True:
        if size <= 4 * MiB:  # warm up again after the other points; at larger sizes a cold call makes no difference
            gpu.wall_seconds(work)
        seconds = transfer.checked(lambda: gpu.wall_seconds(work))
        if size >= 64 * MiB and not conditions:
            conditions = {**gpu.link(), **numa_placement(gpu.page_nodes(transfer.host), gpu.device)}
        yield {"time_us": seconds * 1e6, "bandwidth_gbps": size / seconds / 1e9, **conditions}


def numa_placement(nodes: Any, device: Device) -> dict[str, float]:
    """Return the NUMA node that holds most host pages, and the percentage of them on the GPU's node."""
    if not len(nodes):
        return {}
    local = {} if device.numa_node is None else {"local_percent": 100 * float(np.mean(nodes == device.numa_node))}
    return {"pages_node": int(np.bincount(nodes).argmax()), **local}


def numa_text(rows: DataFrame) -> str:
    """Describe which NUMA node held the host pages."""
    node, local = rows.reindex(columns=["pages_node", "local_percent"]).median()
    if np.isnan(node):
        return "on an unknown node"
    text = f"on node {node:.0f}"
    if np.isnan(local):
        return text
    if local >= 95:
        return f"{text}, local"
    return f"{text}, partly remote" if local > 5 else f"{text}, remote"


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        finding for route in ROUTES for direction in DIRECTIONS for finding in curve_findings(samples, route, direction)
    ]


def curve_findings(samples: DataFrame, route: str, direction: str) -> list[Finding]:
    name = f"unified.{route}_{direction}"
    title = curve_title(route, direction)
    where = {"route": route, "direction": direction}
    rows = select(samples, where)
    line = toll_and_slope(rows, "size_bytes", "time_us")
    reason = "these times do not fit a fixed overhead plus a slope"
    fitted = "fitted over all sizes" + (f"; the times deviate by up to {line.max_residual:.0%}" if line else "")
    details: dict[str, Any] = {"where": where, "method": fitted}
    return [
        typical(
            f"{name}_gbps",
            rows,
            "bandwidth_gbps",
            where={**where, "size_bytes": max_bytes(route, direction)},
            title=title,
            method=f"{format_bytes(max_bytes(route, direction))} in total; host pages {numa_text(rows)}",
            headline=route == "pinned" and direction != "both",
        ),
        inferred(f"{name}_toll_us", line and line.overhead_us, reason, title=f"{title}: fixed overhead", **details),
        inferred(
            f"{name}_slope_gbps",
            line and line.rate_gbps,
            reason,
            title=f"{title}: slope",
            metric="bandwidth_gbps",
            **details,
        ),
    ]


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    """Drop the placeholder that NVML gives for a link that is not PCIe. Results of format 5 stored it."""
    return samples if device.has_pcie_link else samples.drop(columns=LINK_COLUMNS, errors="ignore")


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    table = []
    for (route, direction), rows in samples.groupby(["route", "direction"], sort=False):
        line = toll_and_slope(rows, "size_bytes", "time_us")
        generation, lanes = rows.reindex(columns=LINK_COLUMNS).min()
        table.append(
            {
                "Route": curve_title(route, direction),
                "Largest size": format_bytes(rows["size_bytes"].max()),
                "Rate at that size (GB/s)": medians(rows, "bandwidth_gbps", "size_bytes").iloc[-1],
                "Fixed overhead (µs)": line and line.overhead_us.value,
                "Slope (GB/s)": line and line.rate_gbps.value,
                "Deviation": line and f"{100 * line.max_residual:.0f} %",
                "Host pages": numa_text(rows),
                "Link": "unavailable" if np.isnan(generation + lanes) else f"PCIe {generation:.0f} x{lanes:.0f}",
            }
        )
    return DataFrame(table)


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(route=samples["route"].map(TITLES))
    directions = samples["direction"].unique()
    small = shown[shown["size_bytes"] <= MiB]
    large = shown[shown["size_bytes"] >= SIZES[4]]
    with plots.panels(ax, len(directions), 2, share_y=True, row_inches=2.5) as panels:
        for direction, rate, time in zip(directions, panels, panels[len(directions) :], strict=False):
            plots.curve(rate, select(large, {"direction": direction}), "size_bytes", "bandwidth_gbps", style="route")
            plots.curve(time, select(small, {"direction": direction}), "size_bytes", "time_us", style="route", log=True)
            rate.set_xticks([SIZES[4], 8 * MiB, GiB])
            rate.set_title(DIRECTIONS[direction].capitalize(), fontsize=9.5)


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    analyze=analyze,
    derive=derive,
    tabulate=tabulate,
    draw=draw,
    ceilings={"bandwidth_gbps": link_ceiling},
    sampling=SLOW_SAMPLING,
    headline=True,
)
