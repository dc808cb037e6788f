"""What does a graph cost to build, update and replay, and after how many replays does it break even?

Small dependent kernels form a chain, four parallel chains, or a row of diamonds. When launched eagerly, the last two
use streams and events. Each sample captures the same calls into a new graph, instantiates it, and replays it. It then
updates every node from a second capture, which is not timed, and finally updates a single node. Each replay is checked
against the CPU reference. All times are taken on the host, and a run's time includes the wait for it. The phases are
called from Python, which adds a few microseconds to each.

The set-up cost is the capture, the instantiation and the extra time of the first replay. The break-even count is that
cost divided by the time that a replay saves. The kernels do almost nothing. Longer kernels would hide the eager
launches, and the count would grow.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from pandas import DataFrame

from microbench import (
    MIN_SAMPLES,
    Axes,
    Device,
    Finding,
    Gpu,
    Interval,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    graphs,
    inferred,
    median_interval,
    native,
    plots,
    select,
    typical,
)

from ._hash import draw_words
from ._layers import elapsed_us, interleaved_sampling
from ._nodes import Nodes, build

SHAPES = {"chain": "Chain", "branches": "Four chains", "diamonds": "Diamonds", "cupy_chain": "Chain, from CuPy"}
PHASES = {
    "capture": "Capture",
    "instantiate": "Instantiation",
    "first_replay": "First replay",
    "update": "Update of all nodes",
    "eager": "Eager run",
    "replay": "Replay",
    "replay_call": "Replay call",
    "node_update": "Update of one node",
}
FEW_NODES, MANY_NODES = 16, 256
T = TypeVar("T")


def axes(device: Device) -> Axes:
    return {"shape": list(SHAPES), "node_count": [1, 4, FEW_NODES, 64, MANY_NODES, 1024]}


def call_and_time(work: Callable[[], T]) -> tuple[T, float]:
    """Return the result of `work()`, and the microseconds that it took."""
    began = time.perf_counter_ns()
    return work(), (time.perf_counter_ns() - began) / 1000


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    nodes, main = Nodes(gpu, point.shape, point.node_count), native.Stream.main()
    launcher = code.through("cupy" if point.shape == "cupy_chain" else "native", "node")
    old_salt, new_salt = draw_words(gpu, 2).tolist()
    calls = nodes.calls(launcher, old_salt)
    eager, queue = native.script([*calls, launcher.wait()]), native.script(calls)
    as_captured, updated = nodes.expected(old_salt), nodes.expected(new_salt)
    last_restored = nodes.expected(new_salt, old_salt)
    eager()
    nodes.verify(as_captured)
    updated_graph = graphs.Graph(main, native.script(nodes.calls(launcher, new_salt)))

    def run_and_verify(run: native.Script, expected: list[int]) -> tuple[float, float]:
        """Return the microseconds of the whole script, and of its first call."""
        timestamps = run()
        nodes.verify(expected)
        return elapsed_us(timestamps), elapsed_us(timestamps[:2])

    def sample() -> Sample:
        graphs.Graph(main, queue).instantiate()  # the other points have left this path cold
        graph, capture_us = call_and_time(lambda: graphs.Graph(main, queue))
        executable, instantiate_us = call_and_time(graph.instantiate)
        replay = native.script([executable.replay(main), main.synchronize()])
        first_us, _ = run_and_verify(replay, as_captured)
        run_and_verify(eager, as_captured)  # both are timed warm, as in a loop
        eager_us, _ = run_and_verify(eager, as_captured)
        run_and_verify(replay, as_captured)
        replay_us, call_us = run_and_verify(replay, as_captured)
        _, update_us = call_and_time(lambda: executable.update(updated_graph))
        run_and_verify(replay, updated)
        _, node_update_us = call_and_time(executable.node_restorer(graph.nodes()[-1]))
        run_and_verify(replay, last_restored)
        times = capture_us, instantiate_us, first_us, update_us, eager_us, replay_us, call_us, node_update_us
        return {f"{phase}_us": time_us for phase, time_us in zip(PHASES, times, strict=True)}

    while True:
        yield sample()


def break_even(rows: DataFrame) -> Interval | None:
    """Return the number of replays that repay a graph's set-up, or None unless a replay is clearly faster."""
    if len(rows) < MIN_SAMPLES:
        return None
    saved = median_interval(rows["eager_us"] - rows["replay_us"])
    if saved.low <= 0:
        return None
    set_up = median_interval(rows["capture_us"] + rows["instantiate_us"] + rows["first_replay_us"] - rows["replay_us"])
    return Interval(*(max(1, math.ceil(replays)) for replays in set_up.divided_by(saved)))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    findings = []
    for shape, title in SHAPES.items():
        findings += [
            typical(
                f"launch.graph_{shape}_{phase}_us",
                samples,
                f"{phase}_us",
                where={"shape": shape, "node_count": MANY_NODES},
                title=f"{title}, {MANY_NODES} nodes: {label.lower()}",
                method="timed on the host",
            )
            for phase, label in PHASES.items()
            if shape != "cupy_chain" or phase in ("capture", "eager")
        ]
        findings += [
            inferred(
                f"launch.graph_{shape}_{count}_break_even_count",
                break_even(select(samples, {"shape": shape, "node_count": count})),
                "a replay is not clearly faster, or the samples are too few",
                where={"shape": shape, "node_count": count},
                title=f"{title}, {count} nodes: replays to break even",
                method="set-up time divided by the saving per replay, rounded up",
            )
            for count in (FEW_NODES, MANY_NODES)
        ]
    return findings


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    table: dict[str, dict[str, str]] = {}
    for (shape, count), rows in samples.groupby(["shape", "node_count"], sort=False):
        replays = break_even(rows)
        cell = f"{replays.value:g} ({replays.low:g} to {replays.high:g})" if replays else "no clear gain"
        heading = "1 node" if count == 1 else f"{count} nodes"
        table.setdefault(SHAPES[shape], {})[heading] = cell
    return DataFrame.from_dict(table, orient="index").rename_axis("Replays to break even").reset_index()


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = samples.assign(shape=samples["shape"].map(SHAPES))
    with plots.panels(ax, 3, 2, share_y=True, row_inches=2.3) as panels:
        for panel, (phase, label) in zip(panels, PHASES.items(), strict=False):
            plots.curve(panel, rows, "node_count", f"{phase}_us", style="shape", log=True)
            panel.set(title=label, xlabel="Nodes", ylabel="Time (µs)")


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=lambda device: {"shape": list(SHAPES), "node_count": [FEW_NODES, MANY_NODES]},
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    tabulate=tabulate,
    sampling=interleaved_sampling(9, warm_up=False),
)
