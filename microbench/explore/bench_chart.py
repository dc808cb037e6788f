"""A benchmark's figure: the time of each round, and the candidates under the card's roofs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pandas import DataFrame

from microbench.catalog.roofline import Roof, Roofline
from microbench.core.units import format_number
from microbench.plots.frame import Plot, log_scale, panels
from microbench.plots.theme import INK, PALETTE, Chart

_COLOURS = PALETTE[:-1]  # black is for the roofs
_MARKERS = "osD^vX<>"


def bench_chart(samples: DataFrame, rates: Mapping[str, tuple[float, float]], roofline: Roofline | None) -> Chart:
    """Plot every sample, and place the candidates in `rates` (GB/s, TFLOP/s) on the roofline."""
    looks: dict[str, dict[str, Any]] = {
        name: {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)], "linestyle": ""}
        for index, name in enumerate(samples["candidate"].unique())
    }
    with Chart.drawing("The time of each round") as (drawn, ax), panels(ax, 1 + bool(rates)) as (rounds, *roofs):
        for name, rows in samples.groupby("candidate", sort=False):
            rounds.plot(rows["round"], rows["time_us"], markersize=2.5, alpha=0.6, markeredgewidth=0, **looks[name])
            rounds.plot([], [], label=f" {name}", **looks[name])  # a leading underscore would hide it
        rounds.set(xlabel="Round", ylabel="Time (µs)")
        rounds.set_ylim(min(0, rounds.get_ylim()[0]), 1.1 * rounds.get_ylim()[1])
        rounds.legend()
        if rates and roofline and roofline.memory and roofline.compute:
            _roofline(roofs[0], roofline.memory, roofline.compute, rates, looks)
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
