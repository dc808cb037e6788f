"""The cache probes' scripts and inferences, on planted caches, on noise and on flat curves."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from microbench import KiB, MicrobenchError, RandomWords
from probes.latency import capacity, carveout, fetch, hints, replacement, sets, sharing, writes
from probes.latency._cache_simulator import Cache
from probes.latency._trace import Access, Trace, loads, sweep
from tests.planted import DEVICE, HIT, PlantedCache, PureNoise, findings, measured_on, table

SHAPELESS = [PlantedCache(miss=HIT), PureNoise()]


@pytest.mark.parametrize(("size", "line", "ways"), [(32 * KiB, 128, 8), (48 * KiB, 64, 4), (88 * KiB, 256, 16)])
def test_size_and_line_are_found(monkeypatch, size, line, ways):
    found = measured_on(PlantedCache(size, line, ways=ways), capacity, monkeypatch, cache=["l1"])
    assert found["l1_line_bytes"].value == line
    assert found["l1_size_bytes"].value == pytest.approx(size, rel=0.03)
    assert found["l1_size_bytes"].low <= size <= found["l1_size_bytes"].high


@pytest.mark.parametrize(("size", "line"), [(2 * KiB, 64), (4 * KiB, 32)])
def test_probing_a_tiny_cache_does_not_inflate_it(monkeypatch, size, line):
    found = measured_on(PlantedCache(size, line, line, 4), capacity, monkeypatch, cache=["constant"])
    assert found["constant_l1_line_bytes"].value == line
    assert found["constant_l1_size_bytes"].value == pytest.approx(size, rel=0.05)


def test_a_line_longer_than_the_strides_gives_no_size(monkeypatch):
    found = measured_on(PlantedCache(64 * KiB, 1024), capacity, monkeypatch, cache=["l1"])
    assert found["l1_size_bytes"].status == found["l1_line_bytes"].status == "inconclusive"


def test_the_smallest_l1_is_the_one_beside_the_largest_request(monkeypatch):
    def beside(point):
        return PlantedCache(64 * KiB if point.shared_bytes < 32 * KiB else 32 * KiB)

    found = measured_on(beside, carveout, monkeypatch)
    assert found["l1_smallest_bytes"].low <= 32 * KiB <= found["l1_smallest_bytes"].high


@pytest.mark.parametrize("fetched", [16, 32, 64, 256])
def test_the_fetch_is_found(monkeypatch, fetched):
    found = measured_on(PlantedCache(line=256, fetch=fetched), fetch, monkeypatch, case=["l1", "constant"])
    assert (found["l1_fetch_bytes"].low, found["l1_sector_bytes"].high) == (fetched, fetched)
    assert found["constant_l15_fetch_bytes"].status == "inconclusive"


@pytest.mark.parametrize("least_store", [None, 4, 32, 64])
def test_write_allocation_and_its_least_store_are_found(monkeypatch, least_store):
    found = measured_on(PlantedCache(size=256 * KiB, least_store=least_store), writes, monkeypatch)
    assert found["l2_write_allocate_percent"].value == (100 if least_store else 0)
    assert found["l2_sector_bytes"].value == least_store


def test_paths_that_evict_each_other_share_a_cache(monkeypatch):
    def cache(point):
        apart = (point.held == "constant") != (point.streamed == "constant")
        return PlantedCache(size=256 * KiB if apart else 16 * KiB)

    found = measured_on(cache, sharing, monkeypatch)
    assert found["texture_evicted_by_l1_percent"].value == 100
    assert found["constant_evicted_by_l1_percent"].value == 0


def test_a_hint_that_the_cache_ignores_shows_no_effect(monkeypatch):
    found = measured_on(PlantedCache(ways=32), hints, monkeypatch, cache=["l1"])
    assert found["l1_no_allocate_kept_percent"].value == 100
    assert found["l1_evict_last_survives_percent"].value == found["l1_evict_first_spares_percent"].value == 0


@pytest.mark.parametrize("cache", SHAPELESS, ids=["flat", "noise"])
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
def test_a_flat_curve_and_noise_give_no_figure(monkeypatch, cache, probe, only):
    found = measured_on(cache, probe, monkeypatch, **only)
    assert {finding.status for finding in found.values()} == {"inconclusive"}


def test_the_driver_s_l2_size_is_shown_but_not_used(shipped):
    result = shipped.current("h100")["latency.capacity"].load()
    lying = dataclasses.replace(result.device, l2_bytes=7 * KiB, shared_bytes_per_sm=KiB)
    honest, misled = (findings(capacity, result.samples, device) for device in (result.device, lying))
    assert [item.value for item in honest.values()] == [item.value for item in misled.values()]
    assert misled["l2_size_bytes"].reported == 7 * KiB


def walks(misses_percent):
    def sample(pattern):
        counts = replacement.sizes(pattern)
        return {"misses_percent": [misses_percent(pattern, lines) for lines in counts], "lines_count": counts}

    return table((point, [sample(point.pattern)]) for point in replacement.PROBE.points(DEVICE))


@pytest.mark.parametrize("planted", [Cache("LRU", 16, 8), Cache("FIFO", 32, 6), Cache("tree PLRU", 8, 20)], ids=str)
def test_the_planted_policy_survives_and_no_other(planted):
    rng = np.random.default_rng(0)

    def noisy(pattern, lines):
        return replacement.counted(planted.misses(replacement.walk(pattern, lines))) * rng.uniform(0.99, 1.01)

    found = findings(replacement, walks(noisy))["l1_policies_count"]
    assert found.value == 1
    assert str(planted) in found.method


def test_simulated_policies_evict_as_their_names_say():
    walk = [0, 1, 2, 3, 0, 4]
    victims = {"LRU": 1, "FIFO": 0, "MRU": 0, "NRU": 1, "tree PLRU": 2}
    for policy, victim in victims.items():
        gone = [line for line in range(4) if Cache(policy, 1, 4).misses([*walk, line])[-1]]
        assert gone == [victim], policy


@pytest.mark.parametrize("spread", [0, 100])
def test_no_candidates_come_from_a_flat_curve_or_noise(spread):
    rng = np.random.default_rng(0)
    assert findings(replacement, walks(lambda *_: rng.uniform(0, spread)))["l1_policies_count"].value is None


def searched(overfull, count=3):
    rng = np.random.default_rng(0)
    return findings(sets, table([({"first_line": 0}, [sets.search(overfull, rng) for _ in range(count)])]))


@pytest.mark.parametrize(("count", "ways"), [(1, 96), (4, 42), (16, 8), (64, 4)])
def test_sets_and_ways_are_found_under_a_hash(count, ways):
    found = searched(lambda lines: np.bincount((lines ^ lines >> 6) % count).max() > ways)
    assert (found["l1_sets_count"].value, found["l1_ways_count"].value) == (count, ways)


def test_misses_at_random_give_no_sets():
    rng = np.random.default_rng(0)
    found = searched(lambda lines: len(lines) > 300 or rng.random() < 0.3, count=5)
    assert found["l1_sets_count"].status == "inconclusive"


def test_stalled_searches_do_not_pass_for_a_cache_of_one_set():
    stalled = [{"same_set": np.ones(128), "line": np.arange(128), "core_count": size} for size in (145, 150, 139)]
    assert findings(sets, table([({"first_line": 0}, stalled)]))["l1_sets_count"].status == "inconclusive"


@pytest.mark.parametrize(
    "step",
    [sweep(Access.CA, 0, 2**20), sweep(Access.CONSTANT, 64 * KiB), *loads(2**20)],
    ids=["sweep", "constant", "load"],
)
def test_a_script_that_strays_is_refused_before_any_launch(step):
    words = RandomWords(np.zeros(2**18, np.uint32), 1, 0, 0)
    gpu = SimpleNamespace(keep=lambda *_: (words, 0, {}))
    trace = Trace(gpu, SimpleNamespace(prefer_l1=id), Access.CA, 2**20)
    with pytest.raises(MicrobenchError, match="outside"):
        trace.run([step])
