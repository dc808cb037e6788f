"""The launch family's inferences and statistics, on planted truth and on noise."""

import math
import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from microbench import Point, bootstrap_mean, difference, least, tail, typical
from microbench.core import conditions
from microbench.gpu.data import RandomWords, random_words
from microbench.runner.quiet_core import QuietCore
from microbench.stats.intervals import quantile_interval
from probes.launch import _nodes, decode, graphs, queue, tklqt
from tests.planted import DEVICE, findings, table


@pytest.fixture
def rng():
    return np.random.default_rng(6)


def flood(calls_ms):
    since, slowest = np.cumsum([0, *calls_ms]), int(np.argmax(calls_ms))
    return {"before_slowest_count": slowest, "slowest_from_ms": since[slowest], "slowest_until_ms": since[slowest + 1]}


def depth_from(floods):
    return findings(queue, table([(Point(argument_bytes=16), floods)]))["queue_depth_count"]


@pytest.mark.parametrize("depth", [64, 700, 2047])
def test_a_planted_queue_depth_is_found(rng, depth):
    def blocked_flood():
        calls = rng.lognormal(math.log(0.004), 0.3, queue.LAUNCHES)
        calls[depth] = queue.HOLD_MS - calls[:depth].sum()
        return flood(calls)

    finding = depth_from([blocked_flood() for _ in range(9)])
    assert (finding.value, finding.low, finding.high) == (depth,) * 3


@pytest.mark.parametrize("stall_ms", [0, 3, 12, 19, 40])
def test_stalls_at_random_places_are_not_taken_for_a_full_queue(rng, stall_ms):
    def preempted():
        calls = rng.lognormal(math.log(0.004), 1, queue.LAUNCHES)
        calls[rng.integers(len(calls))] += stall_ms
        return flood(calls)

    assert {depth_from([preempted() for _ in range(9)]).status for _ in range(20)} == {"inconclusive"}


def steps(rng, device_us):
    """Return the findings for a host that launches every 7 µs, and kernels that take `device_us(batch)`."""

    def step(batch):
        called = np.cumsum(7 * rng.lognormal(0, 0.1, tklqt.KERNELS))
        starts = [called[0] + 6]
        for call in called[1:]:
            starts.append(max(call + 6, starts[-1] + device_us(batch)))
        return tklqt.queueing(np.array(starts) - called) | {"host_us": called[-1], "clock_doubt_us": 100}

    return findings(tklqt, table((Point(batch=batch), [step(batch) for _ in range(9)]) for batch in tklqt.BATCHES))


@pytest.mark.parametrize(("per_sequence_us", "bounds"), [(2, (2, 3)), (0.7, (6, 8)), (0.25, (16, 24)), (9, (1, 1))])
def test_the_change_to_gpu_bound_is_found_where_it_was_planted(rng, per_sequence_us, bounds):
    by_name = steps(rng, lambda batch: 2.5 + per_sequence_us * batch)
    change = by_name["gpu_bound_batch_count"]
    assert (change.low, change.value) == bounds
    assert by_name["tklqt_batch_32_us"].value > 10 * 6 * tklqt.KERNELS


def test_no_change_is_found_if_the_step_is_always_cpu_bound_or_the_curve_is_noise(rng):
    cpu_bound = steps(rng, lambda batch: 2)
    assert cpu_bound["gpu_bound_batch_count"].status == "inconclusive"
    total = cpu_bound["tklqt_batch_1_us"]
    assert (total.low, total.value, total.high) == pytest.approx([6 * tklqt.KERNELS + d for d in (-100, 0, 100)])
    erratic = dict(zip(tklqt.BATCHES, rng.permutation([2, 20] * 6), strict=False))
    assert steps(rng, erratic.get)["gpu_bound_batch_count"].status == "inconclusive"


def replays(rng, saved_us):
    times = {"capture_us": 200, "instantiate_us": 500, "first_replay_us": 400, "replay_us": 100}
    return pd.DataFrame(times | {"eager_us": 100 + saved_us}, index=range(9)) * rng.normal(1, 0.005, (9, 5))


def test_a_graph_breaks_even_at_the_planted_count_and_never_if_it_saves_nothing(rng):
    assert graphs.break_even(replays(rng, 150)).value == math.ceil(1000 / 150)
    assert graphs.break_even(replays(rng, 5000)) == (1, 1, 1)
    assert graphs.break_even(replays(rng, -20)) is None
    assert sum(graphs.break_even(replays(rng, 0)) is not None for _ in range(100)) < 8


