"""What every kind of plot shares: colours, axes, legends and panels."""

import contextlib
import math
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
_LOOKS: list[dict[str, Any]] = [
    {"marker": marker, "linestyle": (0, dashes)} for marker, dashes in zip("oX^sDv", _DASHES, strict=True)
]
_styled_values: WeakKeyDictionary[Any, dict[str | None, list[Any]]] = WeakKeyDictionary()  # by figure


def axis_label(column: str) -> str:
    try:
        what, unit = split_name(column)
    except MicrobenchError:
        return column.replace("_", " ").capitalize()
    what = what.replace("_", " ").capitalize()
    return what if unit.symbol in ("bytes", "count") else f"{what} ({unit.symbol})"


def gpu_colours(samples: DataFrame) -> dict[str, str]:
    return colours(list(samples["gpu"].unique()))


def looks(ax: Plot, samples: DataFrame, style: str | None) -> dict[Any, dict[str, Any]]:
    """A value keeps its look in all of a figure's panels, which share one legend."""
    values = samples[style].unique() if style else [None]
    known = _styled_values.setdefault(ax.figure, {}).setdefault(style, [])
    known += [value for value in values if value not in known]
    return {value: _LOOKS[known.index(value) % len(_LOOKS)] for value in values}


def name_markers(ax: Plot, styles: Mapping[Any, Mapping[str, Any]]) -> None:
    """A legend entry for each of `looks`."""
    for value, look in styles.items():
        ax.plot([], [], look["marker"], color=INK, markeredgewidth=0, label=value)


def count_text(value: float) -> str:
    if value < 100_000:
        return f"{value:g}"
    return f"{value / 1e3:.0f}k" if value < 999_500 else f"{value / 1e6:.3g}M"


def size_axis(ax: Plot, column: str, values: list[float], *, linear: bool) -> None:
    from matplotlib import ticker

    in_bytes = column.endswith("_bytes")
    most_ticks = 1 + 9 // ax.get_gridspec().ncols  # type: ignore[union-attr]
    if not linear:
        ax.set_xscale("log", base=2)
        powers = 2.0 ** np.arange(np.ceil(np.log2(values[0])), np.log2(values[-1]) + 1e-9)
        gaps = np.diff(np.log2(values))
        evenly_spaced = len(values) <= most_ticks and gaps.min(initial=np.inf) > max(0.9, 0.8 * gaps.sum() / most_ticks)
        ax.set_xticks(values if evenly_spaced or len(powers) < 2 else powers[:: math.ceil(len(powers) / most_ticks)])
    elif in_bytes and values[-1]:
        ax.xaxis.set_major_locator(ticker.MultipleLocator(2 ** np.ceil(np.log2(values[-1] / most_ticks))))
    ax.xaxis.set_major_formatter(lambda value, _: format_bytes(value) if in_bytes else count_text(value))
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def log_scale(ax: Plot, which: str, ticks_a_decade: tuple[int, ...]) -> None:
    from matplotlib import ticker

    ax.set(**{f"{which}scale": "log"})
    axis = getattr(ax, f"{which}axis")
    low, high = getattr(ax.dataLim, f"interval{which}")
    narrow = which == "x" and ax.get_gridspec().ncols > 1  # type: ignore[union-attr]
    if high > (30 if narrow else 10_000) * low:
        ticks_a_decade = (1,)
    axis.set_major_locator(ticker.LogLocator(subs=ticks_a_decade))
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_locator(ticker.NullLocator())


def add_legend(ax: Plot, samples: DataFrame, metric: str) -> None:
    """Above the plot."""
    if f"{metric}_ceiling" in samples and samples[f"{metric}_ceiling"].notna().any():
        ax.plot([], [], color=MUTED, label="ceiling", **CEILING_LINE)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), **_legend_layout(ax.get_legend_handles_labels()[1]))


def _legend_layout(labels: Collection[str]) -> dict[str, Any]:
    """As few rows as fit the figure's width."""
    rows = math.ceil(sum(len(label) + 8 for label in labels) / 88)
    return {"ncols": math.ceil(len(labels) / rows), "handlelength": 3, "columnspacing": 1.2}


@contextlib.contextmanager
def panels(
    ax: Plot, columns: int, rows: int = 1, *, share_y: bool = False, row_inches: float = 2.6
) -> Iterator[list[Plot]]:
    """Puts several plots in the place of one. Their legends become one, above them all."""
    figure: Any = ax.figure
    ax.remove()
    made = list(figure.subplots(rows, columns, sharey="row" if share_y else False, squeeze=False).flat)
    figure.set_figheight(0.7 + row_inches * rows)
    yield made
    entries: dict[str, Any] = {}
    for panel in made:
        if legend := panel.get_legend():
            entries |= dict(zip(*reversed(panel.get_legend_handles_labels()), strict=True))
            legend.remove()
        if share_y and not panel.get_subplotspec().is_first_col():
            panel.set_ylabel("")
    if entries:
        figure.legend(entries.values(), entries, loc="outside upper center", **_legend_layout(entries))
