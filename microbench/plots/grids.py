"""A value for each pair of labels."""

from typing import Any

import numpy as np
from pandas import DataFrame, Series

from microbench.plots.frame import Plot, gpu_colours, panels
from microbench.plots.theme import INK


def shares(ax: Plot, samples: DataFrame, rows: Series, columns: Series, flags: Series, label: str) -> None:
    """A table for each GPU, with the percentage of true `flags` in each cell."""
    import seaborn

    palette = gpu_colours(samples)
    across, down = (len(palette), 1) if len(palette) * columns.nunique() <= 14 else (1, len(palette))
    with panels(ax, across, down, share_y=True) as made:
        for panel, (gpu, colour) in zip(made, palette.items(), strict=True):
            own = samples["gpu"] == gpu
            table = 100 * flags[own].groupby([rows[own], columns[own]]).mean().unstack()
            table = table.reindex(index=rows.unique(), columns=columns.unique())
            shades = seaborn.light_palette(colour, as_cmap=True)
            seaborn.heatmap(
                table, vmin=0, vmax=100, cmap=shades, annot=True, fmt=".0f", linewidths=1, cbar=False, ax=panel
            )
            panel.tick_params(labelrotation=0, labelsize=9.5 if across == 1 else 7.5)
            panel.set_title(f"{gpu.upper()}: {label}", fontsize=9.5)
            panel.tick_params(length=0)
            panel.grid(False)
        made[0].figure.set_figheight(down * (1.2 + 0.29 * rows.nunique()))  # type: ignore[union-attr]


def percent_grid(ax: Plot, table: DataFrame, colour: str) -> None:
    """Each cell's number, on a shade from 0 to 100. A missing one is blank."""
    from matplotlib.colors import LinearSegmentedColormap

    values = table.to_numpy(float)
    shades = LinearSegmentedColormap.from_list("", ["#f3f5f7", colour])
    ax.pcolormesh(np.ma.masked_invalid(values), vmin=0, vmax=100, cmap=shades, edgecolors="white", linewidth=0.8)
    for row, column in np.argwhere(np.isfinite(values)):
        value = values[row, column]
        style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 8, "in_layout": False}
        ax.text(column + 0.5, row + 0.55, f"{value:z.0f}", color="white" if value > 60 else INK, **style)
    ax.set_xticks(np.arange(table.shape[1]) + 0.5, list(table.columns))
    ax.set_yticks(np.arange(len(table)) + 0.5, list(table.index))
    ax.set_ylim(len(table), 0)
    ax.tick_params(length=0, labelsize=8.5, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    ax.grid(False)
