"""Inference from timed tensor loads: saturation, power, FP8's break-even size, and the GEMM model."""

import dataclasses
import itertools
import time

import numpy as np
import pytest

from microbench import Finding, MicrobenchError, Point
from microbench.families.tensor import gemm_model
from microbench.gpu.sustained import EnergyMonitor
from probes.tensor import fp8_casting, gemm_power, mma_forms, sustained
from probes.tensor import gemm_model as model_probe
from tests import planted
from tests.doubles import device

CARD = device(power_limit_w=500.0)
REFERENCE_FORM = mma_forms.REFERENCE_FORM
RATES = {
    name: Finding(name, value, value, value, clock_mhz=1500)
    for name, value in {
        gemm_model.DRAM_RATE: 2000,
        **{f"tensor.wgmma_{dtype}_m64n256k16_fma_per_cycle_per_sm": 2048 for dtype in gemm_model.TYPES},
    }.items()
}
COSTS = {"start_us": 7, "efficiency_percent": 70, "feed_ns": 14, "store_ns": 40, "split_us": 3}
TRUE_TIME = dataclasses.replace(gemm_model.GemmTime.unfitted(RATES, CARD, "bf16"), **COSTS)


def form_findings(rate, native=1, by="in_flight"):
    """Return the findings of a sweep whose rate is a function of one axis, or by default of warps times chains."""
    sweep = []
    for chains, warps in itertools.product(mma_forms.CHAINS, mma_forms.WARPS):
        point = Point(form=REFERENCE_FORM, chains=chains, warps=warps)
        sample = {mma_forms.RATE: rate(point.get(by, warps * chains)), "step_cycles": 30, "native": native}
        sweep.append((point, [sample] * 12))
    findings = planted.findings(mma_forms, planted.table(sweep))
    return {name: finding for name, finding in findings.items() if finding.value}


def test_saturation_is_found_where_it_is_planted_and_not_on_a_flat_or_rising_curve():
    assert form_findings(lambda in_flight: 50 * min(in_flight, 12))[f"{REFERENCE_FORM}_saturation_count"].value == 12
    assert f"{REFERENCE_FORM}_saturation_count" not in form_findings(lambda in_flight: 100)
    assert f"{REFERENCE_FORM}_saturation_count" not in form_findings(lambda in_flight: min(in_flight, 16), by="warps")


def test_code_that_ran_emulated_gives_no_native_finding_whatever_the_table_says():
    findings = form_findings(lambda in_flight: 50 * min(in_flight, 12), native=0)
    assert [name.startswith(f"{REFERENCE_FORM}_emulated_") for name in findings] == [True] * 3


def window(watts, tflops, period_ms=100, seed=0):
    """Yield a load that starts at twice the rate and power, with counter updates that are sometimes seen late."""
    rng = np.random.default_rng(seed)
    updates = np.arange(17, 1400, period_ms)
    seen = updates + rng.choice([0, 0.3 * period_ms], len(updates), p=[0.85, 0.15])
    for time_ms in range(10, 1310, 10):
        sample = {"rate_tflops": tflops * (1 + (time_ms < 200)), "time_ms": time_ms, "in_window": time_ms > 300}
        if watts and (latest := np.searchsorted(seen, time_ms) - 1) >= 0:
            joules = watts * (updates[latest] + min(updates[latest], 150)) / 1000
            sample |= {"energy_joules": joules, "energy_seen_ms": seen[latest]}
        yield sample


def sustained_findings(*arguments):
    return planted.findings(
        sustained, planted.table([(Point(load="wgmma_bf16", operands="normal"), window(*arguments))])
    )


@pytest.mark.parametrize("period_ms", [20, 100])
def test_planted_power_energy_and_period_are_recovered_from_the_window_alone(period_ms):
    findings = sustained_findings(400, 500, period_ms)
    assert [findings[f"wgmma_bf16_sustained_{unit}"].value for unit in ("tflops", "watts", "pj")] == pytest.approx(
        [500, 400, 0.8]
    )
    assert findings["energy_counter_period_ms"].value == pytest.approx(period_ms)
    assert findings["sustained_over_cublas_ratio"].status == "inconclusive"


