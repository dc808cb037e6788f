"""The placement model's predictions, as tables for a report page."""

from collections.abc import Mapping

from pandas import DataFrame

from microbench.catalog.recording import Recording
from microbench.core.errors import MicrobenchError
from microbench.display.markup import Html, fragment
from microbench.families.unified.placement_api import Placement, placement_of
from microbench.families.unified.workload import STRATEGY_TITLES, Workload


def placements(recording: Recording, workloads: Mapping[str, Workload]) -> Html:
    """Show the predicted time of each workload under each strategy. If there is no model, show why."""
    try:
        predicted = tables(placement_of(recording), workloads)
    except MicrobenchError as error:
        return fragment("notes", [str(error)])
    return Html("".join(fragment("table", table).text for table in predicted))


def tables(model: Placement, workloads: Mapping[str, Workload]) -> list[DataFrame]:
    rows = []
    for title, workload in workloads.items():
        ranking = model.rank(workload).set_index("strategy")
        times = ranking["time_us"] / 1000
        note = max(ranking["note"], key=len)  # the longest note contains all the others
        predicted = {heading: times.get(strategy) for strategy, heading in STRATEGY_TITLES.items()}
        label = f"{title} ({note})" if note else title
        rows.append({"Workload": label, "Fastest": STRATEGY_TITLES[times.index[0]], **predicted})
    return [
        DataFrame(rows).rename_axis(columns="Predicted times in ms, not measured"),
        model.terms.rename(columns=str.capitalize).rename_axis(columns="The model's terms"),
    ]
