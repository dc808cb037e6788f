"""The unified family's inferences, on planted truth and on noise."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from microbench import KiB, MiB, mean_error, toll_and_slope
from probes.unified import blocking, false_sharing, fault_rate, faults, residency, reuse, transfers
from tests.planted import DEVICE, findings, table

RNG = np.random.default_rng(7)


def measured(probe, sample, count=6):
    """Return samples for the probe's own points, with `sample(point)` substituted for the measurement."""
    samples = table((point, [sample(point) for _ in range(count)]) for point in probe.PROBE.points(DEVICE))
    samples = samples.assign(clock_mhz=1000.0)
    return probe.PROBE.derive(samples, DEVICE, {}) if probe.PROBE.derive else samples


def jitter(value, spread=0.03):
    return value * RNG.lognormal(0, spread, np.shape(value))


def timed_sizes(time_us):
    sizes = np.repeat(transfers.SIZES, 6)
    return pd.DataFrame({"size_bytes": sizes, "time_us": time_us(sizes)})


@given(st.floats(1, 100), st.floats(2, 400))
def test_a_planted_overhead_and_slope_are_found_despite_a_stalled_sample(overhead_us, gbps):
    samples = timed_sizes(
        lambda sizes: (overhead_us + sizes / gbps / 1000) * np.resize([0.98, 1, 1.02, 1.01, 0.99], len(sizes))
    )
    samples.loc[3, "time_us"] *= 50
    line = toll_and_slope(samples, "size_bytes", "time_us")
    assert (line.overhead_us.value, line.rate_gbps.value) == pytest.approx((overhead_us, gbps), rel=0.03)
    assert line.max_residual < 0.04


@pytest.mark.parametrize(
    "time_us",
    [
        lambda sizes: 10 ** RNG.uniform(0, 4, len(sizes)),
        lambda sizes: jitter(np.full(len(sizes), 9.0)),
        lambda sizes: jitter(sizes / 5e4),
        lambda sizes: jitter(np.sqrt(sizes)),
    ],
    ids=["noise", "only an overhead", "only a slope", "a root"],
)
def test_times_that_fit_no_overhead_and_slope_give_no_line(time_us):
    assert not any(toll_and_slope(timed_sizes(time_us), "size_bytes", "time_us") for _ in range(30))


def test_the_mean_error_counts_both_signs_and_needs_enough_cases():
    assert mean_error([110, 90] * 3, [100] * 6) == pytest.approx((10, 10, 10))
    assert mean_error([110] * 5, [100] * 5) is None


OFFSETS = np.arange(0, faults.ARRAY_BYTES, 4 * KiB)


@pytest.mark.parametrize(
    ("steps", "growth"), [([64, 64, 128, 256, 512, 1024], 2), ([16, 48, 192, 768], 4), ([128], 1)], ids=str
)
def test_a_planted_granule_prefetch_and_block_are_found_among_interrupts(steps, growth):
    block = sum(steps) * KiB
    faulting = np.isin(OFFSETS % block, np.cumsum([0, *steps]) * KiB)

    def walk(point):
        cycles = np.where(faulting, 30_000, 300) + 90_000 * (OFFSETS == 0) + 50_000 * (RNG.random(len(OFFSETS)) < 0.01)
        return {"load_cycles": jitter(cycles), "offset_bytes": OFFSETS}

    results = findings(faults, measured(faults, walk))
    sizes = [results[f"gpu_{name}_bytes"].value for name in ("granule", "prefetch", "block")]
    assert sizes == [min(steps) * KiB, max(steps) * KiB, block]
    assert results["gpu_prefetch_growth_ratio"].value == growth
    assert (results["gpu_fault_us"].value, results["gpu_first_fault_us"].value) == pytest.approx((30, 120), rel=0.05)


