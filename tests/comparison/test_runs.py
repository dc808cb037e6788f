"""Two runs of one card: verdicts, conditions, SASS and the exit status."""

import dataclasses
import json
import re
import shutil

import pytest
from bs4 import BeautifulSoup

import microbench
from microbench import Finding, Point
from microbench.catalog.tolerances import Tolerance, judge, tolerance_for, tolerances_of
from microbench.stats.intervals import Interval
from tests import command
from tests.comparison.stores import LATER, run_again, scaled, small_store, unchanged, with_listings
from tests.conftest import ROOT

RUNS = "h100@previous h100@latest"
DRAM, CHASE = "bandwidth.dram", "latency.chase"


@pytest.fixture
def store(tmp_path):
    return small_store(tmp_path / "reports", [DRAM, CHASE], ["h100"])


def verdicts(store, **options):
    return microbench.compare(RUNS, store=store.root, **options).table("changes").set_index("name")["verdict"]


def recompiled(listing):
    sass = [line.replace("LDG.E.64", "LDG.E.<b>", 1) if index < 4 else line for index, line in enumerate(listing.sass)]
    return dataclasses.replace(listing, sass=sass, compiler="NVRTC 99", cubin_hash=f"new{listing.cubin_hash}")


@pytest.mark.parametrize(
    ("probe", "metric", "factor", "name", "verdict"),
    [
        (DRAM, "bandwidth_gbps", 0.99, "bandwidth.dram_read_gbps", "same"),
        (DRAM, "bandwidth_gbps", 0.95, "bandwidth.dram_read_gbps", "worse"),
        (DRAM, "bandwidth_gbps", 1.5, "bandwidth.dram_read_gbps", "lost"),  # above the pin rate, so withheld
        (CHASE, "latency_cycles", 1.05, "latency.l1_cycles", "worse"),
        (CHASE, "latency_cycles", 0.9, "latency.l1_cycles", "better"),
    ],
)
def test_a_planted_shift_gets_its_verdict(store, probe, metric, factor, name, verdict):
    run_again(store, {probe: scaled(metric, factor)})
    by_name = verdicts(store)
    assert by_name[name] == verdict
    assert set(by_name[~by_name.index.str.startswith(probe.partition(".")[0])]) == {"not compared"}


@pytest.mark.parametrize(
    ("probe", "name", "before", "after"),
    [
        ("energy.instructions", "energy.idle_celsius", 38, 42),
        ("energy.model", "energy.model_worst_percent", 31.0, 34.5),
        ("energy.model", "energy.model_clock_worst_percent", 9.9, 6.8),
        ("energy.model", "energy.model_low_power_launches_count", 19, 21),
        ("latency.chip_map", "latency.pairs_in_one_tpc_percent", 85.1, 93.6),
        ("launch.waits", "launch.wait_event_sleep_us", 23.6, 54.4),
    ],
)
def test_what_sound_cards_were_measured_to_differ_by_fails_no_comparison(catalog, probe, name, before, after):
    finding = dataclasses.replace(Finding(name, before, before, before), probe=probe)
    tolerance = tolerance_for(finding, tolerances_of(catalog))

    def verdict(value):
        return judge(finding, Interval(*[before] * 3), Interval(*[value] * 3), tolerance).verdict

    assert verdict(after) == "inconclusive"
    assert verdict(3 * before) in ("worse", "changed")


def test_real_runs_on_two_cards_compare_and_their_cycle_counts_agree(tmp_path):
    """Wall times may really differ, since the current recording is from another card and host."""
    earlier = next((ROOT / "tests" / "fixtures" / "format5").glob("h100/runs/*"))
    store = small_store(tmp_path, [folder.name for folder in earlier.iterdir()], ["h100"])
    shutil.copytree(earlier, store.root / "h100" / "runs" / earlier.name)
    table = microbench.compare(f"h100@{earlier.name}", "h100", store=store.root).table("changes")
    assert table["change_percent"].abs().max() > 0
    assert "lost" not in set(table["verdict"]), table
    assert set(table["verdict"][table["unit"] == "cycles"]) == {"same"}


@pytest.mark.parametrize(
    ("name", "old", "new", "percent", "verdict"),
    [
        ("a.b_us", (10, 8, 14), (13, 11, 15), 3, "inconclusive"),
        ("a.b_us", (10, 10, 10), (13, 13, 13), 60, "inconclusive"),
        ("a.b_gbps", (10, 10, 10), (5, 5, 5), 75, "worse"),
        ("a.b_cycles", (0, 0, 0), (0.02, 0.02, 0.02), 3, "same"),
        ("a.b_cycles", (0, 0, 0), (1, 1, 1), 3, "worse"),
        ("a.b_exponent", (-133, -133, -133), (-132, -132, -132), 0, "changed"),
    ],
)
def test_a_shift_counts_only_beyond_the_intervals_and_the_tolerance(name, old, new, percent, verdict):
    assert judge(Finding(name, *old), Interval(*old), Interval(*new), Tolerance(percent)).verdict == verdict


