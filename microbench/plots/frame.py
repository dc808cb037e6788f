"""What all plots share: labels, colours, axes, legends and panels."""

import contextlib
import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from pandas import DataFrame

from microbench.core.errors import MicrobenchError
from microbench.core.units import format_bytes, split_name
from microbench.plots.theme import INK, MUTED, colours

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    Plot: TypeAlias = Axes
else:
    Plot = Any


CEILING_LINE: dict[str, Any] = {"linestyle": (0, (1, 1.5)), "linewidth": 1.3}
_DASHES = ((), (5, 1.5), (6, 1.5, 1.5, 1.5), (2.5, 2.5), (9, 2), (4, 4))  # none is dotted, as a ceiling is
_LINE_STYLES: list[dict[str, Any]] = [
    {"marker": marker, "linestyle": (0, dashes)} for marker, dashes in zip("oX^sDv", _DASHES, strict=True)
]
# For each figure and each style column, the values that have a line style so far.
_styled_values: WeakKeyDictionary[Any, dict[str | None, list[Any]]] = WeakKeyDictionary()
_ACRONYMS = re.compile(r"\b(sm|gpu|cpu|dram|tlb|tklqt|flop|l[12])(s?)\b")
# Stored column names cannot change, so these words are replaced when a label is made from one.
_LABEL_WORDS = {" an sm ": " per sm ", " lap ": " iteration ", " trip ": " round trip ", " doubt ": " uncertainty "}


def axis_label(column: str) -> str:
    """Return the axis label for a column: its name in words, followed by its unit.

    Args:
        column: A column name. A unit suffix, such as `_us`, is optional.

    Example:
        >>> plots.axis_label("dram_latency_cycles")
        'DRAM latency (cycles)'
    """
    label = column_words(column)
    return label[:1].upper() + label[1:]


def column_words(column: str) -> str:
    """Return a column's label as it is written inside a sentence or a legend."""
    try:
        name, unit = split_name(column)
        suffix = "" if unit.symbol in ("bytes", "count") else f" ({unit.symbol})"
    except MicrobenchError:
        name, suffix = column, ""
    words = f" {name.replace('_', ' ').lower()} "
    for stored, shown in _LABEL_WORDS.items():
        words = words.replace(stored, shown)
    return _ACRONYMS.sub(lambda match: match[1].upper() + match[2], words.strip()) + suffix


def gpu_colours(samples: DataFrame) -> dict[str, str]:
    """Return each GPU's colour, by its label. A GPU has the same colour in every figure.

    Args:
        samples: A table with a `gpu` column.

    Example:
        >>> plots.gpu_colours(pd.DataFrame({"gpu": ["h100"]}))
        {'h100': '#0072b2'}
    """
    return colours(list(samples["gpu"].unique()))


def line_styles(ax: Plot, samples: DataFrame, style: str | None) -> dict[Any, dict[str, Any]]:
    """Return a marker and a dash pattern for each value of the column `style`.

    A value keeps its style in all of a figure's panels, since they share one legend.
    """
    values = samples[style].unique() if style else [None]
    assigned = _styled_values.setdefault(ax.figure, {}).setdefault(style, [])
    assigned += [value for value in values if value not in assigned]
    return {value: _LINE_STYLES[assigned.index(value) % len(_LINE_STYLES)] for value in values}


def count_text(value: float) -> str:
    """Format a count for a tick label, with "k" or "M" from 100,000 up.

    Args:
        value: The count.

    Example:
        >>> plots.count_text(2_500_000)
        '2.5M'
    """
    if value < 100_000:
        return f"{value:g}"
    return f"{value / 1e3:.0f}k" if value < 999_500 else f"{value / 1e6:.3g}M"