def test_of_two_windows_of_one_load_the_longer_is_quoted_and_they_are_not_pooled():
    long, short = (Point(load="wgmma_bf16", operands="normal", window_ms=ms) for ms in (1000, 500))
    samples = planted.table([(short, list(window(600, 900))[:80]), (long, window(400, 500))])
    findings = planted.findings(sustained, samples)
    assert [findings[f"wgmma_bf16_sustained_{unit}"].value for unit in ("tflops", "watts")] == pytest.approx([500, 400])
    assert findings["wgmma_bf16_sustained_tflops"].method.endswith("for 1 s")
    assert findings["wgmma_bf16_sustained_tflops"].only["point"] == [1]


@pytest.mark.parametrize("window_ms", [1500, 61_000])
def test_a_window_is_whole_seconds_and_bounded(window_ms):
    with pytest.raises(MicrobenchError, match="1000 to 60000"):
        sustained.measure(None, None, Point(load="wgmma_bf16", operands="normal", window_ms=window_ms))


@pytest.mark.parametrize("arguments", [(None, 500), (400, 500, 500)])
def test_a_missing_or_slow_counter_withholds_the_power_but_not_the_rate(arguments):
    findings = sustained_findings(*arguments)
    assert findings["wgmma_bf16_sustained_tflops"].value == pytest.approx(500)
    assert findings["wgmma_bf16_sustained_watts"].status == findings["wgmma_bf16_sustained_pj"].status == "inconclusive"


