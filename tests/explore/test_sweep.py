"""Tests `sweep` on the fake card: its table, its winners, and what a failure costs."""

import functools
import re
import weakref

import numpy as np
import pandas as pd
import pytest

import microbench
from microbench import GiB, MicrobenchError, SkipError
from microbench.explore.benchmarks import winners
from microbench.explore.benchmarks.saved import Case
from tests.conftest import ROOT

sweep = functools.partial(microbench.sweep, seconds=1e-6)


def test_axes_reach_the_functions_that_name_them_and_the_best_configuration_wins(card):
    seen = set()

    def tiled(x, n, block):
        seen.add((x.dtype.name, n, block))
        card.kernel(n * {(8, 8): 0.5, (16, 4): 2}[block] + 20)()

    result = sweep(
        {"plain": lambda x, n: card.kernel(n)(), "tiled": tiled},
        {"n": np.array([10, 100]), "dtype": [np.float16], "block": [(8, 8), (16, 4)]},
        lambda n, dtype: (np.zeros(n, dtype), n),
    )
    assert seen == {("float16", n, block) for n in (10, 100) for block in [(8, 8), (16, 4)]}
    assert list(result.table["time_us"]) == pytest.approx([10, 25, 10, 40, 100, 70, 100, 220])
    assert (set(result.table["dtype"]), result.table["gbps"][0] is pd.NA) == ({"float16"}, True)
    assert list(result.winners["winner"]) == ["plain", "plain", "tiled", "plain"]
    best = result.best(over="block")
    assert (list(best["winner"]), list(best["tie"])) == (["plain", "tiled"], [False, False])
    assert (pd.isna(best["block"][0]), best["block"][1]) == (True, (8, 8))
    assert result.at(n=100, block=(8, 8), dtype=np.float16).verdict == "faster"
    assert "(16, 4)" in result.figure(x="block", where={"n": 10}).svg()


def test_a_tie_is_said_and_a_time_that_is_not_resolved_leaves_no_winner(card):
    result = sweep({"a": lambda us: card.kernel(us)(), "b": card.kernel(100.5)}, {"us": [100, 0]})
    assert result.winners.loc[0, ["winner", "tie", "tied_with"]].tolist() == ["a", True, "b"]
    assert "tie: a, b" in repr(result)
    assert (result.winners["winner"][1] is pd.NA, result.table["status"][2]) == (True, "unresolved")


def test_the_time_of_the_best_of_many_equals_is_not_biased_low():
    rng = np.random.default_rng(0)

    def noisy(index):
        means = tuple(rng.normal(100, 3, 12))
        return Case(str(index), "ok", time_us=(100, 98, 102), block_means_us=means, block_counts=(1,) * 12)

    groups = [[noisy(index) for index in range(6)] for _ in range(60)]
    assert np.mean([min(case.mean_us().value for case in group) for group in groups]) < 99.2
    assert np.mean([winners.choose(group, 0.01).time_us.value for group in groups]) == pytest.approx(100, abs=0.4)


@pytest.mark.parametrize(
    ("name", "message", "status"),
    [
        ("OutOfMemoryError", "CUDA out of memory. Tried to allocate 9 GiB", "out of memory"),
        ("XlaRuntimeError", "RESOURCE_EXHAUSTED: while trying to allocate", "out of memory"),
        ("OutOfResources", "out of resource: shared memory, Required: 9", "out of memory"),
        ("RuntimeError", "kernel launch failed: <invalid> configuration", "failed"),
    ],
)
def test_an_error_in_mid_run_costs_only_its_row_and_keeps_no_array_alive(card, name, message, status):
    arrays, calls = [], iter(range(10**6))

    def make_args(n):
        assert all(array() is None for array in arrays)
        arrays.append(weakref.ref(x := np.zeros(n)))
        return x

    def fragile(x):
        if len(x) == 1 and next(calls) == 40:
            error = type(name, (Exception,), {})(message)
            raise error  # the frame and the error now refer to each other
        card.kernel(10)()

    candidates = {"fragile": fragile, "b": lambda x: card.kernel(20)(), "c": lambda x: card.kernel(40)()}
    table = sweep(candidates, {"n": [1, 2]}, make_args).table
    assert list(table["status"]) == [status, *["ok"] * 5]
    assert (message in table["reason"][0], table["time_us"][0] is pd.NA) == (True, True)
    assert list(table["speedup"].notna()) == [False, False, False, False, True, True]


def test_a_point_that_cannot_be_made_and_a_candidate_that_blocks_cost_only_themselves(card):
    def make_args(n):
        if n < 3:
            raise {1: MemoryError(), 2: SkipError("too <b>small")}[n]
        return ()

    result = sweep({"waits": card.wait, "fine": card.kernel(5)}, {"n": [1, 2, 3]}, make_args)
    assert list(result.table["status"]) == [*["out of memory"] * 2, *["skipped"] * 2, "failed", "ok"]
    assert "waits for the GPU" in result.table["reason"][4]
    assert "too &lt;b&gt;small" in result._repr_html_()


