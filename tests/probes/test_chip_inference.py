"""Inferences about the chip, the TLBs, the banks and saturation: on planted truth, on noise and on flat curves."""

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


def swept(probe, sample, samples=6, device=DEVICE):
    return findings(probe, table((p, [sample(p) for _ in range(samples)]) for p in probe.PROBE.points(device)), device)


def values(found):
    return {name: finding.value for name, finding in found.items() if finding.status == "ok"}


def chip(sides, gpcs, sms_a_tpc, *, noise=0.2, signal=1, clusters_stray=False, constants_by_tpc=False):
    """Three CPCs a GPC and two TPCs a CPC, with the SMs shuffled."""
    rng = np.random.default_rng(0)
    tpc = rng.permutation(6 * gpcs * sms_a_tpc) // sms_a_tpc
    cpc, gpc, sms = tpc // 2, tpc // 6, np.arange(len(tpc))
    far = (gpc % sides)[:, None] != rng.integers(sides, size=128)
    distances = 200 * far + rng.uniform(0, 30, (3 * gpcs, 128))[cpc] + 5 * (tpc % 2)[:, None]
    sharing = tpc if constants_by_tpc else gpc
    constants = 200 * (sharing[:, None] != sharing)

    def grid(cells, base, across):
        rows, columns = np.indices(cells.shape).reshape(2, -1)
        return {"latency_cycles": rng.normal(base + signal * cells, noise).ravel(), "sm": rows, across: columns}

    def placed(size):
        homes = [sms if clusters_stray else sms[gpc == home] for home in list(range(gpcs)) * 8]
        blocks = np.concatenate([rng.choice(home, size, replace=False) for home in homes])
        return {"sm": blocks, "cluster": np.arange(len(blocks)) // size}

    sources = {"l2": [grid(distances, 270, "offset_bytes") for _ in range(3)]}
    sources["constants"] = [grid(constants, 100, "other_sm")]
    sources |= {name: [placed(size)] for name, size in chip_map.CLUSTERS.items() if size <= 6 * sms_a_tpc}
    return findings(chip_map, table(({"source": source}, samples) for source, samples in sources.items()))


@pytest.mark.parametrize(("sides", "gpcs", "sms_a_tpc"), [(2, 8, 2), (4, 4, 3), (3, 6, 2)])
def test_partitions_tpcs_and_gpcs_are_found(sides, gpcs, sms_a_tpc):
    found = values(chip(sides, gpcs, sms_a_tpc))
    counts = [found[f"{name}_count"] for name in ("l2_partitions", "gpc", "cpc", "tpc", "cluster_homes")]
    assert counts == [sides, gpcs, 3 * gpcs, 6 * gpcs, gpcs]
    assert found["clusters_in_one_gpc_percent"] == 100
    assert found["l2_far_atomic_cycles"] - found["l2_near_atomic_cycles"] == pytest.approx(200, abs=3)


def test_clusters_that_ignore_the_inferred_gpcs_show_it():
    found = chip(2, 8, 2, clusters_stray=True)
    assert found["clusters_in_one_gpc_percent"].value < 10
    assert found["gpc_count"].status == "inconclusive"


def test_a_constant_cache_for_each_tpc_gives_no_gpcs():
    assert chip(2, 8, 2, constants_by_tpc=True)["gpc_count"].status == "inconclusive"


def test_one_partition_is_not_split_and_noise_hides_only_the_fine_groups():
    assert "l2_partitions_count" not in values(chip(1, 4, 2))
    noisy = values(chip(2, 8, 2, noise=12))
    assert (noisy["l2_partitions_count"], noisy["gpc_count"]) == (2, 8)
    assert not noisy.keys() & {"tpc_count", "cpc_count"}


@pytest.mark.parametrize("noise", [0, 0.2, 15])
def test_a_featureless_map_gives_no_groups(noise):
    assert values(chip(2, 8, 2, signal=0, noise=noise)).keys() == {"cluster_homes_count"}


@pytest.mark.parametrize("block", [256, 4 * KiB, 16 * KiB, None])
def test_the_interleave_is_found_unless_every_address_is_by_chance(block):
    rng = np.random.default_rng(0)
    sides = rng.integers(2, size=2**16)

    def sample(point):
        offsets = point.step_bytes * np.arange(interleave.ADDRESSES)
        return {"latency_cycles": rng.normal(280 + 200 * sides[offsets // (block or 32)], 10), "offset_bytes": offsets}

    assert swept(interleave, sample, 3)["l2_interleave_bytes"].value == block


@pytest.mark.parametrize(("entries", "covered", "cost"), [(16, 16 * MiB, 10), (24, 4 * MiB, 40), (16, 16 * MiB, 0)])
def test_tlb_reach_entries_and_miss_cost_are_found(entries, covered, cost):
    rng = np.random.default_rng(0)

    def sample(point):
        used = point.footprint_bytes / max(point.stride_bytes, covered)
        missing = max(0, 1 - entries / used) if point.stride_bytes < covered else used > entries
        return {"latency_cycles": rng.normal(280 + cost * (missing + 5 * (point.footprint_bytes > 8 * GiB)), 0.3)}

    found = swept(tlb, sample, device=dataclasses.replace(DEVICE, memory_bytes=80 * GiB))
    if not cost:
        assert values(found) == {}
        return
    assert found["tlb_entries_count"].value == entries
    assert found["tlb_miss_cycles"].value == pytest.approx(cost, abs=0.5)
    assert found["tlb_reach_bytes"].low <= entries * covered <= found["tlb_reach_bytes"].high
    assert found["tlb2_reach_bytes"].low <= 8 * GiB <= found["tlb2_reach_bytes"].high


@pytest.mark.parametrize(("count", "width", "floor"), [(32, 4, 1), (16, 8, 1), (32, 8, 2), (8, 4, 1), (64, 4, 1)])
def test_banks_and_their_width_are_found(count, width, floor):
    rng = np.random.default_rng(0)

    def sample(point):
        words = {lane * point.stride_bytes // width for lane in range(32)}
        busiest = max(sum(word % count == bank for word in words) for bank in range(count))
        return {"load_cycles": max(floor, busiest) * rng.normal(1, 0.03)}

    found = values(swept(banks, sample))
    assert (found["shared_banks_count"], found["shared_bank_bytes"]) == (count, width)


def test_single_loads_lose_the_timer_and_split_only_where_there_are_two_modes():
    rng = np.random.default_rng(0)
    levels = {"timer": [9], "l1": [39], "l2_home": [209, 409], "dram": [609]}

    def sample(point):
        return {"timed_cycles": rng.choice(levels.get(point.level, [99]), 256) * rng.normal(1, 0.02, 256)}

    found = values(swept(single_loads, sample))
    net = [found[f"single_{name}_cycles"] for name in ("l1", "l2_near", "l2_far")]
    assert net == pytest.approx([30, 200, 400], rel=0.01)
    assert "single_dram_far_cycles" not in found


def test_two_constant_levels_and_the_end_of_the_second_are_found():
    rng = np.random.default_rng(0)

    def sample(point):
        size = point.footprint_bytes if point.path == "constant" else 0
        cycles = (30 + 70 * (size > 2 * KiB) + 200 * (size > 24 * KiB)) * rng.normal(1, 0.002)
        return {"latency_cycles": cycles, "latency_ns": cycles / 2}

    found = swept(paths, sample)
    assert [found[f"constant_{name}"].value for name in ("l1_cycles", "l15_ns")] == pytest.approx([30, 50], rel=0.01)
    assert found["constant_l15_size_bytes"].low <= 24 * KiB <= found["constant_l15_size_bytes"].high


@pytest.mark.parametrize(("l1s", "l2"), [(8 * MiB, 30 * MiB), (MiB, 16 * MiB)])
def test_each_falloff_is_found_only_from_inside_its_cache(l1s, l2):
    def sample(point):
        in_l1 = point.first_cache == "l1" and point.footprint_bytes <= l1s
        return {"bandwidth_gbps": 9000 if in_l1 else 3000 if point.footprint_bytes <= l2 else 1000}

    through, past = swept(footprint, sample).values()
    assert past.low <= l2 <= past.high
    assert through.low <= l1s <= through.high if l1s > MiB else through.status == "inconclusive"


def test_a_sweep_that_starts_past_the_first_tlb_names_no_first_tlb(shipped):
    samples = shipped.current("h200")["latency.tlb"].load().samples
    assert values(findings(tlb, samples[samples["footprint_bytes"] >= 4 * GiB])) == {}


@pytest.mark.parametrize("needed", [7 * KiB, 30 * KiB, 900 * KiB])
def test_the_bytes_that_saturate_are_found_if_the_sweep_gets_there(needed):
    rng = np.random.default_rng(0)

    def sample(point):
        share = point.in_flight_bytes / needed
        return {"bandwidth_gbps": 2000 * min(1, share) * rng.normal(1, 0.005), "latency_ns": 300 * max(1, share)}

    found = swept(loaded, sample)["dram_saturating_sm_bytes"]
    assert found.low <= 0.95 * needed <= found.high if needed < 100 * KiB else found.status == "inconclusive"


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
    found = swept(probe, lambda _: {metric: 300 * rng.uniform(1 - spread, 1 + spread) for metric in metrics}, 1)
    assert {item.status for name, item in found.items() if name.startswith(inferences)} == {"inconclusive"}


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
def test_a_switch_is_one_turn_from_false_to_true(flags):
    found = switch(np.arange(len(flags)), flags)
    once = flags == sorted(flags) and len(set(flags)) == 2
    assert (found and found.value) == (flags.index(True) if once else None)


def test_a_level_is_reached_between_the_points_on_either_side():
    assert reaching([1, 2, 4, 8, 16, 32], [10, 40, 80, 100, 100, 100], 0.9) == (6, 4, 8)
