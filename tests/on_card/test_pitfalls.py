"""Known ways for a benchmark to give wrong numbers, tested on the probes' kernels."""

import itertools

import pandas as pd
import pytest

from microbench import KiB, Point, ceilings
from probes.latency import _neighbours
from tests.conftest import ROOT


def take_samples(gpu, catalog, probe, **axes):
    """Return nine samples of one point with their clocks, after three for warm-up. Its contract must hold."""
    probe_file, point = catalog.probe_files[probe], Point(axes)
    code = gpu.load(probe_file.code(point))
    samples = itertools.islice(probe_file.probe.measure(gpu, code, point), 12)
    rows = [{**sample, "clock_mhz": gpu.conditions()["clock_mhz"]} for sample in samples]
    proof = code.proof(after_measuring=True)
    assert proof.outcome == "passed", proof.reason
    return pd.DataFrame(rows[3:])


@pytest.mark.parametrize("operands", ["normal", "zeros"])
def test_wgmma_reaches_its_per_cycle_ceiling_on_either_fill_and_never_exceeds_it(gpu, catalog, operands):
    """Serialised code would fall far short. Zeros may raise the clock, and nothing else."""
    if gpu.device.arch != 90:
        pytest.skip("wgmma needs sm_90")
    samples = take_samples(gpu, catalog, "tensor.wgmma", operands=operands, warpgroups=2, n=256)
    per_cycle = samples["rate_fma_per_cycle_per_sm"].median() / ceilings.tensor_16bit_rate(samples, gpu.device).value
    per_second = samples["rate_tflops"].median() / ceilings.tensor_16bit_tflops(samples, gpu.device).value
    assert 0.98 < per_cycle <= 1.005
    assert 0.93 < per_second <= 1.005


def test_the_per_sm_rate_is_constant_and_the_total_rate_scales_with_the_sms_used(gpu, catalog):
    shape = {"path": "shared", "width_bytes": 16, "threads": 1024, "footprint_bytes": 32 * KiB}
    for sms in (1, gpu.device.sm_count // 4, gpu.device.sm_count):
        samples = take_samples(gpu, catalog, "bandwidth.on_chip", **shape, sms=sms)
        per_sm = samples["rate_bytes_per_cycle_per_sm"]
        whole_card = per_sm * sms * samples["clock_mhz"] / 1000
        assert 0.95 < per_sm.median() / ceilings.l1_rate(samples, gpu.device).value <= 1.005, sms
        assert (samples["bandwidth_gbps"] / whole_card).median() == pytest.approx(1, abs=0.05), sms


@pytest.mark.parametrize("blocks", [2, 8])
def test_a_kernel_runs_in_clusters_of_the_requested_size(gpu, blocks):
    if gpu.device.arch < 90:
        pytest.skip("clusters need sm_90")
    code = gpu.load(_neighbours.cluster_placement_code(blocks).with_probe_path(ROOT / "probes/latency/_neighbours.py"))
    placed = pd.DataFrame(
        next(_neighbours.measure_cluster_placement(gpu, code, blocks))
    )  # this checks each block's rank
    assert set(placed.groupby("cluster")["sm"].nunique()) == {blocks}


def test_a_probes_streams_do_not_divert_later_work_from_the_main_stream(gpu):
    import cupy

    with cupy.cuda.Stream():
        pass
    assert gpu.wall_seconds(lambda: gpu.hold(0.01)) >= 0.01
    cupy.cuda.Stream(non_blocking=True).use()
    gpu.begin_probe("the next", 0)
    assert gpu.wall_seconds(lambda: gpu.hold(0.01)) >= 0.01
