"""Tests each metric of a trace against planted truth, and against a naive computation on real H100 traces."""

import gzip
import itertools
import json
from collections import Counter
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.traces.planted import REAL, call, event, kernel, launched, operator, read


def values_of(trace, *keys):
    return tuple(trace.summary[key] for key in keys)


def has_note(trace, words):
    return any(words in note for note in trace.notes)


def idle_parts(trace):
    return [tuple(row) for row in trace.devices.filter(regex="idle_.+_us").itertuples(index=False)]


def chains_of(trace):
    return [("".join(chain["kernels"]), chain["repeats"]) for chain in trace.summary["chains"]]


@pytest.mark.parametrize(
    ("name", "verdict"), [("decode", "CPU-bound"), ("train", "CPU-bound"), ("matmul", "GPU-bound"), ("graph", "mixed")]
)
def test_real_traces_agree_with_a_naive_computation(tmp_path, name, verdict):
    events = json.loads(gzip.decompress(REAL[name].read_bytes()), parse_float=Decimal)["traceEvents"]

    def events_of(*cats):
        return [record for record in events if record.get("cat") in cats]

    calls = {record["args"]["correlation"]: record for record in events_of("cuda_runtime", "cuda_driver")}
    work = [
        (k["ts"], k["ts"] + k["dur"], calls[k["args"]["correlation"]])
        for k in events_of("kernel", "gpu_memcpy", "gpu_memset")
    ]
    moments = sorted({time for start, end, _ in work for time in (start, end)})
    empty = [(a, b) for a, b in itertools.pairwise(moments) if not any(s <= a < e for s, e, _ in work)]
    uncalled = sum(max(0, min(b, *(launch["ts"] for start, _, launch in work if start >= b)) - a) for a, b in empty)
    launches, operators = [calls[record["args"]["correlation"]] for record in events_of("kernel")], events_of("cpu_op")
    around = [
        [op for op in operators if op["tid"] == c["tid"] and 0 <= c["ts"] - op["ts"] < op["dur"]] for c in launches
    ]
    innermost = Counter(min(ops, key=lambda op: op["dur"])["name"] if ops else None for ops in around)

    summary = read(tmp_path, REAL[name].read_bytes()).summary
    assert (summary["kernels"], summary["verdict"]) == (len(launches), verdict)
    assert summary["tklqt_us"] == float(sum(k["ts"] for k in events_of("kernel")) - sum(c["ts"] for c in launches))
    assert summary["idle_us"] == float(sum(b - a for a, b in empty))
    assert summary["devices"][0]["idle_before_launch_us"] == float(uncalled)
    assert {row["operator"]: row["kernels"] for row in summary["operators"]} == innermost
    without_ids = gzip.decompress(REAL[name].read_bytes()).replace(b'"External id"', b'"other"')
    assert read(tmp_path, without_ids).summary == summary


def test_each_kernel_of_a_graph_counts_from_the_graph_launch_and_is_not_a_fusion_candidate(tmp_path):
    graph = [kernel(1, 10 + 2 * place, name=name) for place, name in enumerate("ab" * 4)]
    trace = read(tmp_path, [call(1, 0, name="cudaGraphLaunch"), *graph])
    assert values_of(trace, "tklqt_us", "graph_kernels", "launch_calls", "chains") == (sum(range(10, 26, 2)), 8, 1, [])
    assert has_note(trace, "Graph launches")


@pytest.mark.parametrize("driver_start", [0, 1])
def test_a_driver_call_inside_a_runtime_call_is_the_same_launch(tmp_path, driver_start):
    inner = call(1, driver_start, 2, "cuLaunchKernel", "cuda_driver")
    trace = read(
        tmp_path, [inner, call(1, 0, 5), kernel(1, 10), call(2, 20, 2, "cuLaunchKernel", "cuda_driver"), kernel(2, 27)]
    )
    assert values_of(trace, "kernels", "launch_calls", "tklqt_us") == (2, 2, 17)
    assert list(trace.kernels["call"]) == ["cudaLaunchKernel", "cuLaunchKernel"]


@pytest.mark.parametrize("duplicate", [call(2, 21, pid=200), call(2, 500)])
def test_an_id_that_unrelated_calls_share_links_to_neither(tmp_path, duplicate):
    trace = read(tmp_path, [*launched("ab"), duplicate])
    assert values_of(trace, "tklqt_us", "kernels_without_launch") == (5, 1)
    assert has_note(trace, "merged")


def test_missing_launches_and_missing_kernels_are_counted_and_reported(tmp_path):
    trace = read(tmp_path, [*launched("ab"), kernel(77, 50), call(88, 60)])
    assert values_of(trace, "kernels", "kernels_without_launch", "launches_without_work", "tklqt_us") == (3, 1, 1, 10)
    assert has_note(trace, "missing for 1 of 3 kernels")
    assert has_note(trace, "no work on the GPU: 1")
    assert trace.kernels["delay_us"].isna().tolist() == [False, False, True]