def test_an_oscillating_load_is_reported_by_its_total_work_and_energy_not_by_its_high_side():
    ends_ms = np.cumsum(np.tile([10] * 80 + [20] * 10, 3))  # for a fifth of each second, the rate is halved
    slow_ms = np.cumsum(np.diff(ends_ms, prepend=0) * (np.diff(ends_ms, prepend=0) == 20))
    joules = dict(zip(ends_ms, 0.75 * ends_ms - 0.25 * slow_ms, strict=True))
    slices = [
        {"rate_tflops": 8000 / ms, "clock_mhz": 16000 / ms, "time_ms": end, "in_window": end > 1000}
        | {"energy_seen_ms": seen, "energy_joules": joules.get(seen, 0)}
        for end, ms, seen in zip(ends_ms, np.diff(ends_ms, prepend=0), (ends_ms - 1) // 100 * 100, strict=True)
    ]
    findings = planted.findings(sustained, planted.table([(Point(load="wgmma_bf16", operands="normal"), slices)]))
    rate = findings["wgmma_bf16_sustained_tflops"]
    assert (rate.value, rate.clock_mhz) == pytest.approx((720, 1440))
    assert findings["wgmma_bf16_sustained_watts"].value == pytest.approx(700, rel=0.02)


def test_the_energy_watch_records_each_update_since_its_first_reading():
    joules, began = itertools.chain([10.0, 10.0, 12.0, None, 12.0], itertools.repeat(15.0)), time.monotonic()
    with EnergyMonitor(lambda: next(joules)) as monitor:
        while (latest := monitor.latest(began, 60)) is None or latest.joules < 5:
            assert time.monotonic() < began + 30
            time.sleep(0.01)
    assert latest.joules == 5
    assert monitor.latest(began, latest.observed_s - 1e-6).joules == 2
    assert monitor.latest(began, 0) is None


def break_even(fp8_us, seed=0):
    rng, times = np.random.default_rng(seed), {"bf16": lambda size: 5 + (size / 1000) ** 3, "both_cast": fp8_us}
    sweep = [
        (Point(size=size, way=way), [{"time_us": us(size) * noise} for noise in rng.normal(1, 0.02, 6)])
        for way, us in times.items()
        for size in fp8_casting.SIZES
    ]
    return planted.findings(fp8_casting, planted.table(sweep))["fp8_both_cast_break_even_count"]


def test_a_planted_break_even_is_bracketed_and_noise_has_none():
    finding = break_even(lambda size: 5 + (1800 / 1000) ** 3 / 2 + (size / 1000) ** 3 / 2)
    assert (finding.low, finding.value) == (1536, 2048)
    assert all(break_even(lambda size: 5 + (size / 1000) ** 3, seed).value is None for seed in range(10))


def time_findings(time_us, used=RATES):
    rng, sweep = np.random.default_rng(1), []
    for use, shape in itertools.product(("fit", "held_out"), range(60)):
        m, n, k = (64 * np.round(2 ** rng.uniform(0, 7.5, 3))).tolist()
        sample = {"time_us": time_us(use, m, n, k) * rng.normal(1, 0.01), "m": m, "n": n, "k": k}
        sweep.append((Point(type="bf16", use=use, shape=shape), [sample]))
    return planted.findings(model_probe, model_probe.derive(planted.table(sweep), CARD, used), CARD)


def test_planted_gemm_costs_are_recovered():
    findings = time_findings(lambda use, *sizes: TRUE_TIME.time_us(*sizes))
    fitted = {cost: findings[gemm_model.finding_name(cost, "bf16").removeprefix("tensor.")] for cost in COSTS}
    assert {cost: finding.value for cost, finding in fitted.items()} == pytest.approx(COSTS, rel=0.15)
    assert all(finding.low < COSTS[cost] < finding.high for cost, finding in fitted.items())
    assert findings["gemm_model_mape_percent"].value < 1.5


def test_held_out_shapes_alone_give_the_error_and_do_not_move_the_fit():
    plain = time_findings(lambda use, *sizes: TRUE_TIME.time_us(*sizes))
    slower = time_findings(lambda use, *sizes: TRUE_TIME.time_us(*sizes) * (2 if use == "held_out" else 1))
    assert slower["fitted_bf16_start_us"] == plain["fitted_bf16_start_us"]
    assert slower["gemm_model_mape_percent"].value == pytest.approx(50, abs=1)


def test_noise_is_not_predicted_and_without_measured_rates_there_is_no_model():
    rng = np.random.default_rng(2)
    assert time_findings(lambda *_: 2 ** rng.uniform(2, 10))["gemm_model_mape_percent"].low > 50
    assert "no bf16 rate" in time_findings(lambda *_: 1, {})["gemm_model_mape_percent"].reason


def test_a_slower_or_emulated_instruction_is_never_substituted_for_the_native_rate():
    names = ("tensor.mma_e4m3_m16n8k32_emulated_fma_per_cycle_per_sm", "tensor.mma_bf16_m16n8k16_fma_per_cycle_per_sm")
    used = {name: Finding(name, 400, 400, 400) for name in (*names, gemm_model.DRAM_RATE)}
    for dtype, arch in (("bf16", 90), ("e4m3", 100)):
        with pytest.raises(MicrobenchError, match=f"no {dtype} rate"):
            gemm_model.measured_fma_per_us(used, device(arch=arch), dtype)
    assert gemm_model.GemmTime.unfitted(used, device(arch=80), "bf16").fma_per_us == 400 * 1500


def findings_on(card, used, truths):
    rng, sweep = np.random.default_rng(1), []
    for truth, use, shape in itertools.product(truths, ("fit", "held_out"), range(15)):
        m, n, k = (64 * np.round(2 ** rng.uniform(2, 7.5, 3))).tolist()
        sample = {"time_us": truth.time_us(m, n, k), "m": m, "n": n, "k": k}
        sweep.append((Point(type=truth.dtype, use=use, shape=shape), [sample]))
    return planted.findings(model_probe, model_probe.derive(planted.table(sweep), card, used), card)


def test_where_cublas_uses_tcgen05_the_efficiency_is_a_share_of_its_rating():
    rates = {gemm_model.DRAM_RATE: 2000, "tensor.mma_bf16_m16n8k16_fma_per_cycle_per_sm": 1024}
    used = {name: Finding(name, value, value, value) for name, value in rates.items()}
    truths = [
        dataclasses.replace(TRUE_TIME, dtype=dtype, fma_per_us=rating * 1500, feed_ns=3)
        for dtype, rating in (("bf16", 4096), ("e4m3", 8192))
    ]
    findings = findings_on(device("NVIDIA B200", arch=100), used, truths)
    assert [findings[f"fitted_{truth.dtype}_efficiency_percent"].value for truth in truths] == pytest.approx(
        [70, 70], 0.05
    )
    assert findings["gemm_model_mape_percent"].value < 2


def test_a_type_with_no_rate_loses_only_its_own_model():
    used = {name: finding for name, finding in RATES.items() if "e4m3" not in name}
    findings = findings_on(CARD, used, [dataclasses.replace(TRUE_TIME, dtype="e4m3"), TRUE_TIME])
    assert findings["gemm_model_mape_percent"].value == findings["gemm_model_bf16_mape_percent"].value < 2
    for name in ("gemm_model_e4m3_mape_percent", "fitted_e4m3_start_us"):
        assert (findings[name].status, "no e4m3 rate" in findings[name].reason) == ("inconclusive", True)


def test_no_efficiency_exceeds_100_percent_and_the_error_shows_what_that_leaves_unexplained():
    findings = findings_on(CARD, RATES, [dataclasses.replace(TRUE_TIME, efficiency_percent=200, feed_ns=1)])
    assert (
        95 < findings["fitted_bf16_efficiency_percent"].value <= findings["fitted_bf16_efficiency_percent"].high <= 100
    )
    assert findings["gemm_model_mape_percent"].value > 10


def test_one_more_tile_than_a_wave_holds_starts_another_wave():
    largest_tiles = dataclasses.replace(TRUE_TIME, feed_ns=1000, split_us=1e9)
    assert largest_tiles.plan([256 * 8, 256 * 80 + 1], 128 * 8, 4096).waves.tolist() == [1, 11]


@pytest.mark.parametrize("sizes", [(0, 1, 1), (1.5, 1, 1), ("many", 1, 1), ([1, 2], [1, 2, 3], 1), (np.nan, 1, 1)])
def test_invalid_dimensions_are_refused(sizes):
    with pytest.raises(MicrobenchError, match="whole numbers"):
        TRUE_TIME.time_us(*sizes)


def power_samples(scale_first=1):
    truth = gemm_model.GemmPower(TRUE_TIME, CARD.power_limit_w, 2, 100, 0.9, 30, 80)
    sweep = []
    for index, shape in enumerate(gemm_power.SHAPES):
        work = truth.work(*shape)
        watts = truth.watts(work) * (1 if index else scale_first)
        load = window(watts, work.operations / (work.busy_us + truth.gap_us) / 1e6)
        sweep.append((Point(zip("mnk", shape, strict=True)), load))
    names = {gemm_model.finding_name(cost, "bf16"): value for cost, value in COSTS.items()}
    used = RATES | {name: Finding(name, value, value, value) for name, value in names.items()}
    return gemm_power.derive(planted.table(sweep), CARD, used)


def test_planted_power_costs_are_recovered_and_a_shape_does_not_enter_its_own_prediction():
    samples = power_samples()
    findings = planted.findings(gemm_power, samples, CARD)
    costs = [findings[f"fitted_{cost}"].value for cost in (gemm_model.GAP, *gemm_model.POWER_COSTS)]
    assert costs == pytest.approx([2, 100, 0.9, 30, 80], rel=0.03)
    assert findings["gemm_power_mape_percent"].value < 0.5
    assert power_samples(scale_first=3)["predicted_watts"].iloc[0] == samples["predicted_watts"].iloc[0]
