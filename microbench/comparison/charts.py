"""The figures of a comparison. A measured value is solid. A published one is hollow or dashed, and has no interval."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.published import Published
from microbench.comparison.views import Group, Mark, Rule
from microbench.core.finding import Finding
from microbench.core.units import format_number
from microbench.plots.frame import Plot, axis_label, log_scale, panels, size_axis
from microbench.plots.theme import INK, MUTED, Chart, colours
from microbench.report.results import probe_chart
from microbench.stats.intervals import Interval

KIND_WORDS = {"like": "published", "unlike": "published, other method", "rating": "rating"}
_SHAPES = "DsvP^X<>ph*"
_DASHES = {"like": (0, (5, 2)), "unlike": (0, (4, 1.5, 1, 1.5)), "rating": (0, (1, 1.5))}
_LEGEND: dict[str, Any] = {"loc": "outside upper center", "columnspacing": 1.2}


class Ratio(NamedTuple):
    about: Finding
    series: str
    value: float
    bounds: Interval | None  # None for a published figure


class Palette:
    """A series keeps its look throughout a comparison."""

    def __init__(self, measured: Sequence[str], cards: Sequence[str]) -> None:
        self.measured, self._cards = colours(measured), list(cards)
        # Published cards take the colours that no measured one has. Where those repeat, the shapes do not.
        every = colours([*measured, *(f"{index} spare" for index in range(7))]).values()
        self._spare = [colour for colour in dict.fromkeys(every) if colour not in self.measured.values()] or [MUTED]

    def colour(self, series: str) -> str:
        return self.measured.get(series) or self._spare[self._cards.index(series) % len(self._spare)]

    def hollow(self, card: str) -> dict[str, Any]:
        shape = _SHAPES[self._cards.index(card) % len(_SHAPES)]
        return {"marker": shape, "color": self.colour(card), "markerfacecolor": "none", "markersize": 5.5}


def ratio_chart(ratios: Sequence[Ratio], base: str, palette: Palette) -> Chart:
    titles: dict[str, str] = {}  # of each row: a family, or a finding
    for about in (ratio.about for ratio in ratios):
        family, title = about.name.partition(".")[0], textwrap.shorten(about.title or about.name, 48, placeholder="…")
        titles[family] = family.capitalize()
        titles[about.name] = title if about.unit in ("count", "bits", "bytes", "ratio") else f"{title} ({about.unit})"
    rows = list(titles)
    series = list(dict.fromkeys(ratio.series for ratio in ratios))
    measured = [name for name in palette.measured if name in series]
    with Chart.drawing(f"Each figure as a ratio to {base.upper()}") as (drawn, ax):
        ax.axvline(1, color=INK, linewidth=0.8)
        for ratio in ratios:
            y: float = rows.index(ratio.about.name)
            if ratio.bounds:
                y += 0.6 * ((measured.index(ratio.series) + 0.5) / len(measured) - 0.5)
                ax.plot(ratio.bounds[1:], [y, y], color=palette.colour(ratio.series), linewidth=1.3)
                ax.plot(ratio.value, y, "o", color=palette.colour(ratio.series), markersize=5, zorder=3)
            else:
                ax.plot(ratio.value, y, zorder=4, **palette.hollow(ratio.series))
        for name in measured:
            ax.plot([], [], "o-", color=palette.colour(name), markersize=5, label=f"{name.upper()}, measured")
        for name in (name for name in series if name not in measured):
            ax.plot([], [], linestyle="", label=f"{name}, published", **palette.hollow(name))
        _ratio_axis(ax)
        ax.set_yticks(range(len(rows)), list(titles.values()), fontsize=8.5)
        for row, label in zip(rows, ax.get_yticklabels(), strict=True):
            label.set_fontweight("normal" if "." in row else "bold")
        ax.set(ylim=(len(titles) - 0.4, -0.6), xlabel=f"Ratio to {base.upper()}")
        ax.tick_params(axis="y", length=0)
        ax.tick_params(axis="x", labeltop=len(titles) > 20)
        drawn.figure.set_figheight(1.1 + 0.2 * len(titles) + 0.2 * math.ceil(len(series) / 3))
        drawn.figure.legend(ncols=min(3, len(series)), **_LEGEND)
    return drawn


def _ratio_axis(ax: Plot) -> None:
    ax.set_xscale("log")
    low, high = min(ax.dataLim.x0, 0.95), max(ax.dataLim.x1, 1.05)
    margin = (high / low) ** 0.04
    step = next((step for step in (0.05, 0.1, 0.2) if high / low < 1 + 9 * step), None)
    powers = 2.0 ** (np.arange(-20, 21) * math.ceil(math.log2(high / low) / 7))
    ticks = (
        1 + step * np.arange(-12, 13)
        if step
        else powers
        if high / low > 6
        else np.array([0.25, 0.5, 0.7, 1, 1.5, 2, 3, 4])
    )
    ticks = ticks[(ticks >= low / margin) & (ticks <= high * margin)]
    ax.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
    ax.set_xticks([], minor=True)
    ax.set_xlim(low / margin, high * margin)


def rooflines(roofs: Sequence[tuple[Rule, Group]], palette: Palette) -> Chart | None:
    """A panel for each compute roof. Two published roofs are joined only if they are of one card and one kind."""
    memory, cache = (
        [(rule, mark) for rule, own in roofs if rule.roof == kind for mark in own.marks] for kind in ("memory", "cache")
    )
    computes = [(rule, own.marks) for rule, own in roofs if rule.roof == "compute" and own.marks]
    if not computes or not any(mark.kind == "measured" for _, mark in memory):
        return None
    slopes = [mark for _, mark in memory]
    peaks = [mark.value for _, marks in computes for mark in marks]
    rates = [mark.value / 1e3 for mark in slopes]
    x = np.array([min(peaks) / max(rates) / 12, 4 * max(peaks) / min(rates)])
    across = min(2, len(computes))
    with Chart.drawing("Rooflines") as (drawn, ax):
        with panels(ax, across, math.ceil(len(computes) / across), share_y=True) as made:
            for panel, (rule, marks) in zip(made, computes, strict=False):
                _roof_panel(panel, x, slopes, marks, palette)
                for own, mark in ((own, mark) for own, mark in cache if mark.kind == "measured"):
                    for top in (top for top in marks if (top.series, top.kind) == (mark.series, mark.kind)):
                        line = _roof(x, mark.value, top.value)
                        panel.plot(
                            line[0][:2], line[1][:2], color=palette.colour(mark.series), linewidth=0.7, alpha=0.6
                        )
                        panel.plot([], [], color=MUTED, linewidth=0.7, label=f"{own.roof_name}, measured")
                panel.set(xlim=x, ylim=(x[0] * min(rates), 2.5 * max(peaks)))
                for which in "xy":
                    log_scale(panel, which, (1,))
                panel.set(xlabel="Operations a byte", ylabel="TFLOP/s")
                panel.set_title(f"{rule.roof_name} and {memory[0][0].roof_name}", fontsize=9.5, loc="left")
            lines = {str(line.get_label()): line for panel in made for line in panel.lines}
            entries = {label: line for label, line in lines.items() if not label.startswith("_")}
            for panel in made[len(computes) :]:
                panel.set_visible(False)
        drawn.figure.set_figheight(drawn.figure.get_figheight() + 0.1 * len(entries))
        drawn.figure.legend(entries.values(), entries, ncols=2, handlelength=3.5, **_LEGEND)
    return drawn


def _roof(x: Any, gbps: float, tflops: float) -> tuple[list[float], list[float]]:
    return [x[0], 1e3 * tflops / gbps, x[1]], [x[0] * gbps / 1e3, tflops, tflops]


def _roof_panel(ax: Plot, x: Any, slopes: Sequence[Mark], tops: Sequence[Mark], palette: Palette) -> None:
    row = 0
    for series, kind in dict.fromkeys((mark.series, mark.kind) for mark in (*tops, *slopes)):
        slope, top = (
            max((mark.value for mark in marks if (mark.series, mark.kind) == (series, kind)), default=None)
            for marks in (slopes, tops)
        )
        if kind == "measured":
            if slope and top:
                colour = palette.colour(series)
                ax.plot(
                    *_roof(x, slope, top), color=colour, linewidth=1.8, label=f"{series.upper()}, measured", zorder=3
                )
                text = f"{series.upper()}: {format_number(top)} from {1e3 * top / slope:.0f} a byte"
                style: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "right"}
                lines = sum(mark.kind == "measured" for mark in tops)
                ax.annotate(text, (1, 0), (-2, 11 * (lines - row) - 6), color=colour, fontsize=8, **style)
                row += 1
            continue
        pen = {**palette.hollow(series), "linestyle": _DASHES[kind], "linewidth": 1, "markersize": 4.5}
        label = f"{series}, {KIND_WORDS[kind]}"
        if slope and top:
            ax.plot(*_roof(x, slope, top), markevery=[1], label=label, **pen)
        elif top:  # half a roof: a short piece at the plot's edge, since its ridge is not known
            ax.plot([x[1] / 8, x[1] / 1.3], [top, top], markevery=[0], label=label, **pen)
        elif slope:
            piece = x[0] * np.array([1.1, 6])
            ax.plot(piece, piece * slope / 1e3, markevery=[1], label=label, **pen)


def overlaid(readings: Mapping[str, AnalyzedResult], published: Iterable[Published], palette: Palette) -> Chart | None:
    """One probe's own figure over all recordings, with the published figures that have a place on it."""
    if not readings:
        return None
    samples = [reading.samples.assign(gpu=label) for label, reading in readings.items()]
    return probe_chart(
        next(iter(readings.values())).probe_file, samples, lambda ax: _add_published(ax, published, palette)
    )


def _add_published(ax: Plot, published: Iterable[Published], palette: Palette) -> None:
    """Only those of our own method, and only on the axes that they are in."""
    named, places = {}, list(ax.dataLim.intervalx)
    for figure in published:
        fits = figure.at and axis_label(figure.at[0]) == ax.get_xlabel() and f"({figure.unit})" in ax.get_ylabel()
        if figure.at and fits and figure.match == "like":
            pen, column = palette.hollow(figure.card), figure.at[0]
            places.append(figure.at[1])
            named[f"{figure.card}, published"] = ax.plot(figure.at[1], figure.value, linestyle="", zorder=4, **pen)[0]
    if named:
        if ax.get_xscale() == "log":
            size_axis(ax, column, list(np.geomspace(min(places), max(places), 64)), linear=False)
        ax.set_ylim(top=max(ax.get_ylim()[1], 1.05 * ax.dataLim.y1))
        figure_: Any = ax.figure
        figure_.set_figheight(figure_.get_figheight() + 0.22 * math.ceil(len(named) / 3))
        figure_.legend(named.values(), named, loc="outside lower center", ncols=min(3, len(named)))
