"""Instruction caches, constant paths and divergence: inference on planted truth, and on pure noise."""

import numpy as np
import pytest

from microbench import KiB, MicrobenchError
from microbench.gpu.module import Module
from probes.core import _lines, constant_overlap, constants, divergence, instruction_cache
from tests.planted import DEVICE, findings, table


def planted(probe, sample_at, seed=0, profile="full"):
    """`sample_at(point, rng)` is one sample."""
    rng = np.random.default_rng(seed)
    points = probe.PROBE.points(DEVICE, profile)
    return findings(probe, table([(point, [sample_at(point, rng) for _ in range(6)]) for point in points]))


def blurred(metric, truth):
    return lambda point, rng: {metric: truth(point) * rng.normal(1, 0.003)}


def constant_reads(hits_after):
    return blurred("read_cycles", lambda point: 20 if point.after in hits_after[point.timed] else 99)


@pytest.mark.parametrize(
    ("hits_after", "caches"),
    [
        ({"load": ["load"], "operand": ["operand"]}, 2),
        ({"load": ["load", "operand"], "operand": ["load", "operand"]}, 1),
        ({"load": ["load", "operand"], "operand": ["operand"]}, None),  # one path fills both
        ({"load": [], "operand": []}, None),  # the first read leaves nothing
        (dict.fromkeys(["load", "operand"], ("nothing", "load", "operand")), None),  # nothing is evicted
    ],
)
def test_constant_caches_are_counted_only_if_both_orders_and_their_controls_agree(hits_after, caches):
    assert planted(constants, constant_reads(hits_after))["constant_l0_caches_count"].value == caches


@pytest.mark.parametrize(("crossed", "penalty"), [([], 79), (["load"], 0)])
def test_the_penalty_of_an_operand_is_its_time_over_a_hit(crossed, penalty):
    found = planted(constants, constant_reads({"load": ["load"], "operand": ["operand", *crossed]}))
    assert found["constant_operand_after_load_cycles"].value == pytest.approx(penalty, abs=1)
    assert found["constant_operand_miss_cycles"].value == pytest.approx(79, abs=1)


@pytest.mark.parametrize(("hits", "both", "overlap"), [(1000, 12_000, 100), (1000, 22_000, 0), (9000, 12_000, None)])
def test_misses_overlap_other_work_if_the_times_do_not_add_up(hits, both, overlap):
    times = dict(zip(constant_overlap.CASES, (hits, 10_000, 12_000, both), strict=True))
    found = planted(constant_overlap, blurred("slowest_warp_cycles", lambda point: times[point.case]))
    assert found["constant_miss_overlap_percent"].value == pytest.approx(overlap, abs=2)


def laps(divergent):
    def truth(point):
        return {"divergent": divergent(point.ways), "uniform": 200, "predicated": 2100}.get(point.form, 70 + 30 * point.ways)

    return blurred("lap_cycles", truth)


@pytest.mark.parametrize("profile", ["full", "quick"])
def test_divergence_has_a_cost_a_way_and_a_fixed_cost(profile):
    found = planted(divergence, laps(lambda ways: 80 + 120 * ways), profile=profile)
    assert found["divergence_way_cycles"].value == pytest.approx(120, rel=0.01)
    assert found["divergence_32_ways_ratio"].value == pytest.approx(19.6, rel=0.01)
    assert found["divergence_fixed_cycles"].value == pytest.approx(30, abs=1)


@pytest.mark.parametrize("curve", [lambda ways: 200, lambda ways: 200 * ways**0.5, lambda ways: 200 * min(ways, 8)])
def test_a_curve_that_is_no_rising_line_gives_no_cost_a_way(curve):
    assert planted(divergence, laps(curve))["divergence_way_cycles"].status == "inconclusive"


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("probe", "metric", "name"),
    [
        (constants, "read_cycles", "constant_l0_caches_count"),
        (constant_overlap, "slowest_warp_cycles", "constant_miss_overlap_percent"),
        (divergence, "lap_cycles", "divergence_way_cycles"),
    ],
)
def test_pure_noise_gives_no_inference(probe, metric, name, seed):
    assert planted(probe, lambda _, rng: {metric: rng.uniform(20, 400)}, seed)[name].status == "inconclusive"


@pytest.mark.parametrize("arch", [75, 90, 120])
def test_the_compiler_keeps_the_lines_in_order_and_a_listing_out_of_order_is_refused(catalog, arch):
    entry = catalog.entries["core.instruction_cache"]
    listing = Module(entry.code(entry.probe.points(DEVICE)[0]), arch).listings[0].sass
    _lines.require_layout(listing)
    first, second = [place for place, line in enumerate(listing) if line.endswith(":")][10:12]
    listing[first], listing[second] = listing[second], listing[first]
    with pytest.raises(MicrobenchError, match="in order"):
        _lines.require_layout(listing)
