"""What does a graph cost to make, to change and to replay, and after how many replays does it pay?

Small dependent kernels form a chain, four chains side by side, or a row of diamonds. Eagerly, the last two use streams
and events. Each sample captures the same calls into a new graph, instantiates it, and replays it. It then updates every
node from a second capture, whose own time is not counted, and after that one node alone. Each replay is checked against
the host. All times are the host's, and a run's time includes the wait for it. The phases are called from Python, which
adds a few microseconds to each.

The set-up is the capture, the instantiation and what the first replay takes longer. The break-even count is that, over
what a replay saves. The kernels do almost nothing: longer ones hide the eager launches, and the count grows.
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

from ._layers import rounds, took_us
from ._nodes import Nodes, build
from ._stir import new_words

SHAPES = {"chain": "Chain", "branches": "Four chains", "diamonds": "Diamonds", "cupy_chain": "Chain, from CuPy"}
PHASES = {
    "capture": "Capture",
    "instantiate": "Instantiation",
    "first_replay": "First replay",
    "update": "Update of all nodes",
    "eager": "Eager run",
    "replay": "Replay",
    "replay_call": "A replay's call",
    "node_update": "Update of one node",
}
FEW, MANY = 16, 256
T = TypeVar("T")


def axes(device: Device) -> Axes:
    return {"shape": list(SHAPES), "node_count": [1, 4, FEW, 64, MANY, 1024]}


def clocked(work: Callable[[], T]) -> tuple[T, float]:
    began = time.perf_counter_ns()
    return work(), (time.perf_counter_ns() - began) / 1000


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    nodes, main = Nodes(gpu, point.shape, point.node_count), native.Stream.main()
    launcher = code.through("cupy" if point.shape == "cupy_chain" else "native", "node")
    old, new = new_words(gpu, 2).tolist()
    calls = nodes.calls(launcher, old)
    eager, queue = native.script([*calls, launcher.wait()]), native.script(calls)
    as_captured, updated, last_restored = nodes.expected(old), nodes.expected(new), nodes.expected(new, old)
    eager()
    nodes.verify(as_captured)
    other = graphs.Graph(main, native.script(nodes.calls(launcher, new)))

    def checked(run: native.Script, expected: list[int]) -> tuple[float, float]:
        stamps = run()
        nodes.verify(expected)
        return took_us(stamps), took_us(stamps[:2])

    def sample() -> Sample:
        graphs.Graph(main, queue).instantiate()  # the other points have left this path cold
        graph, capture_us = clocked(lambda: graphs.Graph(main, queue))
        executable, instantiate_us = clocked(graph.instantiate)
        replay = native.script([executable.replay(main), main.synchronize()])
        first_us, _ = checked(replay, as_captured)
        checked(eager, as_captured)  # both are timed warm, as in a loop
        eager_us, _ = checked(eager, as_captured)
        checked(replay, as_captured)
        replay_us, call_us = checked(replay, as_captured)
        _, update_us = clocked(lambda: executable.update(other))
        checked(replay, updated)
        _, node_update_us = clocked(executable.node_restorer(graph.nodes()[-1]))
        checked(replay, last_restored)
        times = capture_us, instantiate_us, first_us, update_us, eager_us, replay_us, call_us, node_update_us
        return {f"{phase}_us": took for phase, took in zip(PHASES, times, strict=True)}

    while True:
        yield sample()


def break_even(rows: DataFrame) -> Interval | None:
    """None unless a replay is clearly faster."""
    if len(rows) < MIN_SAMPLES or (saved := median_interval(rows["eager_us"] - rows["replay_us"])).low <= 0:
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
                where={"shape": shape, "node_count": MANY},
                title=f"{title}, {MANY} nodes: {label.lower()}",
                method="by the host's clock",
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
                title=f"{title}, {count} nodes: replays until the graph has paid",
                method="set-up over the saving of one replay, rounded up",
            )
            for count in (FEW, MANY)
        ]
    return findings


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    table: dict[str, dict[str, str]] = {}
    for (shape, count), rows in samples.groupby(["shape", "node_count"], sort=False):
        replays = break_even(rows)
        cell = f"{replays.value:g} ({replays.low:g} to {replays.high:g})" if replays else "no clear gain"
        table.setdefault(SHAPES[shape], {})[f"{count} node{'s' * (count > 1)}"] = cell
    return DataFrame.from_dict(table, orient="index").rename_axis("Replays to break even").reset_index()


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = samples.assign(shape=samples["shape"].map(SHAPES))
    with plots.panels(ax, 3, 2, share_y=True, row_inches=2.3) as made:
        for panel, (phase, label) in zip(made, PHASES.items(), strict=False):
            plots.curve(panel, rows, "node_count", f"{phase}_us", style="shape", log=True)
            panel.set(title=label, xlabel="Nodes", ylabel="Time (µs)")


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=lambda device: {"shape": list(SHAPES), "node_count": [FEW, MANY]},
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    tabulate=tabulate,
    sampling=rounds(9, warm_up=False),
)
