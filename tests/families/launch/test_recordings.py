"""The launch family, on the real recordings."""

import re

import pytest

import microbench
from microbench.core.conditions import SLOW_HOST_RATIO
from probes.launch import decode, layers
from probes.launch._layers import LAYERS
from tests.conftest import RECORDED, copy_shipped
from tests.tiers import first_then_slow


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return copy_shipped(tmp_path_factory.mktemp("launch")).root


@pytest.fixture(scope="module", params=first_then_slow(RECORDED))
def results(store, request):
    return microbench.load(request.param, store=store)


@pytest.fixture
def value(results):
    return lambda name: results[f"launch.{name}"].value


def test_every_launch_finding_has_a_value(results):
    assert {finding.status for finding in results.recording.findings_of("launch").values()} == {"ok"}


@pytest.mark.slow
def test_the_notes_mention_a_busy_host_if_and_only_if_it_was_observed(results):
    stored = [analyzed.result.samples for analyzed in results.recording.analyzed.values()]
    ratios = [samples["host_slowdown_ratio"] for samples in stored if "host_slowdown_ratio" in samples]
    busy_probes = sum((of_probe > SLOW_HOST_RATIO).mean() > 0.25 for of_probe in ratios)
    assert sum(map(int, re.findall(r"host was busy during (\d+)", " ".join(results.notes)))) == busy_probes


def test_a_planted_delay_shows_on_the_host_and_not_on_the_device(value):
    assert value("delay_in_call_us") == pytest.approx(layers.DELAY_NS / 1000, rel=0.15)
    assert value("delay_in_gap_us") == pytest.approx(0, abs=0.1)
    for layer in LAYERS:
        assert value(f"{layer}_gap_us") == pytest.approx(value("native_gap_us"), rel=0.05)


def test_the_kernels_timestamps_and_the_event_timer_agree(results, value):
    kernel_us = results.samples.query("probe == 'launch.layers' and layer == 'native'")["kernel_us"].median()
    assert value("native_gap_us") + kernel_us == pytest.approx(value("one_block_period_us"), rel=0.2)


def test_a_kernel_starts_before_polling_sees_it_and_polling_beats_synchronising(results, value):
    assert 0 < results["launch.native_start_us"].low < value("wait_mapped_poll_us") < value("wait_stream_sync_us")


def test_the_decode_step_ran_in_ten_processes_and_stayed_above_its_memory_floor(results, value):
    steps = results.samples.query("probe == 'launch.decode'")
    assert steps.groupby("mode")["process"].nunique().tolist() == [decode.PROCESSES] * 3
    rate = results["launch.decode_graph_gbps"]
    assert value("decode_graph_floor_percent") == pytest.approx(100 * rate.share_of_ceiling)
    assert rate.value * value("decode_graph_us") * 1000 == pytest.approx(384 * microbench.MiB, rel=0.01)


def test_tklqt_is_level_before_the_inferred_change_and_rises_after_it(results):
    totals = results.samples.query("probe == 'launch.tklqt'").groupby("batch")["tklqt_us"].median()
    change = results["launch.gpu_bound_batch_count"]
    assert totals[totals.index < change.low].max() < 2 * totals.iloc[0] < totals[totals.index >= change.value].min()


def test_the_page_still_renders_if_its_trace_cannot_be_read(store, tmp_path):
    page = microbench.open_report("launch", "h200", store=store)
    assert page.trace().summary["launch_cost"]["gpu"] == "h200"
    assert "No such file" in page.trace(tmp_path / "absent.json").text


def test_a_traces_savings_come_from_the_recorded_costs(store, results, value):
    trace = microbench.trace(gpu=results.gpu, store=store)
    assert len(trace.chains) > 0
    saved = trace.chains["estimated_host_saving_us"] / trace.chains["launches_saved"]
    assert saved.tolist() == pytest.approx([value("native_call_us")] * len(saved), rel=0.001)
    assert microbench.trace(store=store).summary["launch_cost"]["gpu"] == "h100"
