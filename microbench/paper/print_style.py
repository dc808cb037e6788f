"""Restyles a probe's figure for print: thinner lines, and cards that differ in lightness and fill as well as hue."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import Collection, LineCollection
from matplotlib.colors import to_hex, to_rgba, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Annotation, Text

from microbench.plots.frame import CEILING_LINE
from microbench.plots.theme import INK, MUTED, colours

FONT_SIZE = 8  # in points, for all text that a probe does not set smaller
_SCALE = 0.66  # applied to the report's line widths, markers and offsets
# A small outlined X looks like a square, so a figure that has one uses these markers instead.
_MARKERS: dict[Any, str] = {"X": "s", "s": "v", "v": "P"}
_DENSE_POINTS = 30  # on a curve with more points, full-size markers would merge


class PrintStyle(NamedTuple):
    """The colours of one card."""

    line: str
    face: str  # of markers and bars
    edge: str
    dots: tuple[float, ...]  # the dash pattern of its ceilings


CARD_STYLES = (
    PrintStyle("#62aee0", "#dceefa", "#0067a3", (1, 3)),  # pale and outlined
    PrintStyle("#992e00", "#992e00", "#992e00", (1, 1)),  # dark and solid
    PrintStyle("#008f68", "#45b592", "#00402f", (1, 1, 1, 4)),  # medium and outlined
    PrintStyle("#000000", "#000000", "#000000", (1, 1, 1, 1, 1, 4)),
)


def restyle(figure: Any, styles: Mapping[str, PrintStyle]) -> dict[str, Any]:
    """Apply each card's style and remove the legends. Return the handles for a new legend, by label."""
    handles = _remove_legends(figure)
    gpu_by_colour = {colour: gpu for gpu, colour in colours(list(styles)).items()}
    series = [handle for handle in handles.values() if _is_series_handle(handle)]
    markers = [handle.get_marker() for handle in series]
    ceiling_labels = [label for label, handle in handles.items() if _is_ceiling(handle) and _colour(handle) == MUTED]
    with_ceiling = set()
    for ax in figure.axes:
        for artist in (*ax.lines, *ax.patches, *ax.collections, *ax.texts):
            gpu = gpu_by_colour.get(_colour(artist))
            if gpu and _is_ceiling(artist):
                _restyle_ceiling(artist, gpu, styles)
                with_ceiling.add(gpu)
            elif isinstance(artist, Line2D):
                _restyle_line(artist, gpu, styles, markers, is_handle=artist in series)
            elif isinstance(artist, Text):
                _restyle_text(artist, gpu, styles)
            else:
                _restyle_area(artist, {colour: styles[gpu] for colour, gpu in gpu_by_colour.items()})
        labels_on_top = ax.xaxis.get_major_ticks(1)[0].label2.get_visible()
        ax.set_title(ax.get_title(), fontsize=FONT_SIZE, pad=14 if labels_on_top else None)
        for axis in (ax.xaxis, ax.yaxis):
            if axis.get_tick_params().get("labelsize", 0) > FONT_SIZE:
                axis.set_tick_params(labelsize=FONT_SIZE)
    for gpu, style in styles.items():  # a card's handle must not look like one more series
        if gpu.upper() in handles and len(styles) == 1:
            handles[gpu.upper()] = Line2D([], [], linestyle="None")
        elif gpu.upper() in handles and series:
            handles[gpu.upper()] = Patch(facecolor=style.face, edgecolor=style.edge, linewidth=0.5)
    for shared_label in ceiling_labels if with_ceiling else ():  # one entry per card replaces the shared one
        del handles[shared_label]
        for gpu in (gpu for gpu in styles if gpu in with_ceiling):
            label = f"{gpu.upper()} {shared_label}" if len(styles) > 1 else shared_label
            handles[label] = Line2D([], [], **_dotted(styles[gpu]))
    return handles


def _remove_legends(figure: Any) -> dict[str, Any]:
    artists = {artist.get_label(): artist for ax in figure.axes for artist in (*ax.lines, *ax.patches, *ax.collections)}
    handles = {}
    for legend in [*figure.legends, *filter(None, (ax.get_legend() for ax in figure.axes))]:
        for text, copy in zip(legend.texts, legend.legend_handles, strict=True):
            handles[text.get_text()] = artists.get(text.get_text(), copy)  # the legend's copy would not be restyled
        legend.remove()
    return handles