def test_a_kernel_does_not_win_where_it_is_wrong(card):
    def double(x, us, limit=99):
        card.kernel(us)()
        return np.where(np.arange(len(x)) < limit, 2 * x, 0)

    result = sweep(
        {"right": functools.partial(double, us=50), "fast": functools.partial(double, us=5, limit=8)},
        {"n": [8, 9]},
        lambda n: np.linspace(1, 2, n, dtype="float32"),
        reference=lambda x: x + x,
    )
    assert list(result.table["status"]) == ["ok", "ok", "ok", "wrong"]
    assert list(result.winners["winner"]) == ["fast", "right"]


def test_a_sticky_error_returns_the_points_so_far_and_names_its_cause(card, capsys, tmp_path):
    def dead():
        raise RuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered")

    def faulty(n):
        card.kernel(5)()
        if n == 2:
            card.synchronize = dead

    result = sweep([card.kernel(9, name="fine"), faulty], {"n": [1, 2, 3]})
    assert re.search("n=2, where faulty .*cudaErrorIllegalAddress.*Restart Python", capsys.readouterr().err)
    assert list(result.table["status"]) == ["ok", "ok", "not run", "cuda error", "not run", "not run"]
    assert repr(result).startswith(result.stopped)
    assert result.save(tmp_path / "partial.json").exists()


def test_ctrl_c_returns_the_points_so_far(card):
    def kernel(n):
        if n == 2:
            raise KeyboardInterrupt
        card.kernel(5)()

    result = sweep(kernel, [{"n": 1}, {"n": 2}])
    assert "interrupted at n=2" in result.stopped
    assert list(result.table["status"]) == ["ok", "not run"]
    assert "stopped before" in result.best("n")["reason"][0]


def test_rates_and_the_speed_of_light_follow_the_axes(card):
    recorded = microbench.load("h100", store=ROOT / "reports")
    card.device, roof = recorded.device, recorded["bandwidth.dram_write_gbps"].value
    result = sweep(
        lambda n: card.kernel(2 * n / roof / 1e3)(), {"n": [GiB, 4 * GiB]}, bytes=lambda n: n, store=ROOT / "reports"
    )
    assert list(result.table["share_of_light"]) == pytest.approx([0.5, 0.5], rel=0.04)
    measured, light = (line.get_ydata() for line in result.figure().figure.axes[0].lines)
    assert [*measured, *light] == pytest.approx([roof / 2, roof / 2, roof, roof], rel=0.04)


@pytest.mark.parametrize(
    ("axes", "options", "message"),
    [
        ({"n": 4}, {}, "list of values"),
        ({"n": []}, {}, "no points"),
        ({"n": [1, 1]}, {}, "twice"),
        ([{"n": 1}, {"m": 1}], {}, "Every point needs"),
        ({"n": [1], "blok": [1]}, {}, "'blok' would change nothing"),
        ({"status": [1]}, {}, "Rename"),
        ({"n": [1]}, {"bytes": lambda size: size}, "'size', which is not an axis"),
        ({"n": [1]}, {"cache": "tepid"}, "Unknown cache"),
        ({"n": [1]}, {"cach": "cold"}, "Did you mean 'cache'"),
        ({"n": [1]}, {"reference": abs}, "make_args"),
    ],
)
def test_bad_input_is_refused_before_any_point(card, axes, options, message):
    with pytest.raises(MicrobenchError, match=message):
        sweep(lambda n: pytest.fail("It was called."), axes, **options)


def test_a_warning_whose_numbers_differ_between_points_is_one_note_per_candidate(card):
    def work(mhz):
        card.kernel(5)()

    result = sweep({"tile 8 to 9": work, "tile 16 to 9": work}, {"mhz": [990, 1200, 1100]})
    for point in result.points:
        point.bench.samples[["clock_mhz", "host_us"]] = point.labels["mhz"]
        del vars(point.bench)["timings"], vars(point.bench)["_counted"]
    assert [note.split(", ")[0] for note in result.notes] == [
        f"At every point: {name}: {note}"
        for name in ("tile 8 to 9", "tile 16 to 9")
        for note in ("ran at 990\N{EN DASH}1200 MHz", "the host needs 990.0\N{EN DASH}1200 µs per call")
    ]


def test_a_candidate_that_skips_is_skipped_under_a_reference_and_a_text_label_is_kept(card):
    def double(x, mode):
        if mode == "compile":
            raise SkipError("not in this mode")
        card.kernel(5)()
        return 2 * x

    axes = {"mode": ["torch.compile", "compile"]}
    table = sweep(double, axes, lambda: np.linspace(1, 2, 8), reference=lambda x: x + x).table
    assert table[["mode", "status"]].to_numpy().tolist() == [["torch.compile", "ok"], ["compile", "skipped"]]


def test_the_plot_of_one_point_has_only_its_tick(card):
    figure = sweep(lambda n: card.kernel(n)(), {"n": [8]}).figure().figure
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["8"]
