"""Fits a drawing to a column. Text keeps its size: panels stack, the legend reflows, and ticks thin out."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator

WIDTHS = {"double": 7.0, "single": 3.33}  # inches; widest first, since fitting only ever takes away
_TALLEST = 8.4
_ROW_INCHES = {"double": 2.1, "single": 1.75}
_LANES_SHRINK = 0.68
_LABEL_CHARACTERS = {"double": 40, "single": 19}
_GAP = 3  # points between the labels of an axis


class Layout:
    def __init__(self, figure: Any, keys: Mapping[str, Any], footnote: str) -> None:
        self._figure = figure
        self._panels = [ax for ax in figure.axes if ax.get_subplotspec()]
        self._rows, self._columns = self._panels[0].get_gridspec().get_geometry()
        self._drawn_inches = figure.get_figheight() / self._rows
        self._entries, self._footnote = keys, footnote
        self._foot: list[Any] = []

    def fit(self, width: str) -> list[str]:
        """Returns the labels that still collide, or leave the page."""
        figure, inches = self._figure, WIDTHS[width]
        figure.set_dpi(72)
        if width == "single" and self._columns > 1 and len(self._panels) == len(figure.axes):
            self._stack()
        row = _ROW_INCHES[width] - 0.3 * (self._rows > 1)
        if any(ax.yaxis_inverted() for ax in self._panels):  # a row for each label, so the probe chose the height
            row = max(1.0, _LANES_SHRINK * self._drawn_inches - 0.15)
        figure.set_figwidth(inches)
        figure.set_figheight(round(min(_TALLEST, self._rows * row + self._legend(inches) + self._note(inches)), 2))
        for ax in self._panels:
            _wrap(ax, width, inches / self._columns, row)
            _enough_ticks(ax.yaxis)
        engine = ConstrainedLayoutEngine(w_pad=0.02, h_pad=0.025, wspace=0.04, hspace=0.03)
        engine.execute(figure)
        thinned = [_thin(axis) for ax in self._panels for axis in (ax.xaxis, ax.yaxis)]
        lifted = [_lift(ax) for ax in self._panels]
        if any(thinned + lifted):
            engine.execute(figure)
        return list(self._collisions())

    def _stack(self) -> None:
        columns, self._columns = self._columns, 1 if len(self._panels) <= 4 else 2
        self._rows = math.ceil(len(self._panels) / self._columns)
        grid = self._figure.add_gridspec(self._rows, self._columns)
        for index, ax in enumerate(self._panels):
            ax.set_subplotspec(grid[index])
            ax.yaxis.set_tick_params(labelleft=True)
            if not ax.get_ylabel():
                ax.set_ylabel(self._panels[index - index % columns].get_ylabel())

    def _legend(self, inches: float) -> float:
        """Above the panels, in as few rows as fit. Returns its height."""
        for old in list(self._figure.legends):
            old.remove()
        labels = list(self._entries)
        lines = any(getattr(own, "get_linestyle", str)() != "None" for own in self._entries.values())
        handle = 2.6 if lines else 0.8
        for rows in range(1, len(labels) + 1):
            columns = math.ceil(len(labels) / rows)
            guess = sum(2.6 * max(map(len, labels[at::columns])) + 7 * (handle + 1) for at in range(columns))
            if guess > 72 * inches and columns > 1:  # making one is slow, so the hopeless are not tried
                continue
            by_column = [label for at in range(columns) for label in labels[at::columns]]  # so it reads in rows
            keys = [self._entries[label] for label in by_column]
            legend = self._figure.legend(
                keys, by_column, loc="outside upper center", ncols=columns, handlelength=handle
            )
            box = legend.get_window_extent()
            if box.width < 72 * inches - 2 or columns == 1:
                return float(box.height / 72)
            legend.remove()
        return 0.0

    def _note(self, inches: float) -> float:
        """Under the panels. Returns its height."""
        if not self._footnote:
            return 0.0
        self._foot = [self._figure.supxlabel(textwrap.fill(self._footnote, int(19 * inches)), size=7, linespacing=1.1)]
        return float(self._foot[0].get_window_extent().height / 72)

    def _collisions(self) -> Iterator[str]:
        texts = list(self._foot)
        for ax in self._panels:
            texts += [ax.title, ax.xaxis.label, ax.yaxis.label, *ax.texts, *_labels(ax.xaxis), *_labels(ax.yaxis)]
        # A text's box has room above and below its letters.
        boxes = [(own.get_text(), own.get_window_extent().padded(-0.8)) for own in texts if own.get_text()]
        boxes += [("the legend", legend.get_window_extent().padded(-0.8)) for legend in self._figure.legends]
        page = self._figure.bbox
        for words, box in boxes:
            if not (page.contains(box.x0, box.y0) and page.contains(box.x1, box.y1)):
                yield f"{words!r} leaves the page"
        edges = [(words, *map(float, box.extents)) for words, box in boxes]
        for (first, left, bottom, right, top), (second, x0, y0, x1, y1) in itertools.combinations(edges, 2):
            if left < x1 and x0 < right and bottom < y1 and y0 < top:
                yield f"{first!r} overlaps {second!r}"


def _wrap(ax: Any, width: str, panel_inches: float, row_inches: float) -> None:
    room = {ax.xaxis.label: panel_inches - 0.6, ax.title: panel_inches - 0.5, ax.yaxis.label: row_inches}
    for label, inches in room.items():
        label.set_text(textwrap.fill(label.get_text(), max(12, int(19 * inches))))
    if ax.yaxis_inverted() and isinstance(ax.yaxis.get_major_locator(), FixedLocator):
        places = ax.get_yticks()
        words = ax.yaxis.get_major_formatter().format_ticks(places)
        most_lines = max(1, int(72 * (row_inches - 0.35) / len(places) / 8.5)) if len(places) else 1
        limit = _LABEL_CHARACTERS[width]
        while any(len(textwrap.wrap(own, limit, break_long_words=False)) > most_lines for own in words):
            limit += 1
        wrapped = [textwrap.fill(own, limit, break_long_words=False) for own in words]
        by_place = dict(zip(places, wrapped, strict=True))
        ax.yaxis.set_major_formatter(FuncFormatter(lambda place, _: by_place.get(place, "")))
        for label in ax.get_yticklabels():
            label.set_linespacing(0.95)  # the lines of one label must lie closer than two labels


def _lift(ax: Any) -> bool:
    """Raises a curve's label clear of the ones before it. Returns whether any moved."""
    labels = [own for own in ax.texts if getattr(own, "anncoords", "") == "offset points" and own.xycoords == "data"]
    moved = False
    for earlier, later in itertools.combinations(labels, 2):
        under, box = earlier.get_window_extent().padded(0.5), later.get_window_extent()
        if box.overlaps(under):
            later.xyann, moved = (later.xyann[0], later.xyann[1] + under.y1 - box.y0), True
    return moved


