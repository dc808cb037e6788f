"""Where does the time between a launch call and a finished kernel go, in each layer?

One small kernel with one array logs its own start and end. The *call* is the host's time for each launch of a burst.
The *gap* is the device's idle time between kernels that were all queued ahead. Then the kernel is launched alone: *to
the start* runs from the beginning of the call, and the *round trip* until the layer's own wait returns. The graph has
one node, and is launched natively. As a control, a wrapper holds each CuPy call up by 20 µs, which must show in
the call and not in the gap.

To compare a host time with a device time, the host rings a polling kernel before and after. That bounds the offset
between the two clocks, and the bound is added to the interval. The kernel's first and last instructions lie outside its
own readings, and count as gap.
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

from ._layers import LAYERS, in_microseconds, rounds, widened
from ._mark import build, new_log, read_log

CASES = {**LAYERS, "graph": "Graph of one node", "delayed": "CuPy, held up"}
STAGES = {"call": "Call", "gap": "Gap on the device", "start": "To the start", "trip": "Round trip"}
EACH = 64
DELAY_NS = 20_000


def axes(device: Device) -> Axes:
    return {"layer": list(CASES)}


def held_up(call: native.Call) -> native.Call:
    def wrapper() -> None:
        until = time.monotonic_ns() + DELAY_NS
        while time.monotonic_ns() < until:
            pass
        call()

    return wrapper


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    launcher = code.through({"graph": "native", "delayed": "cupy"}.get(point.layer, point.layer), "mark")
    launch = launcher.call(1, 1, log := new_log(gpu))
    launch()
    if point.layer == "graph":
        launch = graphs.Graph(main := native.Stream.main(), launch).instantiate().replay(main)
    elif point.layer == "delayed":
        launch = held_up(launch)
    burst, one_by_one = native.script([launch] * (1 + EACH)), native.script([launch, launcher.wait()] * EACH)
    queue_ahead = gpu.timer(burst)
    read_log(gpu, log, 2 + EACH)
    while True:
        queue_ahead()
        began, ended = read_log(gpu, log, 1 + EACH)
        gaps = began[1:] - ended[:-1]
        calls = np.diff(burst()[1:])
        read_log(gpu, log, 1 + EACH)
        with gpu.both_clocks() as clocks:
            stamps = one_by_one()
        called, returned = stamps[:-1:2], stamps[2::2]
        began, ended = map(clocks.on_host, read_log(gpu, log, EACH))
        inside = min((began - called).min(), (returned - ended).min()) / 1000
        check(inside > -clocks.doubt_us, "a kernel ran outside the time between its call and the end of its wait")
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
    name, title, where = f"launch.{case}_{stage}", f"{CASES[case]}: {label.lower()}", {"layer": case}
    metric, each = ("mean_gap_us", "mean") if stage == "gap" else (f"{stage}_us", "median")
    usual = typical(f"{name}_us", samples, metric, where=where, title=title, method=f"{each} of {EACH}")
    yield widened(usual, samples, "clock_doubt_us") if stage in ("start", "return") else usual
    if stage in STAGES:
        about = {"title": f"{title}, 99th percentile", "method": "of single launches"}
        slow = tail(f"{name}_p99_us", samples, f"{stage}_us", where=where, **about)
        error = {"start": "clock_doubt_us", "gap": "tick_us"}.get(stage)
        yield widened(slow, samples, error) if error else slow


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    found = {
        finding.name: finding
        for case in CASES
        for stage, label in (STAGES | {"return": "From the end to the wait's return"}).items()
        for finding in stage_findings(samples, case, stage, label)
    }
    control = [
        difference(
            f"launch.delay_in_{stage}_us",
            *(found[f"launch.{case}_{stage}_us"] for case in ("delayed", "cupy")),
            title=f"Of a planted delay of {DELAY_NS // 1000} µs, the part in the {stage}",
            method="CuPy held up, less CuPy",
        )
        for stage in ("call", "gap")
    ]
    return [finding for name, finding in found.items() if "delayed" not in name] + control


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
    with plots.panels(ax, 2, 2, share_y=True) as made:
        for panel, (stage, label) in zip(made, STAGES.items(), strict=True):
            plots.tails(panel, samples, samples["layer"].map(CASES), f"{stage}_us")
            panel.set(
                xlabel=f"{label} (µs)", xlim=(0.8 * samples["gap_us"].clip(0.1).min(), 1.2 * samples["trip_us"].max())
            )
            panel.set_xticks([1, 10, 100])
        made[0].figure.set_figheight(3.2 + 2 * samples["gpu"].nunique())  # type: ignore[union-attr]


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    derive=in_microseconds,
    tabulate=tabulate,
    sampling=rounds(24),
)