@pytest.mark.parametrize("slow", [lambda: 0, lambda: RNG.random(len(OFFSETS)) < 0.05], ids=["none", "by chance"])
def test_walks_without_recurring_faults_give_no_value(slow):
    samples = measured(
        faults,
        lambda _: {"load_cycles": jitter(np.full(len(OFFSETS), 300), 0.5) + 30_000 * slow(), "offset_bytes": OFFSETS},
    )
    assert {finding.status for finding in findings(faults, samples).values()} == {"inconclusive"}


def residency_sample(locations, *, host=2400):
    later = np.array([{"gpu": 700, "host": host, "fault": 300}[location] for location in locations])
    first = later + 800 + 60_000 * (np.array(locations) == "fault")
    controls = {"device_cycles": np.full(len(locations), 700), "host_mapped_cycles": np.full(len(locations), host)}
    timings = {"later_cycles": later, "first_cycles": first, **controls}
    return {name: jitter(values, 0.1) for name, values in timings.items()} | {"block": np.arange(len(locations))}


def test_planted_pages_are_located_by_latency_and_a_faulted_one_does_not_count_as_resident():
    locations = np.resize(["gpu", "host", "fault", "host"], residency.BLOCKS)
    samples = measured(residency, lambda _: residency_sample(locations), 3)
    assert (samples["place"] == locations[samples["block"].astype(int)]).all()
    assert {finding.value for finding in findings(residency, samples).values()} == {25}


def test_pages_are_not_located_if_both_memories_are_equally_fast():
    samples = measured(residency, lambda _: residency_sample(["gpu"] * residency.BLOCKS, host=750), 3)
    assert {finding.status for finding in findings(residency, samples).values()} == {"inconclusive"}


def test_loads_that_did_not_fault_give_no_fault_rate():
    def rates(percent):
        def sample(point):
            return {"faults_per_ms": jitter(10.0 * point.warps), "load_us": 9, "faulted_percent": percent}

        return findings(fault_rate, measured(fault_rate, sample))

    assert rates(100)["fault_batching_ratio"].value == pytest.approx(fault_rate.MAX_WARPS, rel=0.05)
    assert {finding.status for finding in rates(40).values()} == {"inconclusive"}


def test_false_sharing_ends_at_a_planted_page_size_and_nowhere_in_noise():
    def reach(round_us):
        samples = measured(false_sharing, lambda point: {"round_us": round_us(point.distance_bytes)})
        return findings(false_sharing, samples)["false_sharing_reach_bytes"].value

    assert reach(lambda distance: jitter(200 if distance < 64 * KiB else 15)) == 64 * KiB
    assert [reach(lambda distance: jitter(15, 0.4)) for _ in range(10)] == [None] * 10


def test_a_copy_blocks_never_always_or_from_a_size_and_otherwise_there_is_no_verdict():
    def call_us(point):
        waits = {"pinned": False, "pageable": point.size_bytes >= MiB, "registered": point.size_bytes < MiB}
        return {"call_us": jitter(blocking.HOLD_US if point.direction == "d2h" or waits[point.memory] else 200)}

    results = findings(blocking, measured(blocking, call_us))
    cases = ("pinned_h2d", "pageable_h2d", "pinned_d2h", "registered_h2d")
    assert [results[f"{case}_blocks_choice"].meaning for case in cases] == ["never", "from 1 MiB", "always", ""]


def test_a_planted_break_even_is_in_its_interval_and_equal_strategies_have_none():
    def break_even(moving_us):
        def sample(point):
            time_us = 100 * point.passes if point.strategy == "host_mapped" else moving_us(point.passes)
            return {"time_us": jitter(time_us, 0.01)}

        return findings(reuse, measured(reuse, sample))["managed_break_even_count"]

    finding = break_even(lambda passes: 660 + 5 * passes)
    assert (finding.low, finding.value, finding.high) == (7, 8, 8)
    assert [break_even(lambda passes: 100 * passes).value for _ in range(10)] == [None] * 10
