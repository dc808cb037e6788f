"""Findings compared with the hardware counters that Nsight Compute reads. Its clock and cache control are off."""

import csv
import json
import shutil
import statistics
import subprocess
import sys

import pytest

import microbench
from tests.conftest import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("ncu"), reason="Nsight Compute is not installed")
NS, CYCLES = "gpu__time_duration.sum", "sm__cycles_active.sum"
FROM_DRAM = "dram__bytes_read.sum"


@pytest.fixture(scope="module")
def results(card, tmp_path_factory):
    if card.device.arch != 90:
        pytest.skip("the counters are named as on sm_90")
    probes = ["bandwidth.dram", "bandwidth.l2", "bandwidth.on_chip", "tensor.wgmma"]
    return microbench.run(probes, profile="quick", store=tmp_path_factory.mktemp("store"))


def counters(results, name, *metrics):
    """Return the point behind a finding: its axes, and each counter's median over five launches of its kernel."""
    finding = results[name]
    (point,) = results.recording.analyzed[finding.probe].points_matching(finding.where).values()
    tool = ["ncu", "--clock-control=none", "--cache-control=none", "--csv", "--print-units=base"]
    tool += [f"--kernel-name={point.listings[0].kernel}", "--launch-skip=2", "--launch-count=5"]
    program = [sys.executable, "-m", "tests.on_card.run_kernels", "point", finding.probe, json.dumps(point.axes)]
    done = subprocess.run(
        [*tool, f"--metrics={','.join(metrics)}", *program], cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    if "ERR_NVGPUCTRPERM" in done.stdout:
        pytest.skip("this user may not read the counters")
    assert done.returncode == 0, done.stdout + done.stderr
    rows = csv.DictReader(line for line in done.stdout.splitlines() if line.startswith('"'))
    counted = {metric: [] for metric in metrics}
    for row in rows:
        counted[row["Metric Name"]].append(float(row["Metric Value"].replace(",", "")))
    print(f"{name} is {finding.value:.1f}; the counters are {counted}")
    return {**point.axes, **{metric: statistics.median(values) for metric, values in counted.items()}}


def test_dram_read_matches_the_bytes_read_from_dram(results):
    name = "bandwidth.dram_read_gbps"
    counted = counters(results, name, FROM_DRAM, NS)
    assert counted[FROM_DRAM] == pytest.approx(counted["array_bytes"], rel=0.001)
    assert results[name].value == pytest.approx(counted[FROM_DRAM] / counted[NS], rel=0.03)


def test_l2_read_matches_the_bytes_that_reached_the_sms_with_no_dram_traffic(results):
    received = "l1tex__m_xbar2l1tex_read_bytes.sum"
    name = "bandwidth.l2_read_gbps"
    counted = counters(results, name, received, FROM_DRAM, NS)
    assert results[name].value == pytest.approx(counted[received] / counted[NS], rel=0.03)
    assert counted[FROM_DRAM] < 0.01 * counted[received]


def test_shared_read_matches_the_wavefront_count(results):
    wavefronts = "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum"
    name = "bandwidth.shared_read_bytes_per_cycle_per_sm"
    counted = counters(results, name, wavefronts, CYCLES)
    assert results[name].value == pytest.approx(128 * counted[wavefronts] / counted[CYCLES], rel=0.03)


def test_wgmma_keeps_the_tensor_cores_as_busy_as_its_share_of_the_ceiling(results):
    busy = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active"
    name = "tensor.wgmma_bf16_fma_per_cycle_per_sm"
    counted = counters(results, name, busy)
    assert 100 * results[name].share_of_ceiling == pytest.approx(counted[busy], rel=0.02)
