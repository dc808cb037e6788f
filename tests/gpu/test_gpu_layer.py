"""The host's side of the GPU layer, with doubles for NVML and the driver."""

import os
import shutil
import subprocess
import zlib
from types import SimpleNamespace
from unittest import mock

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from microbench import GiB, MiB, MicrobenchError, SkipError
from microbench.core import conditions
from microbench.core.errors import NoCardError
from microbench.gpu import data, driver
from microbench.gpu.guard import AllocationGuard
from microbench.gpu.telemetry import throttle_reasons
from microbench.gpu.timers import Spans
from microbench.runner import session


def test_idle_and_voltage_policies_are_not_throttling_and_an_unknown_bit_is_kept():
    masks = (0x1, 0x44, 0x200, 0x404, 0x800)
    assert [throttle_reasons(mask) for mask in masks] == ["", "power_cap+hardware_thermal", "", "power_cap", "0x800"]


def test_only_a_named_throttle_reason_flags_stored_samples():
    def samples(*throttle):
        columns = dict.fromkeys(("nvml_clock_mhz", "power_w", "temperature_c"), np.nan)
        return pd.DataFrame({"throttle": throttle, "clock_mhz": 2800.0, **columns})

    healthy, capped = samples("0x400", "0x600", "0x800", ""), samples("0x400", "power_cap+0x400", "", "")
    assert (conditions.flags(healthy, 2407), conditions.summarize(healthy)["throttle"]) == ([], [])
    assert conditions.summarize(capped)["throttle"] == ["power_cap"]
    assert "1 of 4" in conditions.flags(capped, 2407)[0]


def test_an_integrated_gpu_takes_no_more_than_half_of_what_the_host_has_left():
    AllocationGuard(lambda: 100 * GiB, lambda: 4 * GiB).admit_device(3 * GiB)
    integrated = AllocationGuard(lambda: 100 * GiB, lambda: 4 * GiB, integrated=True)
    integrated.admit_device(2 * GiB)
    with pytest.raises(SkipError, match="host memory"):
        integrated.admit_device(3 * GiB)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_stub_driver_raises_no_card_error_that_names_ld_library_path(tmp_path):
    source = tmp_path / "stub.c"
    source.write_text("int cuInit() { return 34; } int cuGetProcAddress_v2() { return 34; }")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "libcuda.so.1", source], check=True)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    with mock.patch.dict(os.environ, LD_LIBRARY_PATH=path), pytest.raises(NoCardError, match=r"stub.*LD_LIBRARY_PATH"):
        session.first_card()


@pytest.mark.parametrize(("version", "suffix"), [(12090, "_v2"), (13000, "")])
def test_prefetch_and_advice_use_the_signature_of_each_cuda_version(monkeypatch, version, suffix):
    from cuda.bindings import driver as real

    calls = []
    types = {name: getattr(real, name) for name in ("CUmemLocation", "CUmemLocationType", "CUmem_advise")}
    functions = {
        f"{name}{suffix}": lambda *arguments: (calls.append(arguments),)
        for name in ("cuMemPrefetchAsync", "cuMemAdvise")
    }
    monkeypatch.setattr(driver, "bindings", lambda: SimpleNamespace(CUDA_VERSION=version, **types, **functions))
    driver.prefetch(4096, 64, 3, 77)
    driver.advise(4096, 64, "accessed_by", None)
    (*span, location, flags, stream), (*_, advice, advised) = calls
    assert (span, location.id, flags, stream) == ([4096, 64], 3, 0, 77)
    assert (advice.name, advised.type.name) == ("CU_MEM_ADVISE_SET_ACCESSED_BY", "CU_MEM_LOCATION_TYPE_HOST")


def test_managed_memory_stays_within_1_gib_in_total_and_a_quarter_of_free_memory():
    class Allocation:
        pass

    guard, held = AllocationGuard(lambda: 80 * GiB), Allocation()
    guard.track_managed(held, 768 * MiB)
    guard.admit_managed(256 * MiB)
    with pytest.raises(MicrobenchError, match="refused"):
        guard.admit_managed(257 * MiB)
    with pytest.raises(MicrobenchError, match="would fill the card"):
        guard.admit_device(70 * GiB)
    del held
    guard.admit_managed(GiB)
    guard.admit_device(70 * GiB)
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


def test_chosen_words_and_prefix_sums_match_a_direct_computation():
    words = data.random_words(0, 3 * 2**20 + 5, seed=11)
    reference = data.RandomWords(None, 11, 0, 0)
    stops = [0, 1, 2**20 - 1, 2**20, 2 * 2**20 + 77, len(words) - 1]
    assert reference.at(stops).tolist() == words[stops].tolist()
    assert reference.total_before(stops).tolist() == [words[:stop].sum(dtype=np.uint32) for stop in stops]


def test_reference_sums_match_a_direct_computation():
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


def test_sm_cycles_sums_the_busy_time_of_each_sm():
    words = np.array([[100, 300, 0, 20_000, 7], [150, 400, 0, 20_000, 7], [9000, 9200, 0, 25_000, 8]], np.uint64)
    spans = Spans.from_words(words)
    assert spans.sm_cycles() == 300 + 200
    assert spans.clock_mhz == pytest.approx(10)
    with pytest.raises(MicrobenchError, match="unwritten"):
        Spans.from_words(np.zeros(5, np.uint64))