def size_axis(ax: Plot, column: str, values: list[float], *, linear: bool) -> None:
    """Set up the x axis for the sorted sizes or counts of a sweep, on a linear or a base-2 log scale."""
    from matplotlib import ticker

    in_bytes = column.endswith("_bytes")
    max_ticks = 1 + 9 // ax.get_gridspec().ncols  # type: ignore[union-attr]
    if not linear:
        ax.set_xscale("log", base=2)
        powers = 2.0 ** np.arange(np.ceil(np.log2(values[0])), np.log2(values[-1]) + 1e-9)
        gaps = np.diff(np.log2(values))
        labels_fit = len(values) <= max_ticks and gaps.min(initial=np.inf) > max(0.9, 0.8 * gaps.sum() / max_ticks)
        ax.set_xticks(values if labels_fit or len(powers) < 2 else powers[:: math.ceil(len(powers) / max_ticks)])
    elif in_bytes and values[-1]:
        ax.xaxis.set_major_locator(ticker.MultipleLocator(2 ** np.ceil(np.log2(values[-1] / max_ticks))))
    ax.xaxis.set_major_formatter(lambda value, _: format_bytes(value) if in_bytes else count_text(value))
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def log_scale(ax: Plot, which: str, ticks_per_decade: tuple[int, ...]) -> None:
    """Put the "x" or "y" axis on a log scale, with ticks at the given multiples of each power of ten if they fit."""
    from matplotlib import ticker

    ax.set(**{f"{which}scale": "log"})
    axis = getattr(ax, f"{which}axis")
    low, high = getattr(ax.dataLim, f"interval{which}")
    narrow = which == "x" and ax.get_gridspec().ncols > 1  # type: ignore[union-attr]
    if high > (30 if narrow else 10_000) * low:
        ticks_per_decade = (1,)
    axis.set_major_locator(ticker.LogLocator(subs=ticks_per_decade))
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_locator(ticker.NullLocator())


def add_legend(ax: Plot, samples: DataFrame, metric: str, markers: Mapping[Any, Any] | None = None) -> None:
    """Add a legend above the plot, with entries for the `markers` from `line_styles` and for the metric's ceiling."""
    for value, line_style in (markers or {}).items():
        ax.plot([], [], line_style["marker"], color=INK, markeredgewidth=0, label=value)
    if f"{metric}_ceiling" in samples and samples[f"{metric}_ceiling"].notna().any():
        ax.plot([], [], color=MUTED, label="ceiling", **CEILING_LINE)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), **_legend_layout(ax.get_legend_handles_labels()[1]))


def legend_entries(ax: Plot) -> dict[str, Any]:
    """Return a plot's legend handles by label, so that a repeated label appears once."""
    handles, labels = ax.get_legend_handles_labels()
    return dict(zip(labels, handles, strict=True))


def _legend_layout(labels: Collection[str]) -> dict[str, Any]:
    """Return the legend options that use the fewest rows that fit the figure's width."""
    rows = math.ceil(sum(len(label) + 8 for label in labels) / 88)
    return {"ncols": math.ceil(len(labels) / rows), "handlelength": 3, "columnspacing": 1.2}


@contextlib.contextmanager
def panels(
    ax: Plot, columns: int, rows: int = 1, *, share_y: bool = False, row_inches: float = 2.6
) -> Iterator[list[Plot]]:
    """Replace one plot by a grid of panels. When the `with` block ends, their legends merge into one above them.

    Args:
        ax: The plot to replace.
        columns: The number of panels across.
        rows: The number of panels down.
        share_y: Whether the panels of a row share their y axis.
        row_inches: The height of one row.

    Yields:
        The panels, row by row.

    Example:
        with plots.panels(ax, 2) as (left, right):
            plots.curve(left, samples, "size_bytes", "time_us")
            plots.curve(right, samples, "size_bytes", "bandwidth_gbps")
    """
    figure: Any = ax.figure
    ax.remove()
    subplots = list(figure.subplots(rows, columns, sharey="row" if share_y else False, squeeze=False).flat)
    figure.set_figheight(0.7 + row_inches * rows)
    yield subplots
    entries: dict[str, Any] = {}
    for panel in subplots:
        if legend := panel.get_legend():
            entries |= legend_entries(panel)
            legend.remove()
        if share_y and not panel.get_subplotspec().is_first_col():
            panel.set_ylabel("")
    if entries:
        figure.legend(entries.values(), entries, loc="outside upper center", **_legend_layout(entries))
