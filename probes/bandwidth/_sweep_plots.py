"""Draws sweeps in which one axis at a time leaves its usual value."""

from collections.abc import Mapping

from pandas import DataFrame, Series

from microbench import Plot, plots

LABELS = {
    "sms": "SMs",
    "threads": "Threads an SM",
    "width_bytes": "Width of a load",
    "footprint_bytes": "Footprint an SM",
}


def draw_sweeps(
    ax: Plot, samples: DataFrame, usual: Mapping[str, int | Series], metric: str, *, style: str, ceiling: bool = True
) -> None:
    """A panel for each axis of `usual`, and one for `sms`, whose usual value is the most that each GPU ran on."""
    at_usual = DataFrame({axis: samples[axis] == value for axis, value in usual.items()})
    at_usual["sms"] = samples["sms"] == samples.groupby("gpu")["sms"].transform("max")
    rows = 2 if at_usual.shape[1] == 4 else 1
    with plots.panels(ax, at_usual.shape[1] // rows, rows, share_y=True) as made:
        for panel, axis in zip(made, at_usual, strict=True):
            swept = samples[at_usual.drop(columns=axis).all(axis=1)]
            plots.curve(panel, swept, axis, metric, style=style, linear_x=axis == "sms", ceiling=ceiling)
            panel.set_xlabel(LABELS[axis])
