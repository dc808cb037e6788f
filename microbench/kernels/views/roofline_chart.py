"""Draws a launch on its card's measured roofline."""

from microbench.core.units import format_number
from microbench.kernels.views.reported import Reported
from microbench.kernels.views.words import Row
from microbench.plots.roofs import draw_roofs
from microbench.plots.theme import Chart, colours

_HEIGHT_INCHES = 2.9


def roofline_chart(report: Reported) -> Chart | None:
    """Return None for a launch with no arithmetic or no DRAM traffic, which has no place on logarithmic axes."""
    summary: Row = report.summary
    intensity = summary.get("operations_per_byte")
    if not (report.place and report.place.roofs.memory and report.place.roofs.compute and intensity):
        return None
    gpu = report.device.label
    colour = colours([gpu])[gpu]
    tflops = summary.get("tflops")
    label = f"Measured: {format_number(tflops)} TFLOP/s" if tflops else "Intensity only, with no measured rate"
    with Chart.drawing(f"The kernel on the roofline of {gpu}. {label}") as (chart, ax):
        chart.figure.set_figheight(_HEIGHT_INCHES)
        if tflops:
            ax.plot(intensity, tflops, "o", color=colour, markersize=7, zorder=3, label=label)
        else:
            ax.axvline(intensity, color=colour, linestyle="--", linewidth=1.2, label=label)
        draw_roofs(ax, report.place.roofs.memory, report.place.roofs.compute, [intensity])
        ax.set_xlabel("Operations per byte of DRAM traffic (estimated)")
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return chart
