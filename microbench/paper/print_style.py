"""Restyles a probe's drawing for print: finer pens, and cards that differ in lightness and fill as well as hue."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import Collection, LineCollection
from matplotlib.colors import to_hex, to_rgba, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Annotation, Text

from microbench.plots.frame import CEILING_LINE
from microbench.plots.theme import INK, colours

POINTS = 8  # the size of all text, except what a probe sets smaller
_SCALE = 0.66  # of the report's pens, markers and offsets
# A small outlined X reads as a square, so the series take these shapes instead.
_MARKERS: dict[Any, str] = {"X": "s", "s": "v", "v": "P"}
_DENSE = 30  # points on a curve, beyond which markers of full size would merge


class PrintStyle(NamedTuple):
    line: str
    face: str  # of markers and bars
    edge: str
    dots: tuple[float, ...]  # of its ceilings


# Pale and outlined, dark and solid, grey and outlined, black.
INKS = (
    PrintStyle("#62aee0", "#dceefa", "#0067a3", (1, 3)),
    PrintStyle("#992e00", "#992e00", "#992e00", (1, 1)),
    PrintStyle("#008f68", "#45b592", "#00402f", (1, 1, 1, 4)),
    PrintStyle("#000000", "#000000", "#000000", (1, 1, 1, 1, 1, 4)),
)


def restyle(figure: Any, inks: Mapping[str, PrintStyle]) -> dict[str, Any]:
    """`inks` has each card of the drawing. Takes the legends away, and returns the keys for a new one."""
    keys = _take_legends(figure)
    cards = {colour: gpu for gpu, colour in colours(list(inks)).items()}  # marks are known by the report's colour
    series = [key for key in keys.values() if isinstance(key, Line2D) and _is_series_key(key)]
    markers = [key.get_marker() for key in series]
    alone = len(inks) == 1
    limited = set()
    for ax in figure.axes:
        for artist in (*ax.lines, *ax.patches, *ax.collections, *ax.texts):
            gpu = cards.get(_colour(artist))
            if gpu and _is_ceiling(artist):
                _ceiling(artist, inks, gpu)
                limited.add(gpu)
            elif isinstance(artist, Line2D):
                ink, marker = inks[gpu] if gpu else None, artist.get_marker()
                if alone and (ink or artist in series):  # the fill is then free to tell the series apart
                    (dark,) = inks.values()
                    ink = dark._replace(line=dark.edge, face="white" if marker in markers[1::2] else dark.edge)
                if "X" in markers and (artist in series or (gpu and np.size(artist.get_xdata()))):
                    artist.set_marker(_MARKERS.get(marker, marker))
                _line(artist, ink, alone=alone)
            elif isinstance(artist, Text):
                _text(artist, gpu, inks)
            else:
                _area(artist, {colour: inks[gpu] for colour, gpu in cards.items()})
        labels_on_top = ax.xaxis.get_major_ticks(1)[0].label2.get_visible()
        ax.set_title(ax.get_title(), fontsize=POINTS, pad=14 if labels_on_top else None)
        for axis in (ax.xaxis, ax.yaxis):
            if axis.get_tick_params().get("labelsize", 0) > POINTS:
                axis.set_tick_params(labelsize=POINTS)
    for gpu, own in inks.items():  # a card's key must not look like one more series
        if gpu.upper() in keys and alone:
            keys[gpu.upper()] = Line2D([], [], linestyle="None")
        elif gpu.upper() in keys and series:
            keys[gpu.upper()] = Patch(facecolor=own.face, edgecolor=own.edge, linewidth=0.5)
    if limited and keys.pop("ceiling", None):
        for gpu in filter(limited.__contains__, inks):
            keys[f"{gpu.upper()} ceiling" if len(inks) > 1 else "ceiling"] = Line2D([], [], **_dotted(inks[gpu]))
    return keys


def _take_legends(figure: Any) -> dict[str, Any]:
    drawn = {own.get_label(): own for ax in figure.axes for own in (*ax.lines, *ax.patches, *ax.collections)}
    keys = {}
    for legend in [*figure.legends, *filter(None, (ax.get_legend() for ax in figure.axes))]:
        for text, copy in zip(legend.texts, legend.legend_handles, strict=True):
            keys[text.get_text()] = drawn.get(text.get_text(), copy)  # the copy would miss the restyling
        legend.remove()
    return keys


def _colour(artist: Any) -> str:
    if isinstance(artist, LineCollection):
        return next(map(to_hex, to_rgba_array(artist.get_edgecolor())), "")
    return to_hex(artist.get_color()) if isinstance(artist, Line2D | Text) else ""


def _is_series_key(key: Line2D) -> bool:
    return _colour(key) == INK and key.get_markeredgewidth() == 0


def _is_ceiling(artist: Any) -> bool:
    if isinstance(artist, LineCollection):
        lines: Any = artist
        return list(lines.get_linewidth()) == [CEILING_LINE["linewidth"]] and bool(lines.get_linestyle()[0][1])
    return isinstance(artist, Line2D) and artist.get_linewidth() == CEILING_LINE["linewidth"] and artist.is_dashed()


def _dotted(ink: PrintStyle) -> dict[str, Any]:
    return {"color": ink.edge, "linestyle": (0, ink.dots), "linewidth": 0.9}


def _ceiling(artist: Any, inks: Mapping[str, PrintStyle], gpu: str) -> None:
    artist.set(**_dotted(inks[gpu]))
    if isinstance(artist, LineCollection) and artist.axes and artist.axes.yaxis_inverted():
        # It spans a row of bars. Kept to its card's lane, it crosses no other card's bar, and hides no other ceiling.
        start, end = ((list(inks).index(gpu) + side) / len(inks) for side in (0, 1))
        spans = [own for own in artist.get_segments() if len(own)]
        artist.set_segments([[top + share * (bottom - top) for share in (start, end)] for top, bottom in spans])


def _line(line: Any, ink: PrintStyle | None, *, alone: bool) -> None:
    points = len(line.get_xdata())
    size = _SCALE * line.get_markersize() * (0.7 if points > _DENSE else 1.2 if alone and points else 1)
    line.set(linewidth=_SCALE * line.get_linewidth(), markersize=size)
    if ink is None:
        return
    if not points:  # it is a key in the legend, and must show its fill
        line.set(marker="o" if line.get_marker() == "None" else line.get_marker(), markersize=4 if alone else 4.6)
    line.set(color=ink.line, markerfacecolor=ink.face, markeredgecolor=ink.edge, markeredgewidth=0.5)


def _text(text: Text, gpu: str | None, inks: Mapping[str, PrintStyle]) -> None:
    text.set_fontsize(min(POINTS - 1, float(text.get_fontsize())))
    if isinstance(text, Annotation) and text.anncoords == "offset points":
        across, up = text.xyann
        text.xyann = _SCALE * across, 0.55 * up + (up > 0)
    if gpu:
        text.set_color(inks[gpu].edge)
        if len(inks) > 1:  # in grey, its colour no longer says whose it is
            text.set_text(f"{gpu.upper()}: {text.get_text()}")


def _area(area: Any, inks: Mapping[str, PrintStyle]) -> None:
    if isinstance(area, Patch):
        if ink := inks.get(to_hex(area.get_facecolor())):
            opacity = to_rgba(area.get_facecolor())[3]
            solid = opacity == 1
            area.set(facecolor=ink.face if solid else to_rgba(ink.line, opacity))
            area.set(edgecolor=ink.edge if solid else "none", linewidth=0.5)
    elif isinstance(area, Collection) and area.get_array() is None:
        shape: Any = area
        # The pale ink is there to differ from another card's. Alone, the dark one leaves more room for shades.
        new = {colour: ink.edge if len(inks) == 1 else ink.line for colour, ink in inks.items()}
        for part in ("facecolor", "edgecolor"):
            if len(old := getattr(shape, f"get_{part}")()):
                getattr(shape, f"set_{part}")([to_rgba(new.get(to_hex(own), own), own[3]) for own in old])
        shape.set_linewidth([_SCALE * width for width in shape.get_linewidth()])
