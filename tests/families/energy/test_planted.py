"""Tests the energy probes' analyses and the model on planted truth and on noise."""

from dataclasses import replace

import numpy as np
import pytest

from microbench import MicrobenchError
from microbench.families.energy import model
from microbench.families.energy.costs import Costs
from microbench.gpu import sustained
from microbench.stats.estimates import select
from probes.energy import counter, instructions
from probes.energy import model as model_probe
from tests import planted
from tests.families.energy.planted import CELSIUS, DEVICE, PRICES, ZEROS_SHARE, instruction_samples

NOTHING = dict.fromkeys(model.COUNTS, 0.0) | {model.SM_SHARE: 1.0, model.WARPS: 32.0}


def random_products(watts):
    """Return the counts of the BF16 products that add this power for a millisecond."""
    return {"mma_bf16": watts * 1e9, "mma_bf16_toggling": watts * 1e9}


def findings_with_clocks(samples):
    findings = instructions.analyze(samples, DEVICE)
    return {one.name: replace(one, clock_mhz=select(samples, one.where)["clock_mhz"].median()) for one in findings}


@pytest.fixture(scope="module")
def findings():
    return findings_with_clocks(instruction_samples())


@pytest.fixture(scope="module")
def costs(findings):
    return Costs.from_findings(findings)


def counter_samples(period_ms, lag_ms, load_watts=400):
    rng = np.random.default_rng(1)
    switches_ms, grid_ms = 270.0 * np.arange(1, 11), np.arange(0, 3000.0)
    watts = np.where(np.searchsorted(switches_ms, grid_ms, "right") % 2, load_watts, 120) + rng.normal(0, 10, 3000)
    seen_ms = np.arange(42, 2970, period_ms)
    joules = np.interp(seen_ms - lag_ms, grid_ms + 1, watts.cumsum() / 1000)
    seen_ms = seen_ms + 20 * (np.arange(len(seen_ms)) == 7)  # one late read
    samples = [{"energy_joules": joules, "seen_ms": seen_ms}, {"switch_ms": switches_ms}]
    return planted.table([({"load": "lop3"}, samples)])


@pytest.mark.parametrize(("period_ms", "lag_ms"), [(100, 3), (100, 45), (20, 12)])
def test_the_counters_planted_period_and_lag_come_back(period_ms, lag_ms):
    found = planted.findings(counter, counter_samples(period_ms, lag_ms))
    assert found["counter_period_ms"].value == period_ms
    assert found["counter_lag_ms"].value == pytest.approx(lag_ms, abs=1)


def test_a_counter_that_does_not_follow_the_load_has_no_lag():
    assert planted.findings(counter, counter_samples(100, 10, 120))["counter_lag_ms"].status == "inconclusive"


def test_a_step_that_may_hold_time_before_the_load_is_left_out():
    def slices():
        for index in range(1, 40):
            updates = (index - 2) // 10  # the first is seen 10 ms into the load
            energy = sustained.Energy(30.0 * updates, 0.01 + 0.1 * updates) if updates >= 0 else None
            yield sustained.Slice(0.01 * index, 0.01, 5, 1900, energy)

    steps = [(step.begin_s, step.joules, step.calls_per_s) for step in sustained.steps_in(slices())]
    assert np.array(steps) == pytest.approx(np.array([(0.11, 30, 500), (0.21, 30, 500)]))


def test_the_planted_energies_come_back_above_each_baseline(findings):
    values = {name.partition(".")[2]: finding.value for name, finding in findings.items()}
    assert (values["idle_watts"], values["stalled_above_idle_watts"]) == pytest.approx((120, 15))
    assert (values["ffma_pj"], values["ffma_zeros_pj"]) == pytest.approx((480, 192))
    assert values["ffma_above_idle_pj"] == pytest.approx(480 * 315 / 300)
    assert (values["mma_bf16_pj"], values["mma_bf16_above_idle_pj"]) == pytest.approx((1, 307.5 / 300))
    assert values["clock_elasticity_ratio"] == pytest.approx(2)


def test_intervals_cover_the_truth_under_noise_and_a_load_at_the_baseline_seldom_gets_a_bound_above_zero():
    noisy = planted.findings(instructions, instruction_samples(noise=0.01), DEVICE)
    assert all(noisy[f"{name}_pj"].low < PRICES[name] < noisy[f"{name}_pj"].high for name in ("ffma", "dfma", "imad"))
    silent = planted.findings(instructions, instruction_samples(noise=0.01, dynamic_watts=0), DEVICE)
    claims = [bool(one.low) for name, one in silent.items() if name.endswith("_pj") and "above_idle" not in name]
    assert np.mean(claims) < 0.1
    assert silent["clock_elasticity_ratio"].status == "inconclusive"


def test_the_prices_of_the_terms_come_back_from_differences_of_loads(costs):
    for name, price in PRICES.items():
        on_zeros, on_random = costs.terms[name]
        assert on_zeros == pytest.approx(ZEROS_SHARE * price), name
        assert on_random == pytest.approx(price), name


def test_a_load_that_ran_at_a_lower_voltage_is_priced_at_the_top_one(findings):
    slow = findings["energy.dfma_pj"]
    throttled = replace(slow, value=0.81 * slow.value, low=0, clock_mhz=0.9 * slow.clock_mhz)
    assert Costs.from_findings(findings | {slow.name: throttled}).terms["dfma"][1] == pytest.approx(PRICES["dfma"])


