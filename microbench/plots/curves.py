"""Plots of one quantity against another: sweeps, and a model's predictions."""

from typing import Any

import numpy as np
from pandas import DataFrame, Series

from microbench.core.units import format_bytes, format_number
from microbench.plots.frame import (
    Plot,
    label_axes,
    legend,
    legend_inches,
    log_scale,
    series_of,
    show_no_values,
    size_axis,
)
from microbench.plots.marks import mark, marked, new_mark, set_mark
from microbench.plots.series import style_series
from microbench.plots.theme import INK, SIZE_INCHES, colours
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
        style: A column whose values each get a line of their own style.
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
    samples = samples[samples.columns.intersection(["gpu", x, y, style, ceiling_column, "clock_mhz"])]
    for gpu in samples["gpu"].unique():
        for value, name, rows in series_of(samples[samples["gpu"] == gpu], style):
            _median_line(ax, rows, x, y, gpu, name, joined=style is None or value != unjoined)
    if ceiling and ceiling_column in samples:
        _ceiling_lines(ax, samples, x, ceiling_column)
    size_axis(ax, x, sorted(samples[x].unique()), linear=linear_x)
    if log:
        log_scale(ax, "y", (1, 2, 5))
    else:
        ax.set_ylim(0, 1.1 * max(shared.dataLim.y1 for shared in ax.get_shared_y_axes().get_siblings(ax)) or 1)
    if y.endswith("_bytes") and not log:
        ax.set_yticks(np.arange(0, ax.get_ylim()[1], 2 ** np.ceil(np.log2(ax.get_ylim()[1] / 9))))
        ax.yaxis.set_major_formatter(lambda value, _: format_bytes(value))
    label_axes(ax, x, y)
    _finish(ax)


def _median_line(ax: Plot, rows: DataFrame, x: str, y: str, gpu: str, series: str, *, joined: bool) -> None:
    indices = rows.groupby(x).indices
    if not indices or rows[y].isna().all():
        return
    sizes = sorted(indices)
    values = rows[y].to_numpy(float)
    median, low, high = np.transpose([median_interval(values[indices[size]]) for size in sizes])
    (line,) = ax.plot(sizes, median, linestyle="-" if joined else "")
    clocks = rows.groupby(x)["clock_mhz"].median() if "clock_mhz" in rows else ()
    points: dict[str, Any] = {"x": sizes, "y": median, "low": low, "high": high}
    set_mark(line, new_mark("data", gpu, series, clock_mhz=clocks, themed=True, **points))
    if joined:
        band = ax.fill_between(sizes, low, high, alpha=0.2, linewidth=0)
        set_mark(band, new_mark("interval", gpu, series, clock_mhz=clocks, themed=True))


def _ceiling_lines(ax: Plot, samples: DataFrame, x: str, column: str) -> None:
    limits = {str(gpu): rows.groupby(x)[column].max().dropna() for gpu, rows in samples.groupby("gpu", sort=False)}
    first, *others = limits.values()
    if others and all(first.equals(other) for other in others):  # one line would hide the others
        limits = {"": first}
    for gpu, limit in limits.items():
        if len(limit):
            (line,) = ax.plot(limit.index, limit, marker="_" if len(limit) == 1 else "")
            set_mark(line, new_mark("ceiling", gpu, themed=True, x=limit.index, y=limit))