def _enough_ticks(axis: Any) -> None:
    """A short log axis may have no number near its ends."""
    low, high = axis.get_view_interval()
    if isinstance(axis.get_major_locator(), LogLocator) and high < 12 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))


def _shown(axis: Any) -> list[tuple[float, Any]]:
    """The place and label of each tick that is in view."""
    low, high = sorted(axis.get_view_interval())
    slack = 1e-9 * abs(high)
    axis.get_majorticklabels()  # brings the ticks up to date
    ticks = [tick for tick in axis.get_major_ticks() if low - slack <= tick.get_loc() <= high + slack]
    labels = ((tick.get_loc(), label) for tick in ticks for label in (tick.label1, tick.label2))
    return [(place, label) for place, label in labels if label.get_visible() and label.get_text()]


def _labels(axis: Any) -> list[Any]:
    return [label for _, label in _shown(axis)]


def _thin(axis: Any) -> bool:
    """Where labels crowd, keeps every second or third number, or slants names. Returns whether it did."""
    shown, across = _shown(axis), axis.axis_name == "x"
    boxes = [label.get_window_extent().padded(_GAP / 2 if across else 0) for _, label in shown]
    step = 1
    while any(first.overlaps(second) for first, second in itertools.pairwise(boxes[::step])):
        step += 1
    if step == 1:
        return False
    if all(label.get_text()[0] in "0123456789-\u2212" for _, label in shown) and not axis.get_inverted():
        words = {place: label.get_text() for place, label in shown[::step]}
        axis.set_major_locator(FixedLocator(list(words)))
        axis.set_major_formatter(FuncFormatter(lambda place, _: words.get(place, "")))
    elif across:
        axis.set_tick_params(labelrotation=90)
    return True