def test_a_missing_price_is_named(findings):
    with pytest.raises(MicrobenchError, match=r"energy\.l2_load_pj"):
        Costs.from_findings({name: one for name, one in findings.items() if name != "energy.l2_load_pj"})


def test_a_launch_settles_where_its_power_meets_the_limit(costs):
    def launch(dynamic_watts, **options):
        return model.Launch(costs, NOTHING | random_products(dynamic_watts), 1e-3, 1800, **options)

    assert launch(400).settled(700)[:2] == (1800, 1e-3)
    clock_mhz, seconds, _ = launch(565 / 0.9**3).settled(700)
    assert (clock_mhz, seconds) == pytest.approx((1620, 1e-3 / 0.9))
    assert launch(565 / 0.9**2, sm_bound_share=0.5).settled(700)[:2] == pytest.approx((1620, 1e-3))
    assert launch(2000).settled(700) is None


def test_a_card_that_never_met_its_limit_predicts_no_lower_clock():
    costs = Costs.from_findings(findings_with_clocks(instruction_samples(limited_mhz=1800)))
    assert model.Launch(costs, NOTHING | random_products(700), 1e-3, 1800).settled(700) is None


def test_other_work_follows_the_lower_clock_of_the_tensor_cores(costs):
    counts = NOTHING | random_products(100) | {"ffma": 1e8, "ffma_toggling": 0}
    joules = model.Launch(costs, counts, 1e-3, 1800).at(1800).joules
    assert joules["tensor cores"] == pytest.approx(0.1)
    assert joules["floating point"] == pytest.approx(1e-4 * ZEROS_SHARE * PRICES["ffma"] * (1800 / 1980) ** 2)


def test_a_burst_may_exceed_the_limit_and_a_lowered_clock_does_not_go_below_it(costs):
    def watts(dynamic_watts, clock_mhz):
        return model.Launch(costs, NOTHING | random_products(dynamic_watts), 1e-3, clock_mhz).watts_under(700)

    assert (watts(300, 1800), watts(600, 1800), watts(600, 1620)) == pytest.approx((435, 735, 700))


def validation(findings, idle_watts, above_idle_watts, celsius=CELSIUS):
    """Return the findings for launches of 100 W and up. Both powers are functions, of the index and of those watts."""
    points = []
    for index, point in enumerate(model_probe.PROBE.points(DEVICE)):
        dynamic_watts = 100 + 13 * index
        watts = idle_watts(index) + (point.launch != "idle") * above_idle_watts(15 + dynamic_watts)
        step = {"step_joules": watts / 10, "step_ms": 100, "launches_per_s": 1000}
        points.append((point, [step | NOTHING | random_products(dynamic_watts)] * 2))
    samples = planted.table(points).assign(clock_mhz=1800.0, temperature_c=celsius)
    return planted.findings(model_probe, model_probe.derive(samples, DEVICE, findings), DEVICE)


def test_the_validation_reports_a_planted_error_and_nothing_without_the_cards_prices(findings):
    found = validation(findings, lambda index: 120, lambda watts: watts / 1.1)
    assert (found["model_mape_percent"].value, found["model_worst_percent"].value) == pytest.approx((10, 10))
    assert found["model_launches_count"].value == 32 > found["model_low_power_launches_count"].value
    unpriced = validation({}, lambda index: 120, lambda watts: watts)
    assert [name for name, one in unpriced.items() if one.value] == ["model_idle_watts", "model_idle_celsius"]
    assert "energy.instructions" in unpriced["model_mape_percent"].reason


def test_prices_follow_the_voltage_that_the_idle_power_shows_but_not_a_small_drift(costs):
    assert costs.at_idle(123, CELSIUS) is costs
    lower = costs.at_idle(108, CELSIUS)
    assert lower.terms["ffma"] == pytest.approx(0.9**1.6 * costs.terms["ffma"])
    assert lower.terms["dram_read_byte"] == pytest.approx(costs.terms["dram_read_byte"])
    assert lower.idle_watts == 108


def test_a_change_of_voltage_between_the_probes_is_not_taken_for_an_error_of_the_model(findings):
    found = validation(findings, lambda index: 108, lambda watts: 0.9**1.6 * watts)
    assert (found["model_idle_watts"].value, found["model_worst_percent"].value) == pytest.approx((108, 0), abs=1e-6)


@pytest.mark.parametrize("watts_per_degree", [0.5, 0.95])
def test_the_leakage_of_a_warmer_card_is_not_taken_for_a_higher_voltage(findings, watts_per_degree):
    found = validation(findings, lambda index: 120 + 12 * watts_per_degree, lambda watts: watts, CELSIUS + 12)
    assert found["model_worst_percent"].value == pytest.approx(0, abs=1e-6)


def test_an_idle_power_that_drifts_during_the_probe_is_not_taken_for_an_error(findings):
    found = validation(findings, lambda index: 116 + min(index, 24) / 3, lambda watts: watts)
    assert found["model_worst_percent"].value == pytest.approx(0, abs=1e-6)


def test_a_card_that_is_far_hotter_than_for_its_prices_gives_no_error(findings):
    error = validation(findings, lambda index: 135, lambda watts: watts, CELSIUS + 20)["model_mape_percent"]
    assert (error.status, "60 °C" in error.reason, "microbench run energy" in error.reason) == (
        "inconclusive",
        True,
        True,
    )
