"""Tests the times and verdicts of `bench` on a fake card with planted times."""

import functools
import itertools
import re
import sys
import types

import numpy as np
import pytest

import microbench
from microbench import MicrobenchError
from tests.explore.planted_card import GRAPH_NODE_US, QUEUED_LAUNCH_US, STREAM

bench = functools.partial(microbench.bench, seconds=0.02)


def repeated(launch, count):
    return lambda: [launch() for _ in range(count)]


def test_the_timer_floor_is_subtracted_and_drift_affects_all_candidates_alike(card):
    card.noise_us = 0.05
    assert bench(card.kernel(2)).time_us.value == pytest.approx(2, abs=0.03)
    card.drift = 1e-6
    result = bench(card.kernel(100), card.kernel(100), {"less": card.kernel(95), "more": card.kernel(102)})
    assert list(result.table["verdict"][1:]) == ["same", "faster", "slower"]
    assert (result.verdict, list(result.timings)) == ("same", ["A", "B", "less", "more"])
    assert result["less"].ratio.value == pytest.approx(0.95, abs=0.002)
    assert not any(timing.uneven for timing in result.timings.values())


def test_the_order_reverses_each_round_and_a_cold_call_follows_a_flush(card):
    result = bench(card.kernel(5, name="a"), card.kernel(5, name="b"), cache="cold", seconds=1e-6)
    order = result.samples.drop_duplicates(["round", "candidate"])["candidate"]
    assert "".join(order) == "abba" * 6
    sampled = "".join(card.log).partition("flush")[2]
    assert re.fullmatch(r"(flush\[[ab]?\])+a+b+", "flush" + sampled)


def test_the_call_after_another_candidate_does_not_count_as_warm(card):
    last = [None]

    def with_its_data(name):
        def call():
            card.kernel(10 if last[0] == name else 30)()
            last[0] = name

        return call

    result = bench({"a": with_its_data("a"), "b": with_its_data("b"), "c": with_its_data("c")})
    assert [timing.time_us.value for timing in result.timings.values()] == pytest.approx([10, 10, 10])
    assert not any(timing.uneven for timing in result.timings.values())


@pytest.mark.parametrize("pattern", [(200, 20), (20, 200), (*[5] * 14, 1580), (*[100] * 47, 580)])
@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_uneven_calls_give_their_mean_and_a_note_and_are_not_faster(card, pattern, cache):
    result = bench({"steady": card.kernel(110), "uneven": card.kernel(*pattern)}, cache=cache, seconds=0.1)
    assert result["uneven"].time_us.value == pytest.approx(110, rel=0.04)
    assert result["uneven"].time_us.low <= 110 <= result["uneven"].time_us.high
    assert result.verdict in ("same", "inconclusive")
    assert [note.partition(":")[0] for note in result.notes if "calls differ" in note] == ["uneven"]


def test_noise_gives_few_false_verdicts_and_a_planted_shift_is_found(card):
    card.noise_us = 3
    calls = {"first": 100, **{f"same{n}": 100 for n in range(20)}, **{f"slower{n}": 103 for n in range(10)}}
    result = bench({name: card.kernel(us) for name, us in calls.items()}, seconds=1e-6)
    verdicts = list(result.table["verdict"][1:])
    assert set(verdicts[:20]) <= {"same", "inconclusive"}
    assert verdicts[20:] == ["slower"] * 10


def test_tiny_kernels_are_compared_at_their_cost_in_a_graph(card):
    result = bench({"slow": card.kernel(1.52), "fast": card.kernel(0.43)})
    assert [timing.time_us.value for timing in result.timings.values()] == pytest.approx([1.52, 0.43])
    assert result["fast"].cost_us.value == pytest.approx(0.43 + GRAPH_NODE_US)
    assert result["fast"].speedup.value == pytest.approx(2.25 / 1.16)
    assert "1.940 times as fast" in repr(result)


def test_fusing_three_tiny_kernels_is_three_times_as_fast(card):
    result = bench({"three": repeated(card.kernel(0.3), 3), "fused": card.kernel(0.3)})
    assert result.launch_us == QUEUED_LAUNCH_US
    assert result["fused"].speedup.value == pytest.approx(3)


def test_a_call_lists_its_kernels_and_gaps(card):
    result = bench(repeated(card.kernel(10), 2))
    table = result["A"].activities
    assert list(table["kind"]) == ["kernel", "gap", "kernel"]
    assert list(table["start_us"]) == pytest.approx([0, 10.55, 11.65])
    assert "k&lt;&amp;&gt;" in result._repr_html_()


def test_a_call_that_runs_nothing_has_no_time_and_no_verdict(card):
    result = bench(card.kernel(10), lambda: None, bytes=1e6)
    assert (result["B"].time_us, result["B"].gbps, result.verdict) == (None, None, "inconclusive")
    assert "runs nothing on the GPU" in result._repr_html_()
    assert result.table["time_us"].isna().tolist() == [False, True]


