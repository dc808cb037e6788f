"""Draws a block diagram: tiers of labelled boxes, such as the levels of a memory hierarchy."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from microbench.plots import Plot
from microbench.plots.theme import MUTED

Tiers: TypeAlias = Sequence[tuple[str, Mapping[str, Sequence[str]]]]  # per tier: a caption, and lines by box title

# These sizes are in inches, as are the plot's coordinates.
_LINE_HEIGHT, _PADDING, _GAP = 0.19, 0.1, 0.3
_WIDTH, _CAPTION_WIDTH = 7.4, 1.35


def draw_tiers(ax: Plot, tiers: Tiers, colour: str) -> None:
    from matplotlib.patches import FancyBboxPatch

    top = 0.0
    for index, (caption, boxes) in enumerate(tiers):
        height = 2 * _PADDING + _LINE_HEIGHT * (1 + max(map(len, boxes.values())))
        width = (_WIDTH - _CAPTION_WIDTH) / len(boxes)
        if index:
            middle = (_WIDTH + _CAPTION_WIDTH) / 2
            ax.annotate("", (middle, top), (middle, top - _GAP), arrowprops={"arrowstyle": "<|-|>", "color": MUTED})
        ax.text(0, top + height / 2, caption, va="center", color=MUTED)
        for column, (title, lines) in enumerate(boxes.items()):
            left = _CAPTION_WIDTH + column * width
            shape = ((left + 0.04, top), width - 0.08, height, "round,pad=0,rounding_size=0.06")
            ax.add_patch(FancyBboxPatch(*shape, edgecolor=colour, facecolor=(colour, 0.07)))
            for row, line in enumerate((title, *lines)):
                position = (left + width / 2, top + _PADDING + _LINE_HEIGHT * (row + 0.5))
                ax.text(*position, line, ha="center", va="center", weight="normal" if row else "bold", size=9)
        top += height + _GAP
    ax.set(xlim=(0, _WIDTH), ylim=(top - _GAP + 0.03, -0.03))
    ax.set_axis_off()
    ax.figure.set_figheight(top - _GAP + 0.15)  # type: ignore[union-attr]
