"""Tests `bench` on a fake card with planted times, and its roofs on the real recordings."""

import contextlib
import dataclasses
import functools

import numpy as np
import pytest

import microbench
from microbench import GiB, MiB, MicrobenchError
from microbench.catalog import roofline
from microbench.gpu import in_process
from microbench.gpu.timers import GateError
from microbench.stats.verdicts import paired_verdict
from tests.comparison.stores import small_store
from tests.conftest import RECORDED, ROOT
from tests.doubles import device
from tests.tiers import first_then_slow

FLOOR_US = 3.0
STORE = ROOT / "reports"


@functools.cache
def recorded(gpu):
    return microbench.load(gpu, store=STORE)


class PlantedCard:
    """A fake card. Each call adds to `queued_us`, and every time includes the timer's floor, noise and drift."""

    def __init__(self):
        self.device, self.rng = device(), np.random.default_rng(0)
        self.queued_us = self.other_stream_us = self.drift = self.noise_us = 0.0
        self.calls = []

    def kernel(self, us, name=""):
        def launch():
            self.queued_us += us
            self.calls.append(name)

        launch.__name__ = name
        return launch

    def device_seconds(self, work):
        self.queued_us = 0
        self.calls.append("[")
        work()
        self.calls.append("]")
        slowed = self.queued_us * (1 + self.drift * len(self.calls))
        return (FLOOR_US + slowed + self.rng.exponential(self.noise_us)) / 1e6, 1500.0

    def overhang_seconds(self, work):
        self.other_stream_us = 0
        work()
        return (5 + self.other_stream_us) / 1e6

    def l2_flusher(self):
        return lambda: self.calls.append("flush")

    def on_stream(self, stream):
        return contextlib.nullcontext()

    def conditions(self):
        return {"throttle": ""}

    def spin(self, seconds):
        return 1500.0

    def launch_empty_kernel(self):
        pass

    def synchronize(self):
        pass


@pytest.fixture
def card(monkeypatch):
    planted = PlantedCard()
    monkeypatch.setattr(in_process, "current_card", lambda: planted)
    return planted


@pytest.fixture
def h100(card):
    card.device = recorded("h100").device
    return card


def test_the_timer_floor_is_subtracted_and_drift_affects_all_candidates_alike(card):
    card.noise_us = 0.05
    assert microbench.bench(card.kernel(2)).time_us.value == pytest.approx(2, abs=0.01)
    card.drift = 1e-5
    result = microbench.bench(card.kernel(100), card.kernel(100), {"less": card.kernel(95), "more": card.kernel(102)})
    assert list(result.table["verdict"][1:]) == ["same", "faster", "slower"]
    assert (result.verdict, list(result.timings)) == ("same", ["A", "B", "less", "more"])
    assert result["less"].ratio.value == pytest.approx(0.95, abs=0.002)


@pytest.mark.parametrize(
    ("cache", "last_rounds"),
    [("warm", "[] a[a] b[b] [] b[b] a[a]"), ("cold", "flush[] flush[a] flush[b] flush[] flush[b] flush[a]")],
)
def test_the_order_reverses_each_round_and_each_call_gets_the_requested_cache_state(card, cache, last_rounds):
    microbench.bench(card.kernel(5, "a"), card.kernel(5, "b"), cache=cache, seconds=1e-6)
    assert "".join(card.calls).endswith(last_rounds.replace(" ", ""))


def test_noise_gives_few_false_verdicts_and_a_planted_shift_is_found():
    rng = np.random.default_rng(0)

    def verdicts(shift, noise, margin):
        pairs = 100 + noise * rng.standard_t(3, (400, 2, 30))
        return [paired_verdict(first + shift, second, margin) for first, second in pairs]

    assert sum(verdict in ("faster", "slower") for verdict in verdicts(0, 5, 0)) < 0.07 * 400
    assert verdicts(0, 5, 1).count("inconclusive") > 0.95 * 400
    assert verdicts(5, 1, 1).count("slower") == 400
    assert verdicts(1.2, 1, 1).count("same") < 0.025 * 400
    assert paired_verdict([1] * 5, [9] * 5, 1) == "inconclusive"


def test_a_call_that_adds_nothing_has_no_time_and_no_verdict(card):
    result = microbench.bench(card.kernel(10), lambda: None, bytes=1e6)
    assert (result["B"].time_us, result["B"].gbps, result.verdict) == (None, None, "inconclusive")
    assert "stream=" in result._repr_html_()
    assert result.table["time_us"].isna().tolist() == [False, True]


def test_work_that_escapes_the_timer_is_refused(card, monkeypatch):
    with pytest.raises(MicrobenchError, match=r"another stream.*80 µs"):
        microbench.bench(lambda: setattr(card, "other_stream_us", 80))

    def expired(work):
        raise GateError("It waited.")

    monkeypatch.setattr(card, "device_seconds", expired)
    with pytest.raises(MicrobenchError, match='timer="host"'):
        microbench.bench(card.kernel(1))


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
        ([print], {"args": np.zeros(3)}, r"args=\(x,\)"),
    ],
)
def test_bad_arguments_are_refused_before_the_card_is_touched(candidates, options, message):
    with pytest.raises(MicrobenchError, match=message):
        microbench.bench(*candidates, **options)
