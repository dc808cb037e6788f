"""The fit of the GEMM model's costs, on the real recordings and on planted costs."""

import numpy as np
import pytest
from pandas import DataFrame, concat

from microbench import select
from microbench.catalog.spreads import comparable_runs
from microbench.families.tensor.gemm_model import TIME_COSTS, TYPES, GemmTime, finding_name
from probes.tensor.gemm_model import fit_costs, median_by_shape, with_costs
from tests.conftest import RECORDED
from tests.tiers import first_then_slow


@pytest.mark.parametrize("gpu", first_then_slow(RECORDED))
def test_the_fitted_costs_do_not_depend_on_a_hosts_rounding(repeats, catalog, gpu):
    rng = np.random.default_rng(0)
    runs = comparable_runs(repeats, gpu, catalog)
    assert runs
    for run in runs:
        analyzed = run.analyzed["tensor.gemm_model"]
        shapes = select(median_by_shape(analyzed.samples), {"use": "fit"})
        rates = {finding.name: finding for finding in run.findings}
        models = [GemmTime.unfitted(rates, run.device, dtype) for dtype in shapes["type"].unique()]
        first, *others = (
            [cost.value for cost in fit_costs(shapes.assign(time_us=shapes["time_us"] * rounding), models).values()]
            for rounding in 1 + 1e-14 * rng.standard_normal((6, len(shapes)))
        )
        assert others == [pytest.approx(first, rel=1e-6)] * len(others), analyzed.record.run.id


def recovers_planted_times(seed):
    rng = np.random.default_rng(seed)
    models = [
        GemmTime(dtype, sm_count=132, l2_bytes=50 << 20, fma_per_us=4096 / input_bytes * 1800, dram_gbps=3000)
        for dtype, (input_bytes, _) in TYPES.items()
    ]
    planted = {
        finding_name(cost, dtype): rng.uniform(60, 95) if "efficiency" in cost else guess * 2 ** rng.uniform(-2, 1)
        for cost, guess in TIME_COSTS.items()
        for dtype in TYPES
    }
    m, n, k = 64 * np.round(2 ** rng.uniform(0, 7.5, (3, 20)))

    def shapes(costs):
        times = {model.dtype: with_costs(model, costs).time_us(m, n, k) for model in models}
        return concat(DataFrame({"type": dtype, "m": m, "n": n, "k": k, "time_us": times[dtype]}) for dtype in times)

    fitted = {name: cost.value for name, cost in fit_costs(shapes(planted), models).items()}
    return np.allclose(shapes(fitted)["time_us"], shapes(planted)["time_us"], rtol=0.005)


@pytest.mark.slow
def test_the_fit_seldom_stops_in_a_local_minimum():
    assert sum(map(recovers_planted_times, range(50))) >= 45
