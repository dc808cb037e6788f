"""Tests of the analyses of instruction caches, constant caches and divergence, on planted truth and on pure noise."""

import re

import numpy as np
import pytest

from microbench import KiB, MicrobenchError
from microbench.gpu.module import Module
from probes.core import _layout, constant_overlap, constants, divergence, instruction_cache, instruction_loop
from tests.planted import DEVICE, findings, table
from tests.tiers import slow


def planted(probe, sample_at, seed=0, profile="full"):
    """Return a probe's findings on synthetic samples, each of which is `sample_at(point, rng)`."""
    rng = np.random.default_rng(seed)
    points = probe.PROBE.points(DEVICE, profile)
    return findings(probe, table([(point, [sample_at(point, rng) for _ in range(6)]) for point in points]))


def with_noise(metric, truth):
    return lambda point, rng: {metric: truth(point) * rng.normal(1, 0.003)}


def constant_reads(hits_after):
    return with_noise("read_cycles", lambda point: 20 if point.after in hits_after[point.timed] else 99)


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
    results = planted(constants, constant_reads({"load": ["load"], "operand": ["operand", *crossed]}))
    assert results["constant_operand_after_load_cycles"].value == pytest.approx(penalty, abs=1)
    assert results["constant_operand_miss_cycles"].value == pytest.approx(79, abs=1)


@pytest.mark.parametrize(("hits", "both", "overlap"), [(1000, 12_000, 100), (1000, 22_000, 0), (9000, 12_000, None)])
def test_misses_overlap_other_work_if_the_times_do_not_add_up(hits, both, overlap):
    times = dict(zip(constant_overlap.CASES, (hits, 10_000, 12_000, both), strict=True))
    slowest = with_noise("slowest_warp_cycles", lambda point: times[point.case])
    results = planted(constant_overlap, lambda point, rng: {**slowest(point, rng), "reader_cycles": times[point.case]})
    assert results["constant_operand_stream_miss_cycles"].value == (10_000 - hits) / constant_overlap.READS
    assert results["constant_miss_overlap_percent"].value == pytest.approx(overlap, abs=2)


def iteration_times(divergent):
    def truth(point):
        cycles = {
            "divergent": divergent(point.ways),
            "uniform": 200,
            "predicated": 2100,
            "lone if": 70 + 30 * point.ways,
        }
        return cycles[point.form]

    return with_noise("lap_cycles", truth)


@pytest.mark.parametrize("profile", ["full", "quick"])
def test_divergence_has_a_cost_per_path_and_a_fixed_cost(profile):
    results = planted(divergence, iteration_times(lambda ways: 80 + 120 * ways), profile=profile)
    assert results["divergence_way_cycles"].value == pytest.approx(120, rel=0.01)
    assert results["divergence_32_ways_ratio"].value == pytest.approx(19.6, rel=0.01)
    assert results["divergence_fixed_cycles"].value == pytest.approx(30, abs=1)


@pytest.mark.parametrize("curve", [lambda ways: 200, lambda ways: 200 * ways**0.5, lambda ways: 200 * min(ways, 8)])
def test_a_curve_that_does_not_rise_linearly_gives_no_cost_per_path(curve):
    assert planted(divergence, iteration_times(curve))["divergence_way_cycles"].status == "inconclusive"


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("probe", "metrics", "name"),
    [
        (constants, ("read_cycles",), "constant_l0_caches_count"),
        (constant_overlap, ("slowest_warp_cycles", "reader_cycles"), "constant_miss_overlap_percent"),
        (divergence, ("lap_cycles",), "divergence_way_cycles"),
    ],
)
def test_pure_noise_gives_no_inference(probe, metrics, name, seed):
    assert (
        planted(probe, lambda _, rng: dict.fromkeys(metrics, rng.uniform(20, 400)), seed)[name].status == "inconclusive"
    )


def walks(line_cycles):
    """Return a sampler for which `line_cycles(walk, sizes, rng)` is the time per line at each footprint."""
    sizes = 128 * np.array(instruction_cache.LINE_COUNTS[1:])
    return lambda point, rng: {"line_cycles": line_cycles(point.walk, sizes, rng), "footprint_bytes": sizes}


def hierarchy(penalties, lines_ahead=1, short_plateau=None):
    """Simulate caches from their miss `penalties` by size. Four-way LRU always misses from 1.25 times the size."""

    def line_cycles(walk, sizes, rng):
        miss = sum(cost * np.clip(4 * (sizes / size - 1), 0, 1) for size, cost in penalties.items())
        if short_plateau:
            miss += 6 * ((sizes > 0.72 * short_plateau) & (sizes <= short_plateau))
        return (18 + miss if walk == "backward" else 13 + miss / lines_ahead) * rng.normal(1, 0.003, len(sizes))

    return walks(line_cycles)


