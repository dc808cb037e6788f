"""The predictions that the shipped recordings hold are those of today's model."""

import pytest

from probes.core._launches import LAUNCHES
from probes.core._predictions import LIMITERS, UNCOALESCED
from tests.conftest import ROOT
from tests.kernels import validation

GPUS = sorted(
    {
        folder.parents[2].name
        for folder in ROOT.glob("reports/*/runs/*/core.kernel_model")
        if (folder.parent / "shipped").exists()
    }
)
QUICK = {"transpose_unpadded", "ell_column_major", "wgmma_64x64", "neuron_rk4"}


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize(
    "launch", [pytest.param(one, id=one.name, marks=() if one.name in QUICK else pytest.mark.slow) for one in LAUNCHES]
)
def test_a_stored_prediction_is_worked_out_again(gpu, launch):
    """If this fails, the model has changed. Record `core.kernel_model` again, without any launch that shaped it."""
    report, stored = validation.explained(launch, gpu), validation.stored(gpu).loc[launch.name]
    summary = report.summary
    if any(other.mends == launch.name and other.cause == UNCOALESCED for other in LAUNCHES):
        assert report.what_if(coalesce=True).time_us == pytest.approx(stored["what_if_us"], rel=0.01)
    assert summary["time_us"] == pytest.approx(stored["predicted_us"], rel=0.01)
    assert summary["limiter"] == LIMITERS[int(stored["limiter"])]
    counted = validation.counted(gpu).loc[launch.name]
    for key in ("instructions", "global_load_sectors", "global_store_sectors"):
        assert summary[key] == pytest.approx(counted[key], rel=0.1 if launch.kind == "divergence" else 0.02), key
