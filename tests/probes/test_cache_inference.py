"""Tests the cache probes' scripts and inferences on caches of known geometry, on noise and on flat curves."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from microbench import KiB, MicrobenchError, RandomWords
from probes.latency import capacity, carveout, fetch, hints, replacement, sets, sharing, writes
from probes.latency._cache_simulator import Cache
from probes.latency._trace import Access, TraceRunner, sweep, timed_loads
from tests.planted import DEVICE, HIT, PlantedCache, PureNoise, findings, findings_on_planted_cache, table

FEATURELESS_CACHES = [PlantedCache(miss=HIT), PureNoise()]


@pytest.mark.parametrize(("size", "line", "ways"), [(32 * KiB, 128, 8), (48 * KiB, 64, 4), (88 * KiB, 256, 16)])
def test_size_and_line_are_found(monkeypatch, size, line, ways):
    results = findings_on_planted_cache(PlantedCache(size, line, ways=ways), capacity, monkeypatch, cache=["l1"])
    assert results["l1_line_bytes"].value == line
    assert results["l1_size_bytes"].value == pytest.approx(size, rel=0.03)
    assert results["l1_size_bytes"].low <= size <= results["l1_size_bytes"].high


@pytest.mark.parametrize(("size", "line"), [(2 * KiB, 64), (4 * KiB, 32)])
def test_timing_a_tiny_cache_does_not_inflate_its_size(monkeypatch, size, line):
    results = findings_on_planted_cache(PlantedCache(size, line, line, 4), capacity, monkeypatch, cache=["constant"])
    assert results["constant_l1_line_bytes"].value == line
    assert results["constant_l1_size_bytes"].value == pytest.approx(size, rel=0.05)


def test_a_line_longer_than_the_strides_gives_no_size(monkeypatch):
    results = findings_on_planted_cache(PlantedCache(64 * KiB, 1024), capacity, monkeypatch, cache=["l1"])
    assert results["l1_size_bytes"].status == results["l1_line_bytes"].status == "inconclusive"


def test_the_smallest_l1_is_the_one_at_the_largest_carveout(monkeypatch):
    def cache_at(point):
        return PlantedCache(64 * KiB if point.shared_bytes < 32 * KiB else 32 * KiB)

    results = findings_on_planted_cache(cache_at, carveout, monkeypatch)
    assert results["l1_smallest_bytes"].low <= 32 * KiB <= results["l1_smallest_bytes"].high


@pytest.mark.parametrize("fetched", [16, 32, 64, 256])
def test_the_fetch_granularity_is_found(monkeypatch, fetched):
    results = findings_on_planted_cache(
        PlantedCache(line=256, fetch=fetched), fetch, monkeypatch, case=["l1", "constant"]
    )
    assert (results["l1_fetch_bytes"].low, results["l1_sector_bytes"].high) == (fetched, fetched)
    assert results["constant_l15_fetch_bytes"].status == "inconclusive"


@pytest.mark.parametrize("min_store_bytes", [None, 4, 32, 64])
def test_write_allocation_and_the_smallest_allocating_store_are_found(monkeypatch, min_store_bytes):
    results = findings_on_planted_cache(
        PlantedCache(size=256 * KiB, min_store_bytes=min_store_bytes), writes, monkeypatch
    )
    assert results["l2_write_allocate_percent"].value == (100 if min_store_bytes else 0)
    assert results["l2_sector_bytes"].value == min_store_bytes


def test_paths_that_evict_each_other_share_a_cache(monkeypatch):
    def cache(point):
        separate_caches = (point.held == "constant") != (point.streamed == "constant")
        return PlantedCache(size=256 * KiB if separate_caches else 16 * KiB)

    results = findings_on_planted_cache(cache, sharing, monkeypatch)
    assert results["texture_evicted_by_l1_percent"].value == 100
    assert results["constant_evicted_by_l1_percent"].value == 0


def test_a_hint_that_the_cache_ignores_shows_no_effect(monkeypatch):
    results = findings_on_planted_cache(PlantedCache(ways=32), hints, monkeypatch, cache=["l1"])
    assert results["l1_no_allocate_kept_percent"].value == 100
    assert results["l1_evict_last_survives_percent"].value == results["l1_evict_first_spares_percent"].value == 0


@pytest.mark.parametrize("cache", FEATURELESS_CACHES, ids=["flat", "noise"])
@pytest.mark.parametrize(
    ("probe", "only"),
    [
        (capacity, {"cache": ["l1", "constant"]}),
        (carveout, {"shared_bytes": [6 * KiB, 62 * KiB]}),
        (fetch, {}),
        (writes, {}),
        (sharing, {}),
        (hints, {"cache": ["l1"], "test": ["survives", "spares"]}),
    ],
)
def test_a_flat_curve_and_noise_give_no_value(monkeypatch, cache, probe, only):
    results = findings_on_planted_cache(cache, probe, monkeypatch, **only)
    assert {finding.status for finding in results.values()} == {"inconclusive"}


def test_the_l2_size_from_the_driver_is_shown_but_not_used(shipped):
    result = shipped.current("h100")["latency.capacity"].load()
    misreporting = dataclasses.replace(result.device, l2_bytes=7 * KiB, shared_bytes_per_sm=KiB)
    honest, misled = (findings(capacity, result.samples, device) for device in (result.device, misreporting))
    assert [finding.value for finding in honest.values()] == [finding.value for finding in misled.values()]
    assert misled["l2_size_bytes"].reported == 7 * KiB


def replacement_samples(misses_percent):
    """Return samples whose miss rates are `misses_percent(pattern, lines)`."""

    def sample(pattern):
        counts = replacement.line_counts(pattern)
        return {"misses_percent": [misses_percent(pattern, lines) for lines in counts], "lines_count": counts}

    return table((point, [sample(point.pattern)]) for point in replacement.PROBE.points(DEVICE))


@pytest.mark.parametrize("planted", [Cache("LRU", 16, 8), Cache("FIFO", 32, 6), Cache("tree-PLRU", 8, 20)], ids=str)
def test_the_planted_policy_survives_and_no_other(planted):
    rng = np.random.default_rng(0)

    def noisy(pattern, lines):
        return replacement.simulated_miss_percent(planted, pattern, lines) * rng.uniform(0.99, 1.01)

    policies = findings(replacement, replacement_samples(noisy))["l1_policies_count"]
    assert policies.value == 1
    assert str(planted) in policies.method


def test_each_simulated_policy_evicts_the_expected_line():
    accesses = [0, 1, 2, 3, 0, 4]
    victims = {"LRU": 1, "FIFO": 0, "MRU": 0, "NRU": 1, "tree-PLRU": 2}
    for policy, victim in victims.items():
        evicted = [line for line in range(4) if Cache(policy, 1, 4).misses([*accesses, line])[-1]]
        assert evicted == [victim], policy


@pytest.mark.parametrize("spread", [0, 100])
def test_no_candidates_come_from_a_flat_curve_or_noise(spread):
    rng = np.random.default_rng(0)
    assert (
        findings(replacement, replacement_samples(lambda *_: rng.uniform(0, spread)))["l1_policies_count"].value is None
    )


def search_findings(thrashes, count=3):
    rng = np.random.default_rng(0)
    return findings(sets, table([({"first_line": 0}, [sets.search(thrashes, rng) for _ in range(count)])]))


@pytest.mark.parametrize(("count", "ways"), [(1, 96), (4, 42), (16, 8), (64, 4)])
def test_sets_and_ways_are_found_under_a_hash(count, ways):
    results = search_findings(lambda lines: np.bincount((lines ^ lines >> 6) % count).max() > ways)
    assert (results["l1_sets_count"].value, results["l1_ways_count"].value) == (count, ways)


def test_random_misses_give_no_sets():
    rng = np.random.default_rng(0)
    results = search_findings(lambda lines: len(lines) > 300 or rng.random() < 0.3, count=5)
    assert results["l1_sets_count"].status == "inconclusive"


def test_stalled_searches_are_not_mistaken_for_a_fully_associative_cache():
    stalled = [{"same_set": np.ones(128), "line": np.arange(128), "core_count": size} for size in (145, 150, 139)]
    assert findings(sets, table([({"first_line": 0}, stalled)]))["l1_sets_count"].status == "inconclusive"


@pytest.mark.parametrize(
    "step",
    [sweep(Access.CA, 0, 2**20), sweep(Access.CONSTANT, 64 * KiB), *timed_loads(2**20)],
    ids=["sweep", "constant", "load"],
)
def test_an_out_of_bounds_script_is_refused_before_any_launch(step):
    words = RandomWords(np.zeros(2**18, np.uint32), 1, 0, 0)
    gpu = SimpleNamespace(keep=lambda *_: (words, 0, {}))
    trace = TraceRunner(gpu, SimpleNamespace(prefer_l1=id), Access.CA, 2**20)
    with pytest.raises(MicrobenchError, match="outside"):
        trace.run([step])