@pytest.mark.parametrize("kernel_us", [0.5, 50])
def test_more_launches_than_the_queue_holds_are_timed_without_the_hosts_gaps(card, kernel_us):
    result = bench(repeated(card.kernel(kernel_us), 1500), seconds=1e-6)
    assert result.time_us.value == pytest.approx(1500 * kernel_us + 1499 * QUEUED_LAUNCH_US, rel=1e-3)
    assert any("launch queue" in note for note in result.notes)


def test_functions_that_a_call_queues_for_the_host_do_not_count(card, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", types.ModuleType("jax"))

    def like_jax():
        card.kernel(177)()
        card.queue_host_function(100)

    result = bench(like_jax, card.kernel(177))
    assert (result.time_us.value, result.verdict) == (pytest.approx(177), "same")
    card.no_cupti = "another profiler is attached"
    assert bench(card.kernel(177)).time_us.value == pytest.approx(177)
    with pytest.raises(MicrobenchError, match=r"functions for the host.*another profiler"):
        bench(like_jax)


def test_without_cupti_a_call_is_timed_or_the_reason_is_given(card):
    card.no_cupti = "another profiler is attached"
    result = bench(card.kernel(15, stream=9))
    assert (result.time_us.value, result["A"].activities) == (pytest.approx(15), None)
    assert any("another profiler" in note for note in result.notes)
    with pytest.raises(MicrobenchError, match=r"launch queue.*another profiler"):
        bench(repeated(card.kernel(1), 1500))


def test_an_old_driver_times_only_the_current_stream_and_refuses_others(card):
    card.times_every_stream = False
    assert bench(card.kernel(15)).time_us.value == pytest.approx(15)
    with pytest.raises(MicrobenchError, match=r"another stream.*driver 555"):
        bench(card.kernel(15, stream=STREAM + 1))
    card.no_cupti = "CUPTI is not installed"
    with pytest.raises(MicrobenchError, match=r"not installed.*stream="):
        bench(card.kernel(15))
    assert bench(card.kernel(15), stream=0).time_us.value == pytest.approx(15)


def test_work_that_the_timer_cannot_see_is_refused(card):
    with pytest.raises(MicrobenchError, match="on GPU 1, but the current device is GPU 0"):
        bench(card.kernel(15, gpu=1))
    with pytest.raises(MicrobenchError, match="another thread launched"):
        bench(card.launch_after_returning)


def test_a_call_that_waits_is_refused_with_its_line_and_the_host_can_time_it(card):
    def read_back():
        repeated(card.kernel(1), 200)()
        card.wait(seconds=0.06)

    with pytest.raises(MicrobenchError, match=r'waits for the GPU in cudaStreamSynchronize.*line \d+.*timer="host"'):
        bench(read_back)
    assert bench(lambda: (card.kernel(500)(), card.wait()), timer="host").time_us.value == pytest.approx(510)


def test_blocking_launches_are_named(card, monkeypatch):
    card.launches_block = True
    with pytest.raises(MicrobenchError, match="profiler or debugger"):
        bench(card.kernel(5))
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    with pytest.raises(MicrobenchError, match="CUDA_LAUNCH_BLOCKING"):
        bench(card.kernel(5))


def test_a_compile_in_mid_run_is_named_and_only_the_new_kernel_is_timed(card):
    compile_in_triton = types.FunctionType(
        (lambda card: card.wait("cuModuleLoadData", 0.1)).__code__, {"__name__": "triton.compiler.compiler"}
    )
    counter = itertools.count()

    def call():
        number = next(counter)
        if number == 200:
            compile_in_triton(card)
        card.kernel(10 if number < 200 else 20)()

    result = bench(call)
    assert result.time_us.value == pytest.approx(20)
    assert any("Triton was compiling" in note for note in result.notes)


def test_a_call_that_waits_now_and_then_is_refused(card):
    counter = itertools.count(1)
    with pytest.raises(MicrobenchError, match="keep stalling"):
        bench(lambda: card.kernel(5)() if next(counter) % 15 else card.wait())


def test_contention_gives_no_verdict(card):
    card.contention_gap_us = 2400
    result = bench(card.kernel(100), card.kernel(50))
    assert result.verdict == "inconclusive"
    assert any("Another process" in note for note in result.notes)


def test_a_wrong_kernel_gets_no_verdict_speed_up_or_rate(card):
    def taking(us, function):
        return lambda x: (card.kernel(us)(), function(x))[1]

    right, wrong = taking(100, np.abs), taking(10, np.copy)
    options = {"args": (np.random.default_rng(0).random(64, np.float32),), "reference": np.abs, "bytes": 512}
    result = bench({"right": right, "wrong": wrong, "fast": taking(50, np.abs)}, **options)
    assert (result.verdict, result["wrong"].speedup, result["wrong"].gbps) == (None, None, None)
    assert result["fast"].verdict == "faster"
    assert "wrong is wrong" in repr(result)
    assert bench({"wrong": wrong, "right": right}, **options).verdict is None