def _colour(artist: Any) -> str:
    if isinstance(artist, LineCollection):
        return next(map(to_hex, to_rgba_array(artist.get_edgecolor())), "")
    return to_hex(artist.get_color()) if isinstance(artist, Line2D | Text) else ""


def _is_series_handle(handle: Any) -> bool:
    return isinstance(handle, Line2D) and _colour(handle) == INK and handle.get_markeredgewidth() == 0


def _is_ceiling(artist: Any) -> bool:
    if isinstance(artist, LineCollection):
        lines: Any = artist
        return list(lines.get_linewidth()) == [CEILING_LINE["linewidth"]] and bool(lines.get_linestyle()[0][1])
    return isinstance(artist, Line2D) and artist.get_linewidth() == CEILING_LINE["linewidth"] and artist.is_dashed()


def _dotted(style: PrintStyle) -> dict[str, Any]:
    return {"color": style.edge, "linestyle": (0, style.dots), "linewidth": 0.9}


def _restyle_ceiling(artist: Any, gpu: str, styles: Mapping[str, PrintStyle]) -> None:
    artist.set(**_dotted(styles[gpu]))
    if isinstance(artist, LineCollection) and artist.axes and artist.axes.yaxis_inverted():
        # It spans a row of bars. Cut it to its own card's bar, so that it hides no other card's bar or ceiling.
        index = list(styles).index(gpu)
        shares = index / len(styles), (index + 1) / len(styles)
        segments = [segment for segment in artist.get_segments() if len(segment)]
        artist.set_segments([[top + share * (bottom - top) for share in shares] for top, bottom in segments])


def _restyle_line(
    line: Any, gpu: str | None, styles: Mapping[str, PrintStyle], markers: Sequence[Any], *, is_handle: bool
) -> None:
    """`markers` has the marker of each series, and `is_handle` says whether the line is a series' legend handle."""
    style = styles[gpu] if gpu else None
    marker, points, one_card = line.get_marker(), np.size(line.get_xdata()), len(styles) == 1
    if one_card and (gpu or is_handle):  # the fill is then free to tell the series apart
        (style,) = styles.values()
        style = style._replace(line=style.edge, face="white" if marker in markers[1::2] else style.edge)
    if "X" in markers and (is_handle or (gpu and points)):
        line.set_marker(_MARKERS.get(marker, marker))
    marker_size = _SCALE * line.get_markersize()
    if points > _DENSE_POINTS:
        marker_size *= 0.7
    elif one_card and points:
        marker_size *= 1.2
    line.set(linewidth=_SCALE * line.get_linewidth(), markersize=marker_size)
    if style is None:
        return
    if not points:  # it is a legend handle, and must show its fill
        line.set(marker="o" if marker == "None" else line.get_marker(), markersize=4 if one_card else 4.6)
    line.set(color=style.line, markerfacecolor=style.face, markeredgecolor=style.edge, markeredgewidth=0.5)


def _restyle_text(text: Text, gpu: str | None, styles: Mapping[str, PrintStyle]) -> None:
    text.set_fontsize(min(FONT_SIZE - 1, float(text.get_fontsize())))
    if isinstance(text, Annotation) and text.anncoords == "offset points":
        dx, dy = text.xyann
        text.xyann = _SCALE * dx, 0.55 * dy + (1 if dy > 0 else 0)
    if gpu:
        text.set_color(styles[gpu].edge)
        if len(styles) > 1:  # in greyscale, the colour no longer identifies the card
            text.set_text(f"{gpu.upper()}: {text.get_text()}")


def _restyle_area(area: Any, style_by_colour: Mapping[str, PrintStyle]) -> None:
    if isinstance(area, Patch):
        if style := style_by_colour.get(to_hex(area.get_facecolor())):
            *_, opacity = to_rgba(area.get_facecolor())
            area.set(facecolor=style.face if opacity == 1 else to_rgba(style.line, opacity))
            area.set(edgecolor=style.edge if opacity == 1 else "none", linewidth=0.5)
    elif isinstance(area, Collection) and area.get_array() is None:
        shapes: Any = area
        # The pale colour only serves to differ from another card's. For one card, the dark one allows more shades.
        one_card = len(style_by_colour) == 1
        new = {colour: style.edge if one_card else style.line for colour, style in style_by_colour.items()}
        for part in ("facecolor", "edgecolor"):
            if len(old := getattr(shapes, f"get_{part}")()):
                shapes.set(**{part: [to_rgba(new.get(to_hex(rgba), rgba), alpha=rgba[3]) for rgba in old]})
        shapes.set_linewidth([_SCALE * width for width in shapes.get_linewidth()])
