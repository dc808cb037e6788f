"""Can the measured costs predict a workload that the model has not seen?

The model adds up compute, access, migration, synchronisation and handoffs, each read from the curves of the handoff,
pattern and pass probes. Nothing is fitted, and the model sees none of these samples. Its eviction term needs an
oversubscribed sweep, and no scenario here tests that term.

Thirteen workloads are drawn from the run's seed, and each runs under all five strategies. Twelve have 4 to 48 MiB, 1 to
32 passes and up to three handoffs, or eight handoffs in two cases. Half of them only read, eight touch as few as one
page in 64, and about a third do arithmetic. The last workload touches all of 192 MiB, which is beyond the measured
curves. The error is the mean over all scenarios. The five scenarios of a workload are not independent, so the error's
interval is somewhat too narrow.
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
from microbench.families.unified.workload import PATTERNS, STRATEGIES, STRATEGY_TITLES, Workload

from ._phases import FLOPS_PER_ITERATION, PhaseRunner, build
from ._predicted import CALIBRATION, failure_reason, with_predictions
from ._words import SLOW_SAMPLING, probe_seed

WORKLOADS = 13


def axes(device: Device) -> Axes:
    return {"workload": list(range(1, WORKLOADS + 1)), "strategy": list(STRATEGIES)}


def quick_axes(device: Device) -> Axes:
    return {"workload": [1, 2, 3, 4], "strategy": list(STRATEGIES)}


def random_workload(rng: np.random.Generator, number: int) -> Workload:
    """Draw a workload with log-uniform sizes and counts. With any seed, each pattern is both read and written."""
    size, passes, one_in, iterations = np.exp(rng.uniform(np.log([4, 1, 1, 2]), np.log([48, 32, 64, 64])))
    if number == WORKLOADS:
        return Workload(192 * MiB, passes=int(rng.integers(1, 4)))
    scattered = number % 2 == 0
    thrashing = number % 6 == 5
    return Workload(
        size_bytes=round(4 + size / 4 if thrashing else size) * MiB,
        passes=round(passes),
        handoffs=8 if thrashing else int(rng.integers(4)),
        writes=number % 4 < 2,
        pattern=PATTERNS[1 + number // 2 % 3] if scattered else "sequential",
        share=float(1 / one_in) if scattered or number % 6 == 1 else 1.0,
        flops_per_byte=FLOPS_PER_ITERATION * round(iterations) * int(rng.random() < 1 / 3),
    )


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    work = random_workload(np.random.default_rng([probe_seed(gpu), point.workload]), point.workload)
    runner = PhaseRunner(gpu, code, work, point.strategy)
    while True:
        yield {"time_us": runner.run().total, **asdict(work), "pattern": PATTERNS.index(work.pattern)}


def workload_of(row: Series) -> Workload:
    stored: dict[str, Any] = {field.name: row[field.name] for field in fields(Workload)}
    stored["pattern"] = PATTERNS[int(row["pattern"])]
    return Workload(**stored)


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    return with_predictions(samples, device, used, workload_of)


def predicted_scenarios(samples: DataFrame) -> DataFrame:
    """Return the median measured and predicted time of each scenario that has a prediction."""
    times = samples.reindex(columns=["gpu", "workload", "strategy", "time_us", "predicted_us"])
    return times.groupby(["gpu", "workload", "strategy"], as_index=False, sort=False).median().dropna()


def first_choices(scenarios: DataFrame) -> DataFrame:
    """Return for each workload the strategy that the model ranks first, and the one that was fastest."""
    chosen, fastest = (
        scenarios.sort_values(time).drop_duplicates("workload").set_index("workload").sort_index()
        for time in ("predicted_us", "time_us")
    )
    return chosen.assign(fastest=fastest["strategy"], fastest_us=fastest["time_us"])


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    scenarios = predicted_scenarios(samples)

    def error(prefix: str, title: str, rows: DataFrame) -> Finding:
        outcome = mean_error(rows["predicted_us"], rows["time_us"])
        method = f"mean absolute error over {len(rows)} scenarios, none of them fitted"
        details = {"title": title, "method": method, "headline": not prefix}
        return inferred(f"unified.model_{prefix}mape_percent", outcome, failure_reason(samples), **details)

    choices = first_choices(scenarios)
    return [
        error("", "Error of the predicted time of a placement", scenarios),
        inferred(
            "unified.model_regret_percent",
            mean_error(choices["time_us"], choices["fastest_us"]),
            failure_reason(samples),
            title="Time lost by taking the model's first choice",
            method=f"how much longer it took than the fastest strategy; mean over {len(choices)} workloads",
        ),
        *(
            error(f"{strategy}_", f"{title}: error of the predicted time", select(scenarios, {"strategy": strategy}))
            for strategy, title in STRATEGY_TITLES.items()
        ),
    ]


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    described = samples.drop_duplicates("workload").set_index("workload")
    rows = []
    for number, choice in first_choices(predicted_scenarios(samples)).iterrows():
        work = workload_of(described.loc[number])
        chose_fastest = choice["fastest"] == choice["strategy"]
        rows.append(
            {
                "Size": format_bytes(work.size_bytes),
                "Access": f"{'update' if work.writes else 'read'}, {work.pattern}, {work.share:.0%}",
                "Passes": int(work.passes),
                "Handoffs": int(work.handoffs),
                "FLOPs per byte": int(work.flops_per_byte),
                "First choice": STRATEGY_TITLES[choice["strategy"]],
                "Predicted (µs)": choice["predicted_us"],
                "Measured (µs)": choice["time_us"],
                "Fastest": "the same" if chose_fastest else STRATEGY_TITLES[choice["fastest"]],
            }
        )
    return DataFrame(rows)


def draw(samples: DataFrame, ax: Plot) -> None:
    scenarios = predicted_scenarios(samples)
    if scenarios.empty:
        plots.candidates(ax, samples, samples["strategy"].map(STRATEGY_TITLES), "time_us")
        return
    scenarios = scenarios.assign(strategy=scenarios["strategy"].map(STRATEGY_TITLES))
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
    sampling=SLOW_SAMPLING,
    headline=True,
)
