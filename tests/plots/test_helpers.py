"""Tests the plot helpers on planted samples, as a user's own probe would call them."""

import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from microbench import plots
from microbench.core.errors import MicrobenchError
from microbench.plots.frame import log_scale
from microbench.plots.marks import axis_columns, marked
from microbench.plots.theme import colours
from tests.plots.looks import keys, legend_faults


def planted(gpus, series_count):
    cases = itertools.product(gpus, range(series_count), (1, 2, 4))
    rows = [(gpu, f"way {way}", size, 10.0 * way + size, 1000.0 + size) for gpu, way, size in cases]
    return pd.DataFrame(rows, columns=["gpu", "way", "size_bytes", "time_cycles", "clock_mhz"])


def curves(ax, samples):
    plots.curve(ax, samples, "size_bytes", "time_cycles", style="way")


@pytest.fixture
def ax():
    return Figure(layout="constrained").add_subplot()


def test_the_check_finds_a_key_that_contradicts_its_plot(ax):
    ax.plot([1, 2], [1, 2], color="blue")
    ax.plot([], [], color="black", label="black")
    ax.plot([], [], color="blue", label="blue")
    ax.plot([], [], color="blue", label="blue again")
    ax.legend()
    nothing, same = legend_faults(ax.figure)
    assert "'black'" in nothing
    assert "'blue' and 'blue again'" in same


@pytest.mark.parametrize(("gpu_count", "series_count"), [(1, 1), (1, 6), (1, 20), (2, 2), (2, 6), (3, 3), (6, 7)])
def test_every_line_has_a_key_like_no_other(ax, gpu_count, series_count):
    curves(ax, planted([f"card{index}" for index in range(gpu_count)], series_count))
    assert legend_faults(ax.figure) == []
    assert len(keys(ax.figure)) == gpu_count * series_count
    assert {line.get_label() for line in ax.lines} == set(keys(ax.figure))


def test_one_gpus_series_differ_in_colour_and_also_in_grey(ax):
    curves(ax, planted(["h100"], 6))
    assert list(keys(ax.figure)) == [f"way {way}" for way in range(6)]
    for part in ("colour", "marker", "dashes"):
        assert len({getattr(look, part) for look in keys(ax.figure).values()}) == 6


@pytest.mark.parametrize("series_count", [2, 3])
def test_among_several_gpus_a_gpus_colour_stands_for_nothing_else(ax, series_count):
    gpus = ["h100", "h200"]
    curves(ax, planted(gpus, series_count))
    owners = {colour: gpu.upper() for gpu, colour in colours(gpus).items()}
    in_gpu_colours = {label: owners[look.colour] for label, look in keys(ax.figure).items() if look.colour in owners}
    assert all(label.startswith(owner) for label, owner in in_gpu_colours.items())
    assert len(in_gpu_colours) == (4 if series_count == 2 else 0)


def test_panels_with_other_gpus_and_series_share_one_true_legend(ax):
    samples, figure = planted(["h100", "h200"], 3), ax.figure
    with plots.panels(ax, 2) as (left, right):
        curves(left, samples.query("gpu == 'h200' and way == 'way 2'"))
        curves(right, samples)
    assert legend_faults(figure) == []
    assert len(keys(figure)) == 6
    (alone,) = left.lines
    assert (alone.get_label(), alone.get_color()) == ("H200, way 2", keys(figure)["H200, way 2"].colour)


@pytest.mark.parametrize("asks", [True, False])
def test_panels_of_plain_lines_get_a_legend_only_if_one_is_asked_for(ax, asks):
    figure = ax.figure
    with plots.panels(ax, 2) as (left, _):
        left.plot([1, 2], [1, 2], label="mine")
        if asks:
            plots.legend(left)
    assert (list(keys(figure)), len(figure.legends)) == ((["mine"], 1) if asks else ([], 0))


def test_an_outcome_or_a_ceiling_that_is_not_drawn_has_no_key(ax):
    samples = planted(["h100"], 2).assign(outcome="right", size_bytes_ceiling=np.nan)
    plots.strips(ax, samples, samples["way"], "size_bytes", "outcome", ["wrong", "mixed", "right"])
    assert list(keys(ax.figure)) == ["right"]


def test_a_users_own_label_joins_the_legend_and_matplotlibs_legend_stays_true(ax):
    ax.axhline(5, color="gray", label="target")
    curves(ax, planted(["h100"], 2))
    assert list(keys(ax.figure)) == ["way 0", "way 1", "target"]
    ax.legend()
    assert sorted(text.get_text() for text in ax.get_legend().texts) == ["target", "way 0", "way 1"]
    assert legend_faults(ax.figure) == []


def test_a_mark_holds_what_its_line_shows(ax):
    curves(ax, planted(["h100"], 2))
    ((line, mark),) = (pair for pair in marked(ax) if pair[1].role == "data" and pair[1].series == "way 1")
    assert mark.points["x"] == list(line.get_xdata()) == [1, 2, 4]
    assert mark.points["y"] == list(line.get_ydata()) == [11, 12, 14]
    assert (mark.gpu, mark.clock_mhz) == ("h100", [1001, 1002, 1004])
    assert axis_columns(ax) == ("size_bytes", "time_cycles")


def test_an_unknown_role_is_refused_with_the_choices(ax):
    with pytest.raises(MicrobenchError, match="ceiling"):
        plots.mark(ax.axhline(1), role="cieling")


def test_a_heat_map_says_100_only_if_all_agree(ax):
    plots.percent_grid(ax, pd.DataFrame([[100, 99.7, 99.2]]), "#0072b2")
    assert [text.get_text() for text in ax.texts] == ["100", ">99", "99"]


@pytest.mark.parametrize("limits", [(650, 2600), (3, 40), (0.5, 2e4), (1e-6, 1e12)])
@pytest.mark.parametrize("which", ["x", "y"])
def test_a_log_axis_has_enough_ticks_and_they_do_not_touch(ax, which, limits):
    log_scale(ax, which, (1, 3))
    ax.set(**{f"{which}lim": limits})
    FigureCanvasAgg(ax.figure).draw()
    boxes = [label.get_window_extent() for label in getattr(ax, f"get_{which}ticklabels")()]
    assert len(boxes) >= 4
    assert not any(first.overlaps(second) for first, second in itertools.pairwise(boxes))


ROW_PLOTS = {
    plots.bars: {},
    plots.candidates: {},
    plots.distributions: {},
    plots.dots: {"style": "way"},
    plots.strips: {"kind": "way", "kinds": ["way 0", "way 1", "way 2"]},
    plots.tails: {},
    plots.timeline: {"width": 1},
}


@pytest.mark.parametrize("draw", ROW_PLOTS)
def test_a_plot_of_rows_says_so_if_no_sample_is_left(ax, draw):
    none = planted(["h100"], 1).iloc[:0]
    draw(ax, none, none["way"], "time_cycles", **ROW_PLOTS[draw])
    FigureCanvasAgg(ax.figure).draw()
    assert [text.get_text() for text in ax.texts] == ["No values to show"]


@pytest.mark.parametrize("draw", [plots.parity, plots.errors])
@pytest.mark.parametrize("count", [0, 3])
def test_a_plot_of_predictions_says_so_if_no_case_is_predicted(ax, draw, count):
    draw(ax, planted(["h100"], 1).head(count).assign(predicted_cycles=np.nan), "time_cycles", "predicted_cycles")
    FigureCanvasAgg(ax.figure).draw()
    assert [text.get_text() for text in ax.texts] == ["No values to show"]
