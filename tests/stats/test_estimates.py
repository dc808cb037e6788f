"""Tests the statistics and the inferences on planted truth and on noise."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from microbench import Finding, KiB, MiB, MicrobenchError, Sampling, best, ceilings, median_interval, typical
from microbench.core import conditions
from microbench.runner import stopping
from microbench.stats.change_points import upper_mode
from tests.doubles import device

SEEDS = range(20)


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=80))
def test_an_interval_holds_its_median_and_ignores_order(values):
    interval = median_interval(values)
    assert min(values) <= interval.low <= interval.value <= interval.high <= max(values)
    assert interval == median_interval(values[::-1])


@pytest.mark.parametrize("count", [6, 9, 25, 200])
def test_intervals_cover_the_true_median_of_skewed_data(count):
    draws = np.random.default_rng(count).lognormal(0, 1, (2000, count))
    covered = np.mean([low <= 1 <= high for _, low, high in map(median_interval, draws)])
    assert 0.94 <= covered <= 0.985


def candidates(rng, means, count=16):
    rows = [(point, n, rng.normal(mean, 5)) for point, mean in enumerate(means) for n in range(count)]
    return pd.DataFrame(rows, columns=["point", "sample", "rate_gbps"])


def test_tuning_finds_a_planted_winner_and_does_not_reward_luck():
    rng = np.random.default_rng(0)
    assert best("a.b_gbps", candidates(rng, [100, 130, 100]), "rate_gbps").where == {"point": 1}
    tied = [best("a.b_gbps", candidates(rng, [100] * 30), "rate_gbps").value for _ in range(100)]
    assert np.mean(tied) == pytest.approx(100, abs=0.7)  # the plain best of 30 medians averages 103


def test_too_few_samples_or_several_points_give_no_value():
    rng = np.random.default_rng(0)
    assert "too few" in typical("a.b_gbps", candidates(rng, [100], count=5), "rate_gbps").reason
    assert "not pooled" in typical("a.b_gbps", candidates(rng, [100, 200]), "rate_gbps").reason


@pytest.mark.parametrize("values", [(np.nan, 0, 1), (1, 2, 3), (1, 0, np.inf), (1, None, None)])
def test_a_finding_needs_a_finite_value_inside_its_interval(values):
    with pytest.raises(MicrobenchError, match="finite"):
        Finding("a.b_us", *values)


def chase_findings(catalog, latency, *, seed=0, noise=0.003, sequential=None, keep=lambda size: True):
    """Return the valid findings of `latency.chase` for a planted curve, on a card with a 32 MiB L2."""
    probe = catalog.probe_files["latency.chase"].probe
    rng = np.random.default_rng(seed)
    rows = []
    for index, point in enumerate(probe.points(device())):
        curve = sequential if sequential and point.order == "sequential" else latency
        level = curve(point.footprint_bytes) * np.exp(rng.normal(0, noise))
        if keep(point.footprint_bytes):
            rows.append({**point, "point": index, "latency_cycles": level, "latency_ns": level / 2})
    findings = probe.analyze(pd.DataFrame(rows), device())
    return {finding.name.removeprefix("latency."): finding for finding in findings if finding.status == "ok"}


def staircase(levels, edges, softness=1.0001):
    def latency(size):
        climbed = np.clip(np.log(size / np.array(edges)) / np.log(softness) + 0.5, 0, 1)
        return levels[0] + climbed @ np.diff(levels)

    return latency


@pytest.mark.parametrize("softness", [1.0001, 1.3])
@pytest.mark.parametrize(
    "planted",
    [
        {"l1": (28, 48 * KiB), "l2": (200, 30 * MiB), "dram": (500, None)},
        {"l1": (35, 100 * KiB), "l2": (250, 13 * MiB), "l2_far": (420, 33 * MiB), "dram": (700, None)},
    ],
)
def test_planted_levels_and_edges_are_recovered(catalog, planted, softness):
    levels, edges = zip(*planted.values(), strict=True)
    for seed in SEEDS[:5]:
        findings = chase_findings(catalog, staircase(levels, edges[:-1], softness), seed=seed)
        assert {name.removesuffix("_cycles") for name in findings if name.endswith("_cycles")} == set(planted)
        for name, (cycles, edge) in planted.items():
            assert findings[f"{name}_cycles"].value == pytest.approx(cycles, rel=0.01)
            if edge:
                assert findings[f"{name}_edge_bytes"].low <= edge <= findings[f"{name}_edge_bytes"].high
                assert findings[f"{name}_edge_bytes"].value == pytest.approx(edge, rel=0.1)


@pytest.mark.parametrize("noise", [0, 0.005, 0.01, 0.02, 0.05, 0.5])
def test_a_flat_or_noisy_curve_gives_no_size_and_no_cache_level(catalog, noise):
    for seed in SEEDS:
        findings = chase_findings(catalog, lambda size: 300, seed=seed, noise=noise)
        assert not [name for name in findings if "edge" in name]
        assert not {"l1_cycles", "dram_cycles"} <= findings.keys()


@pytest.mark.parametrize("slope", [0.02, 0.05, 0.09, 0.3])
def test_a_steady_slope_gives_no_size(catalog, slope):
    assert not [name for name in chase_findings(catalog, lambda size: size**slope) if "edge" in name]


def test_an_edge_that_moves_with_the_access_pattern_is_inconclusive(catalog):
    random_order, sequential_order = (staircase([30, 250, 600], [64 * KiB, edge]) for edge in (30 * MiB, 12 * MiB))
    findings = chase_findings(catalog, random_order, sequential=sequential_order)
    assert "l1_edge_bytes" in findings
    assert "l2_edge_bytes" not in findings


def test_a_partial_sweep_does_not_mistake_l2_for_l1_or_dram(catalog):
    curve = staircase([30, 250, 600], [64 * KiB, 30 * MiB])
    assert set(chase_findings(catalog, curve, keep=lambda size: MiB < size < 16 * MiB)) == {"l2_cycles", "l2_ns"}


def test_ceilings_follow_from_the_cards_own_attributes():
    bus = {"memory_clock_mhz": 2619, "memory_bus_bits": 5120}
    card = device("NVIDIA H100 80GB HBM3", sm_count=132, **bus, pcie_generation=5, pcie_lanes=16)
    samples = pd.DataFrame({"clock_mhz": [1830.0]})
    assert ceilings.dram_pin_rate(samples, card).value == pytest.approx(3352, abs=1)
    assert ceilings.tensor_16bit_tflops(samples, card).value == pytest.approx(989.4, abs=0.1)
    assert ceilings.host_link_rate(samples, card).value == pytest.approx(126, abs=0.1)
    ada = [device(name, arch=89) for name in ("NVIDIA GeForce RTX 4090", "NVIDIA L40S")]
    assert [ceilings.tensor_16bit_rate(samples, card).value for card in ada] == [256, 512]


def test_a_clock_dip_is_flagged_and_a_steady_clock_is_not():
    def flags(clocks):
        absent = dict.fromkeys(("nvml_clock_mhz", "power_w", "temperature_c", "throttle"))
        return conditions.flags(pd.DataFrame({"clock_mhz": clocks, **absent}), 1980)

    assert flags([1980.0] * 10) == []
    (dip,) = flags([1980.0] * 8 + [1400.0] * 2)
    assert "1400 MHz" in dip
    assert "2 of 10" in dip


def test_warm_up_outlasts_a_clock_ramp_but_not_its_limit():
    ramp = iter([*range(345, 1980, 100), *[1980] * 5, "unread"])
    assert stopping.wake(lambda seconds: next(ramp))
    assert list(ramp) == ["unread"]
    rng = np.random.default_rng(0)
    assert not stopping.wake(lambda seconds: rng.uniform(300, 2000), limit_s=0.02)
    assert not stopping.settled([5, 5, 5], [1500, 1700, 1900], 0.01)
    assert stopping.settled([5, 5, 5], [1900, 1900, None], 0.01)


def test_sampling_stops_for_the_right_reason():
    sampling, noisy = Sampling(min_samples=8, max_samples=20, time_limit_s=1), [1, 2] * 5
    assert stopping.stop_reason([1] * 7, 99, sampling) is None
    assert stopping.stop_reason([1] * 8, 0, sampling) == "narrow interval"
    assert stopping.stop_reason(noisy, 0.5, sampling) is None
    assert stopping.stop_reason(noisy, 1.0, sampling) == "time limit"
    assert stopping.stop_reason(noisy * 2, 0, sampling) == "sample limit"


def test_two_modes_are_split_at_an_off_centre_gap_and_one_broad_mode_is_not():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.uniform(540, 600, 700), rng.uniform(660, 690, 200), rng.uniform(720, 800, 500)])
    assert np.array_equal(upper_mode(values), values > 630)
    for draw in (rng.uniform, lambda low, high, count: rng.normal(low, (high - low) / 3, count)):
        assert all(upper_mode(draw(500, 800, 256)) is None for _ in range(200))


def test_a_card_at_its_highest_clock_needs_almost_no_warm_up():
    spin_seconds = []
    assert stopping.wake(lambda seconds: spin_seconds.append(seconds) or 1980, top_mhz=1980)
    assert sum(spin_seconds) < 0.005
