"""The compiled host loop, on the C library and plain memory, and the arithmetic of the two clocks."""

import ctypes
import gc
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from microbench import MicrobenchError, native
from microbench.gpu.clocks import BothClocks, Offset
from microbench.toolchain import host_loop


def c_call(function, *arguments, operation=host_loop.CALL):
    return native.Step(function, (operation, native.address_of(getattr(ctypes.CDLL(None), function)), *arguments))


def test_each_step_is_stamped_by_the_clock_that_python_reads():
    word = np.zeros(1, np.uint32)
    run = native.script(
        [native.store(word, 2**32 - 1), c_call("usleep", 20_000), native.until_set(word), native.pause(10**6)]
    )
    before, stamps, after = time.monotonic_ns(), run(), time.monotonic_ns()
    assert np.all(np.diff([before, *stamps, after]) >= 0)
    assert stamps[2] - stamps[1] >= 20e6
    assert stamps[4] - stamps[3] >= 10**6
    assert word[0] == 2**32 - 1


def test_all_eleven_arguments_arrive_in_order():
    seen = []
    function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 11)(lambda *given: seen.extend(given) or 0)
    arguments = [2**40 + place for place in range(11)]
    native.Step("a callback", (host_loop.CALL, native.address_of(function), *arguments))()
    assert seen == arguments


@pytest.mark.parametrize("value", [1, 2])
def test_a_step_is_taken_only_if_the_word_holds_its_value(value):
    word, taken = np.array([value], np.uint32), np.zeros(3, np.uint32)
    branches = [step for route in (1, 2) for step in native.only_if(word, route, native.store(taken[route:], 7))]
    native.script([*branches, native.store(taken, 9)])()
    assert taken.tolist() == [9, 7 * (value == 1), 7 * (value == 2)]


def test_a_poll_sees_another_threads_store():
    word = np.zeros(1, np.uint32)
    run = native.script([native.until_set(word)])
    threading.Timer(0.05, word.fill, [1]).start()
    run()
    assert word[0] == 1


def test_every_wait_is_bounded_and_an_error_stops_the_script(monkeypatch):
    monkeypatch.setattr(native, "WAIT_LIMIT_NS", 10_000_000)
    word = np.zeros(1, np.uint32)
    faults = {
        "took over 0.01 s": native.until_set(word),
        "abs, took over": c_call("abs", host_loop.NOT_READY, operation=host_loop.POLL),
        "Step 2 of 3, abs, gave CUDA error 600": c_call("abs", host_loop.NOT_READY),
    }
    for message, step in faults.items():
        with pytest.raises(native.StepError, match=message):
            native.script([c_call("abs", 0), step, native.store(word, 1)])()
    assert word[0] == 0


def test_python_functions_are_timed_alike_but_not_mixed_with_steps():
    collecting = []
    stamps = native.script([lambda: collecting.append(gc.isenabled()), lambda: time.sleep(0.01)])()
    assert (len(stamps), collecting, gc.isenabled()) == (3, [False], True)
    assert stamps[2] - stamps[1] >= 10e6
    with pytest.raises(MicrobenchError, match="mixes"):
        native.script([print, c_call("abs", 0)])


@given(st.integers(0, 2**32), st.sampled_from([32, 1024]), st.integers(-100, 100), st.integers(100, 3000))
def test_a_planted_offset_and_drift_are_found_within_the_stated_doubt(seed, tick_ns, drift_ppm, down_ns):
    rng, epoch = np.random.default_rng(seed), 1_790_000_000 * 10**9

    def device(host_ns):
        return (epoch + host_ns + host_ns * drift_ppm // 10**6) // tick_ns * tick_ns

    def offset_at(start):
        rang = start + 5000 * np.arange(32)
        stamped = rang + down_ns + rng.integers(0, 1000, 32)
        return Offset.between(rang, device(stamped), stamped + 500 + rng.integers(0, 200, 32), tick_ns)

    clocks, moments = BothClocks([offset_at(0), offset_at(10**8)]), rng.integers(2 * 10**5, 10**8, 50)
    assert np.abs(clocks.on_host(device(moments)) - moments).max() <= 1000 * clocks.doubt_us + 20
    assert clocks.doubt_us < (down_ns + 1000) / 2000 + tick_ns / 1000
