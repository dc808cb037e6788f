"""The timers, the data and the memory of an open card."""

import time
from pathlib import Path

import numpy as np
import pytest
from numpy.typing import NDArray

from microbench import Cuda, GiB, MiB, MicrobenchError, Numba, ceilings, cuda, timed, whole
from microbench.gpu import data
from microbench.toolchain import numba_backend

KERNELS = Cuda(Path(__file__).with_name("kernels.cu")).expect(chain=timed(FADD=16))


def chain(gpu, iterations, step=1.0):
    out, span = gpu.zeros(1, np.float32), gpu.spans(1)
    return gpu.load(KERNELS).bind("chain", 1, 1, out, span, step, iterations), out, span


def median_of(timer, count=9):
    return float(np.median([timer() for _ in range(count)]))


def test_a_python_float_reaches_a_float_parameter_intact(gpu):
    launch, out, _ = chain(gpu, 4, step=0.5)
    launch()
    assert out.get()[0] == 32


def test_twice_the_work_takes_twice_the_cycles_and_twice_the_time(gpu):
    cycles, seconds = [], []
    for iterations in (20_000, 40_000):
        launch, _, span = chain(gpu, iterations)
        seconds.append(median_of(gpu.timer(launch)))
        cycles.append(gpu.read_spans(span).cycles[0])
    assert cycles[1] / cycles[0] == pytest.approx(2, rel=0.01)
    assert seconds[1] / seconds[0] == pytest.approx(2, rel=0.03)


def test_host_sleep_between_launches_is_not_timed(gpu):
    launch, *_ = chain(gpu, 1000)
    prompt = median_of(gpu.timer(lambda: (launch(), launch())))
    late = median_of(gpu.timer(lambda: (launch(), time.sleep(0.001), launch())))
    assert late == pytest.approx(prompt, abs=2e-6)


def test_work_that_waits_is_refused_once_the_gate_times_out(gpu):
    with pytest.raises(MicrobenchError, match="must only queue work"):
        gpu.timer(gpu.synchronize)()


def test_the_measured_clock_agrees_with_nvml_and_with_the_kernel(gpu):
    for _ in range(30):
        gpu.spin(0.01)
    launch, _, span = chain(gpu, 200_000)
    gpu.timer(launch)()
    conditions = gpu.conditions()
    assert conditions["clock_mhz"] == pytest.approx(conditions["nvml_clock_mhz"], rel=0.02)
    assert conditions["clock_mhz"] == pytest.approx(gpu.read_spans(span).clock_mhz, rel=0.01)


def count_up(out: NDArray[np.uint32]) -> None:
    out[cuda.grid(1)] = cuda.grid(1)


def test_a_numba_kernel_that_never_ran_can_be_timed(gpu, tmp_path, monkeypatch):
    if reason := numba_backend.unavailable():
        pytest.skip(reason)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    out, code = gpu.zeros(64, np.uint32), gpu.load(Numba(count_up).expect(count_up=whole(STG=1, others=24)))
    assert 0 < gpu.timer(lambda: code.launch("count_up", 2, 32, out))() < 1e-3
    assert out.get().tolist() == list(range(64))


def test_the_numba_launcher_runs_the_kernel_and_its_cubin_is_checked(gpu):
    if reason := numba_backend.unavailable():
        pytest.skip(reason)
    out, code = gpu.zeros(64, np.uint32), gpu.load(Numba(count_up).expect(count_up=whole(STG=1, others=24)))
    compiled_hash = code.listings[0].cubin_hash
    assert "did not launch" in code.proof(after_measuring=True).reason
    code.through("numba", "count_up").call(2, 32, out)()
    assert out.get().tolist() == list(range(64))
    assert code.proof(after_measuring=True).outcome == "passed"
    assert code.listings[0].cubin_hash != compiled_hash


def test_device_data_and_checksums_match_the_host_and_notice_one_bit(gpu):
    generated = gpu.random_words(3_000_003)
    words = data.random_words(0, 3_000_003, generated.seed)
    assert np.array_equal(generated.array.get(), words)
    assert gpu.checksum(generated.array) == generated.checksum
    words[999_999] ^= 1 << 31
    assert gpu.checksum(gpu.upload(words)) != generated.checksum


def test_writing_zeros_or_random_words_stays_under_the_pin_rate(gpu):
    out = gpu.empty(32 * gpu.device.l2_bytes // 4, np.uint32)
    code = gpu.load(KERNELS)
    for mask in (0, 2**32 - 1):
        timer = gpu.timer(code.bind("write", out.nbytes // (16 * 256), 256, out, mask))
        assert 0.5 < out.nbytes / median_of(timer) / 1e9 / ceilings.dram_pin_rate(None, gpu.device).value <= 1.005


def test_advice_and_prefetch_reach_the_driver(gpu):
    if not gpu.device.concurrent_managed_access:
        pytest.skip("this platform does not migrate managed pages")
    shared = gpu.managed(4 * MiB, np.uint32)
    shared.host[:] = words = data.random_words(0, 4 * MiB, 7)
    for advice in ("preferred_location", "accessed_by", "read_mostly"):
        gpu.advise(shared.device, advice)
    gpu.prefetch(shared.device)
    assert gpu.checksum(shared.device) == data.checksum(words)
    gpu.prefetch(shared.device, to_host=True)
    gpu.synchronize()
    assert np.array_equal(shared.host, words)


def test_more_than_a_gibibyte_of_managed_memory_is_refused(gpu):
    with pytest.raises(MicrobenchError, match="managed memory is refused"):
        gpu.managed(GiB + 1, np.uint8)
