"""Tests the inferences about chip topology, TLBs, banks and saturation on known truth, noise and flat curves."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from microbench import GiB, KiB, MiB, first_rise, reaching, switch, upper_mode
from probes.bandwidth import banks, footprint, scaling
from probes.latency import chip_map, interleave, loaded, paths, single_loads, tlb
from tests.planted import DEVICE, findings, table

SEEDS = st.integers(0, 2**32)


def sweep_findings(probe, sample, samples=6, device=DEVICE):
    """Return a probe's findings when `sample(point)` supplies the samples of its whole sweep."""
    samples_by_point = ((point, [sample(point) for _ in range(samples)]) for point in probe.PROBE.points(device))
    return findings(probe, table(samples_by_point), device)


def ok_values(results):
    return {name: finding.value for name, finding in results.items() if finding.status == "ok"}


def planted_chip_findings(
    partitions, gpcs, sms_per_tpc, *, noise=0.2, signal=1, clusters_span_gpcs=False, constant_cache_per_tpc=False
):
    """Analyse a synthetic chip with three CPCs per GPC, two TPCs per CPC, and shuffled SM numbers."""
    rng = np.random.default_rng(0)
    tpc = rng.permutation(6 * gpcs * sms_per_tpc) // sms_per_tpc
    cpc, gpc, sms = tpc // 2, tpc // 6, np.arange(len(tpc))
    far = (gpc % partitions)[:, None] != rng.integers(partitions, size=128)
    distances = 200 * far + rng.uniform(0, 30, (3 * gpcs, 128))[cpc] + 5 * (tpc % 2)[:, None]
    sharing = tpc if constant_cache_per_tpc else gpc
    constants = 200 * (sharing[:, None] != sharing)

    def grid(cells, base, column_name):
        rows, columns = np.indices(cells.shape).reshape(2, -1)
        return {"latency_cycles": rng.normal(base + signal * cells, noise).ravel(), "sm": rows, column_name: columns}

    def placement(size):
        domains = [sms if clusters_span_gpcs else sms[gpc == index] for index in list(range(gpcs)) * 8]
        blocks = np.concatenate([rng.choice(domain, size, replace=False) for domain in domains])
        return {"sm": blocks, "cluster": np.arange(len(blocks)) // size}

    sources = {"l2": [grid(distances, 270, "offset_bytes") for _ in range(3)]}
    sources["constants"] = [grid(constants, 100, "other_sm")]
    sources |= {name: [placement(size)] for name, size in chip_map.CLUSTERS.items() if size <= 6 * sms_per_tpc}
    return findings(chip_map, table(({"source": source}, samples) for source, samples in sources.items()))


@pytest.mark.parametrize(("partitions", "gpcs", "sms_per_tpc"), [(2, 8, 2), (4, 4, 3), (3, 6, 2)])
def test_partitions_tpcs_and_gpcs_are_found(partitions, gpcs, sms_per_tpc):
    results = ok_values(planted_chip_findings(partitions, gpcs, sms_per_tpc))
    counts = [results[f"{name}_count"] for name in ("l2_partitions", "gpc", "cpc", "tpc", "cluster_homes")]
    assert counts == [partitions, gpcs, 3 * gpcs, 6 * gpcs, gpcs]
    assert results["clusters_in_one_gpc_percent"] == 100
    assert results["l2_far_atomic_cycles"] - results["l2_near_atomic_cycles"] == pytest.approx(200, abs=3)


def test_clusters_that_span_the_inferred_gpcs_make_the_gpc_count_inconclusive():
    results = planted_chip_findings(2, 8, 2, clusters_span_gpcs=True)
    assert results["clusters_in_one_gpc_percent"].value < 10
    assert results["gpc_count"].status == "inconclusive"


def test_a_constant_cache_per_tpc_gives_no_gpcs():
    assert planted_chip_findings(2, 8, 2, constant_cache_per_tpc=True)["gpc_count"].status == "inconclusive"


def test_one_partition_is_not_split_and_noise_hides_only_the_fine_groups():
    assert "l2_partitions_count" not in ok_values(planted_chip_findings(1, 4, 2))
    noisy = ok_values(planted_chip_findings(2, 8, 2, noise=12))
    assert (noisy["l2_partitions_count"], noisy["gpc_count"]) == (2, 8)
    assert not noisy.keys() & {"tpc_count", "cpc_count"}


@pytest.mark.parametrize("noise", [0, 0.2, 15])
def test_a_featureless_map_gives_no_groups(noise):
    assert ok_values(planted_chip_findings(2, 8, 2, signal=0, noise=noise)).keys() == {"cluster_homes_count"}


@pytest.mark.parametrize("block", [256, 4 * KiB, 16 * KiB, None])
def test_the_interleave_is_found_unless_every_sector_is_placed_at_random(block):
    rng = np.random.default_rng(0)
    partitions = rng.integers(2, size=2**16)

    def sample(point):
        offsets = point.step_bytes * np.arange(interleave.ADDRESSES)
        return {
            "latency_cycles": rng.normal(280 + 200 * partitions[offsets // (block or 32)], 10),
            "offset_bytes": offsets,
        }

    assert sweep_findings(interleave, sample, 3)["l2_interleave_bytes"].value == block


@pytest.mark.parametrize(("entries", "covered", "cost"), [(16, 16 * MiB, 10), (24, 4 * MiB, 40), (16, 16 * MiB, 0)])
def test_tlb_reach_entries_and_miss_cost_are_found(entries, covered, cost):
    rng = np.random.default_rng(0)

    def sample(point):
        used = point.footprint_bytes / max(point.stride_bytes, covered)
        missing = max(0, 1 - entries / used) if point.stride_bytes < covered else used > entries
        return {"latency_cycles": rng.normal(280 + cost * (missing + 5 * (point.footprint_bytes > 8 * GiB)), 0.3)}

    results = sweep_findings(tlb, sample, device=dataclasses.replace(DEVICE, memory_bytes=80 * GiB))
    if not cost:
        assert ok_values(results) == {}
        return
    assert results["tlb_entries_count"].value == entries
    assert results["tlb_miss_cycles"].value == pytest.approx(cost, abs=0.5)
    assert results["tlb_reach_bytes"].low <= entries * covered <= results["tlb_reach_bytes"].high
    assert results["tlb2_reach_bytes"].low <= 8 * GiB <= results["tlb2_reach_bytes"].high


@pytest.mark.parametrize(("count", "width", "floor"), [(32, 4, 1), (16, 8, 1), (32, 8, 2), (8, 4, 1), (64, 4, 1)])
def test_banks_and_their_width_are_found(count, width, floor):
    rng = np.random.default_rng(0)

    def sample(point):
        words = {lane * point.stride_bytes // width for lane in range(32)}
        busiest = max(sum(word % count == bank for word in words) for bank in range(count))
        return {"load_cycles": max(floor, busiest) * rng.normal(1, 0.03)}

    results = ok_values(sweep_findings(banks, sample))
    assert (results["shared_banks_count"], results["shared_bank_bytes"]) == (count, width)


def test_single_loads_exclude_the_timer_and_are_split_only_if_bimodal():
    rng = np.random.default_rng(0)
    levels = {"timer": [9], "l1": [39], "l2_home": [209, 409], "dram": [609]}

    def sample(point):
        return {"timed_cycles": rng.choice(levels.get(point.level, [99]), 256) * rng.normal(1, 0.02, 256)}

    results = ok_values(sweep_findings(single_loads, sample))
    net = [results[f"single_{name}_cycles"] for name in ("l1", "l2_near", "l2_far")]
    assert net == pytest.approx([30, 200, 400], rel=0.01)
    assert "single_dram_far_cycles" not in results


def test_two_constant_levels_and_the_end_of_the_second_are_found():
    rng = np.random.default_rng(0)

    def sample(point):
        size = point.footprint_bytes if point.path == "constant" else 0
        cycles = (30 + 70 * (size > 2 * KiB) + 200 * (size > 24 * KiB)) * rng.normal(1, 0.002)
        return {"latency_cycles": cycles, "latency_ns": cycles / 2}

    results = sweep_findings(paths, sample)
    assert [results[f"constant_{name}"].value for name in ("l1_cycles", "l15_ns")] == pytest.approx([30, 50], rel=0.01)
    assert results["constant_l15_size_bytes"].low <= 24 * KiB <= results["constant_l15_size_bytes"].high


@pytest.mark.parametrize(("total_l1", "l2"), [(8 * MiB, 30 * MiB), (MiB, 16 * MiB)])
def test_a_falloff_is_found_only_if_the_sweep_starts_inside_the_cache(total_l1, l2):
    def sample(point):
        if point.first_cache == "l1" and point.footprint_bytes <= total_l1:
            return {"bandwidth_gbps": 9000}
        return {"bandwidth_gbps": 3000 if point.footprint_bytes <= l2 else 1000}

    l1_falloff, l2_falloff = sweep_findings(footprint, sample).values()
    assert l2_falloff.low <= l2 <= l2_falloff.high
    if total_l1 > MiB:
        assert l1_falloff.low <= total_l1 <= l1_falloff.high
    else:
        assert l1_falloff.status == "inconclusive"


def test_a_sweep_that_starts_beyond_the_first_tlb_gives_no_values(shipped):
    samples = shipped.current("h200")["latency.tlb"].load().samples
    assert ok_values(findings(tlb, samples[samples["footprint_bytes"] >= 4 * GiB])) == {}


@pytest.mark.parametrize("needed", [7 * KiB, 30 * KiB, 900 * KiB])
def test_the_bytes_in_flight_that_saturate_dram_are_found_if_the_sweep_reaches_them(needed):
    rng = np.random.default_rng(0)

    def sample(point):
        share = point.in_flight_bytes / needed
        return {"bandwidth_gbps": 2000 * min(1, share) * rng.normal(1, 0.005), "latency_ns": 300 * max(1, share)}

    in_flight = sweep_findings(loaded, sample)["dram_saturating_sm_bytes"]
    if needed < 100 * KiB:
        assert in_flight.low <= 0.95 * needed <= in_flight.high
    else:
        assert in_flight.status == "inconclusive"


@pytest.mark.parametrize("spread", [0, 0.05, 0.8])
@pytest.mark.parametrize(
    ("probe", "metrics", "inferences"),
    [
        (tlb, ["latency_cycles"], "tlb"),
        (banks, ["load_cycles"], "shared_bank"),
        (loaded, ["bandwidth_gbps", "latency_ns"], "dram_saturat"),
        (scaling, ["bandwidth_gbps"], ("l2_saturating", "dram_saturating")),
        (footprint, ["bandwidth_gbps"], ("l1_falloff", "l2_falloff")),
        (paths, ["latency_cycles", "latency_ns"], "constant_l15"),
    ],
)
def test_flat_and_noisy_sweeps_give_no_inference(probe, metrics, inferences, spread):
    rng = np.random.default_rng(0)
    results = sweep_findings(
        probe, lambda _: {metric: 300 * rng.uniform(1 - spread, 1 + spread) for metric in metrics}, 1
    )
    assert {finding.status for name, finding in results.items() if name.startswith(inferences)} == {"inconclusive"}


@given(SEEDS, st.sampled_from(["normal", "uniform", "exponential", "lognormal"]), st.integers(128, 2000))
def test_one_mode_is_never_split(seed, shape, count):
    assert upper_mode(300 + 40 * getattr(np.random.default_rng(seed), shape)(size=count)) is None


@given(SEEDS, st.floats(0.08, 0.92))
def test_two_modes_are_told_apart(seed, share):
    rng = np.random.default_rng(seed)
    upper = np.arange(400) < 400 * share
    assert np.array_equal(upper_mode(rng.normal(280 + 200 * upper, 10)), upper)


@given(SEEDS, st.floats(0, 5), st.floats(0, 2))
def test_noise_and_a_steady_slope_have_no_rise(seed, noise, slope):
    sizes = np.arange(1, 41)
    assert first_rise(sizes, np.random.default_rng(seed).normal(300 + slope * sizes, noise)) is None


@given(st.lists(st.booleans(), max_size=12))
def test_a_switch_is_a_single_change_from_false_to_true(flags):
    change = switch(np.arange(len(flags)), flags)
    changes_once = flags == sorted(flags) and len(set(flags)) == 2
    assert (change and change.value) == (flags.index(True) if changes_once else None)


def test_a_level_is_reached_between_the_points_on_either_side():
    assert reaching([1, 2, 4, 8, 16, 32], [10, 40, 80, 100, 100, 100], 0.9) == (6, 4, 8)