def test_with_no_launch_at_all_tklqt_is_null_with_a_reason(tmp_path):
    trace = read(tmp_path, [kernel(1, 0), kernel(2, 10)])
    assert values_of(trace, "kernels", "tklqt_us", "idle_us", "verdict") == (2, None, 9, "inconclusive")
    assert trace.summary["tklqt_reason"] in repr(trace)
    assert "unknown" in trace._repr_html_()
    assert trace.operators["kernels"].empty
    assert trace.chains["repeats"].empty


def test_kernels_that_start_before_their_launch_stay_in_the_sum_and_are_reported(tmp_path):
    trace = read(tmp_path, [*launched("ab"), call(3, 40), kernel(3, 37.5)])
    assert values_of(trace, "tklqt_us", "kernels_before_launch") == (7.5, 1)
    assert has_note(trace, "2.500 µs")


def test_idle_time_is_what_no_stream_of_a_device_covers(tmp_path):
    first = [kernel(1, 0, 10), kernel(2, 2, 3, stream=8), kernel(3, 8, 4, stream=9), kernel(4, 40, 10)]
    copies = [kernel(5, 20, 5, cat="gpu_memcpy", stream=8), kernel(6, 30, 1, cat="gpu_memset")]
    no_work = [kernel(7, 0, 90, cat=cat) for cat in ("gpu_user_annotation", "cuda_sync", "overhead")]
    trace = read(tmp_path, [*first, *copies, *no_work, kernel(8, 10, 20, device=1), kernel(9, 33, 2, device=1)])
    assert values_of(trace, "kernels", "copies", "idle_us") == (6, 2, 25)
    assert trace.devices[["window_us", "busy_us", "idle_us"]].to_numpy().tolist() == [[50, 28, 22], [25, 22, 3]]


def test_idle_time_is_split_at_the_start_and_the_end_of_the_next_launch(tmp_path):
    events = [call(1, 0), kernel(1, 5, 5), call(2, 17, 4), kernel(2, 23), kernel(3, 35)]
    assert idle_parts(read(tmp_path, events)) == [(7, 4, 2, 11)]


def test_the_host_is_not_blamed_while_work_waits_on_another_stream(tmp_path):
    waiting = [call(9, 4), kernel(9, 100, stream=8)]
    assert idle_parts(read(tmp_path, [*launched("ab"), *waiting])) == [(0, 1, 92, 0)]


def launched_at_once(dur, gap):
    """Return 40 kernels that are all launched at the start, and run `gap` apart."""
    return [record for n in range(1, 41) for record in (call(n, n / 10, 0.05), kernel(n, 5 + n * (dur + gap), dur))]


