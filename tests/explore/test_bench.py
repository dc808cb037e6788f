"""Tests the roofs of `bench` on the real recordings, and its checks of its arguments."""

import dataclasses
import functools

import numpy as np
import pytest

import microbench
from microbench import GiB, MiB, MicrobenchError
from microbench.catalog import roofline
from tests.comparison.stores import small_store
from tests.conftest import RECORDED, ROOT
from tests.tiers import first_then_slow

STORE = ROOT / "reports"


@functools.cache
def recorded(gpu):
    return microbench.load(gpu, store=STORE)


@pytest.fixture
def h100(card):
    card.device = recorded("h100").device
    return card


@pytest.mark.parametrize(
    ("options", "finding", "bound"),
    [
        ({"bytes": GiB, "operations": GiB}, "bandwidth.dram_write_gbps", "DRAM"),
        ({"bytes": 20 * MiB, "cache": "Cold"}, "bandwidth.dram_write_gbps", "DRAM"),
        ({"bytes": 20 * MiB}, "bandwidth.l2_read_gbps", "L2"),
        ({"bytes": GiB, "operations": 1e13, "math": "BF16"}, "tensor.wgmma_bf16_burst_tflops", "bf16"),
    ],
)
def test_half_the_rate_of_the_lower_roof_is_half_the_speed_of_light(h100, options, finding, bound):
    roof = recorded("h100")[finding].value
    roof_us = options["operations"] / roof / 1e6 if bound == "bf16" else options["bytes"] / roof / 1e3
    result = microbench.bench(
        {"<b>&_%": h100.kernel(2 * roof_us), "cheat": h100.kernel(roof_us / 2)}, store=STORE, **options
    )
    assert (result["<b>&_%"].bound, result["<b>&_%"].share_of_light) == (bound, pytest.approx(0.5, rel=0.04))
    assert (result["cheat"].share_of_light, result["cheat"].gbps, result.verdict) == (None, None, "faster")
    page = result._repr_html_()
    assert ("&lt;b&gt;&amp;_%" in page, "<b>&_%" in page) == (True, False)
    assert f"above the {bound} roof" in page
    assert "another card" not in page


@pytest.mark.parametrize("gpu", first_then_slow(RECORDED))
def test_every_roof_is_recorded_and_under_its_rating(gpu):
    card = dataclasses.replace(recorded(gpu).device, card_id="other")
    lanes = {"fp32": 128, "fp64": 64, "fp64-tensor": 128, "tf32": 1024, "fp16": 2048, "bf16": 2048}
    for math in roofline.compute_roof_names():
        roofs = roofline.measured(card, None, math, STORE)
        rating = 2e6 * lanes.get(math, 4096) * card.sm_count * card.max_clock_mhz
        assert 0.8 < roofs.compute.per_second / rating < 1.01, math
        assert not roofs.same_card


def test_a_local_recording_without_roofs_does_not_hide_the_checkouts(h100, lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    monkeypatch.setenv("TEST_CARDS", h100.device.name)
    lab.add("rate")
    microbench.run("demo", **lab.locations)
    result = microbench.bench(h100.kernel(20), bytes=h100.device.l2_bytes)
    assert result["A"].bound == "L2"
    assert any("L2" in note for note in result.notes)


def test_a_kernel_may_beat_a_roof_that_is_only_the_rate_of_cublas(h100, tmp_path):
    store, cublas = small_store(tmp_path, ["tensor.gemm"], ["h100"]).root, recorded("h100")["tensor.gemm_bf16_tflops"]
    kernels = {name: h100.kernel(1e7 / cublas.value / share) for name, share in (("better", 1.1), ("cheat", 1.5))}
    result = microbench.bench(kernels, operations=1e13, math="bf16", store=store, seconds=1e-3)
    assert [timing.share_of_light for timing in result.timings.values()] == [pytest.approx(1.1), None]
    assert any("cuBLAS" in note for note in result.notes)


def test_without_a_recording_the_rates_are_kept_and_the_remedy_is_given(card):
    result = microbench.bench(card.kernel(1000), bytes=1e9, store=STORE)
    assert (result["A"].gbps, result["A"].share_of_light) == (pytest.approx(1000), None)
    assert "microbench run bandwidth.dram" in repr(result)


@pytest.mark.parametrize(
    ("candidates", "options", "message"),
    [
        ([], {}, "nothing to time"),
        ([None], {}, "Pass the call itself"),
        ([print], {"cache": "hot"}, "cold, warm"),
        ([print], {"math": "fp3"}, "Did you mean 'fp32'"),
        ([print], {"math": "e4m3"}, "mean 'fp8'"),
        ([print], {"bytes": 0}, "bytes.*above 0"),
        ([print], {"operations": "1e9"}, "operations must be a number"),
        ([print], {"seconds": float("inf")}, "seconds must be"),
        ([print], {"tolerance": 5}, "0.01 for 1 %"),
        ([print], {"reference": print}, r"args=\(x, y\)"),
        ([print], {"args": np.zeros(3)}, r"args=\(x,\)"),
    ],
)
def test_bad_arguments_are_refused_before_the_card_is_touched(candidates, options, message):
    with pytest.raises(MicrobenchError, match=message):
        microbench.bench(*candidates, **options)


def test_a_bench_is_built_from_a_table_of_one_call_per_round(card, tmp_path):
    timed = microbench.bench({64: card.kernel(10), 128: card.kernel(5)}, seconds=1e-6)
    samples = timed.samples.drop_duplicates(["round", "candidate"]).drop(columns=["follows", "launch_us"])
    result = microbench.Bench(card.device, samples, "warm", "device", 0.01)
    assert (result.verdict, result[128].speedup.value) == ("faster", pytest.approx(2))
    assert microbench.compare_benchmarks(result.save(tmp_path / "old.json"), timed).ok
    assert "follows" not in samples


def test_there_is_no_speed_up_on_a_shared_gpu_or_against_a_wrong_kernel_and_the_result_says_why(card):
    def scale(x, by):
        card.kernel(10 * by)()
        return by * x

    candidates = {by: functools.partial(scale, by=by) for by in (3, 2)}
    options = {"args": (np.linspace(1, 2, 8),), "seconds": 1e-6}
    result = microbench.bench(candidates, reference=lambda x: x + x, **options)
    assert (result[2].speedup, "Nothing is compared with 3" in repr(result)) == (None, True)
    assert "Worst element" in result._repr_html_()
    card.contention_gap_us = 1e6
    result = microbench.bench(candidates, **options)
    assert (result[2].speedup, result.verdict, "shared GPU" in repr(result)) == (None, "inconclusive", True)