@pytest.mark.parametrize("short_plateau", [None, 32 * KiB])
def test_three_instruction_caches_are_found_and_a_short_plateau_is_not_a_fourth(short_plateau):
    penalties = {8 * KiB: 12, 32 * KiB: 50, 128 * KiB: 100}
    results = planted(instruction_cache, hierarchy(penalties, short_plateau=short_plateau))
    assert results["instruction_caches_count"].value == 3
    for ordinal, size, cost in zip(instruction_cache.ORDINALS, penalties, (12, 62, 162), strict=True):
        edge = results[f"instruction_{ordinal}_level_bytes"]
        assert edge.low <= edge.value == size < edge.high
        assert results[f"instruction_{ordinal}_miss_cycles"].value == pytest.approx(cost, rel=0.02)


def test_a_level_that_is_not_there_is_inconclusive():
    results = planted(instruction_cache, hierarchy({12 * KiB: 30, 96 * KiB: 100}))
    assert results["instruction_caches_count"].value == 2
    assert results["instruction_second_level_bytes"].low <= 96 * KiB <= results["instruction_second_level_bytes"].high
    assert results["instruction_third_level_bytes"].status == "inconclusive"


def test_the_gain_exceeds_one_only_with_a_prefetcher():
    without, ahead = (planted(instruction_cache, hierarchy({32 * KiB: 200}, lines)) for lines in (1, 8))
    assert without["prefetch_gain_ratio"].high < 1
    assert 1 < ahead["prefetch_gain_ratio"].low < 8


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "line_cycles",
    [
        lambda _, sizes, rng: rng.uniform(10, 200, len(sizes)),
        lambda _, sizes, rng: rng.normal(20, 0.05, len(sizes)),
        lambda _, sizes, rng: sizes**0.3,
    ],
    ids=["noise", "flat", "slope"],
)
def test_a_curve_with_no_step_gives_no_cache_and_no_prefetcher(line_cycles, seed):
    assert {finding.status for finding in planted(instruction_cache, walks(line_cycles), seed).values()} == {
        "inconclusive"
    }


@pytest.mark.parametrize(
    ("wait", "longest"),
    [
        (lambda sizes, rng: 12 * (sizes > 6 * KiB) + rng.normal(0, 0.02, len(sizes)), 6 * KiB),
        (lambda sizes, rng: 5.5 * (sizes > 5 * KiB) + 5.5 * (sizes > 7 * KiB), 5 * KiB),
        (lambda sizes, rng: rng.normal(0, 0.02, len(sizes)), None),
        (lambda sizes, rng: rng.uniform(0, 30, len(sizes)), None),
        (lambda sizes, rng: (sizes / KiB) ** 2, None),
    ],
    ids=["step", "partial misses first", "flat", "noise", "drift"],
)
def test_the_longest_loop_without_misses_needs_a_step(wait, longest):
    sizes = 128 * np.arange(1, instruction_loop.LINES + 1)
    results = planted(
        instruction_loop, lambda _, rng: {"lap_cycles": 40 + sizes / 8 + wait(sizes, rng), "loop_bytes": sizes}
    )
    assert results["instruction_loop_bytes"].value == longest


def listing_of(probe_file, arch):
    return Module(probe_file.code(probe_file.probe.points(DEVICE)[0]), arch).listings[0].sass


@pytest.mark.slow
@pytest.mark.parametrize("arch", [75, 90, 120])
def test_the_direction_of_a_walk_is_read_from_the_addresses(catalog, arch):
    listing = listing_of(catalog.probe_files["core.instruction_cache"], arch)
    shape = instruction_cache.LINES, instruction_cache.ENTRIES
    jump = next(line for line in listing if "BRANCH_TARGETS" in line)
    first, *_, last = (listing.index(f"{label}:") for label in re.findall(r"\.L\w+", jump))
    assert _layout.is_mirrored(listing, *shape) == (first > last)
    listing[first], listing[last] = listing[last], listing[first]
    with pytest.raises(MicrobenchError, match="in order"):
        _layout.is_mirrored(listing, *shape)


@pytest.mark.parametrize("arch", [90, slow(120)])
def test_a_loop_with_a_line_out_of_place_is_refused(catalog, arch):
    listing = listing_of(catalog.probe_files["core.instruction_loop"], arch)
    _layout.require_plain_loop(listing, instruction_loop.LINES)
    del listing[[index for index, line in enumerate(listing) if " BRA" in line][10]]
    with pytest.raises(MicrobenchError, match="in order"):
        _layout.require_plain_loop(listing, instruction_loop.LINES - 1)
