"""How fast do bytes cross the host link, and what does the smallest transfer cost?

The host's side is pinned by the driver, ordinary pages that were then registered, or left pageable. Ordinary pages are
huge ones where the system allows, as a large NumPy array's are. The driver's copy moves them, or a kernel does, 16
bytes a thread, which needs them mapped. Both ways at once, half of the bytes go each way on two streams; but calls with
pageable memory block, so there the ways take turns. Every target is overwritten first, and checked whole.

Times are by the host's clock, from the call in Python until the wait returns. A line is fitted to each curve: a fixed
toll, and a slope given as a rate. The table says how far a curve strays from its line, where the host's pages were, and
the state of the link just after the transfers.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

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
from ._words import AFRESH, require_multiple

LINK_COLUMNS = ["link_generation", "link_lanes"]
ROUTES = {
    "pinned": ("pinned", "copy"),
    "registered": ("registered", "copy"),
    "pageable": ("pageable", "copy"),
    "pinned_kernel": ("pinned", "kernel"),
    "registered_kernel": ("registered", "kernel"),
}
TITLES = {
    route: MEMORIES[memory] + ", by a kernel" * (engine == "kernel") for route, (memory, engine) in ROUTES.items()
}
SIZES = [4, 64, 1024, 8192, 2**16, 2**18, MiB, 4 * MiB, 16 * MiB, 64 * MiB, GiB]
THREADS = 256


def title_of(route: str, direction: str) -> str:
    stores_by_priority = (route, direction) == ("pageable", "both")
    return f"{TITLES[route]}, {'one way and then the other' if stores_by_priority else DIRECTIONS[direction]}"


def least_bytes(route: str, direction: str) -> int:
    return (16 if ROUTES[route][1] == "kernel" else 4) * (2 if direction == "both" else 1)


def most_bytes(route: str, direction: str) -> int:
    """The curves that would add seconds, and nothing new, stop early."""
    return SIZES[-2] if route == "registered_kernel" or (direction == "both" and route != "pinned") else SIZES[-1]


def sizes_of(route: str, direction: str) -> list[int]:
    return [size for size in SIZES if least_bytes(route, direction) <= size <= most_bytes(route, direction)]


def axes(device: Device) -> Axes:
    return [
        {
            "route": [route],
            "direction": [way],
            "size_bytes": sizes_of(route, way),
        }
        for route in ROUTES
        for way in DIRECTIONS
    ]


def quick_axes(device: Device) -> Axes:
    return {"route": ["pinned"], "direction": ["h2d", "d2h"], "size_bytes": SIZES}


def build(point: Point) -> Code:
    if ROUTES[point.route][1] == "copy":
        return driver_copy(point)
    return Cuda().expect(move=whole({"LDG.128": 1, "STG.128": 1}, others=40))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    (memory, engine), size = ROUTES[point.route], point.size_bytes
    if size < (least := least_bytes(point.route, point.direction)):
        raise SkipError(f"this route moves at least {least} bytes")
    require_multiple("size_bytes", size, least)
    transfer = Transfer(gpu, memory, point.direction, size)

    def by_kernel(target: Any, source: Any) -> Callable[[], None]:
        accesses = source.nbytes // 16
        return code.bind(
            "move", min(-(-accesses // THREADS), 2 * gpu.device.sm_count), THREADS, target, source, accesses
        )

    moves = [(gpu.copier if engine == "copy" else by_kernel)(*move) for move in transfer.moves]
    work = gpu.at_once(*moves) if len(moves) > 1 else moves[0]
    conditions: dict[str, float] = {}
    while True:
        if size <= 4 * MiB:  # other points have run since, and a larger size hides what that costs the next call
            gpu.wall_seconds(work)
        seconds = transfer.checked(lambda: gpu.wall_seconds(work))
        if size >= 64 * MiB and not conditions:
            conditions = {**gpu.link(), **page_places(gpu.page_nodes(transfer.host), gpu.device)}
        yield {"time_us": seconds * 1e6, "bandwidth_gbps": size / seconds / 1e9, **conditions}


def page_places(nodes: Any, device: Device) -> dict[str, float]:
    if not len(nodes):
        return {}
    local = {} if device.numa_node is None else {"local_percent": 100 * float(np.mean(nodes == device.numa_node))}
    return {"pages_node": int(np.bincount(nodes).argmax()), **local}


def pages_text(rows: DataFrame) -> str:
    """Where the host's pages were."""
    node, local = rows.reindex(columns=["pages_node", "local_percent"]).median()
    if np.isnan(node):
        return "on an unknown node"
    label = ", local" if local >= 95 else ", partly remote" if local > 5 else ", remote" if local >= 0 else ""
    return f"on node {node:.0f}{label}"


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [finding for route in ROUTES for way in DIRECTIONS for finding in curve_findings(samples, route, way)]


def curve_findings(samples: DataFrame, route: str, direction: str) -> list[Finding]:
    name, title = f"unified.{route}_{direction}", title_of(route, direction)
    where = {"route": route, "direction": direction}
    rows = select(samples, where)
    line = toll_and_slope(rows, "size_bytes", "time_us")
    doubt = "no line of a toll and a slope describes these times"
    fitted = "fitted over all sizes" + (f"; the line strays by up to {line.worst_misfit:.0%}" if line else "")
    about: dict[str, Any] = {"where": where, "method": fitted}
    return [
        typical(
            f"{name}_gbps",
            rows,
            "bandwidth_gbps",
            where={**where, "size_bytes": most_bytes(route, direction)},
            title=title,
            method=f"{format_bytes(most_bytes(route, direction))} in all; host pages {pages_text(rows)}",
            headline=route == "pinned" and direction != "both",
        ),
        inferred(f"{name}_toll_us", line and line.overhead_us, doubt, title=f"{title}: toll", **about),
        inferred(
            f"{name}_slope_gbps",
            line and line.rate_gbps,
            doubt,
            title=f"{title}: slope",
            metric="bandwidth_gbps",
            **about,
        ),
    ]


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    """Drops NVML's placeholder for a link that is not PCIe, which format 5 stored."""
    return samples if device.has_pcie_link else samples.drop(columns=LINK_COLUMNS, errors="ignore")


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    table = []
    for (route, direction), rows in samples.groupby(["route", "direction"], sort=False):
        line = toll_and_slope(rows, "size_bytes", "time_us")
        generation, lanes = rows.reindex(columns=LINK_COLUMNS).min()
        table.append(
            {
                "Route": title_of(route, direction),
                "Largest": format_bytes(rows["size_bytes"].max()),
                "Its rate (GB/s)": medians(rows, "bandwidth_gbps", "size_bytes").iloc[-1],
                "Toll (µs)": line and line.overhead_us.value,
                "Slope (GB/s)": line and line.rate_gbps.value,
                "Strays by": line and f"{100 * line.worst_misfit:.0f} %",
                "Host pages": pages_text(rows),
                "Link": "unavailable" if np.isnan(generation + lanes) else f"PCIe {generation:.0f} x{lanes:.0f}",
            }
        )
    return DataFrame(table)


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(route=samples["route"].map(TITLES))
    directions = samples["direction"].unique()
    small, large = shown[shown["size_bytes"] <= MiB], shown[shown["size_bytes"] >= SIZES[4]]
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
    sampling=AFRESH,
    headline=True,
)
