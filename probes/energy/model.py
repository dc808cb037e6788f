"""How well does `explain` predict the energy of whole kernels that never shaped its model?

The 32 everyday kernels were written without sight of the model, and each gets the data that it would get in use. The
model's constants were fitted to other kernels, and its prices are the findings of `energy.instructions` on this card.
Each launch runs back to back in a CUDA graph, until two steps of NVML's energy counter agree. The samples also hold the
counts that `explain` makes from the same cubin and arguments. What the emulated blocks store must equal what the GPU
stores.

A card may change its voltage between the two probes. If its idle power shows that, after allowing for its temperature,
the prices are scaled to match. That cannot be told if the card is over 12 °C warmer or cooler, so this probe runs
before the sustained loads. The card also warms during the probe, so the idle power is measured three times, and
interpolated for each launch.

The error is that of the joules per launch above idle, given the measured time, so it leaves out the error of the
predicted time. It is also given the measured clock. A launch whose clock the power limit has lowered is predicted to
draw at least that limit, which is easy to get right, so the launches under 80 % of it are also judged alone. The
baseline gives every launch the same power, which is their median.

Two tensor-core kernels also run for 1.5 s. Their mean clock in the last second is compared with the one at which the
model, given their measured cycles, says that they settle.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from pandas import DataFrame

import microbench
from microbench import (
    Cuda,
    Device,
    Finding,
    Gpu,
    Grid,
    Interval,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    arch_exactly,
    inferred,
    mean_error,
    no_output,
    plots,
    select,
    whole,
)
from microbench.families.energy import model
from microbench.families.energy.costs import VALIDATION_IDLE, VALIDATION_TEMPERATURE, Costs

from ..core._predictions import (
    Outcomes,
    Predicted,
    check_stored,
    explain_small_kernel,
    for_each_launch,
    outcome_of,
    stored_by,
)
from ._launches import LAUNCHES, SUSTAINED_LAUNCHES
from ._steps import BRIEF, EVERY_STEP, IDLE, SUSTAINED, celsius_of, step_samples, watts_of, window, with_watts

BY_NAME = {launch.name: launch for launch in LAUNCHES}
LAUNCHES_BETWEEN_BASELINES = 11
FEWEST_LAUNCHES = 20
LOW_POWER_SHARE = 0.8
_MOST_INSTRUCTIONS = 8192


def axes(device: Device) -> list[Grid]:
    grids: list[Grid] = []
    for index, first in enumerate(range(0, len(LAUNCHES), LAUNCHES_BETWEEN_BASELINES)):
        names = [launch.name for launch in LAUNCHES[first : first + LAUNCHES_BETWEEN_BASELINES]]
        grids.append({"launch": [IDLE, *names], "duration": [BRIEF], "round": [index]})
    return [*grids, {"launch": SUSTAINED_LAUNCHES, "duration": [SUSTAINED], "round": [0]}]


def build(point: Point) -> Cuda:
    launch = LAUNCHES[0] if point.launch == IDLE else BY_NAME[point.launch]
    return Cuda(launch.source).expect(**{launch.kernel: whole(others=_MOST_INSTRUCTIONS, local_memory=True)})


def counts_of(name: str, cubin: bytes, gpu: Device, store: Path | None) -> Predicted:
    launch = BY_NAME[name]
    arguments = launch.build_arguments()
    shape = launch.kernel, launch.grid, launch.block, arguments
    report = microbench.explain(cubin, *shape, shared_bytes=launch.shared_bytes, gpu=gpu, store=store)
    if not report.energy_counts:
        raise MicrobenchError(str(report.summary["reason"]))
    return Predicted(report.energy_counts, stored_by(report, arguments))


def count_all(device: Device, store: Path, processes: int) -> Outcomes:
    explain_small_kernel(device, store)
    return for_each_launch(counts_of, LAUNCHES, Path(__file__), device, store, processes)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    if point.launch == IDLE:
        code.cupy_kernel(LAUNCHES[0].kernel)  # a point needs a contract, and this one launches nothing
        no_output("the card is idle")
        yield from step_samples(gpu, None, point.duration)
        return
    launch = BY_NAME[point.launch]
    arguments = [gpu.upload(value) if isinstance(value, np.ndarray) else value for value in launch.build_arguments()]
    run = code.bind(launch.kernel, launch.grid, launch.block, *arguments, shared_bytes=launch.shared_bytes)
    counts, stored = outcome_of(gpu, launch)
    run()
    check_stored(stored, arguments)
    yield from step_samples(gpu, run, point.duration, **counts)


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    """Add each point's idle power, and its predictions if the card's prices are known."""
    steps = with_watts(samples)
    idle = select(steps, {"launch": IDLE})
    if idle.empty:
        return steps.assign(no_model_reason="the idle card was not measured")
    baselines = idle.groupby("point")["power_watts"].median()
    steps = steps.assign(idle_watts=np.interp(steps["point"], baselines.index, baselines))
    try:
        costs = Costs.from_findings(used)
    except MicrobenchError:
        return steps.assign(no_model_reason="energy.instructions was not measured on this card")
    try:
        costs = costs.at_idle(idle["power_watts"].median(), celsius_of(idle) or costs.idle_celsius)
    except MicrobenchError as error:
        return steps.assign(no_model_reason=str(error))
    limit_watts, predictions = device.power_limit_w or np.inf, {}
    for index, rows in steps[steps["launch"] != IDLE].groupby("point"):
        counts, seconds = rows[model.COUNTS].iloc[0].to_dict(), 1 / rows["launches_per_s"].mean()
        costs = replace(costs, idle_watts=rows["idle_watts"].iloc[0])
        launch = model.Launch(costs, counts, seconds, rows["clock_mhz"].mean())
        joules = launch.at(launch.clock_mhz).joules
        predictions[index] = {"predicted_watts": launch.watts_under(limit_watts) - costs.idle_watts}
        predictions[index]["largest_cause"] = list(model.CAUSES).index(max(model.CAUSES, key=joules.__getitem__))
        if rows["duration"].iloc[0] == SUSTAINED:
            settled = launch.settled(limit_watts)
            predictions[index] |= {"predicted_mhz": settled.clock_mhz} if settled else {}
    return steps.join(DataFrame.from_dict(predictions, orient="index"), on="point")


def by_launch(samples: DataFrame) -> DataFrame:
    """Return a row for each predicted launch of each GPU. Its energies are above idle."""
    columns = ["power_watts", "idle_watts", "launches_per_s", "predicted_watts", "largest_cause"]
    steps = select(samples, {"duration": BRIEF}).reindex(columns=["gpu", "launch", *columns])
    medians = steps.astype(dict.fromkeys(columns, float)).groupby(["gpu", "launch"], sort=False).median().reset_index()
    measured_watts = medians["power_watts"] - medians["idle_watts"]
    launches = medians.assign(
        measured_watts=measured_watts,
        measured_mj=1000 * measured_watts / medians["launches_per_s"],
        predicted_mj=1000 * medians["predicted_watts"] / medians["launches_per_s"],
    ).dropna(subset=["measured_mj", "predicted_mj"])
    return launches.assign(error_percent=100 * (launches["predicted_mj"] / launches["measured_mj"] - 1))


def clock_errors(samples: DataFrame) -> list[float]:
    sustained = select(samples, {"duration": SUSTAINED}).reindex(columns=["point", "clock_mhz", "predicted_mhz"])
    windows = [window(rows) for _, rows in sustained.groupby("point")]
    return [100 * abs(rows["predicted_mhz"].mean() / rows["clock_mhz"].mean() - 1) for rows in windows]


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    launches = by_launch(samples)
    low_power = launches[launches["power_watts"] < LOW_POWER_SHARE * (device.power_limit_w or np.inf)]
    errors, of_clocks = launches["error_percent"].abs(), clock_errors(samples)
    reasons = samples.reindex(columns=["no_model_reason"])["no_model_reason"].dropna()
    missing = reasons.iloc[0] if len(reasons) else "too few launches were measured"
    under = f"under {100 * LOW_POWER_SHARE:.0f} % of the power limit"

    def finding(name: str, outcome: Interval | float | None, title: str, method: str) -> Finding:
        known = outcome if len(launches) >= FEWEST_LAUNCHES else None
        return inferred(f"energy.{name}", known, missing, title=title, method=method)

    def error(name: str, cases: DataFrame, predicted: ArrayLike, title: str) -> Finding:
        method = f"the mean absolute error of the joules above idle over {len(cases)} launches, given their times"
        return finding(f"{name}_mape_percent", mean_error(predicted, cases["measured_watts"]), title, method)

    median_watts = np.full(len(launches), launches["measured_watts"].median())
    return [
        inferred(
            VALIDATION_IDLE,
            watts_of(select(samples, {"launch": IDLE})),
            "it has too few steps",
            title="Idle power between the launches",
            method="prices are scaled if it differs from energy.idle_watts by over 4 % more than the heat explains",
            where={"launch": IDLE},
        ),
        inferred(
            VALIDATION_TEMPERATURE,
            celsius_of(select(samples, {"launch": IDLE})),
            "NVML gave no temperature",
            title="Temperature of the idle card between the launches",
            method="the median over the run",
            where={"launch": IDLE},
        ),
        error("model", launches, launches["predicted_watts"], "Error of a kernel's predicted energy"),
        error("model_low_power", low_power, low_power["predicted_watts"], f"Error of the predicted energy {under}"),
        error("one_power", launches, median_watts, "Error of one power for all kernels"),
        finding(
            "model_p90_percent",
            errors.quantile(0.9),
            "Error that nine predicted energies in ten are within",
            "the 90th percentile",
        ),
        finding("model_worst_percent", errors.max(), "Largest error of a predicted energy", "over all launches"),
        finding("model_launches_count", len(launches), "Launches that the energy model is tested on", ""),
        finding("model_low_power_launches_count", len(low_power), f"Launches {under}", ""),
        inferred(
            "energy.model_clock_worst_percent",
            max(of_clocks) if of_clocks and np.isfinite(of_clocks).all() else None,
            "the sustained launches were not measured, or their clock is not predicted",
            title="Largest error of a predicted settled clock",
            method=f"over {len(of_clocks)} tensor-core kernels, given their measured cycles",
        ),
    ]


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    launches = by_launch(samples).sort_values("error_percent", key=abs, ascending=False)
    columns = {
        "Launch": launches["launch"],
        "Time, µs": 1e6 / launches["launches_per_s"],
        "Board, W": launches["power_watts"],
        "Measured above idle, mJ": launches["measured_mj"],
        "Predicted above idle, mJ": launches["predicted_mj"],
        "Error, %": launches["error_percent"],
        "Largest predicted cause": [list(model.CAUSES)[int(index)] for index in launches["largest_cause"]],
    }
    return DataFrame(columns).reset_index(drop=True)


def draw(samples: DataFrame, ax: Plot) -> None:
    # Energies span decades only because the times do, which are given. The powers show what the model adds.
    plots.parity(ax, by_launch(samples), "measured_watts", "predicted_watts")
    ax.set(xlabel="Measured power above idle (W)", ylabel="Predicted power above idle (W)")


PROBE = Probe(
    version=3,
    needs=[arch_exactly(90, "the emulator")],
    axes=axes,
    build=build,
    measure=measure,
    uses={"energy.instructions": ["energy.*"]},
    derive=derive,
    analyze=analyze,
    draw=draw,
    tabulate=tabulate,
    sampling=EVERY_STEP,
    deadline_s=1200,
    set_up=explain_small_kernel,
    precompute=count_all,
    needs_cool_card=True,
)
