"""What the two probes that test the cost model share."""

from collections.abc import Callable, Mapping

from pandas import DataFrame, Series

from microbench import Device, Finding, MicrobenchError
from microbench.families.unified import placement_model as model

CALIBRATION = {
    "unified.handoff": ["unified.turn_*"],
    "unified.passes": ["unified.*"],
    "unified.patterns": ["unified.*"],
}


def with_predictions(
    samples: DataFrame, device: Device, used: Mapping[str, Finding], workload: Callable[[Series], model.Workload]
) -> DataFrame:
    costs, points = model.CostModel(used, device), samples.drop_duplicates("point")
    try:
        predicted = {row["point"]: costs.costs(workload(row), row["strategy"]).time_us for _, row in points.iterrows()}
    except MicrobenchError as error:
        return samples.assign(doubt=str(error))
    return samples.assign(predicted_us=samples["point"].map(predicted))


def doubt_of(samples: DataFrame) -> str:
    return str(samples["doubt"].iloc[0]) if "doubt" in samples else "too few scenarios were measured"
