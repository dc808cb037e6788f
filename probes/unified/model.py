"""Can the measured costs predict a workload that they have not seen?

The model adds up compute, access, migration, synchronisation and handoffs, each read off the curves of the handoff,
pattern and pass probes. Nothing is fitted, and it sees none of these samples. Its eviction term needs an
oversubscribed sweep, and no scenario here tests it.

Thirteen workloads are drawn from the run's seed, and each runs under all five strategies. Twelve have 4 to 48 MiB, 1 to
32 passes and up to three handoffs, or in two cases eight. Half of them only read, eight touch as few as one in 64 of
the pages, and about a third compute. The last has 192 MiB, beyond the sizes of the curves, and touches all of it. The
error is the mean over scenarios. The five of one workload are not independent, so its interval is on the narrow side.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np
from pandas import DataFrame, Series

from microbench import (
    Axes,
    Device,
    Finding,
    Gpu,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    format_bytes,
    inferred,
    mean_error,
    plots,
    select,
)
from microbench.families.unified import placement_model as model

from ._predicted import CALIBRATION, doubt_of, with_predictions
from ._turns import FLOPS_A_LAP, Turns, build
from ._words import AFRESH, probe_seed

WORKLOADS = 13


def axes(device: Device) -> Axes:
    return {"workload": list(range(1, WORKLOADS + 1)), "strategy": list(model.STRATEGIES)}


def quick_axes(device: Device) -> Axes:
    return {"workload": [1, 2, 3, 4], "strategy": list(model.STRATEGIES)}


def drawn(rng: np.random.Generator, number: int) -> model.Workload:
    """With any seed, each pattern is both read and written. The amounts are random, on a log scale."""
    size, passes, one_in, laps = np.exp(rng.uniform(np.log([4, 1, 1, 2]), np.log([48, 32, 64, 64])))
    if number == WORKLOADS:
        return model.Workload(192 * MiB, passes=int(rng.integers(1, 4)))
    scattered, bouncing = number % 2 == 0, number % 6 == 5
    return model.Workload(
        size_bytes=round(4 + size / 4 if bouncing else size) * MiB,
        passes=round(passes),
        handoffs=8 if bouncing else int(rng.integers(4)),
        writes=number % 4 < 2,
        pattern=model.PATTERNS[1 + number // 2 % 3] if scattered else "sequential",
        share=float(1 / one_in) if scattered or number % 6 == 1 else 1.0,
        flops_per_byte=FLOPS_A_LAP * round(laps) * int(rng.random() < 1 / 3),
    )


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    work = drawn(np.random.default_rng([probe_seed(gpu), point.workload]), point.workload)
    turns = Turns(gpu, code, work, point.strategy)
    while True:
        yield {"time_us": turns.run().total, **asdict(work), "pattern": model.PATTERNS.index(work.pattern)}


def workload_of(row: Series) -> model.Workload:
    stored: dict[str, Any] = {field.name: row[field.name] for field in fields(model.Workload)}
    stored["pattern"] = model.PATTERNS[int(row["pattern"])]
    return model.Workload(**stored)


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    return with_predictions(samples, device, used, workload_of)


def scenarios_of(samples: DataFrame) -> DataFrame:
    """Those that have a prediction."""
    times = samples.reindex(columns=["gpu", "workload", "strategy", "time_us", "predicted_us"])
    return times.groupby(["gpu", "workload", "strategy"], as_index=False, sort=False).median().dropna()


def choices_of(scenarios: DataFrame) -> DataFrame:
    """For each workload, the strategy that the model ranks first beside the one that was fastest."""
    chosen, fastest = (
        scenarios.sort_values(time).drop_duplicates("workload").set_index("workload").sort_index()
        for time in ("predicted_us", "time_us")
    )
    return chosen.assign(fastest=fastest["strategy"], fastest_us=fastest["time_us"])


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    scenarios = scenarios_of(samples)

    def error(word: str, title: str, rows: DataFrame) -> Finding:
        outcome = mean_error(rows["predicted_us"], rows["time_us"])
        method = f"mean absolute error over {len(rows)} scenarios, none of them fitted"
        about = {"title": title, "method": method, "headline": not word}
        return inferred(f"unified.model_{word}mape_percent", outcome, doubt_of(samples), **about)

    choices = choices_of(scenarios)
    return [
        error("", "Error of the predicted time of a placement", scenarios),
        inferred(
            "unified.model_regret_percent",
            mean_error(choices["time_us"], choices["fastest_us"]),
            doubt_of(samples),
            title="Time lost by taking the model's first choice",
            method=f"its measured time over the fastest strategy's, less one; mean over {len(choices)} workloads",
        ),
        *(
            error(f"{strategy}_", f"{title}: error of the predicted time", select(scenarios, {"strategy": strategy}))
            for strategy, title in model.STRATEGIES.items()
        ),
    ]


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    described = samples.drop_duplicates("workload").set_index("workload")
    rows = []
    for number, choice in choices_of(scenarios_of(samples)).iterrows():
        work = workload_of(described.loc[number])
        rows.append(
            {
                "Size": format_bytes(work.size_bytes),
                "Access": f"{'update' if work.writes else 'read'}, {work.pattern}, {work.share:.0%}",
                "Passes": int(work.passes),
                "Handoffs": int(work.handoffs),
                "FLOPs a byte": int(work.flops_per_byte),
                "First choice": model.STRATEGIES[choice["strategy"]],
                "Predicted (µs)": choice["predicted_us"],
                "Measured (µs)": choice["time_us"],
                "Fastest": "the same"
                if choice["fastest"] == choice["strategy"]
                else model.STRATEGIES[choice["fastest"]],
            }
        )
    return DataFrame(rows)


def draw(samples: DataFrame, ax: Plot) -> None:
    scenarios = scenarios_of(samples)
    if scenarios.empty:
        plots.candidates(ax, samples, samples["strategy"].map(model.STRATEGIES), "time_us")
        return
    scenarios = scenarios.assign(strategy=scenarios["strategy"].map(model.STRATEGIES))
    with plots.panels(ax, 2, row_inches=3.6) as (times, errors):
        plots.parity(times, scenarios, "time_us", "predicted_us", style="strategy")
        plots.errors(errors, scenarios, "time_us", "predicted_us", style="strategy")
        for panel in (times, errors):
            panel.set_xlabel("Measured (µs)")


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    uses=CALIBRATION,
    derive=derive,
    analyze=analyze,
    tabulate=tabulate,
    draw=draw,
    sampling=AFRESH,
    headline=True,
)
