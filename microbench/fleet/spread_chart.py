"""Every card of one kind as a dot, on a line for each figure."""

from collections.abc import Sequence

import numpy as np

from microbench.fleet.rows import Row
from microbench.plots.theme import MUTED, Chart

_MOST_LINES = 80
_STYLES = {  # colour, marker and size
    "within the spread": ("#0072b2", "o", 7),
    "unusual": ("#e69f00", "D", 20),
    "not judged": (MUTED, "s", 14),
    "fails": ("#c2410c", "X", 38),
}
_TICKS = (1, 3, 10, 30, 100, 300, 1000)


def spread_chart(title: str, rows: Sequence[Row]) -> Chart:
    """Of rows that have a distance from the median. Where there are too many figures, the notable ones come first."""
    every = list(dict.fromkeys(row.check for row in rows))
    notable = {row.check for row in rows if row.notable}
    kept = set(sorted(every, key=lambda name: name not in notable)[:_MOST_LINES])
    lines = {name: place for place, name in enumerate(name for name in every if name in kept)}
    scatter = np.random.default_rng(0)
    with Chart.drawing(f"{title}: each card's distance from the median, figure by figure") as (chart, ax):
        chart.figure.set_size_inches(9, 1.5 + 0.2 * max(len(lines), 3))
        chart.figure.set_dpi(160)  # of the dots, which are too many to keep as shapes
        dots: dict[str, list[tuple[float, int]]] = {style: [] for style in _STYLES}
        for row in rows:
            if row.check in lines and row.from_median_percent is not None:
                dots[_style(row)].append((row.from_median_percent, lines[row.check]))
        for style, (colour, marker, size) in _STYLES.items():
            if dots[style]:
                x, y = np.array(dots[style]).T
                many = len(x) > 2000
                y = y + scatter.uniform(-0.28, 0.28, len(y))
                ax.scatter(
                    x, y, size, colour, marker=marker, lw=0, alpha=0.4 if many else 0.9, rasterized=many, label=style
                )
        reach = 1.3 * max(3.0, *(abs(x) for own in dots.values() for x, _ in own))
        ticks = sorted(sign * tick for tick in _TICKS for sign in (-1, 1) if tick < reach)
        ax.set_xscale("symlog", linthresh=1, linscale=0.5)
        ax.set_xticks([*ticks, 0], [*(f"{tick:+d}".replace("-", "\N{MINUS SIGN}") for tick in ticks), "0"])
        ax.minorticks_off()
        ax.set(xlim=(-reach, reach), ylim=(len(lines) - 0.4, -0.6), xlabel="From the median of like cards (%)")
        ax.set_yticks(range(len(lines)), list(lines), fontsize=8.5)
        ax.tick_params(top=True, labeltop=len(lines) > 20)
        cut = f", {len(lines)} of {len(every)} figures" if len(lines) < len(every) else ""
        chart.figure.suptitle(f"{title}{cut}", x=0.01, ha="left", fontweight="bold")
        chart.figure.legend(loc="outside lower center", ncols=len(_STYLES), markerscale=1.4)
    return chart


def _style(row: Row) -> str:
    if row.verdict == "fail":
        return "fails"
    return "unusual" if row.unusual else "within the spread" if row.verdict == "pass" else "not judged"
