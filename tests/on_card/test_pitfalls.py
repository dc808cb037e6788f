"""Ways in which benchmarks have given wrong numbers, tried on the probes' own kernels."""

import itertools

import pandas as pd
import pytest

from microbench import KiB, Point, ceilings
from probes.latency import _neighbours
from tests.conftest import ROOT


def sampled(gpu, catalog, probe, **axes):
    """Nine samples of one point with their clocks, after three to warm up. Its contract must hold."""
    entry, point = catalog.probe_files[probe], Point(axes)
    code = gpu.load(entry.code(point))
    samples = itertools.islice(entry.probe.measure(gpu, code, point), 12)
    rows = [{**sample, "clock_mhz": gpu.conditions()["clock_mhz"]} for sample in samples]
    proof = code.proof(after_measuring=True)
    assert proof.outcome == "passed", proof.reason
    return pd.DataFrame(rows[3:])


@pytest.mark.parametrize("operands", ["normal", "zeros"])
def test_wgmma_reaches_its_ceiling_a_cycle_on_either_fill_and_never_passes_it(gpu, catalog, operands):
    """Serialised code would fall far short. Zeros may raise the clock, and nothing else."""
    if gpu.device.arch != 90:
        pytest.skip("wgmma needs sm_90")
    samples = sampled(gpu, catalog, "tensor.wgmma", operands=operands, warpgroups=2, n=256)
    a_cycle = samples["rate_fma_per_cycle_per_sm"].median() / ceilings.tensor_16bit_rate(samples, gpu.device).value
    a_second = samples["rate_tflops"].median() / ceilings.tensor_16bit_tflops(samples, gpu.device).value
    assert 0.98 < a_cycle <= 1.005
    assert 0.93 < a_second <= 1.005


def test_a_rate_an_sm_holds_when_fewer_sms_are_used_and_the_cards_rate_follows_their_number(gpu, catalog):
    shape = {"path": "shared", "width_bytes": 16, "threads": 1024, "footprint_bytes": 32 * KiB}
    for sms in (1, gpu.device.sm_count // 4, gpu.device.sm_count):
        samples = sampled(gpu, catalog, "bandwidth.on_chip", **shape, sms=sms)
        an_sm = samples["rate_bytes_per_cycle_per_sm"]
        whole_card = an_sm * sms * samples["clock_mhz"] / 1000
        assert 0.95 < an_sm.median() / ceilings.l1_rate(samples, gpu.device).value <= 1.005, sms
        assert (samples["bandwidth_gbps"] / whole_card).median() == pytest.approx(1, abs=0.05), sms


@pytest.mark.parametrize("blocks", [2, 8])
def test_a_kernel_finds_itself_in_clusters_of_the_size_asked_for(gpu, blocks):
    if gpu.device.arch < 90:
        pytest.skip("clusters need sm_90")
    code = gpu.load(_neighbours.placer(blocks).beside(ROOT / "probes/latency/_neighbours.py"))
    placed = pd.DataFrame(next(_neighbours.placements(gpu, code, blocks)))  # which checks each block's own rank
    assert set(placed.groupby("cluster")["sm"].nunique()) == {blocks}


def test_a_probes_own_streams_do_not_take_later_work_off_the_timed_one(gpu):
    import cupy

    with cupy.cuda.Stream():
        pass
    assert gpu.wall_seconds(lambda: gpu.hold(0.01)) >= 0.01
    cupy.cuda.Stream(non_blocking=True).use()
    gpu.begin_probe("the next", 0)
    assert gpu.wall_seconds(lambda: gpu.hold(0.01)) >= 0.01
