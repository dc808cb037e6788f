"""Draws a comparison's ratios and overlaid curves. A measured value is solid, and a published one is hollow."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from microbench.catalog.published import Published
from microbench.core.finding import Finding
from microbench.plots.frame import Plot, axis_label, size_axis
from microbench.plots.theme import INK, MUTED, Chart, colours
from microbench.stats.intervals import Interval

LEGEND_STYLE: dict[str, Any] = {"loc": "outside upper center", "columnspacing": 1.2}
_MARKERS = "DsvP^X<>ph*"


class Ratio(NamedTuple):
    finding: Finding
    series: str
    value: float
    interval: Interval | None = None  # a published value has none


class Palette:
    """Gives each series the same colour and marker throughout a comparison."""

    def __init__(self, measured: Sequence[str], published_cards: Sequence[str]) -> None:
        self.measured, self._cards = colours(measured), list(published_cards)
        # Published cards get the colours that no measured GPU has. When the colours repeat, the markers still differ.
        all_colours = dict.fromkeys(colours([*measured, *(f"{index} spare" for index in range(7))]).values())
        self._unused = [colour for colour in all_colours if colour not in self.measured.values()] or [MUTED]

    def colour(self, series: str) -> str:
        return self.measured.get(series) or self._unused[self._cards.index(series) % len(self._unused)]

    def published_style(self, card: str) -> dict[str, Any]:
        marker = _MARKERS[self._cards.index(card) % len(_MARKERS)]
        return {"marker": marker, "color": self.colour(card), "markerfacecolor": "none", "markersize": 5.5}


def ratio_chart(ratios: Sequence[Ratio], baseline: str, palette: Palette) -> Chart:
    """Draw a row of ratios for each finding, under a heading for each family."""
    titles: dict[str, str] = {}  # by the name of the family or finding
    families = set()
    for finding in (ratio.finding for ratio in ratios):
        families.add(family := finding.name.partition(".")[0])
        titles[family] = family.capitalize()
        titles[finding.name] = textwrap.shorten(finding.title or finding.name, 48, placeholder="…")
        if finding.unit not in ("count", "bits", "bytes", "ratio"):
            titles[finding.name] += f" ({finding.unit})"
    rows = list(titles)
    series = list(dict.fromkeys(ratio.series for ratio in ratios))
    measured = [name for name in palette.measured if name in series]
    with Chart.drawing(f"Each finding as a ratio to {baseline.upper()}") as (chart, ax):
        ax.axvline(1, color=INK, linewidth=0.8)
        for ratio in ratios:
            y: float = rows.index(ratio.finding.name)
            if ratio.interval:
                y += 0.6 * ((measured.index(ratio.series) + 0.5) / len(measured) - 0.5)  # keeps the GPUs apart
                colour = palette.colour(ratio.series)
                ax.plot([ratio.interval.low, ratio.interval.high], [y, y], color=colour, linewidth=1.3)
                ax.plot(ratio.value, y, "o", color=colour, markersize=5, zorder=3)
            else:
                ax.plot(ratio.value, y, zorder=4, **palette.published_style(ratio.series))
        for name in measured:
            ax.plot([], [], "o-", color=palette.colour(name), markersize=5, label=f"{name.upper()}, measured")
        for name in (name for name in series if name not in measured):
            ax.plot([], [], linestyle="", label=f"{name}, published", **palette.published_style(name))
        _format_ratio_axis(ax)
        ax.set_yticks(range(len(rows)), list(titles.values()), fontsize=8.5)
        for row, label in zip(rows, ax.get_yticklabels(), strict=True):
            label.set_fontweight("bold" if row in families else "normal")
        ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel=f"Ratio to {baseline.upper()}")
        ax.tick_params(axis="y", length=0)
        ax.tick_params(axis="x", labeltop=len(rows) > 20)
        chart.figure.set_figheight(1.1 + 0.2 * len(rows) + 0.2 * math.ceil(len(series) / 3))
        chart.figure.legend(ncols=min(3, len(series)), **LEGEND_STYLE)
    return chart


def _format_ratio_axis(ax: Plot) -> None:
    ax.set_xscale("log")
    low, high = min(ax.dataLim.x0, 0.95), max(ax.dataLim.x1, 1.05)
    span = high / low
    if step := next((step for step in (0.05, 0.1, 0.2) if span < 1 + 9 * step), None):
        ticks = 1 + step * np.arange(-12, 13)
    elif span > 6:
        ticks = 2.0 ** (np.arange(-20, 21) * math.ceil(math.log2(span) / 7))
    else:
        ticks = np.array([0.25, 0.5, 0.7, 1, 1.5, 2, 3, 4])
    left, right = low / span**0.04, high * span**0.04
    ticks = ticks[(ticks >= left) & (ticks <= right)]
    ax.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
    ax.set_xticks([], minor=True)
    ax.set_xlim(left, right)


def add_published(ax: Plot, values: Iterable[Published], palette: Palette) -> None:
    """Add the published values that were measured by our method and that match the plot's two axes."""
    markers = {}
    x_values = list(ax.dataLim.intervalx)
    for published in values:
        if published.at is None or published.match != "like":
            continue
        axis, x = published.at
        if axis_label(axis) == ax.get_xlabel() and f"({published.unit})" in ax.get_ylabel():
            x_axis = axis
            x_values.append(x)
            style = palette.published_style(published.card)
            (markers[f"{published.card}, published"],) = ax.plot(x, published.value, linestyle="", zorder=4, **style)
    if markers:
        if ax.get_xscale() == "log":
            size_axis(ax, x_axis, list(np.geomspace(min(x_values), max(x_values), 64)), linear=False)
        ax.set_ylim(top=max(ax.get_ylim()[1], 1.05 * ax.dataLim.y1))
        figure: Any = ax.figure
        figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(markers) / 3))
        figure.legend(markers.values(), markers, loc="outside lower center", ncols=min(3, len(markers)))
