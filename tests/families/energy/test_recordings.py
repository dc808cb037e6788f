"""Tests the energy findings of the shipped recordings, and what `explain` makes of them."""

import numpy as np
import pytest

import microbench
from microbench import MicrobenchError
from microbench.catalog.recorded import recorded_gpu
from microbench.kernels.energy import energy_card_for
from microbench.kernels.energy_counts import unmeasured_classes
from tests.families.energy.development import FIXTURES, errors_percent

SAXPY = "__global__ void k(float* y, const float* x) { int i = blockIdx.x * 256 + threadIdx.x; y[i] += 2 * x[i]; }"
PRODUCTS = """__global__ void k(double* y, const double* x) {
    double a = x[threadIdx.x], b = x[256 + threadIdx.x], low = 0, high = 0;
    for (int i = 0; i < 64; ++i)
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+d"(low), "+d"(high) : "d"(a), "d"(b));
    y[blockIdx.x * 256 + threadIdx.x] = low + high;
}"""
DOUBLES = """__global__ void k(double* y, const double* x) {
    int i = blockIdx.x * 256 + threadIdx.x;
    double value = x[i];
    float other = value;
    #pragma unroll
    for (int step = 0; step < 128; ++step) value = fma(value, -value, 1.8), other = fmaf(other, -other, 1.8f);
    y[i] = value + other;
}"""
ITEMS = 2**23


def explained(x, source=SAXPY, **options):
    return microbench.explain(source, "k", len(x) // 256, 256, (x.copy(), x), **{"gpu": "h200", **options})


@pytest.fixture(scope="module")
def value():
    findings = recorded_gpu("h200@shipped", None).findings_of("energy")
    return lambda name: findings[f"energy.{name}"].value


@pytest.fixture(scope="module")
def saxpy():
    return explained(np.random.default_rng(0).standard_normal(ITEMS, np.float32))


def test_the_counter_settles_sooner_than_the_probes_wait_for(value):
    assert value("counter_period_ms") == pytest.approx(100, abs=1)
    assert 0 < value("counter_lag_ms") < 30


def test_a_byte_costs_more_from_further_away_and_less_as_a_zero(value):
    levels = ["shared_word_load", "l1_word_load", "l2_load", "dram_load"]
    random, zeros = (np.array([value(f"{level}{fill}_pj") for level in levels]) for fill in ("", "_zeros"))
    assert (np.diff(random) > 0).all()
    assert (zeros < 0.8 * random).all()


@pytest.mark.parametrize(("gpu", "stated"), [("h100", 7.0), ("h200", 5.8)])
def test_the_held_out_error_is_the_one_that_the_manual_states(gpu, stated):
    findings = recorded_gpu(f"{gpu}@shipped", None).findings_of("energy")
    error, launches, low_power = (
        findings[f"energy.model_{name}"].value
        for name in ("mape_percent", "launches_count", "low_power_launches_count")
    )
    assert error == pytest.approx(stated, abs=0.1)
    assert 2 * low_power >= launches == 32
    assert energy_card_for(f"{gpu}@shipped", None).usual_error_percent == findings["energy.model_p90_percent"].value


def test_a_real_card_that_the_loads_heated_by_19_degrees_gives_no_error_and_keeps_its_prices():
    findings = recorded_gpu("h100", FIXTURES).findings_of("energy")
    error = findings["energy.model_mape_percent"]
    assert (error.status, "62 °C" in error.reason, "43 °C" in error.reason) == ("inconclusive", True, True)
    card = energy_card_for("h100", FIXTURES)
    assert (card.costs.idle_watts, card.usual_error_percent) == (findings["energy.idle_watts"].value, None)


@pytest.mark.slow
def test_kernels_of_each_main_cause_are_predicted_from_their_machine_code():
    names = ["triad_float4", "matmul_wmma", "bitonic_tiles", "lorenz96_spilled", "hash_distances"]
    assert errors_percent(names)["explain"].abs().to_dict() == dict.fromkeys(names, pytest.approx(0, abs=15))


def test_the_causes_add_up_and_a_stream_through_dram_is_priced_by_its_bytes(saxpy, value):
    summary, causes = saxpy.summary, saxpy.energy
    assert causes["joules"].sum() == pytest.approx(summary["joules"])
    assert summary["joules"] == pytest.approx(summary["watts"] * summary["time_us"] / 1e6)
    assert causes["cause"][0] == "DRAM"
    bytes_joules = 4 * ITEMS * (2 * value("dram_load_pj") + value("dram_store_pj")) / 1e12
    assert summary["joules_above_idle"] == pytest.approx(bytes_joules, rel=0.15)
    assert (summary["settled_clock_mhz"], summary["settled_joules"]) == pytest.approx((1980, summary["joules"]), 0.002)


def test_a_kernel_that_would_exceed_the_power_limit_settles_at_it_and_takes_longer(saxpy):
    report = explained(np.random.default_rng(0).standard_normal(2**19), DOUBLES)
    summary = report.summary
    assert summary["watts"] > summary["settled_watts"] == pytest.approx(700)
    cycles = summary["predicted_clock_mhz"] * summary["time_us"]
    assert summary["settled_time_us"] * summary["settled_clock_mhz"] == pytest.approx(cycles)
    assert f"settles at {summary['settled_clock_mhz']:.0f} MHz" in str(report)
    assert "Power limit" not in str(saxpy)


def test_data_that_stay_in_l2_cost_no_dram_energy_unless_the_cache_is_cold():
    x = np.ones(ITEMS // 8, np.float32)
    warm, cold = (explained(x, cache=cache).summary for cache in ("warm", "cold"))
    assert warm["energy_dram_percent"] == 0 < cold["energy_dram_percent"]
    assert warm["energy_inputs"] == "nearly constant"


def test_constant_inputs_and_unmeasured_instructions_are_said(saxpy):
    assert "nearly constant" not in str(saxpy)
    assert unmeasured_classes(saxpy.instructions) == []
    text = str(explained(np.ones(2**14), PRODUCTS))
    assert "nearly constant" in text
    assert "FP64 mma: not measured" in text


def test_a_gpu_without_energy_findings_keeps_its_time_and_names_the_command(monkeypatch):
    monkeypatch.setattr("microbench.kernels.energy.PROBE", "energy.absent")
    report = explained(np.ones(2**16, np.float32))
    assert ("time_us" in report.summary, "joules" in report.summary) == (True, False)
    assert report.energy_counts["l1_request"] == 3 * 2**16 / 32
    with pytest.raises(MicrobenchError, match="microbench run energy"):
        _ = report.energy