def test_the_decode_interval_reflects_the_spread_between_processes_not_within_them(rng):
    def speedup(gains):
        points = (
            (Point(process=process, mode=mode), [{"step_us": time_us, "read_gbps": 1}] * 20)
            for process, gain in enumerate(gains)
            for mode, time_us in (("eager", 300 * gain), ("graph", 300))
        )
        return findings(decode, table(points), DEVICE)["decode_graph_speedup_ratio"]

    gains = rng.normal(1.3, 0.1, 10)
    finding = speedup(gains)
    assert finding.value == pytest.approx(gains.mean())
    assert finding.high - finding.low == pytest.approx(2 * 2.26 * gains.std(ddof=1) / math.sqrt(10), rel=0.15)
    assert speedup(gains[:5]).status == "inconclusive"


@pytest.mark.parametrize("shape", ["chain", "zigzag", "pair", "ladder", "branches", "diamonds"])
def test_every_node_needs_only_earlier_ones(shape):
    assert all(0 <= parent < index for index in range(1, 40) for parent in _nodes.node_of(shape, index)[:2])


@pytest.mark.parametrize("index", [0, 1, 591])
def test_the_cpu_reference_product_matches_a_direct_one(rng, index):
    vector = rng.integers(2**32, size=1024, dtype=np.uint32)
    matrix = random_words(index * 2**20, (index + 1) * 2**20, 9).reshape(1024, 1024)
    assert np.array_equal(RandomWords(None, 9, 0, 0).square_times(index, vector), matrix @ vector)


def test_a_tails_interval_covers_the_truth_when_slow_values_come_in_runs(rng):
    def draw(groups):
        return rng.lognormal(0, 0.3, (groups, 1)) * rng.lognormal(0, 0.5, (groups, 64))

    truth, groups = np.quantile(draw(20_000), 0.99), np.repeat(np.arange(24), 64)
    intervals = [quantile_interval(draw(24).ravel(), groups, 0.99) for _ in range(200)]
    assert np.mean([interval.low <= truth <= interval.high for interval in intervals]) > 0.92
    assert quantile_interval(np.ones(500), np.arange(500), 0.99) is None


@pytest.mark.parametrize("cases", [6, 10])
def test_the_bootstrap_covers_the_mean_of_few_cases(rng, cases):
    intervals = [bootstrap_mean(rng.normal(size=cases)) for _ in range(400)]
    assert 0.91 < np.mean([interval.low <= 0 <= interval.high for interval in intervals]) < 0.98


@given(st.integers(0, 2**32))
def test_a_tail_is_the_pooled_percentile_and_a_mean_is_inside_its_interval(seed):
    values = np.random.default_rng(seed).exponential(size=(12, 64))
    samples = table([(Point(way="a"), [{"time_us": row} for row in values])])
    assert tail("a.b_us", samples, "time_us", where={}).value == np.quantile(values, 0.99, method="inverted_cdf")
    mean = bootstrap_mean(values[:, 0])
    assert values[:, 0].min() <= mean.low <= values[:, 0].mean() <= mean.high <= values[:, 0].max()


def test_a_difference_may_be_negative_and_the_least_is_quoted_from_other_samples():
    times = {"slow": [5, 6, 7] * 4, "lucky": [1, 4] * 6}
    samples = table((Point(way=way), [{"time_us": value} for value in values]) for way, values in times.items())
    slow, lucky = (typical("a.b_us", samples, "time_us", where={"way": way}) for way in times)
    delta = difference("a.c_us", lucky, slow, per=2)
    assert (delta.value, delta.low, delta.high, delta.where) == (-1.75, -3, -0.5, {"way": ["lucky", "slow"]})
    assert least("a.d_us", samples, "time_us").value == 4


def test_the_thread_leaves_a_slow_core_and_a_host_with_only_slow_cores_is_flagged(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    work_ns, moves = dict.fromkeys(range(8), 110) | {3: 100}, []
    core = QuietCore(lambda: work_ns[moves[-1]], moves.append)
    surveyed = len(moves)
    core.settle()
    assert len(moves) == surveyed
    work_ns |= dict.fromkeys(set(work_ns) - {moves[-2]}, 200)
    core.settle()
    assert len(moves) == surveyed + 7
    assert core.slowdown() <= 1.1
    work_ns |= dict.fromkeys(work_ns, 160)
    core.settle()
    samples = pd.DataFrame({"clock_mhz": 1e3, "throttle": "", conditions.HOST_SLOWDOWN: [core.slowdown(), 1, 1]})
    (slow,) = conditions.flags(samples, None)
    assert ("host" in slow, "1 of 3" in slow) == (True, True)
    assert conditions.flags(samples[1:], None) == []
