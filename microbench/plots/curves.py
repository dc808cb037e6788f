"""A metric along an axis."""

from typing import Any

import numpy as np
from pandas import DataFrame, Series

from microbench.core.units import format_bytes, format_number
from microbench.plots.frame import (
    CEILING_LINE,
    Plot,
    add_legend,
    axis_label,
    gpu_colours,
    log_scale,
    looks,
    name_markers,
    size_axis,
)
from microbench.plots.theme import INK, colours
from microbench.stats.intervals import median_interval


def curve(
    ax: Plot,
    samples: DataFrame,
    x: str,
    y: str,
    *,
    style: str | None = None,
    log: bool = False,
    linear_x: bool = False,
    ceiling: bool = True,
    unjoined: str | None = None,
) -> None:
    """Medians with their intervals, by default over a log axis: a colour a GPU, and a marker a value of `style`.

    `unjoined` names a value of `style` whose points get no line.
    """
    if samples.empty:
        return
    if not ceiling:
        samples = samples.drop(columns=f"{y}_ceiling", errors="ignore")
    palette = gpu_colours(samples)
    styles = looks(ax, samples, style)
    if style and unjoined in styles:
        styles[unjoined] = {**styles[unjoined], "linestyle": ""}
    for layer, (gpu, colour) in enumerate(palette.items(), 1):
        own = samples.loc[samples["gpu"] == gpu, samples.columns.intersection([x, y, style, f"{y}_ceiling"])]
        # Cards of one architecture often lie on one curve, so each is drawn thinner than the one under it.
        weight = 1 + 0.9 * (len(palette) - layer) / max(1, len(palette) - 1)
        pen: dict[str, Any] = {"linewidth": 1.4 * weight, "markersize": 4.5 * np.sqrt(weight), "markeredgewidth": 0}
        for value, look in styles.items():
            rows = own[own[style] == value] if style else own
            if places := rows.groupby(x).indices:
                sizes, values = sorted(places), rows[y].to_numpy(float)
                middle, low, high = np.transpose([median_interval(values[places[size]]) for size in sizes])
                ax.plot(sizes, middle, color=colour, **look, **pen)
                ax.fill_between(sizes, low, high, color=colour, alpha=0.2, linewidth=0)
        ax.plot([], [], color=colour, linewidth=pen["linewidth"], label=gpu.upper())
        if f"{y}_ceiling" in own and len(limit := own.groupby(x)[f"{y}_ceiling"].max().dropna()):
            ax.plot(limit.index, limit, color=colour, marker="_" if len(limit) == 1 else "", **CEILING_LINE)
    for value, look in styles.items() if style else ():
        label = format_bytes(value) if str(style).endswith("_bytes") else value
        label = label if isinstance(value, str) else f"{axis_label(str(style)).lower()}: {label}"
        ax.plot([], [], color=INK, markersize=5.5, markeredgewidth=0, linewidth=1.1, label=f"{label}", **look)
    size_axis(ax, x, sorted(samples[x].unique()), linear=linear_x)
    if log:
        log_scale(ax, "y", (1, 2, 5))
    else:
        ax.set_ylim(0, 1.1 * max(shared.dataLim.y1 for shared in ax.get_shared_y_axes().get_siblings(ax)) or 1)
    if y.endswith("_bytes") and not log:
        ax.set_yticks(np.arange(0, ax.get_ylim()[1], 2 ** np.ceil(np.log2(ax.get_ylim()[1] / 9))))
        ax.yaxis.set_major_formatter(lambda value, _: format_bytes(value))
    ax.set(xlabel=axis_label(x), ylabel=axis_label(y))
    add_legend(ax, samples, y)


def errors(
    ax: Plot, cases: DataFrame, measured: str, predicted: str, *, style: str | None = None, linear_x: bool = False
) -> None:
    """A prediction's error in each row, against what was measured."""
    _scatter(ax, cases, cases[measured], 100 * (cases[predicted] / cases[measured] - 1), style)
    ax.axhline(0, color=INK, linewidth=0.8)
    if not linear_x:
        log_scale(ax, "x", (1, 3))
    reach = max(map(abs, ax.get_ylim()))
    ax.set(xlabel=axis_label(measured), ylabel="Error of the prediction (%)", ylim=(-reach, reach))
    add_legend(ax, cases, measured)


def parity(ax: Plot, cases: DataFrame, measured: str, predicted: str, *, style: str | None = None) -> None:
    """Each row's prediction against what was measured. A perfect one lies on the diagonal."""
    _scatter(ax, cases, cases[measured], cases[predicted], style)
    reach = 0.7 * cases[[measured, predicted]].min(axis=None), 1.4 * cases[[measured, predicted]].max(axis=None)
    ax.plot(reach, reach, color=INK, linewidth=0.8)
    for which in "xy":
        log_scale(ax, which, (1, 3))
    ax.set(xlabel=axis_label(measured), ylabel=axis_label(predicted), xlim=reach, ylim=reach)
    add_legend(ax, cases, measured)


def _scatter(ax: Plot, cases: DataFrame, x: Series, y: Series, style: str | None) -> None:
    styles = looks(ax, cases, style)
    for gpu, colour in gpu_colours(cases).items():
        ax.plot([], [], "s", color=colour, label=gpu.upper())
        for value, look in styles.items():
            own = (cases["gpu"] == gpu) & (cases[style] == value if style else True)
            ax.plot(x[own], y[own], look["marker"], color=colour, alpha=0.7, markeredgewidth=0)
    if style:
        name_markers(ax, styles)


def level(ax: Plot, first: float, last: float, value: float, *, gpu: str, row: int = 0) -> None:
    """Marks a plateau on a curve. `row` stacks the labels of several GPUs."""
    from matplotlib.text import Annotation

    colour = next((line.get_color() for line in ax.lines if line.get_label() == gpu.upper()), colours([gpu])[gpu])
    ax.plot([first, last], [value, value], color=colour, alpha=0.18, linewidth=8, solid_capstyle="round", zorder=1)
    # A short plateau's label would run into the rise after it, so it stands before the plateau's start.
    short = last < 2.5 * first
    # The labels of one level stack from the same height, or a lower plateau's would fall onto the one under it.
    earlier = [text.xy for text in ax.texts if isinstance(text, Annotation)] if row else []
    y = max([value, *(own for x, own in earlier if first / 2 <= x <= last and own < 1.2 * value)])
    place, offset = ((first, y), (-7, 2 + 12 * row)) if short else ((np.sqrt(first * last), y), (0, 7 + 12 * row))
    align = "right" if short else "center"
    ax.annotate(format_number(value), place, offset, textcoords="offset points", ha=align, color=colour)
