"""Draws the roofs of a roofline, over which the caller places its kernels."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from microbench.core.units import format_number
from microbench.plots.frame import Plot, log_scale
from microbench.plots.theme import INK


class Roof(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def per_second(self) -> float: ...


def draw_roofs(ax: Plot, memory: Roof, compute: Roof, intensities: Sequence[float]) -> None:
    """Draw the roofs, wide enough for kernels of these operations per byte. Plot the kernels first, in TFLOP/s."""
    ridge = compute.per_second / memory.per_second
    x = np.array([min(ridge, *intensities) / 8, ridge, 8 * max(ridge, *intensities)])
    label = (
        f"{memory.name} {format_number(memory.per_second / 1e9)} GB/s, "
        f"{compute.name.upper()} {format_number(compute.per_second / 1e12)} TFLOP/s"
    )
    ax.plot(x, np.minimum(x * memory.per_second, compute.per_second) / 1e12, color=INK, linewidth=1.2, label=label)
    log_scale(ax, "x", (1,))
    log_scale(ax, "y", (1, 2, 5))
    ax.set(xlabel="Operations per byte", ylabel="TFLOP/s")
    ax.legend()
