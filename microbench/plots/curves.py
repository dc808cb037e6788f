"""Plots of one quantity against another: sweeps, and a model's predictions."""

from typing import Any

import numpy as np
from pandas import DataFrame, Series

from microbench.core.units import format_bytes, format_number
from microbench.plots.frame import (
    CEILING_LINE,
    Plot,
    add_legend,
    axis_label,
    column_words,
    gpu_colours,
    line_styles,
    log_scale,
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
    """Plot a metric's median and 95 % interval against a swept axis.

    Args:
        ax: The plot to draw on.
        samples: The samples.
        x: The column of the swept axis.
        y: The column of the metric.
        style: A column whose values each get a line with its own marker and dashes.
        log: Whether the y axis is logarithmic.
        linear_x: Whether the x axis is linear. By default it is logarithmic.
        ceiling: Whether to draw the metric's ceiling.
        unjoined: A value of `style` whose points are not joined by a line.

    Example:
        plots.curve(ax, samples, "footprint_bytes", "latency_cycles", style="order")
    """
    if samples.empty:
        return
    ceiling_column = f"{y}_ceiling"
    if not ceiling:
        samples = samples.drop(columns=ceiling_column, errors="ignore")
    palette = gpu_colours(samples)
    styles = line_styles(ax, samples, style)
    if style and unjoined in styles:
        styles[unjoined] = {**styles[unjoined], "linestyle": ""}
    for layer, (gpu, colour) in enumerate(palette.items(), 1):
        gpu_rows = samples.loc[samples["gpu"] == gpu, samples.columns.intersection([x, y, style, ceiling_column])]
        # Cards of one architecture often have the same curve, so each is drawn thinner than the one under it.
        weight = 1 + 0.9 * (len(palette) - layer) / max(1, len(palette) - 1)
        widths: dict[str, Any] = {"linewidth": 1.4 * weight, "markersize": 4.5 * np.sqrt(weight), "markeredgewidth": 0}
        for value, line_style in styles.items():
            rows = gpu_rows[gpu_rows[style] == value] if style else gpu_rows
            if indices := rows.groupby(x).indices:
                sizes = sorted(indices)
                values = rows[y].to_numpy(float)
                median, low, high = np.transpose([median_interval(values[indices[size]]) for size in sizes])
                ax.plot(sizes, median, color=colour, **line_style, **widths)
                ax.fill_between(sizes, low, high, color=colour, alpha=0.2, linewidth=0)
        ax.plot([], [], color=colour, linewidth=widths["linewidth"], label=gpu.upper())
        if ceiling_column in gpu_rows and len(limit := gpu_rows.groupby(x)[ceiling_column].max().dropna()):
            ax.plot(limit.index, limit, color=colour, marker="_" if len(limit) == 1 else "", **CEILING_LINE)
    if style:
        for value, line_style in styles.items():
            label = _style_label(style, value)
            ax.plot([], [], color=INK, markersize=5.5, markeredgewidth=0, linewidth=1.1, label=label, **line_style)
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


def _style_label(column: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    return f"{column_words(column)}: {format_bytes(value) if column.endswith('_bytes') else value}"


def errors(
    ax: Plot, cases: DataFrame, measured: str, predicted: str, *, style: str | None = None, linear_x: bool = False
) -> None:
    """Plot each case's prediction error, in percent, against its measured value.

    Args:
        ax: The plot to draw on.
        cases: One row per case.
        measured: The column of measured values.
        predicted: The column of the model's predictions.
        style: A column whose values each get their own marker.
        linear_x: Whether the x axis is linear. By default it is logarithmic.

    Example:
        plots.errors(ax, cases, "measured_us", "predicted_us")
    """
    _scatter(ax, cases, measured, 100 * (cases[predicted] / cases[measured] - 1), style)
    ax.axhline(0, color=INK, linewidth=0.8)
    if not linear_x:
        log_scale(ax, "x", (1, 3))
    largest = max(map(abs, ax.get_ylim()))
    ax.set(xlabel=axis_label(measured), ylabel="Error of the prediction (%)", ylim=(-largest, largest))


def parity(ax: Plot, cases: DataFrame, measured: str, predicted: str, *, style: str | None = None) -> None:
    """Plot each case's prediction against its measured value, on log axes. A perfect prediction is on the diagonal.

    Args:
        ax: The plot to draw on.
        cases: One row per case.
        measured: The column of measured values.
        predicted: The column of the model's predictions.
        style: A column whose values each get their own marker.

    Example:
        plots.parity(ax, cases, "measured_us", "predicted_us")
    """
    _scatter(ax, cases, measured, cases[predicted], style)
    limits = 0.7 * cases[[measured, predicted]].min(axis=None), 1.4 * cases[[measured, predicted]].max(axis=None)
    ax.plot(limits, limits, color=INK, linewidth=0.8)
    for which in "xy":
        log_scale(ax, which, (1, 3))
    ax.set(xlabel=axis_label(measured), ylabel=axis_label(predicted), xlim=limits, ylim=limits)


def _scatter(ax: Plot, cases: DataFrame, measured: str, y: Series, style: str | None) -> None:
    x = cases[measured]
    styles = line_styles(ax, cases, style)
    for gpu, colour in gpu_colours(cases).items():
        ax.plot([], [], "s", color=colour, label=gpu.upper())
        for value, line_style in styles.items():
            selected = (cases["gpu"] == gpu) & (cases[style] == value if style else True)
            ax.plot(x[selected], y[selected], line_style["marker"], color=colour, alpha=0.7, markeredgewidth=0)
    add_legend(ax, cases, measured, styles if style else None)


def level(ax: Plot, first: float, last: float, value: float, *, gpu: str, row: int = 0) -> None:
    """Highlight a plateau of a `curve`, and label it with its value.

    Args:
        ax: The plot that holds the curve.
        first: The x value at which the plateau starts.
        last: The x value at which it ends.
        value: Its height.
        gpu: The GPU whose colour to use.
        row: The label's position in the stack, when several GPUs have the same plateau.

    Example:
        plots.level(ax, plateau.first, plateau.last, plateau.level.value, gpu="h100")
    """
    from matplotlib.text import Annotation

    colour = next((line.get_color() for line in ax.lines if line.get_label() == gpu.upper()), colours([gpu])[gpu])
    ax.plot([first, last], [value, value], color=colour, alpha=0.18, linewidth=8, solid_capstyle="round", zorder=1)
    # The labels of one level stack from the same height. Otherwise a lower plateau's would cover the one before it.
    earlier = [text.xy for text in ax.texts if isinstance(text, Annotation)] if row else []
    y = max([value, *(height for x, height in earlier if first / 2 <= x <= last and height < 1.2 * value)])
    if last < 2.5 * first:  # a short plateau's label would run into the rise after it, so it goes before the start
        x, offset, align = first, (-7, 2 + 12 * row), "right"
    else:
        x, offset, align = np.sqrt(first * last), (0, 7 + 12 * row), "center"
    ax.annotate(format_number(value), (x, y), offset, textcoords="offset points", ha=align, color=colour)
