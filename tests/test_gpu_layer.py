"""The host's side of the GPU layer, with doubles for NVML and the driver."""

import zlib
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from microbench import GiB, MiB, MicrobenchError
from microbench.gpu import data, driver
from microbench.gpu.guard import AllocationGuard
from microbench.gpu.telemetry import throttle_reasons
from microbench.gpu.timers import Spans


def test_idling_is_no_throttling_and_an_unknown_reason_is_kept():
    assert [throttle_reasons(mask) for mask in (0x1, 0x44, 0x400)] == ["", "power_cap+hardware_thermal", "0x400"]


@pytest.mark.parametrize(("version", "suffix"), [(12090, "_v2"), (13000, "")])
def test_prefetch_and_advice_use_the_call_shape_of_each_cuda_generation(monkeypatch, version, suffix):
    from cuda.bindings import driver as real

    calls = []
    types = {name: getattr(real, name) for name in ("CUmemLocation", "CUmemLocationType", "CUmem_advise")}
    functions = {
        f"{name}{suffix}": lambda *given: (calls.append(given),) for name in ("cuMemPrefetchAsync", "cuMemAdvise")
    }
    monkeypatch.setattr(driver, "bindings", lambda: SimpleNamespace(CUDA_VERSION=version, **types, **functions))
    driver.prefetch(4096, 64, 3, 77)
    driver.advise(4096, 64, "accessed_by", None)
    (*span, location, flags, stream), (*_, advice, advised) = calls
    assert (span, location.id, flags, stream) == ([4096, 64], 3, 0, 77)
    assert (advice.name, advised.type.name) == ("CU_MEM_ADVISE_SET_ACCESSED_BY", "CU_MEM_LOCATION_TYPE_HOST")


def test_managed_memory_stays_within_a_gibibyte_in_all_and_a_quarter_of_what_is_free():
    class Allocation:
        pass

    guard, held = AllocationGuard(lambda: 80 * GiB), Allocation()
    guard.track_managed(held, 768 * MiB)
    guard.admit_managed(256 * MiB)
    with pytest.raises(MicrobenchError, match="refused"):
        guard.admit_managed(257 * MiB)
    with pytest.raises(MicrobenchError, match="would fill the card"):
        guard.admit_plain(70 * GiB)
    del held
    guard.admit_managed(GiB)
    guard.admit_plain(70 * GiB)
    with pytest.raises(MicrobenchError, match="refused"):
        AllocationGuard(lambda: GiB - 1).admit_managed(256 * MiB)


def test_the_fill_is_seeded_and_does_not_compress():
    words = data.random_words(0, 2**18, seed=1)
    assert np.array_equal(words[1000:], data.random_words(1000, 2**18, seed=1))
    assert np.mean(words == data.random_words(0, 2**18, seed=2)) < 0.001
    next_row = data.random_words(2**20, 2**20 + 2**18, seed=1)
    for view in (words, np.diff(words), next_row, next_row - words):
        assert len(zlib.compress(view.tobytes(), 9)) > 0.99 * words.nbytes


@given(st.integers(0, 999), st.integers(1, 2**32 - 1))
def test_any_one_wrong_word_changes_the_checksum(index, error):
    words = data.random_words(0, 1000, seed=3)
    before = data.checksum(words)
    words[index] ^= error
    assert data.checksum(words) != before


def test_chosen_words_and_running_totals_equal_those_word_by_word():
    words = data.random_words(0, 3 * 2**20 + 5, seed=11)
    made = data.RandomWords(None, 11, 0, 0)
    stops = [0, 1, 2**20 - 1, 2**20, 2 * 2**20 + 77, len(words) - 1]
    assert made.at(stops).tolist() == words[stops].tolist()
    assert made.total_before(stops).tolist() == [words[:stop].sum(dtype=np.uint32) for stop in stops]


def test_reference_sums_by_rows_equal_those_word_by_word():
    words = data.random_words(0, 3 * 2**20 + 1001, seed=5).tolist()
    expected = sum(words) % 2**32, sum((2 * i + 1) * word for i, word in enumerate(words)) % 2**32
    assert data.reference_sums(len(words), 5) == expected


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_normal_operands_survive_conversion(dtype):
    values = data.normal(np.random.default_rng(0), (600, 600), dtype).astype(float)
    assert np.mean(values == 0) < 0.002
    assert values.std() == pytest.approx(1, abs=0.02)


def test_a_type_that_turns_operands_into_zeros_is_refused():
    with pytest.raises(ValueError, match="largely zero"):
        data.normal(np.random.default_rng(0), (100, 100), np.int8)


def test_a_rate_an_sm_divides_by_each_sms_own_busy_time():
    words = np.array([[100, 300, 0, 20_000, 7], [150, 400, 0, 20_000, 7], [9000, 9200, 0, 25_000, 8]], np.uint64)
    spans = Spans.from_words(words)
    assert spans.sm_cycles() == 300 + 200
    assert spans.clock_mhz == pytest.approx(10)
    with pytest.raises(MicrobenchError, match="unwritten"):
        Spans.from_words(np.zeros(5, np.uint64))
