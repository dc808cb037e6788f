"""Adds the placement model's predictions to the samples of the two probes that test the model."""

from collections.abc import Callable, Mapping

from pandas import DataFrame, Series

from microbench import Device, Finding, MicrobenchError
from microbench.families.unified import placement_model as model
from microbench.families.unified.workload import Workload

CALIBRATION = {
    "unified.handoff": ["unified.turn_*"],
    "unified.passes": ["unified.*"],
    "unified.patterns": ["unified.*"],
}


def with_predictions(
    samples: DataFrame, device: Device, used: Mapping[str, Finding], workload: Callable[[Series], Workload]
) -> DataFrame:
    """Add the column "predicted_us", or the column "no_model_reason" with the reason if the model cannot predict."""
    cost_model = model.CostModel(used, device)
    rows = [row for _, row in samples.drop_duplicates("point").iterrows()]
    try:
        predicted = {row["point"]: cost_model.costs(workload(row), row["strategy"]).time_us for row in rows}
    except MicrobenchError as error:
        return samples.assign(no_model_reason=str(error))
    return samples.assign(predicted_us=samples["point"].map(predicted))


def failure_reason(samples: DataFrame) -> str:
    return (
        str(samples["no_model_reason"].iloc[0]) if "no_model_reason" in samples else "too few scenarios were measured"
    )
