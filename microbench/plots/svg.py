"""A figure as a small SVG, quickly: a report has over a hundred."""

import functools
import io
import re
from typing import Any

from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG

_PLACES = re.compile(r' (?:d|x|y)="[^"]*"')
_IDLE = re.compile(r'(?<=<g) id="[^"]*"| transform="rotate\(-0 [^"]*"|(?<=>\n) +')  # names, no turn, indents
_FINER_THAN_SEEN = re.compile(r"(\.\d\d)\d+")  # a hundredth of a point


def svg_of(figure: Any) -> str:
    for ax in figure.axes:
        ax.spines[:].set_in_layout(False)  # slow to measure, and the labels reach further
    text, dpi = io.StringIO(), figure.dpi
    canvas: Any = _Canvas(figure)
    canvas.print_svg(text, metadata={"Date": None, "Creator": None})  # savefig would draw everything twice
    figure.dpi = dpi
    FigureCanvasSVG(figure)  # whoever draws it next measures for themselves
    return re.sub(r"<[^>]*>(?:\n +)?", lambda tag: _IDLE.sub("", _PLACES.sub(_shortened, tag[0])), text.getvalue())


def _shortened(places: re.Match[str]) -> str:
    return " " + " ".join(_FINER_THAN_SEEN.sub(r"\1", places[0]).split())


class _Canvas(FigureCanvasSVG):
    def get_renderer(self) -> RendererSVG:
        """The layout measures text with it. Matplotlib remembers sizes for each renderer, so all figures share one."""
        return _measurer()


@functools.cache
def _measurer() -> RendererSVG:
    return RendererSVG(1, 1, io.StringIO())  # type: ignore[no-untyped-call]
