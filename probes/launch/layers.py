"""Where does the time between a launch call and a finished kernel go, in each layer?

A small kernel with one array argument logs its start and end times. The *call* is the host's time per launch in a
burst. The *gap* is the device's idle time between kernels that were all queued in advance. The kernel is then launched
alone. *Call to start* runs from the beginning of the call to the kernel's start, and the *round trip* runs until the
layer's wait returns. The graph has one node, and is launched natively. As a control, a wrapper delays each CuPy call by
20 µs, which must show in the call and not in the gap.

To compare host times with device times, the host exchanges messages with a polling kernel before and after each sample.
That bounds the offset between the two clocks, and the bound is added to the interval. The kernel's first and last
instructions fall outside its timestamps, so they count as part of the gap.
"""

import time
from collections.abc import Iterator, Mapping

import numpy as np
from pandas import DataFrame

from microbench import (
    Axes,
    Device,
    Finding,
    Gpu,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    check,
    difference,
    graphs,
    native,
    plots,
    tail,
    typical,
)

from ._layers import LAYERS, in_microseconds, interleaved_sampling, with_uncertainty
from ._mark import build, new_log, read_log

CASES = {**LAYERS, "graph": "Graph of one node", "delayed": "CuPy, delayed"}
STAGES = {"call": "Call", "gap": "Gap on the device", "start": "Call to start", "trip": "Round trip"}
LAUNCHES_PER_SAMPLE = 64
DELAY_NS = 20_000


def axes(device: Device) -> Axes:
    return {"layer": list(CASES)}


def delayed(call: native.Call) -> native.Call:
    def wrapper() -> None:
        until = time.monotonic_ns() + DELAY_NS
        while time.monotonic_ns() < until:
            pass
        call()

    return wrapper


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    launcher = code.through({"graph": "native", "delayed": "cupy"}.get(point.layer, point.layer), "mark")
    log = new_log(gpu)
    launch = launcher.call(1, 1, log)
    launch()
    if point.layer == "graph":
        main = native.Stream.main()
        launch = graphs.Graph(main, launch).instantiate().replay(main)
    elif point.layer == "delayed":
        launch = delayed(launch)
    burst = native.script([launch] * (1 + LAUNCHES_PER_SAMPLE))
    one_by_one = native.script([launch, launcher.wait()] * LAUNCHES_PER_SAMPLE)
    queue_ahead = gpu.timer(burst)
    read_log(gpu, log, 2 + LAUNCHES_PER_SAMPLE)
    while True:
        queue_ahead()
        began, ended = read_log(gpu, log, 1 + LAUNCHES_PER_SAMPLE)
        gaps = began[1:] - ended[:-1]
        calls = np.diff(burst()[1:])
        read_log(gpu, log, 1 + LAUNCHES_PER_SAMPLE)
        with gpu.both_clocks() as clocks:
            timestamps = one_by_one()
        called, returned = timestamps[:-1:2], timestamps[2::2]
        began, ended = map(clocks.on_host, read_log(gpu, log, LAUNCHES_PER_SAMPLE))
        margin_us = min((began - called).min(), (returned - ended).min()) / 1000
        check(margin_us > -clocks.doubt_us, "a kernel ran outside the time between its call and the end of its wait")
        yield {
            "call_ns": calls,
            "gap_ns": gaps,
            "start_ns": began - called,
            "trip_ns": returned - called,
            "mean_gap_us": gaps.mean() / 1000,  # a median would show the steps of a coarse timer
            "kernel_us": (ended - began).mean() / 1000,
            "return_us": np.median(returned - ended) / 1000,
            "clock_doubt_us": clocks.doubt_us,
            "tick_us": clocks.tick_us,
        }


def stage_findings(samples: DataFrame, case: str, stage: str, label: str) -> Iterator[Finding]:
    """Yield a stage's typical time and, if single launches were stored, its 99th percentile."""
    name = f"launch.{case}_{stage}"
    title = f"{CASES[case]}: {label.lower()}"
    where = {"layer": case}
    metric = "mean_gap_us" if stage == "gap" else f"{stage}_us"
    statistic = "mean" if stage == "gap" else "median"
    method = f"{statistic} of {LAUNCHES_PER_SAMPLE}"
    usual = typical(f"{name}_us", samples, metric, where=where, title=title, method=method)
    yield with_uncertainty(usual, samples, "clock_doubt_us") if stage in ("start", "return") else usual
    if stage in STAGES:
        title += ", 99th percentile"
        p99 = tail(f"{name}_p99_us", samples, f"{stage}_us", where=where, title=title, method="of single launches")
        column = {"start": "clock_doubt_us", "gap": "tick_us"}.get(stage)
        yield with_uncertainty(p99, samples, column) if column else p99


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    findings = {
        finding.name: finding
        for case in CASES
        for stage, label in (STAGES | {"return": "From kernel end to the wait's return"}).items()
        for finding in stage_findings(samples, case, stage, label)
    }
    control = [
        difference(
            f"launch.delay_in_{stage}_us",
            *(findings[f"launch.{case}_{stage}_us"] for case in ("delayed", "cupy")),
            title=f"Part of an injected {DELAY_NS // 1000} µs delay that shows in the {stage}",
            method="delayed CuPy minus plain CuPy",
        )
        for stage in ("call", "gap")
    ]
    return [finding for name, finding in findings.items() if "delayed" not in name] + control


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    columns = {
        "start_us": "Call to start (µs)",
        "kernel_us": "Kernel (µs)",
        "return_us": "End to return (µs)",
        "trip_us": "Round trip (µs)",
        "clock_doubt_us": "Clock offset ± (µs)",
    }
    table = samples.groupby(samples["layer"].map(CASES).rename("Layer"), sort=False)[list(columns)].median()
    return table.rename(columns=columns).reset_index()


def draw(samples: DataFrame, ax: Plot) -> None:
    with plots.panels(ax, 2, 2, share_y=True) as panels:
        for panel, (stage, label) in zip(panels, STAGES.items(), strict=True):
            plots.tails(panel, samples, samples["layer"].map(CASES), f"{stage}_us")
            panel.set(
                xlabel=f"{label} (µs)", xlim=(0.8 * samples["gap_us"].clip(0.1).min(), 1.2 * samples["trip_us"].max())
            )
            panel.set_xticks([1, 10, 100])
        panels[0].figure.set_figheight(3.2 + 2 * samples["gpu"].nunique())  # type: ignore[union-attr]


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    derive=in_microseconds,
    tabulate=tabulate,
    sampling=interleaved_sampling(24),
)
