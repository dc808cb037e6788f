"""Is it faster to keep a decision on the device than to return four bytes and launch again?

In each of 32 epochs, one kernel votes on the state and one of two launches then advances it. The host can make that
choice: it copies the vote back, waits, and launches. Or a conditional node makes it, in one graph for all epochs. The
negative control also has a conditional node, but only repeats a choice that the host has made. A fourth way lets the
host poll the vote in mapped memory. Every route taken, and the final state, must equal the host's own.

The host's side is the native loop, so Python would lose more. Building the graphs is not counted.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    check,
    graphs,
    native,
    plots,
    ratio,
    typical,
    whole,
)

from ._layers import cleared, rounds, took_us
from ._stir import new_words, stir

WAYS = {
    "host": "The host copies and waits",
    "polling": "The host polls",
    "device": "A conditional node",
    "nested": "Control: the host, then a node",
}
EPOCHS, THREADS, LINE = 32, 256, 32
EVEN, ODD = 1, 2


def axes(device: Device) -> Axes:
    return {"way": list(WAYS)}


def build(point: Point) -> Cuda:
    contracts = {"advance": whole(LDG=1, STG=1, others=16)}
    if point.way == "device":
        contracts["decide_in_graph"] = whole(LDG=1, BAR=1, STG=1, CALL=1, others=40)
    else:
        contracts["decide"] = whole(LDG=1, BAR=1, STG=1, CALL=0, others=24)
    if point.way == "nested":
        contracts["repeat_choice"] = whole(CALL=1, others=24)
    return Cuda().expect(**contracts)


def oracle(state: NDArray[np.uint32]) -> tuple[list[int], NDArray[np.uint32]]:
    routes = []
    for _ in range(EPOCHS):
        routes.append(ODD if (state & 1).sum() % 2 else EVEN)
        state = stir(state + np.uint32(routes[-1]))
    return routes, state


def epochs(code: Module, way: str, state: Any, routes: Any, lines: Any) -> list[native.Step]:
    main, advance = native.Stream.main(), code.native("advance")

    def branch(decide: Any, grid_and_arguments: tuple[Any, ...]) -> graphs.Branch:
        return graphs.Branch(
            lambda stream, handle: decide.call(*grid_and_arguments, handle, stream=stream),
            lambda stream: advance.call(1, THREADS, state, ODD, stream=stream),
            lambda stream: advance.call(1, THREADS, state, EVEN, stream=stream),
        )

    if way == "device":
        decide = code.native("decide_in_graph")
        branches = [branch(decide, (1, THREADS, state, routes[epoch:])) for epoch in range(EPOCHS)]
        return [graphs.branching(branches).replay(main)]
    decide, take = code.native("decide"), {route: advance.call(1, THREADS, state, route) for route in (EVEN, ODD)}
    if way == "nested":
        repeat = code.native("repeat_choice")
        take = {route: graphs.branching([branch(repeat, (1, 1, route - EVEN))]).replay(main) for route in take}
    steps = []
    for epoch in range(EPOCHS):
        word = lines.host[LINE * epoch :][:1]
        if way == "polling":
            steps += [decide.call(1, THREADS, state, lines.device[LINE * epoch :]), native.until_set(word)]
        else:
            route = routes[epoch : epoch + 1]
            steps += [decide.call(1, THREADS, state, route), main.fetch(word, route), main.synchronize()]
        steps += [*native.only_if(word, EVEN, take[EVEN]), *native.only_if(word, ODD, take[ODD])]
    return steps


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    state, routes = cleared(gpu, THREADS, np.uint32), cleared(gpu, EPOCHS, np.uint32)
    lines = gpu.host_mapped(LINE * EPOCHS, np.uint32)
    run = native.script([*epochs(code, point.way, state, routes, lines), native.Stream.main().synchronize()])
    while True:
        state.set(start := new_words(gpu, THREADS))
        gpu.poison(routes)
        lines.host[:] = 0
        gpu.synchronize()
        time_us = took_us(run())
        taken = routes.get() if point.way == "device" else lines.host[::LINE]
        expected_routes, expected_state = oracle(start)
        check(taken.tolist() == expected_routes, "a route differs from the host's")
        check(np.array_equal(state.get(), expected_state), "the final state differs from the host's")
        yield {"epoch_us": time_us / EPOCHS}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    host, polling, on_device, nested = (
        typical(
            f"launch.decision_{way}_us",
            samples,
            "epoch_us",
            where={"way": way},
            title=f"An epoch: {title.lower()}",
            method=f"wall time of {EPOCHS} epochs, over their number",
        )
        for way, title in WAYS.items()
    )
    gains = {
        "device_decision_speedup": (host, on_device, "Gain from deciding on the device"),
        "device_decision_speedup_on_polling": (polling, on_device, "The same, against a host that polls"),
        "nested_graph_speedup": (host, nested, "Gain from a nested graph that removes no host decision"),
    }
    return [host, polling, on_device, nested] + [
        ratio(f"launch.{name}_ratio", before, after, title=title, headline=after is on_device and before is host)
        for name, (before, after, title) in gains.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.bars(ax, samples, samples["way"].map(WAYS), "epoch_us")
    ax.set_xlabel("Time of an epoch (µs)")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=rounds(30),
    headline=True,
)
