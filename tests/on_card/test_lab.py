"""Whole probes and notebooks on the card."""

import pytest

import microbench
from microbench.core.paths import bundled
from microbench.report.execute import execute
from tests.conftest import write_manual_example


def test_dram_bandwidth_is_refused_for_an_array_that_fits_in_l2(card, tmp_path):
    results = microbench.run("bandwidth.libraries", store=tmp_path, path="driver_copy", array_bytes=microbench.MiB)
    assert not results.ok
    assert results["bandwidth.driver_copy_gbps"].value is None
    assert "not L2" in results["bandwidth.driver_copy_gbps"].reason


def test_a_cold_start_and_either_order_give_the_same_latencies(card, tmp_path):
    footprints = [16 * microbench.KiB, card.device.l2_bytes // 8]
    medians = [
        microbench.run("latency.chase", store=tmp_path, order="random", footprint_bytes=order)
        .samples.groupby("footprint_bytes")["latency_cycles"]
        .median()
        .to_dict()
        for order in (footprints, footprints[::-1])
    ]
    assert len(medians[0]) == 2
    assert medians[0] == pytest.approx(medians[1], rel=0.01)


def test_a_family_notebook_measures_and_plots_live(card, tmp_path):
    parameters = {"measure": True, "profile": "quick", "store": "reports"}
    notebook = execute(bundled("notebooks") / "tensor.ipynb", tmp_path / "tensor.ipynb", parameters)
    results = microbench.load(card.device.label, store=tmp_path / "reports")
    figures = [
        out for cell in notebook.cells for out in cell.get("outputs", ()) if "image/svg+xml" in out.get("data", ())
    ]
    assert results.ok
    assert len(figures) == results.samples["probe"].nunique() + 1  # one per probe, and one that compares them


def test_the_manuals_example_runs(tmp_path):
    write_manual_example(tmp_path / "probes")
    results = microbench.run("core.fadd", store=tmp_path, probe_folders=[tmp_path / "probes"])
    assert results.ok
    assert 2 <= results["core.fadd_cycles"].value <= 8


def test_lines_left_in_l2_do_not_inflate_dram_bandwidth(card, tmp_path):
    """L2 absorbs the same amount at both sizes, so the extra bytes divided by the extra time exclude it."""
    size = 32 * card.device.l2_bytes
    shape = {"width_bytes": 16, "unroll": 2, "threads": 256}
    samples = microbench.run("bandwidth.dram", store=tmp_path, array_bytes=[size, 2 * size], **shape).samples
    for operation, rows in samples.groupby("operation"):
        (rate, _), (short, long) = (
            rows.groupby("array_bytes")[name].median() for name in ("bandwidth_gbps", "time_us")
        )
        assert rate <= 1.005 * rate * short / (long - short), operation
