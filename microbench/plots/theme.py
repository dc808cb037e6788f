"""How figures look, and how they become files. Plotting libraries load on first use, so that workers skip them."""

import base64
import contextlib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

INK = "#1d2733"
MUTED = "#5d6b7a"
# Okabe and Ito's palette, which colour-blind readers can tell apart. A GPU keeps its colour in every figure.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_FIXED = {"h100": 0, "h200": 1}
SIZE_INCHES = (7.6, 3.9)
STYLE = {
    # An SVG's text stays text, which halves its size. A reader without the first font gets one about as wide.
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e4e8ec",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "text.parse_math": False,
    "svg.hashsalt": "microbench",
}


def colours(gpus: Sequence[str]) -> dict[str, str]:
    """A colour for each label. It depends on the label alone, unless two would clash."""
    taken = {gpu: _FIXED[gpu] for gpu in gpus if gpu in _FIXED}
    for gpu in sorted(set(gpus) - set(taken)):
        own = len(_FIXED) + zlib.crc32(gpu.encode()) % (len(PALETTE) - len(_FIXED))
        stores_by_priority = [(own + step) % len(PALETTE) for step in range(len(PALETTE))]
        taken[gpu] = next((index for index in stores_by_priority if index not in taken.values()), own)
    return {gpu: PALETTE[taken[gpu]] for gpu in gpus}


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    import matplotlib.style

    with matplotlib.style.context(["default", STYLE]):
        yield


@dataclass(frozen=True)
class Chart:
    """A finished figure. It shows itself in a notebook; `figure` is the Matplotlib one."""

    figure: Any
    description: str

    @classmethod
    @contextlib.contextmanager
    def drawing(cls, description: str) -> Iterator[tuple["Chart", Any]]:
        from matplotlib.figure import Figure

        with _styled():
            figure = Figure(figsize=SIZE_INCHES, layout="constrained")
            yield cls(figure, description), figure.add_subplot()

    def svg(self) -> str:
        """The same bytes on every run."""
        from microbench.plots.svg import svg_of

        with _styled():
            return svg_of(self.figure)

    def data_url(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg().encode()).decode()}"

    def __repr__(self) -> str:
        return f"<figure: {self.description}>"

    def _repr_svg_(self) -> tuple[str, dict[str, str]]:
        return self.finished()._repr_svg_()

    def finished(self) -> "Picture":
        return Picture(self.svg(), self.description)


@dataclass(frozen=True)
class Picture:
    """A chart as plain text, which one process can hand to another."""

    svg: str
    description: str

    def __repr__(self) -> str:
        return f"<figure: {self.description}>"

    def _repr_svg_(self) -> tuple[str, dict[str, str]]:
        return self.svg, {"alt": self.description}
