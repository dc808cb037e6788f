"""Plots sweeps that vary one axis at a time from a baseline point."""

from collections.abc import Mapping

from pandas import DataFrame, Series

from microbench import Plot, plots

LABELS = {
    "sms": "SMs",
    "threads": "Threads per SM",
    "width_bytes": "Load width",
    "footprint_bytes": "Footprint per SM",
}


def draw_sweeps(
    ax: Plot, samples: DataFrame, baseline: Mapping[str, int | Series], metric: str, *, style: str, ceiling: bool = True
) -> None:
    """Draw a panel for each axis of `baseline`, and one for `sms`, whose baseline is the most that each GPU used."""
    at_baseline = DataFrame({axis: samples[axis] == value for axis, value in baseline.items()})
    at_baseline["sms"] = samples["sms"] == samples.groupby("gpu")["sms"].transform("max")
    panel_count = len(at_baseline.columns)
    rows = 2 if panel_count == 4 else 1
    with plots.panels(ax, panel_count // rows, rows, share_y=True) as panels:
        for panel, axis in zip(panels, at_baseline, strict=True):
            swept = samples[at_baseline.drop(columns=axis).all(axis=1)]
            plots.curve(panel, swept, axis, metric, style=style, linear_x=axis == "sms", ceiling=ceiling)
            panel.set_xlabel(LABELS[axis])
