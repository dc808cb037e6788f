"""Everything that follows measurement, tested on the real recordings."""

import dataclasses
import shutil
import subprocess
import sys

import numpy as np
import pytest

import microbench
from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.discovery import ProbeFile
from microbench.catalog.recording import Recording
from microbench.display import tables
from microbench.report import sentences
from microbench.report.results import chart
from tests.conftest import RECORDED, ROOT
from tests.tiers import first_then_slow


@pytest.mark.parametrize("gpu", first_then_slow(RECORDED))
def test_every_recorded_probe_is_proved(shipped, gpu):
    results = microbench.load(gpu, store=shipped.root)
    findings = results.findings
    assert results.ok
    assert set(findings[findings["headline"]]["status"]) == {"ok"}
    rates = findings[findings["unit"].isin(["GB/s", "TFLOP/s", "FMA/cycle/SM", "B/cycle/SM"])]
    rates = rates[~rates["name"].str.match(r"unified\.(system_|capacity_\d+_percent)")]  # these cards cannot run them
    # On some hosts, no straight line describes the times of pageable copies.
    rates = rates[~(rates["name"].str.match(r"unified\.pageable_.*_slope") & (rates["status"] == "inconclusive"))]
    unrated = rates["name"].str.contains("_int4_|_b1")
    assert set(rates["physics"][~unrated]) == set(rates["output"]) == {"passed"}
    assert results.samples[["clock_mhz", "power_w", "throttle"]].notna().all().all()


@pytest.mark.parametrize("gpu", first_then_slow(RECORDED))
def test_independent_measurements_of_one_quantity_agree(shipped, gpu):
    results = microbench.load(gpu, store=shipped.root)
    for level in ("l1", "l2", "dram"):
        numba, cuda = (results[f"latency.{prefix}{level}_cycles"].value for prefix in ("numba_", ""))
        assert numba == pytest.approx(cuda, rel=0.02)
    assert results["launch.timer_floor_slow_host_us"].value == pytest.approx(
        results["launch.timer_floor_us"].value, abs=1
    )
    # Cycles come from inside the kernel, and seconds from events.
    bursts = results.samples.query("probe in ('tensor.mma', 'tensor.wgmma')")
    from_cycles = 2 * bursts["rate_fma_per_cycle_per_sm"] * results.device.sm_count * bursts["clock_mhz"] / 1e6
    assert np.median(bursts["rate_tflops"] / from_cycles) == pytest.approx(1, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("gpu", RECORDED)
def test_bandwidths_count_the_bytes_that_they_say(shipped, gpu):
    samples = microbench.load(gpu, store=shipped.root).samples.query("probe == 'bandwidth.dram'")
    arrays = samples["bandwidth_gbps"] * 1e9 * samples["time_us"] * 1e-6 / samples["array_bytes"]
    assert arrays.groupby(samples["operation"]).mean().to_dict() == pytest.approx(
        {"read": 1, "write": 1, "copy": 2, "triad": 3}
    )


def analyzed_result(store, catalog, probe, **changes):
    result = store.current("h100")[probe].load()
    return AnalyzedResult(catalog.probe_files[probe], dataclasses.replace(result, **changes))


def test_real_rates_are_withheld_on_a_card_whose_pins_could_not_carry_them(shipped, catalog):
    run = shipped.current("h100")["bandwidth.dram"].run
    narrow = dataclasses.replace(run, device=dataclasses.replace(run.device, memory_bus_bits=4096))
    analyzed = analyzed_result(shipped, catalog, "bandwidth.dram", run=narrow)
    assert {(finding.status, finding.value) for finding in analyzed.findings} == {("failed", None)}
    assert (analyzed.samples.groupby("point")["bandwidth_gbps"].median() < 2700).all()


def test_a_whole_cards_work_attributed_to_one_sm_gives_no_value(shipped, catalog):
    real, rate = analyzed_result(shipped, catalog, "tensor.mma").result, "rate_fma_per_cycle_per_sm"
    samples = real.samples.assign(**{rate: real.samples[rate] * real.device.sm_count})
    findings = analyzed_result(shipped, catalog, "tensor.mma", samples=samples).findings
    assert {(finding.value, finding.proofs["physics"].outcome) for finding in findings} == {(None, "failed")}


def test_a_recording_of_another_probe_version_gives_no_value(shipped, catalog):
    analyzed = analyzed_result(shipped, catalog, "latency.chase", probe_version=0)
    assert analyzed.stale
    assert analyzed.samples.empty
    assert all("version 0" in finding.reason for finding in analyzed.findings)


def test_one_changed_point_in_the_middle_of_a_sweep_marks_it_stale(shipped, catalog):
    probe_file, result = catalog.probe_files["tensor.mma"], shipped.current("h100")["tensor.mma"].load()

    def build(point):
        return probe_file.probe.build(
            microbench.Point(point, chains=2) if point == {"chains": 1, "warps": 8} else point
        )

    edited = ProbeFile(probe_file.path)
    edited.probe = dataclasses.replace(probe_file.probe, build=build)
    assert not AnalyzedResult(probe_file, result).stale
    assert AnalyzedResult(edited, result).stale


def test_results_are_read_and_drawn_without_any_cuda_package(shipped):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["cuda", "cupy", "numba", "pynvml"]))
import microbench
results = microbench.load("h100", store={str(shipped.root)!r})
print(results.ok, results.findings["stale"].any(), "<svg" in results.figure("latency.numba_chase").svg())
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split() == [
        "True",
        "False",
        "True",
    ]


