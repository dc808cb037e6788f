"""Restyles a probe's drawing for print: finer pens, and cards that differ in lightness and fill as well as hue."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from matplotlib.collections import Collection
from matplotlib.colors import to_hex, to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Annotation, Text

from microbench.report.theme import colours

POINTS = 8  # the size of all text, except what a probe sets smaller
_SCALE = 0.66  # of the report's pens, markers and offsets


class Ink(NamedTuple):
    line: str
    face: str  # of markers and bars
    edge: str


# Pale and outlined, dark and solid, grey and outlined, black.
INKS = (
    Ink("#62aee0", "#dceefa", "#0067a3"),
    Ink("#992e00", "#992e00", "#992e00"),
    Ink("#008f68", "#45b592", "#00402f"),
    Ink("#000000", "#000000", "#000000"),
)


def restyle(figure: Any, inks: Mapping[str, Ink]) -> None:
    """`inks` has each card of the drawing. Its marks are known by the colour that the report gives it."""
    cards = {colour: gpu for gpu, colour in colours(list(inks)).items()}
    for ax in figure.axes:
        for artist in (*ax.lines, *ax.patches, *ax.collections, *ax.texts):
            if isinstance(artist, Line2D):
                gpu = cards.get(to_hex(artist.get_color()))
                _line(artist, inks[gpu] if gpu else None)
            elif isinstance(artist, Text):
                _text(artist, cards.get(to_hex(artist.get_color())), inks)
            else:
                _area(artist, {colour: inks[gpu] for colour, gpu in cards.items()})
        ax.title.set_fontsize(POINTS)
        for axis in (ax.xaxis, ax.yaxis):
            if axis.get_tick_params().get("labelsize", 0) > POINTS:
                axis.set_tick_params(labelsize=POINTS)


def _line(line: Any, ink: Ink | None) -> None:
    line.set(linewidth=_SCALE * line.get_linewidth(), markersize=_SCALE * line.get_markersize())
    if ink is None:
        return
    if not len(line.get_xdata()):  # it stands for the card in the legend, and must show its fill
        line.set(marker="o" if line.get_marker() == "None" else line.get_marker(), markersize=5)
    line.set(color=ink.line, markerfacecolor=ink.face, markeredgecolor=ink.edge, alpha=line.get_alpha())
    if line.get_marker() != "None":
        line.set(markeredgewidth=0 if ink.face == ink.edge and line.get_marker() not in "_|+x" else 0.5, alpha=None)


def _text(text: Text, gpu: str | None, inks: Mapping[str, Ink]) -> None:
    text.set_fontsize(min(POINTS - 1, float(text.get_fontsize())))
    if isinstance(text, Annotation) and text.anncoords == "offset points":
        text.xyann = _SCALE * text.xyann[0], 0.55 * text.xyann[1]
    if gpu:
        text.set_color(inks[gpu].edge)
        if len(inks) > 1:  # in grey, its colour no longer says whose it is
            text.set_text(f"{gpu.upper()}: {text.get_text()}")


def _area(area: Any, inks: Mapping[str, Ink]) -> None:
    if isinstance(area, Patch):
        if ink := inks.get(to_hex(area.get_facecolor())):
            solid = area.get_facecolor()[3] == 1
            area.set(facecolor=ink.face if solid else to_rgba(ink.line, area.get_facecolor()[3]))
            area.set(edgecolor=ink.edge if solid else "none", linewidth=0.5)
    elif isinstance(area, Collection) and area.get_array() is None:
        shape: Any = area
        for part in ("facecolor", "edgecolor"):
            if len(old := getattr(shape, f"get_{part}")()):
                new = [to_rgba(inks[to_hex(own)].line, own[3]) if to_hex(own) in inks else own for own in old]
                getattr(shape, f"set_{part}")(new)
        shape.set_linewidth([_SCALE * width for width in shape.get_linewidth()])