def test_a_users_tolerances_override_the_built_in_ones(store, lab):
    run_again(store, {DRAM: scaled("bandwidth_gbps", 0.9)})
    lab.add("mine")
    (lab.probes / "tolerances.csv").write_text("probe,finding,percent\nbandwidth.*,*_read_*,20\n")
    by_name = verdicts(store, probe_folders=lab.probes)
    assert (by_name["bandwidth.dram_read_gbps"], by_name["bandwidth.dram_copy_gbps"]) == ("inconclusive", "worse")


def test_a_probe_that_was_planned_and_has_no_result_is_lost(store):
    run_again(store, {DRAM: unchanged}, planned=[DRAM, CHASE])
    assert verdicts(store)["latency.l1_cycles"] == "lost"


def test_moved_code_is_no_change_of_sass(store):
    def moved(listing):
        sass = [re.sub(r"^[0-9a-f]{4}", "ffff", line).replace(".L_x_", ".L_x_9") for line in listing.sass]
        return dataclasses.replace(listing, sass=sass, cubin_hash=f"new{listing.cubin_hash}")

    run_again(store, {CHASE: with_listings(moved)})
    assert microbench.compare(RUNS, store=store.root).table("sass").empty


@pytest.mark.parametrize(
    ("pattern", "replacement", "differs"),
    [(" +;", " ;", False), (r"stall=\d+", "stall=15", True)],
    ids=["other padding", "other control bits"],
)
def test_control_bits_count_and_padding_does_not(store, pattern, replacement, differs):
    def reprinted(listing):
        sass = [re.sub(pattern, replacement, line) for line in listing.sass]
        assert sass != list(listing.sass)
        return dataclasses.replace(listing, sass=sass, cubin_hash=f"new{listing.cubin_hash}")

    run_again(store, {CHASE: with_listings(reprinted)})
    assert microbench.compare(RUNS, store=store.root).table("sass").empty != differs


def test_new_sass_and_a_new_driver_are_reported_and_fail_only_on_request(store):
    run_again(store, {DRAM: unchanged, CHASE: with_listings(recompiled)}, driver="999.1")
    done = command.microbench("compare", RUNS, "--format", "json", "--store", store.root)
    assert done.returncode == 0, done.stderr
    printed = json.loads(done.stdout)
    assert {row["verdict"] for row in printed["findings"]} == {"same"}
    assert {row["condition"] for row in printed["conditions"]} == {"Driver", "Compiler"}
    assert {row["probe"] for row in printed["sass"]} == {CHASE}
    assert all("became NVRTC 99" in row["cause"] and "+LDG.E.<b>" in row["diff"] for row in printed["sass"])
    strict = command.microbench("compare", RUNS, "--format", "table", "--fail-on-sass", "--store", store.root)
    assert (strict.returncode, "999.1" in strict.stdout) == (3, True)


@pytest.mark.slow
def test_a_regression_exits_with_3_and_still_writes_the_page(store):
    run_again(store, {DRAM: scaled("bandwidth_gbps", 0.9), CHASE: with_listings(recompiled)})
    done = command.microbench("compare", RUNS, "--store", store.root)
    assert done.returncode == 3, done.stderr
    assert re.search(r"bandwidth.dram_read_gbps.*-10.0 %\s+worse", done.stdout)
    page = BeautifulSoup((store.root / "compare" / "index.html").read_text(), "html.parser")
    assert page.find("code", string="bandwidth.dram_read_gbps").find_parent("tr").select_one(".failed").text == "worse"
    assert f"After: h100@{LATER}" in page.text
    assert "+LDG.E.<b>" in page.select_one("details pre").text


def test_having_compared_nothing_is_an_error(store):
    def on_other_arrays(result):
        points = [dataclasses.replace(point, axes=Point(point.axes, array_bytes=2**28)) for point in result.points]
        return dataclasses.replace(result, points=points, samples=result.samples.assign(array_bytes=2**28))

    run_again(store, {DRAM: on_other_arrays}, profile="quick")
    for names, message in ((RUNS, "only one of the runs measured"), ("h100@previous h100@previous", "two runs of one")):
        done = command.microbench("compare", names, "--format", "csv", "--store", store.root)
        assert (done.returncode, done.stdout) == (1, "")
        assert message in done.stderr
