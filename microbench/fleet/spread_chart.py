"""A strip plot of a peer group, with one row per finding and one dot per card."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from microbench.fleet.verdicts import Row
from microbench.plots.theme import MUTED, Chart

_MAX_FINDINGS = 80
_MAX_VECTOR_DOTS = 2000  # more than this are rasterized
_STYLES: dict[str, dict[str, Any]] = {
    "within the spread": {"color": "#0072b2", "marker": "o", "s": 7},
    "unusual": {"color": "#e69f00", "marker": "D", "s": 20},
    "no verdict": {"color": MUTED, "marker": "s", "s": 14},
    "fails": {"color": "#c2410c", "marker": "X", "s": 38},
}
_TICKS = (1, 3, 10, 30, 100, 300, 1000)


def spread_chart(title: str, rows: Sequence[Row]) -> Chart:
    """Plot each row's distance from the median. If there are too many findings, the notable ones are kept."""
    names = list(dict.fromkeys(row.check for row in rows))
    notable = {row.check for row in rows if row.notable}
    shown = set(sorted(names, key=lambda name: name not in notable)[:_MAX_FINDINGS])
    y_of = {name: y for y, name in enumerate(name for name in names if name in shown)}
    rows = [row for row in rows if row.check in shown]
    jitter = np.random.default_rng(0)
    with Chart.drawing(f"{title}: each card's distance from the median, for each finding") as (chart, ax):
        chart.figure.set_size_inches(9, 1.5 + 0.2 * max(len(shown), 3))
        chart.figure.set_dpi(160)  # for the rasterized dots
        for label, style in _STYLES.items():
            if dots := [(row.from_median_percent, y_of[row.check]) for row in rows if _legend_label(row) == label]:
                x, y = np.array(dots).T
                y = y + jitter.uniform(-0.28, 0.28, len(y))
                many = len(dots) > _MAX_VECTOR_DOTS
                ax.scatter(x, y, lw=0, alpha=0.4 if many else 0.9, rasterized=many, label=label, **style)
        x_limit = 1.3 * max(3.0, *(abs(row.from_median_percent or 0) for row in rows))
        ticks = sorted(sign * tick for tick in _TICKS if tick < x_limit for sign in (-1, 1))
        ax.set_xscale("symlog", linthresh=1, linscale=0.5)
        ax.set_xticks([*ticks, 0], [*(f"{tick:+d}".replace("-", "\N{MINUS SIGN}") for tick in ticks), "0"])
        ax.minorticks_off()
        ax.set(xlim=(-x_limit, x_limit), ylim=(len(shown) - 0.4, -0.6), xlabel="Distance from the peers' median (%)")
        ax.set_yticks(range(len(shown)), list(y_of), fontsize=8.5)
        ax.tick_params(top=True, labeltop=len(shown) > 20)
        if len(shown) < len(names):
            title += f", {len(shown)} of {len(names)} findings"
        chart.figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
        chart.figure.legend(loc="outside lower center", ncols=len(_STYLES), markerscale=1.4)
    return chart


def _legend_label(row: Row) -> str:
    if row.verdict == "fail":
        return "fails"
    if row.unusual:
        return "unusual"
    return "within the spread" if row.verdict == "pass" else "no verdict"
