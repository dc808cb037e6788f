"""What all plots share: labels, colours, axes, legends and panels."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from pandas import DataFrame

from microbench.core.errors import MicrobenchError
from microbench.core.units import format_bytes, split_name
from microbench.plots.marks import Mark, gpus_of, mark_of, marked, set_axis_columns
from microbench.plots.series import CEILING_LINE as CEILING_LINE
from microbench.plots.series import style_series
from microbench.plots.theme import MUTED, colours

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    Plot: TypeAlias = Axes
else:
    Plot = Any


_LEGEND_CHARACTERS = 94  # that fit in one row across a figure
_KEY_CHARACTERS = 8  # the room that a key and its gaps take
_LEGEND_ROW_INCHES = 0.19
_IN_PANELS = "microbench_in_panels"  # set on a figure whose panels will share one legend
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


def label_axes(ax: Plot, x: str | None = None, y: str | None = None) -> None:
    """Label a plot's axes from their columns, and record the columns, from which a paper's figure takes its units.

    Args:
        ax: The plot. You can reword its labels afterwards.
        x: The column on the x axis, if it shows one.
        y: The column on the y axis, if it shows one.

    Example:
        plots.label_axes(ax, "offset_bytes", "latency_cycles")
    """
    set_axis_columns(ax, x, y)
    for axis, column in ((ax.xaxis, x), (ax.yaxis, y)):
        if column:
            axis.set_label_text(axis_label(column))


def show_no_values(ax: Plot) -> None:
    """Say that a plot is empty, as when a partial sweep or an inconclusive measurement leaves nothing to draw."""
    ax.set(xticks=[], yticks=[])
    ax.text(0.5, 0.5, "No values to show", transform=ax.transAxes, ha="center", va="center", color=MUTED)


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
    """Return each GPU's colour, by its label. It is the same in every figure whose colours stand for GPUs.

    Args:
        samples: A table with a `gpu` column.

    Example:
        >>> plots.gpu_colours(pd.DataFrame({"gpu": ["h100"]}))
        {'h100': '#0072b2'}
    """
    return colours(list(samples["gpu"].unique()))


def series_of(samples: DataFrame, style: str | None) -> Iterator[tuple[Any, str, DataFrame]]:
    """Yield each value of the column `style`, with its name in a legend and its samples."""
    if style is None:
        yield None, "", samples
        return
    for value, rows in samples.groupby(style, sort=False, observed=True):
        if isinstance(value, str):
            yield value, value, rows
        else:
            shown = format_bytes(value) if style.endswith("_bytes") else value
            yield value, f"{column_words(style)}: {shown}", rows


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

    from microbench.plots.ticks import FittedLogLocator

    ax.set(**{f"{which}scale": "log"})
    axis = getattr(ax, f"{which}axis")
    axis.set_major_locator(FittedLogLocator(ticks_per_decade))
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_locator(ticker.NullLocator())


def legend(ax: Plot) -> None:
    """Put a legend above the plot, with a key for each name that `mark` or a Matplotlib label gave to something drawn.

    The other plot helpers call this themselves.

    Args:
        ax: The plot.

    Example:
        ax.axhline(64, color="gray", label="one request per cycle")
        plots.legend(ax)
    """
    if getattr(ax.figure, _IN_PANELS, False) and any(marked(ax)):  # `panels` will find its keys
        return
    style_series(ax.figure)
    if entries := legend_entries(ax):
        # The legend starts above the y axis, so it has less room where rows have long labels.
        row_labels = ax.get_yticklabels() if ax.yaxis_inverted() else []
        indent = max((len(line) for label in row_labels for line in label.get_text().splitlines()), default=6)
        layout = _legend_layout(list(entries), _LEGEND_CHARACTERS - indent, len(gpus_of(ax.figure)))
        ax.legend(entries.values(), entries, loc="lower left", bbox_to_anchor=(0, 1), **layout)


def legend_entries(*axes: Plot) -> dict[str, Any]:
    """Return the first drawn artist of each name, by that name, which also becomes its Matplotlib label.

    A series stands beside the same series of the other GPUs. Guides and ceilings come last.
    """
    several_gpus = len(gpus_of(axes[0].figure)) > 1
    named: dict[str, tuple[Any, Mark]] = {}
    others: dict[str, Any] = {}
    for ax in axes:
        seen = set()
        for artist, mark in marked(ax):
            label = mark.label(several_gpus=several_gpus)
            if _needs_key(artist, mark) and label not in seen:
                seen.add(label)
                artist.set_label(label)
                named.setdefault(label, (artist, mark))
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
            if not mark_of(handle):
                others.setdefault(label, handle)
    groups = list(dict.fromkeys((mark.role, mark.series) for _, mark in named.values()))
    groups.sort(key=lambda group: group[0] != "data")
    ordered = sorted(named, key=lambda label: groups.index((named[label][1].role, named[label][1].series)))
    return {label: named[label][0] for label in ordered} | others


def _needs_key(artist: Any, mark: Mark) -> bool:
    from matplotlib.text import Text

    is_heat_map = getattr(artist, "get_array", lambda: None)() is not None
    if isinstance(artist, Text) or is_heat_map:
        return False
    if mark.role == "data":
        return bool(mark.series or mark.gpu)
    is_band = mark.role == "interval" and mark.themed  # its curve's key stands for it
    return mark.role == "ceiling" or (bool(mark.series) and not is_band)


def legend_inches(shown: Any) -> float:
    """Return the height that a legend takes beyond its first row, which a figure adds so that its data keep theirs."""
    return _LEGEND_ROW_INCHES * (math.ceil(len(shown.texts) / shown._ncols) - 1) if shown else 0.0


def _legend_layout(labels: Sequence[str], characters: int, gpus: int) -> dict[str, Any]:
    """Return the legend options that use the fewest rows that fit, in multiples of the number of GPUs."""
    step = gpus if len(labels) > 2 * gpus else 1
    for rows in range(max(1, step), len(labels) + 1, max(1, step)):
        columns = np.array_split(np.array(labels), math.ceil(len(labels) / rows))  # as Matplotlib splits them
        if sum(max(map(len, column)) + _KEY_CHARACTERS for column in columns) <= characters:
            return {"ncols": len(columns), "handlelength": 3, "columnspacing": 1.2}
    return {"ncols": 1, "handlelength": 3}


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
    setattr(figure, _IN_PANELS, True)
    yield subplots
    setattr(figure, _IN_PANELS, False)
    # A caller who labels its lines, but asks for no legend, may be about to make one of its own.
    with_keys = [panel for panel in subplots if panel.get_legend() or any(marked(panel))]
    for panel in subplots:
        if panel_legend := panel.get_legend():
            panel_legend.remove()
        if share_y and not panel.get_subplotspec().is_first_col():
            panel.set_ylabel("")
    style_series(figure)
    if with_keys and (entries := legend_entries(*with_keys)):
        layout = _legend_layout(list(entries), _LEGEND_CHARACTERS, len(gpus_of(figure)))
        shared = figure.legend(entries.values(), entries, loc="outside upper center", **layout)
        figure.set_figheight(figure.get_figheight() + legend_inches(shared))
