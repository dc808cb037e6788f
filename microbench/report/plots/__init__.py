"""The few kinds of plot that a probe's `draw` needs. Each takes samples of any number of GPUs."""

from microbench.report.plots.curves import curve as curve
from microbench.report.plots.curves import errors as errors
from microbench.report.plots.curves import level as level
from microbench.report.plots.curves import parity as parity
from microbench.report.plots.frame import Plot as Plot
from microbench.report.plots.frame import axis_label as axis_label
from microbench.report.plots.frame import count_text as count_text
from microbench.report.plots.frame import gpu_colours as gpu_colours
from microbench.report.plots.frame import panels as panels
from microbench.report.plots.grids import percent_grid as percent_grid
from microbench.report.plots.grids import shares as shares
from microbench.report.plots.lanes import bars as bars
from microbench.report.plots.lanes import candidates as candidates
from microbench.report.plots.lanes import distributions as distributions
from microbench.report.plots.lanes import dots as dots
from microbench.report.plots.lanes import side_by_side as side_by_side
from microbench.report.plots.lanes import strips as strips
from microbench.report.plots.lanes import tails as tails
from microbench.report.plots.lanes import timeline as timeline
