"""A benchmark's figure: the time of each round, and the candidates under the card's roofs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from microbench.catalog.roofline import Roof
from microbench.core.units import format_number
from microbench.plots.frame import Plot, log_scale, panels
from microbench.plots.theme import INK, PALETTE, Chart

if TYPE_CHECKING:
    from microbench.explore.bench_result import Bench

_COLOURS = PALETTE[:-1]  # black is for the roofs
_MARKERS = "osD^vX<>"


def bench_chart(bench: "Bench") -> Chart:
    looks: dict[str, dict[str, Any]] = {
        name: {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)], "linestyle": ""}
        for index, name in enumerate(bench.timings)
    }
    placed = {own.name: own for own in bench.timings.values() if own.gbps and own.tflops and own.share_of_light}
    with Chart.drawing("The time of each round") as (drawn, ax), panels(ax, 1 + bool(placed)) as (rounds, *roofs):
        for name, rows in bench.samples.groupby("candidate", sort=False):
            rounds.plot(rows["round"], rows["time_us"], markersize=2.5, alpha=0.6, markeredgewidth=0, **looks[name])
            rounds.plot([], [], label=f" {name}", **looks[name])  # a leading underscore would hide it
        rounds.set(xlabel="Round", ylabel="Time (µs)")
        rounds.set_ylim(min(0, rounds.get_ylim()[0]), 1.1 * rounds.get_ylim()[1])
        rounds.legend()
        if placed and bench.roofline and bench.roofline.memory and bench.roofline.compute:
            points = {name: (own.gbps or 0, own.tflops or 0) for name, own in placed.items()}
            _roofline(roofs[0], bench.roofline.memory, bench.roofline.compute, points, looks)
    return drawn


def _roofline(
    ax: Plot, memory: Roof, compute: Roof, rates: Mapping[str, tuple[float, float]], looks: Mapping[str, Any]
) -> None:
    intensities = [compute.per_second / memory.per_second]
    for name, (gbps, tflops) in rates.items():
        intensities.append(1e3 * tflops / gbps)
        ax.plot(intensities[-1], tflops, markersize=7, zorder=3, **looks[name])
    x = np.array([min(intensities) / 8, intensities[0], 8 * max(intensities)])
    label = (
        f"{memory.name} {format_number(memory.per_second / 1e9)} GB/s, "
        f"{compute.name.upper()} {format_number(compute.per_second / 1e12)} TFLOP/s"
    )
    ax.plot(x, np.minimum(x * memory.per_second, compute.per_second) / 1e12, color=INK, linewidth=1.2, label=label)
    for which in "xy":
        log_scale(ax, which, (1,))
    ax.set(xlabel="Operations a byte", ylabel="TFLOP/s")
    ax.legend()