@pytest.mark.slow
def test_a_comparison_gives_ratios_to_the_first_gpu_or_a_reason(shipped):
    shutil.rmtree(shipped.current("h200")["launch.empty"].folder)
    table = microbench.compare("H100", "h200", store=shipped.root).findings.set_index(["name", "gpu"])
    read = table.loc["bandwidth.dram_read_gbps"]
    assert read.loc["h200", "ratio"] == read.loc["h200", "value"] / read.loc["h100", "value"]
    assert 1 < read.loc["h200", "ratio_low"] <= read.loc["h200", "ratio"] <= read.loc["h200", "ratio_high"]
    assert table.loc[("launch.cupy_us", "h200"), "reason"] == "not recorded"
    assert table["ratio"].isna().equals(table["reason"] != "")


def test_sentences_are_filled_from_findings_or_replaced_by_the_reason(shipped):
    results = microbench.load("h100", store=shipped.root)
    filled = sentences.fill("L1 <takes> {l1_cycles}, {l1_cycles/l1_cycles:percent}.", results.recording, "latency")
    assert filled == f"L1 &lt;takes&gt; <b>{tables.value_text(results['latency.l1_cycles'])}</b>, <b>100.0 %</b>."
    assert sentences.fill("L9 takes {l9_cycles}.", results.recording, "latency").striptags() == (
        "(latency.l9_cycles is not recorded.)"
    )


@pytest.mark.parametrize("gpu", first_then_slow(RECORDED))
def test_independent_inferences_about_the_memory_system_agree(shipped, gpu):
    results = microbench.load(gpu, store=shipped.root)

    def value(name):
        return results[f"latency.{name}"].value

    smallest = results["latency.l1_smallest_bytes"]
    assert smallest.low <= value("l1_sets_count") * value("l1_ways_count") * value("l1_line_bytes") <= smallest.high
    assert value("l2_near_size_bytes") * value("l2_partitions_count") == pytest.approx(value("l2_size_bytes"), rel=0.02)
    assert value("l2_size_bytes") == pytest.approx(results["latency.l2_size_bytes"].reported, rel=0.03)
    assert value("clusters_in_one_gpc_percent") == 100
    # A GPC holds two clusters of 8. If they always take the same halves of it, nothing links the two halves.
    assert value("gpc_count") <= value("cluster_homes_count") < 2 * value("gpc_count")
    for level in ("shared", "l1", "readonly", "texture", "constant_l1"):
        assert value(f"single_{level}_cycles") == pytest.approx(value(f"{level}_cycles"), abs=2.1)
    # The second plateau is half far hits and half near misses. A pointer chase sees the mean miss, tail included.
    near_miss = value("dram_cycles") - (value("single_dram_far_cycles") - value("single_dram_near_cycles")) / 2
    assert value("l2_far_cycles") == pytest.approx((value("single_l2_far_cycles") + near_miss) / 2, rel=0.02)
    edge = results["latency.l1_edge_bytes"]
    assert edge.low < value("l1_size_bytes") < edge.high


@pytest.mark.slow
@pytest.mark.parametrize("gpu", RECORDED)
def test_any_one_point_of_a_sweep_can_be_analysed_and_drawn(shipped, catalog, gpu):
    results = microbench.load(gpu, store=shipped.root).recording.analyzed
    drawn_for_first = microbench.load(RECORDED[0], store=shipped.root).recording.analyzed
    for probe, analyzed in results.items():
        rows = analyzed.result.samples
        last = rows[rows["point"] == rows["point"].max()].dropna(axis=1, how="all")
        alone = AnalyzedResult(catalog.probe_files[probe], dataclasses.replace(analyzed.result, samples=last), results)
        assert [finding.name for finding in alone.findings] == [finding.name for finding in analyzed.findings]
        assert (alone.table is None) == (analyzed.table is None)
        if gpu == RECORDED[0] or probe not in drawn_for_first:
            assert "<svg" in chart([alone]).svg()


def test_hiding_the_notes_of_a_probe_keeps_those_of_a_probe_with_a_longer_name(shipped, catalog):
    results = [shipped.current("h100")[probe].load() for probe in ("tensor.mma", "tensor.mma_forms")]
    failed = [dataclasses.replace(result, status="failed", reason="it crashed") for result in results]
    notes = Recording.of(failed, catalog).notes_without(["tensor.mma"])
    assert [note for note in notes if "it crashed" in note] == ["tensor.mma_forms failed: it crashed"]


def test_a_label_shows_a_question_mark_for_what_is_not_known(shipped):
    recording = microbench.load("h100", store=shipped.root).recording
    label = "{l1_line_bytes} <and> {constant_l15_size_bytes}"
    assert sentences.fill_label(label, recording, "latency") == "128 B <and> ?"
