"""The fit of the GEMM model's costs, on the real recordings."""

import numpy as np
import pytest

import microbench
from microbench import select
from microbench.families.tensor.gemm_model import GemmTime
from probes.tensor.gemm_model import fit_costs, median_by_shape
from tests.conftest import RECORDED
from tests.tiers import first_then_slow


@pytest.mark.parametrize("gpu", first_then_slow(RECORDED))
def test_the_fitted_costs_do_not_depend_on_a_hosts_rounding(repeats, gpu):
    rng = np.random.default_rng(0)
    runs = sorted(repeats.root.glob(f"{gpu}/runs/*"))
    assert runs
    for run in runs:
        results = microbench.load(f"{gpu}@{run.name}", store=repeats.root)
        analyzed = results.recording.analyzed
        shapes = select(median_by_shape(analyzed["tensor.gemm_model"].samples), {"use": "fit"})
        rates = {
            finding.name: finding
            for probe in ("tensor.wgmma_forms", "bandwidth.dram")
            for finding in analyzed[probe].findings
        }
        models = [GemmTime.unfitted(rates, results.device, dtype) for dtype in shapes["type"].unique()]
        first, *others = (
            [cost.value for cost in fit_costs(shapes.assign(time_us=shapes["time_us"] * rounding), models).values()]
            for rounding in 1 + 1e-14 * rng.standard_normal((6, len(shapes)))
        )
        assert others == [pytest.approx(first, rel=1e-6)] * len(others), run.name