@pytest.mark.parametrize(
    ("events", "verdict", "evidence"),
    [
        (launched("a" * 40), "CPU-bound", "to launch work for 85%. 0 of 40 kernels queued"),
        (launched("a" * 40, dur=100), "GPU-bound", "39 of 40 kernels queued"),
        (launched("a" * 40, dur=13), "mixed", "idle for 34%"),
        (launched_at_once(3, 1), "GPU-bound", "to launch work for 0%"),
        (launched_at_once(1, 50), "inconclusive", "after the launch"),
        (launched("a" * 40, delay=-2), "inconclusive", "clocks disagree"),
        (launched("a" * 40)[1::2], "inconclusive", "missing"),
        (launched("a" * 40, dur=100)[1::2], "GPU-bound", "idle for 0% of its window."),
        ([*launched("a" * 9), kernel(99, 170)], "CPU-bound", "at least 82%. 0 of 9 kernels with a launch queued"),
        (
            [*launched("a" * 9, dur=99), kernel(98, 0, device=1), kernel(99, 800, device=1)],
            "inconclusive",
            "GPU 0: GPU-bound",
        ),
        ([operator("load", -9000, 8000), *launched("ab", dur=100)], "inconclusive", "only 2% of the trace"),
        (launched("a", dur=0), "inconclusive", "No kernel took any time"),
        ([*launched("a" * 9), *launched("b" * 9, first=9, dur=900, device=1)], "mixed", "GPU 1: GPU-bound"),
        ([*launched("a" * 9), kernel(99, 5, cat="gpu_memcpy", device=1)], "CPU-bound", "GPU 1: inconclusive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_verdict_follows_the_evidence(tmp_path, events, verdict, evidence):
    trace = read(tmp_path, events)
    assert trace.verdict == verdict
    assert evidence in trace.summary["verdict_reason"]
    assert has_note(trace, "profiler slows the host")


def test_a_launch_belongs_to_the_operator_of_its_id_or_else_to_the_innermost_on_its_thread(tmp_path):
    operators = [
        operator("ProfilerStep#1", 0, 900, 9),
        event("user_annotation", "step", 0, 900),
        operator("outer", 0, 100, 1),
        operator("inner", 0, 20, 2),
        operator("elsewhere", 25, 500, 3, tid=101),
        operator("later", 700, 10, 4),
    ]
    calls = [call(1, 5), call(2, 20), call(3, 40, external=3), call(4, 50, external=4), call(5, 200)]
    trace = read(tmp_path, [*operators, *calls, *(kernel(n, 300 + n) for n in range(1, 6))])
    assert trace.kernels["operator"].tolist()[:4] == ["inner", "outer", "elsewhere", "outer"]
    assert trace.summary["operators"][0] == {
        "operator": "outer",
        "kernels": 2,
        "launch_calls": 2,
        "kernel_us": 2,
        "tklqt_us": 282 + 254,
    }
    assert [row["kernels"] for row in trace.summary["operators"] if row["operator"] is None] == [1]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("abc" * 20, [("abc", 20)]),
        ("bc" + "abc" * 20, [("bca", 20)]),
        ("ab" * 21, [("ab", 21)]),
        ("a" * 9, [("aa", 4)]),
        ("1aba2aba3aba4", [("aba", 3)]),
        ("1abcd2xy3abcd4xy5abcd6xy7xy", [("abcd", 3), ("xy", 4)]),
        ("1abc2abc3abc4abc5abc6bca7bca8bca9", [("abc", 5)]),
        ("1abcd2abcd3abcd4abcd5abcd6abcd7abcd8abce9abce0abce", [("abcd", 7), ("ce", 3)]),
        ("ab1ab2", []),
        ("a", []),
    ],
)
def test_chains_do_not_overlap_or_repeat_one_another(tmp_path, names, expected):
    assert chains_of(read(tmp_path, launched(names))) == expected


def test_a_chain_stays_on_one_stream(tmp_path):
    events = launched("axby" * 5)
    for record in events[3::4]:
        record["args"]["stream"] = 8
    assert chains_of(read(tmp_path, events)) == [("ab", 5), ("xy", 5)]


@pytest.mark.parametrize(
    "barrier",
    [
        lambda time: call(1000 + time, time, name="cudaStreamSynchronize"),
        lambda time: kernel(1000 + time, time, cat="gpu_memcpy"),
        lambda time: kernel(1000 + time, time),
    ],
    ids=["the host waits", "a copy", "a kernel with no launch"],
)
def test_a_chain_stops_at_what_cannot_be_fused(tmp_path, barrier):
    barriers = [barrier(time) for time in range(30, 400, 80)]  # between each b and c
    assert chains_of(read(tmp_path, [*launched("abcd" * 5), *barriers])) == [("cdab", 4)]


@pytest.mark.parametrize(("dur", "gpu_saving"), [(1, 20 * 0.5), (19.9, 20 * 0.1), (50, 0)])
def test_the_saving_is_the_launches_removed_at_the_cards_cost_and_no_more_than_the_gaps(tmp_path, dur, gpu_saving):
    summary = read(tmp_path, launched("abc" * 10, dur=dur)).summary
    (chain,) = summary["chains"]
    assert (chain["launches_saved"], chain["kernel_us"], chain["estimated_host_saving_us"]) == (20, 30 * dur, 20 * 2.0)
    assert chain["estimated_gpu_saving_us"] == gpu_saving
    assert all(words in summary["saving_note"] for words in ("planted by a test", "estimates", "assume"))


@settings(max_examples=50)
@given(st.lists(st.sampled_from(["a", "b", "c", "ab", "abc", "dd"]), min_size=1, max_size=40).map("".join))
def test_chains_never_claim_more_than_the_stream_holds(tmp_path_factory, names):
    chains = chains_of(read(tmp_path_factory.getbasetemp(), launched(names)))
    assert Counter("".join(chain * repeats for chain, repeats in chains)) <= Counter(names)
    assert all(3 <= repeats <= names.count(chain) for chain, repeats in chains)
    assert not any(later in 2 * chain for n, (chain, _) in enumerate(chains) for later, _ in chains[n + 1 :])
    assert all(repeats == names.count(chain) for chain, repeats in chains[:1])


def test_a_gpu_kept_busy_by_copies_says_so_and_kernels_without_durations_give_no_verdict(tmp_path):
    copies = [kernel(100 + number, 20 * number + 6, 19, "Memcpy HtoD", cat="gpu_memcpy") for number in range(9)]
    busy = read(tmp_path, launched("k" * 9) + copies)
    assert busy.verdict == "GPU-bound"
    assert all(words in busy.summary["verdict_reason"] for words in ("copies", "5%"))
    assert read(tmp_path, launched("k" * 9, dur=0)).verdict == "inconclusive"


def test_a_start_of_zero_among_epoch_times_is_a_lost_time(tmp_path):
    events = launched("kkk", first=10**14)
    trace = read(tmp_path, [*events, call(1, events[0]["ts"] - 50), kernel(1, 0)])
    assert values_of(trace, "kernels", "tklqt_us", "damaged_events") == (3, 15, 1)
