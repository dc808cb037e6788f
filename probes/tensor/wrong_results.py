"""Does every SM compute correctly, both when the card is cool and under load?

Each workload runs one kind of arithmetic on seeded operands: FP32, FP64, INT32, and each dense format that `mma.sync`
or `wgmma` supports natively. Every warp does the same work. It stores a digest of all its results, which any one wrong
bit changes, with its SM and its sub-core. The digest must equal the CPU's. The operands vary in sign, exponent and
every bit of the significand. A tensor core's sums are exact under any rounding. Only on sm_90, whose rounding is known
bit for bit, half of them are rounded.

The workloads run eight times at first. Then they alternate with 8 ms of FP16 products at the tensor cores' full rate,
for one second, and run eight times more. That load is checked too. To sustain it for longer, set `load_ms`.

An SM is exact only if each of its four sub-cores ran each workload in each sample, and no warp was wrong. A warp's
sub-core is its hardware slot, `%warpid`, modulo four. Nothing is averaged, and there is no warm-up. The last point runs
no kernel: it fails the probe if a result was wrong, and leaves the other points to show where.

Loads, registers and the integer unit take part in every workload, so a fault in one of those shows in several units.
Special functions, sparse and FP16-accumulating products and `tcgen05` are not checked. A fault that needs rare operands
or minutes of heat can be missed.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from pandas import DataFrame, concat

from microbench import (
    Axes,
    Code,
    Device,
    Finding,
    Gpu,
    Library,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    arch_at_least,
    check,
    inferred,
    plots,
)
from microbench.families.tensor import exactness, workloads

from ._checked_work import POISONED, CheckedWork, Tally, kernels_for, tally

VERDICT = "verdict"
SHORT_LOAD_STEPS = 256
LOAD_LAUNCH_S = 0.008
LONGEST_SAMPLE_S = 10  # well within a sample's deadline
REST_S = 0.2
RIGHT, WRONG, UNPROVED = "right", "wrong", "not shown to be right"
MARKERS = {WRONG: "X", UNPROVED: "|"}


def axes(device: Device) -> Axes:
    return {"stage": [*exactness.STAGES, VERDICT], "load_ms": [1000], "arch": [device.arch]}


def build(point: Point) -> Code:
    return Library("the verdict runs no kernel") if point.stage == VERDICT else kernels_for(point.arch)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    so_far: list[DataFrame] = gpu.keep("samples", list)
    if point.stage == VERDICT:
        found = exactness.Exactness.of(concat(so_far or [DataFrame()], ignore_index=True), gpu.device)
        time.sleep(REST_S)  # so that the next probe does not start at the power limit
        yield {"wrong_sms_count": len(found.wrong)}
        check(not found.wrong, found.fault)
        return
    for sample in checked_samples(gpu, code, point):
        so_far.append(DataFrame({**sample, "stage": point.stage, "point": 0, "sample": len(so_far)}))
        yield sample


def checked_samples(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    """Yield the distinct digests of each place. A wrong one raises nothing here, so that all of them are stored."""
    work = gpu.keep("work", lambda: CheckedWork(gpu, point.arch))
    expected = {workloads.WORKLOADS.index(name): answer.digest for name, answer in work.answers.items()}
    # This is timed once, so that its clock is not recorded as that of the load.
    short_s = gpu.keep("short load", lambda: gpu.timer(work.bind(code, workloads.LOAD, SHORT_LOAD_STEPS))())
    load_steps, durations_s = SHORT_LOAD_STEPS, [0.0]  # the last sample is one batch, after the load if there is one
    if point.stage == "loaded":
        load_steps = math.ceil(SHORT_LOAD_STEPS * LOAD_LAUNCH_S / short_s)
        parts = max(1, math.ceil(point.load_ms / 1000 / LONGEST_SAMPLE_S))
        durations_s = [point.load_ms / 1000 / parts] * parts + durations_s
    queue = work.batch(code, load_steps)
    queue()
    for index, seconds in enumerate(durations_s):
        warps: Tally = Counter()
        deadline = time.monotonic() + seconds
        ended, all_stored = False, True
        while not ended:
            batch = work.read()
            ended = time.monotonic() >= deadline
            if index < len(durations_s) - 1:
                queue()  # it runs while this batch is counted
            for (workload, digest), records in zip(expected.items(), batch, strict=True):
                stored = records[records["last_place"] != POISONED]
                all_stored &= len(stored) == len(records)
                warps.update(tally(stored, workload, digest))
        if warps:
            keys, counts = zip(*sorted(warps.items()), strict=True)
            columns = dict(zip(("workload", "sm", "sub_core", "digest"), np.transpose(keys), strict=True))
            yield {"warps": counts, **columns, "cpu_digest": [expected[workload] for workload in columns["workload"]]}
        check(all_stored, "a warp stored no result")


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    found = exactness.Exactness.of(samples, device)
    count = len(workloads.workloads(device.arch))
    coverage = f"{count} workloads on each sub-core of {device.sm_count} SMs, cool and under load, bit for bit"
    return [
        inferred(
            exactness.FINDING,
            found.percent,
            found.doubt,
            where={"stage": list(exactness.STAGES)},
            title="SMs whose every result equals the CPU's",
            method="; ".join(filter(None, [found.fault, found.doubt])) or coverage,
            headline=True,
        )
    ]


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    def summary(name: str, rows: DataFrame) -> dict[str, object]:
        wrong, placed = rows[rows["wrong"]], rows[rows["sub_core"] != exactness.MOVED]
        return {
            "Workload": workloads.title(name),
            "Unit": workloads.unit(name),
            "Sub-cores reached": placed.groupby(["sm", "sub_core"]).ngroups,
            "Digests checked": int(rows["warps"].sum()),
            "Wrong": int(wrong["warps"].sum()),
            "On SM": ", ".join(str(int(sm)) for sm in sorted(set(wrong["sm"]))),
        }

    by_workload = exactness.with_outcomes(samples).groupby("name", sort=False)
    return DataFrame([summary(str(name), rows) for name, rows in by_workload])


def outcomes(samples: DataFrame) -> DataFrame:
    """Return the outcome of each workload on each SM of one card."""
    rows = exactness.with_outcomes(samples)
    rows["reached"] = rows["sub_core"].where((rows["sub_core"] != exactness.MOVED) & ~rows["disputed"])
    by_sample = rows.groupby(["workload", "sm", "point", "sample"])["reached"].nunique()
    complete = (by_sample.unstack(["point", "sample"]) == workloads.SUB_CORES).all(axis=1)
    wrong = rows.groupby(["workload", "sm"])["wrong"].any()
    outcome = np.select([wrong, ~complete], [WRONG, UNPROVED], RIGHT)
    return DataFrame({"outcome": outcome}, index=wrong.index).reset_index()


def draw(samples: DataFrame, ax: Plot) -> None:
    indices = np.unique(samples.reindex(columns=["workload"]).dropna()).astype(int)
    titles = np.array([workloads.title(workloads.WORKLOADS[index]) for index in indices])
    palette = plots.gpu_colours(samples)
    height = 0.7 / len(palette)
    for lane, (gpu, colour) in enumerate(palette.items()):
        cells = outcomes(samples[samples["gpu"] == gpu])
        cells["row"] = np.searchsorted(indices, cells["workload"])
        cells["y"] = cells["row"] - 0.35 + (lane + 0.5) * height
        for outcome, shown in cells.groupby("outcome"):
            drawn: object
            if outcome == RIGHT:  # neighbouring SMs share one bar, since thousands of cells would make a large file
                starts_run = (shown["sm"].diff() != 1) | (shown["row"].diff() != 0)
                runs = shown.groupby(starts_run.cumsum()).agg(y=("y", "min"), first=("sm", "min"), last=("sm", "max"))
                drawn = ax.hlines(runs["y"], runs["first"] - 0.5, runs["last"] + 0.5, colour, alpha=0.45, linewidth=7)
            else:
                drawn = ax.scatter(shown["sm"], shown["y"], s=45, color="black", marker=MARKERS[outcome], zorder=3)
            plots.mark(drawn, gpu=gpu, series=str(outcome), x=shown["sm"], row=titles[shown["row"]])
    ax.figure.set_figheight(1.2 + len(titles) * (0.1 + 0.13 * len(palette)))  # type: ignore[union-attr]
    ax.set_yticks(range(len(titles)), titles.tolist())
    ax.set(xlabel="SM", ylim=(max(len(titles), 1) - 0.5, -0.5))
    ax.grid(False)
    plots.legend(ax)


PROBE = Probe(
    version=1,
    needs=[arch_at_least(75, "mma.sync m16n8k8")],
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    tabulate=tabulate,
    sampling=Sampling(min_samples=10**6, max_samples=10**6, warmup_limit_s=0),  # `measure` decides when to stop
    timed_on_device=True,  # a slow host only leaves gaps in the load
    headline=True,
)
