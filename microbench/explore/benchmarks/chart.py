"""The figure of `bench`: the time of each call, and the candidates on the card's roofline."""

from collections.abc import Mapping
from typing import Any

from pandas import DataFrame

from microbench.catalog.roofline import Roof, Roofline
from microbench.plots.frame import Plot, panels
from microbench.plots.roofs import draw_roofs
from microbench.plots.theme import PALETTE, Chart

_COLOURS = PALETTE[:-1]  # black is for the roofs
_MAX_DOTS = 500
_MARKERS = "osD^vX<>"


def bench_chart(samples: DataFrame, rates: Mapping[str, tuple[float, float]], roofline: Roofline | None) -> Chart:
    """Plot the samples, and place the candidates in `rates` (GB/s, TFLOP/s) on the roofline."""
    styles: dict[str, dict[str, Any]] = {
        name: {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)], "linestyle": ""}
        for index, name in enumerate(samples["candidate"].unique())
    }
    with (
        Chart.drawing("The time of each call") as (chart, ax),
        panels(ax, 2 if rates else 1) as (time_panel, *roofline_panel),
    ):
        for name, rows in samples.groupby("candidate", sort=False):
            shown = rows.sample(min(len(rows), _MAX_DOTS), random_state=0)  # an SVG of thousands is slow to show
            time_panel.plot(
                shown["round"], shown["time_us"], markersize=2.5, alpha=0.6, markeredgewidth=0, **styles[name]
            )
            time_panel.plot([], [], label=f" {name}", **styles[name])  # Matplotlib hides a label that starts with "_"
        time_panel.set(xlabel="Round", ylabel="Time (µs)")
        time_panel.set_ylim(min(0, time_panel.get_ylim()[0]), 1.1 * time_panel.get_ylim()[1])
        time_panel.legend()
        if rates and roofline and roofline.memory and roofline.compute:
            _draw_roofline(roofline_panel[0], roofline.memory, roofline.compute, rates, styles)
    return chart


def _draw_roofline(
    ax: Plot, memory: Roof, compute: Roof, rates: Mapping[str, tuple[float, float]], styles: Mapping[str, Any]
) -> None:
    intensities = {name: 1e3 * tflops / gbps for name, (gbps, tflops) in rates.items()}
    for name, (_, tflops) in rates.items():
        ax.plot(intensities[name], tflops, markersize=7, zorder=3, **styles[name])
    draw_roofs(ax, memory, compute, list(intensities.values()))
