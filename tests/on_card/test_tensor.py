"""The tensor model and sustained loads, on the card."""

import time

import numpy as np
import pytest

import microbench
from probes.tensor import _dots, _gemm
from tests.conftest import ROOT


def test_a_model_inferred_now_matches_the_card_on_long_chains_of_normal_data(gpu, tmp_path):
    assert microbench.run("tensor.arithmetic", store=tmp_path).ok
    for form in _dots.dot_forms(gpu.device):
        a, b = form.operands.rounded(gpu.rng.standard_normal((2, 5000, 200)))
        cases = _dots.Cases(a, b, gpu.rng.standard_normal(5000, np.float32))
        code = gpu.load(
            _dots.build(microbench.Point(form=form.name)).with_probe_path(ROOT / "probes/tensor/arithmetic.py")
        )
        model = microbench.models.tensor_core(gpu.device.label, form.kind, form.instruction, store=tmp_path)
        assert np.array_equal(model.dot(*cases), _dots.run_dots(gpu, code, form, cases)), form.name


def test_slices_cover_the_hosts_time_and_the_energy_counter_only_rises(gpu):
    arrivals, slices = [], []
    for time_slice in gpu.sustain(_gemm.gemm_load(gpu, "bf16", 2048, 2048, 2048).queue, 0.6):
        arrivals.append(time.monotonic())
        slices.append(time_slice)
    assert sum(time_slice.seconds for time_slice in slices[1:]) == pytest.approx(arrivals[-1] - arrivals[0], rel=0.05)
    joules = [time_slice.energy.joules for time_slice in slices if time_slice.energy]
    assert joules == sorted(joules)
    assert 0 < joules[-1] / slices[-1].end_s < 1.3 * gpu.device.power_limit_w
