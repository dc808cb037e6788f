"""The unified family and its model, on the real recordings."""

import dataclasses
import shutil
import warnings

import pytest

import microbench
from microbench import GiB, MiB, MicrobenchError
from microbench.catalog.analyzed import AnalyzedResult
from microbench.families.unified import views
from microbench.models import ExtrapolationWarning, Workload
from probes.unified import model as validation
from probes.unified._states import STATES
from tests.conftest import RECORDED, ROOT, copy_shipped
from tests.tiers import first_then_slow


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return copy_shipped(tmp_path_factory.mktemp("unified")).root


@pytest.fixture(scope="module", params=first_then_slow(RECORDED))
def results(store, request):
    return microbench.load(request.param, store=store)


def values(results):
    return lambda name: results[f"unified.{name}"].value


def test_independent_measurements_of_the_link_and_of_latency_agree(results):
    value = values(results)
    assert value("pinned_h2d_slope_gbps") == pytest.approx(value("pinned_h2d_gbps"), rel=0.1)
    # The first is timed by CUDA events, and the second on the host.
    assert value("large_h2d_on_1_gbps") == pytest.approx(value("pinned_h2d_gbps"), rel=0.2)
    assert value("host_mapped_chase_ns") == pytest.approx(value("host_latency_ns"), rel=0.2)
    dram = results["latency.dram_cycles"]
    assert value("device_latency_ns") == pytest.approx(1000 * dram.value / dram.clock_mhz, rel=0.12)


def test_the_residency_map_explains_the_rates_that_were_measured_separately(results):
    value = values(results)
    findings = results.recording.findings_of("unified")
    read_again = {state: findings.get(f"unified.{state}_read_again_gbps") for state in STATES}
    states = [state for state, finding in read_again.items() if finding and finding.status == "ok"]
    assert len(states) == 11
    for state in states:
        for rate, moment in (("read", "before"), ("read_again", "after_read")):
            assert value(f"{state}_on_gpu_{moment}_percent") == 100 * (value(f"{state}_{rate}_gbps") > 500), state
    assert value("managed_taken_back_on_gpu_before_percent") == 0


def test_both_processors_fault_in_the_same_steps(results):
    value = values(results)
    for size in ("granule", "prefetch", "block"):
        assert value(f"gpu_{size}_bytes") == value(f"cpu_{size}_bytes") == value(f"untouched_{size}_bytes") > 0


def test_what_the_cards_could_not_run_has_a_reason_and_no_value(results):
    assert "full" in results["unified.system_cold_read_gbps"].reason
    not_run = results["unified.capacity_125_percent_gbps"]
    assert "--allow-oversubscription" in not_run.reason
    assert {proof.outcome for proof in not_run.proofs.values()} == {"not applicable"}
    assert not any(analyzed.result.run.allow_oversubscription for analyzed in results.recording.analyzed.values())


@pytest.mark.filterwarnings("ignore::microbench.models.ExtrapolationWarning")
def test_the_public_model_gives_the_validated_predictions_without_seeing_their_samples(results, store):
    model = microbench.models.placement(results.gpu.upper(), store=store)
    analyzed = results.recording.analyzed["unified.model"]
    scenarios = analyzed.samples.drop_duplicates("point")
    assert len(scenarios) >= 20
    for _, row in scenarios.iterrows():
        assert model.time_us(validation.workload_of(row), row["strategy"]) == pytest.approx(row["predicted_us"])
    slower = dataclasses.replace(analyzed.result, samples=analyzed.result.samples.eval("time_us = 2 * time_us"))
    again = AnalyzedResult(analyzed.probe_file, slower, results.recording.analyzed)
    assert again.samples["predicted_us"].equals(analyzed.samples["predicted_us"])
    assert again.findings[0].value > 40 > model.error_percent


def test_the_model_refuses_to_oversubscribe_these_cards(results, store):
    model = microbench.models.placement(results.gpu, store=store)
    with pytest.raises(MicrobenchError, match="uncalibrated"):
        model.rank(Workload(160 * GiB), "managed")
    assert model.rank(Workload(160 * GiB), "host_mapped")["time_us"][0] > 1e6
    with pytest.raises(MicrobenchError, match="is not a workload"):
        model.rank(MiB)


def test_by_default_a_nearly_full_card_ranks_what_can_be_predicted_and_names_the_rest(results, store):
    model = microbench.models.placement(results.gpu, store=store)
    with pytest.warns(UserWarning, match=r"pinned_copy.*managed_prefetch.*95 %"):
        ranking = model.rank(Workload(round(0.95 * results.device.memory_bytes)))
    assert ranking["strategy"].tolist() == ["host_mapped"]


def test_every_method_says_that_a_large_array_is_extrapolated(results, store):
    model = microbench.models.placement(results.gpu, store=store)
    small, large = (Workload(size, passes=10, handoffs=4) for size in (48 * MiB, 40 * GiB))
    assert model.rank(large)["extrapolated"].tolist() == [True] * 5
    assert model.rank(large)["note"].str.contains("extrapolated.*64 MiB").all()
    assert not model.rank(small)[["extrapolated", "note"]].any(axis=None)
    for predict in (model.time_us, model.break_even_passes):
        with pytest.warns(ExtrapolationWarning, match="64 MiB"):
            predict(large, "managed")
        with warnings.catch_warnings(action="error"):
            predict(small, "managed")
    titles = views.tables(model, {"small": small, "large": large})[0]["Workload"]
    assert titles.str.contains("extrapolated").tolist() == [False, True]


def test_the_manuals_example_runs(store, monkeypatch):
    monkeypatch.chdir(store.parent)
    names = {}
    exec((ROOT / "docs/unified-memory.md").read_text().partition("```python\n")[2].partition("```")[0], names)
    assert len(names["model"].rank(names["work"])) == 5


def test_without_its_calibration_the_model_and_its_page_say_what_to_measure(shipped):
    shutil.rmtree(shipped.current("h100")["unified.passes"].folder)
    with pytest.raises(MicrobenchError, match=r"needs unified\.pass_.*Measure the unified family"):
        microbench.models.placement("h100", store=shipped.root)
    page = microbench.open_report("unified", "h100", store=shipped.root)
    assert "Measure the unified family" in repr(page.placements({"once": Workload(MiB)}))
