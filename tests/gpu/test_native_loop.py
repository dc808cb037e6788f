"""The compiled host loop, tested on libc and host memory, and the conversion between the two clocks."""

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


def address_of(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def c_call(function, *arguments, operation=host_loop.CALL):
    return native.Step(function, (operation, address_of(getattr(ctypes.CDLL(None), function)), *arguments))


def test_each_step_is_timestamped_on_pythons_monotonic_clock():
    word = np.zeros(1, np.uint32)
    run = native.script(
        [native.store(word, 2**32 - 1), c_call("usleep", 20_000), native.until_set(word), native.pause(10**6)]
    )
    before, timestamps, after = time.monotonic_ns(), run(), time.monotonic_ns()
    assert np.all(np.diff([before, *timestamps, after]) >= 0)
    assert timestamps[2] - timestamps[1] >= 20e6
    assert timestamps[4] - timestamps[3] >= 10**6
    assert word[0] == 2**32 - 1


def test_all_eleven_arguments_arrive_in_order():
    seen = []
    function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 11)(lambda *arguments: seen.extend(arguments) or 0)
    arguments = [2**40 + index for index in range(11)]
    native.Step("a callback", (host_loop.CALL, address_of(function), *arguments))()
    assert seen == arguments


@pytest.mark.parametrize("value", [1, 2])
def test_a_step_runs_only_if_the_word_holds_its_value(value):
    word, taken = np.array([value], np.uint32), np.zeros(3, np.uint32)
    branches = [step for route in (1, 2) for step in native.only_if(word, route, native.store(taken[route:], 7))]
    native.script([*branches, native.store(taken, 9)])()
    assert taken.tolist() == ([9, 7, 0] if value == 1 else [9, 0, 7])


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


def test_python_functions_are_timed_too_but_cannot_be_mixed_with_steps():
    gc_enabled = []
    timestamps = native.script([lambda: gc_enabled.append(gc.isenabled()), lambda: time.sleep(0.01)])()
    assert (len(timestamps), gc_enabled, gc.isenabled()) == (3, [False], True)
    assert timestamps[2] - timestamps[1] >= 10e6
    with pytest.raises(MicrobenchError, match="mixes"):
        native.script([print, c_call("abs", 0)])


@given(st.integers(0, 2**32), st.sampled_from([32, 1024]), st.integers(-100, 100), st.integers(100, 3000))
def test_a_planted_offset_and_drift_are_found_within_the_stated_uncertainty(seed, tick_ns, drift_ppm, one_way_ns):
    rng, epoch = np.random.default_rng(seed), 1_790_000_000 * 10**9

    def device(host_ns):
        return (epoch + host_ns + host_ns * drift_ppm // 10**6) // tick_ns * tick_ns

    def offset_at(start):
        sent = start + 5000 * np.arange(32)
        arrived = sent + one_way_ns + rng.integers(0, 1000, 32)
        return Offset.between(sent, device(arrived), arrived + 500 + rng.integers(0, 200, 32), tick_ns)

    clocks, host_times = BothClocks([offset_at(0), offset_at(10**8)]), rng.integers(2 * 10**5, 10**8, 50)
    assert np.abs(clocks.on_host(device(host_times)) - host_times).max() <= 1000 * clocks.doubt_us + 20
    assert clocks.doubt_us < (one_way_ns + 1000) / 2000 + tick_ns / 1000