def _finish(ax: Plot) -> None:
    legend(ax)
    figure: Any = ax.figure
    if figure.axes == [ax] and figure.get_figheight() == SIZE_INCHES[1]:  # a height that the caller chose stays
        figure.set_figheight(SIZE_INCHES[1] + legend_inches(ax.get_legend()))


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
    if cases[[measured, predicted]].dropna().empty:
        show_no_values(ax)
        return
    _scatter(ax, cases, measured, 100 * (cases[predicted] / cases[measured] - 1), style)
    mark(ax.axhline(0, color=INK, linewidth=0.8), role="guide")
    if not linear_x:
        log_scale(ax, "x", (1, 3))
    largest = max(map(abs, ax.get_ylim()))
    label_axes(ax, measured, "error_percent")
    ax.set(ylabel="Error of the prediction (%)", ylim=(-largest, largest))
    _finish(ax)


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
    if cases[[measured, predicted]].dropna().empty:
        show_no_values(ax)
        return
    _scatter(ax, cases, measured, cases[predicted], style)
    limits = 0.7 * cases[[measured, predicted]].min(axis=None), 1.4 * cases[[measured, predicted]].max(axis=None)
    ends = limits[0] / 100, limits[1] * 100  # so that it still crosses the plot if the caller widens the limits
    (diagonal,) = ax.plot(ends, ends, color=INK, linewidth=0.8)
    mark(diagonal, role="guide", series="exact prediction", x=limits, y=limits)
    for which in "xy":
        log_scale(ax, which, (1, 3))
    label_axes(ax, measured, predicted)
    ax.set(xlim=limits, ylim=limits)
    _finish(ax)


def _scatter(ax: Plot, cases: DataFrame, measured: str, y: Series, style: str | None) -> None:
    cases = cases.assign(plotted_y=y).dropna(subset=[measured, "plotted_y"])
    for gpu in cases["gpu"].unique():
        for _, name, rows in series_of(cases[cases["gpu"] == gpu], style):
            (points,) = ax.plot(rows[measured], rows["plotted_y"], linestyle="", alpha=0.7)
            values: dict[str, Any] = {"x": rows[measured], "y": rows["plotted_y"]}
            set_mark(points, new_mark("data", gpu, name, clock_mhz=rows.get("clock_mhz", ()), themed=True, **values))


def level(
    ax: Plot,
    first: float,
    last: float,
    value: float,
    *,
    gpu: str,
    row: int = 0,
    name: str = "",
    series: str | None = None,
) -> None:
    """Highlight a plateau of a `curve`, and label it with its name and value.

    Args:
        ax: The plot that holds the curve.
        first: The x value at which the plateau starts.
        last: The x value at which it ends.
        value: Its height.
        gpu: The GPU whose curve it is.
        row: The label's position in the stack, when several GPUs have the same plateau.
        name: What the plateau is, such as "L2".
        series: The legend's name for the curve that has the plateau. By default, it is the GPU's first curve.

    Example:
        plots.level(ax, plateau.first, plateau.last, plateau.level.value, gpu="h100")
    """
    from matplotlib.text import Annotation

    style_series(ax.figure)  # in `panels`, the curves have no colours yet
    curves = (
        line for line, drawn in marked(ax) if drawn.gpu == gpu and series in (None, drawn.series) and drawn.points
    )
    colour = next((line.get_color() for line in curves), colours([gpu])[gpu])
    (band,) = ax.plot(
        [first, last], [value] * 2, color=colour, alpha=0.18, linewidth=8, solid_capstyle="round", zorder=1
    )
    mark(band, role="annotation", gpu=gpu)
    # The labels of one level stack from the same height. Otherwise a lower plateau's would cover the one before it.
    earlier = [text.xy for text in ax.texts if isinstance(text, Annotation)] if row else []
    y = max([value, *(height for x, height in earlier if first / 2 <= x <= last and height < 1.2 * value)])
    if last < (4 if name else 2.5) * first:
        # A short plateau's label would run into the rise after it, so it goes before the start.
        x, offset, align = first, (-9, 2 + 12 * row), "right"
    else:
        x, offset, align = np.sqrt(first * last), (0, 7 + 12 * row), "center"
    if ax.get_yscale() == "linear":  # the stack must not reach the legend
        ax.set_ylim(top=max(ax.get_ylim()[1], y * (1.1 + 0.06 * row)))
    words = ": ".join(filter(None, (name, format_number(value))))
    label = ax.annotate(words, (x, y), offset, textcoords="offset points", ha=align, color=colour)
    mark(label, role="annotation", gpu=gpu, series=name, y=value)
