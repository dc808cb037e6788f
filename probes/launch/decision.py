"""Is it faster to make a decision on the device than to copy four bytes back and launch again?

In each of 32 epochs, one kernel votes on the state, and the vote selects which of two launches advances the state. The
host can make that choice: it copies the vote back, waits, and launches. Alternatively, a conditional graph node makes
it, in one graph for all epochs. The negative control also has a conditional node, but that only repeats a choice that
the host has made. In a fourth variant, the host polls the vote in mapped memory. Every branch taken, and the final
state, must match the CPU reference.

The host's side runs in the native loop, so a Python host would be slower still. Building the graphs is not timed.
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

from ._hash import draw_words, hash_word
from ._layers import elapsed_us, interleaved_sampling, reused_zeros

WAYS = {
    "host": "The host copies and waits",
    "polling": "The host polls",
    "device": "A conditional node",
    "nested": "Control: the host, then a node",
}
EPOCHS, THREADS, WORDS_PER_LINE = 32, 256, 32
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


def cpu_reference(state: NDArray[np.uint32]) -> tuple[list[int], NDArray[np.uint32]]:
    routes = []
    for _ in range(EPOCHS):
        routes.append(ODD if (state & 1).sum() % 2 else EVEN)
        state = hash_word(state + np.uint32(routes[-1]))
    return routes, state


def epoch_steps(code: Module, way: str, state: Any, routes: Any, lines: Any) -> list[native.Step]:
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
    decide = code.native("decide")
    advance_by = {route: advance.call(1, THREADS, state, route) for route in (EVEN, ODD)}
    if way == "nested":
        repeat = code.native("repeat_choice")
        advance_by = {
            route: graphs.branching([branch(repeat, (1, 1, route - EVEN))]).replay(main) for route in advance_by
        }
    steps = []
    for epoch in range(EPOCHS):
        word = lines.host[WORDS_PER_LINE * epoch :][:1]
        if way == "polling":
            steps += [decide.call(1, THREADS, state, lines.device[WORDS_PER_LINE * epoch :]), native.until_set(word)]
        else:
            route = routes[epoch : epoch + 1]
            steps += [decide.call(1, THREADS, state, route), main.fetch(word, route), main.synchronize()]
        steps += [*native.only_if(word, EVEN, advance_by[EVEN]), *native.only_if(word, ODD, advance_by[ODD])]
    return steps


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    state, routes = reused_zeros(gpu, THREADS, np.uint32), reused_zeros(gpu, EPOCHS, np.uint32)
    lines = gpu.host_mapped(WORDS_PER_LINE * EPOCHS, np.uint32)
    run = native.script([*epoch_steps(code, point.way, state, routes, lines), native.Stream.main().synchronize()])
    while True:
        start = draw_words(gpu, THREADS)
        state.set(start)
        gpu.poison(routes)
        lines.host[:] = 0
        gpu.synchronize()
        time_us = elapsed_us(run())
        taken = routes.get() if point.way == "device" else lines.host[::WORDS_PER_LINE]
        expected_routes, expected_state = cpu_reference(start)
        check(taken.tolist() == expected_routes, "a route differs from the CPU reference")
        check(np.array_equal(state.get(), expected_state), "the final state differs from the CPU reference")
        yield {"epoch_us": time_us / EPOCHS}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    host, polling, on_device, nested = (
        typical(
            f"launch.decision_{way}_us",
            samples,
            "epoch_us",
            where={"way": way},
            title=f"Time per epoch: {title.lower()}",
            method=f"wall time of {EPOCHS} epochs, divided by their number",
        )
        for way, title in WAYS.items()
    )
    gains = {
        "device_decision_speedup": (host, on_device, "Speedup from deciding on the device"),
        "device_decision_speedup_on_polling": (polling, on_device, "Speedup of the device over a polling host"),
        "nested_graph_speedup": (host, nested, "Speedup from a nested graph that removes no host decision"),
    }
    return [host, polling, on_device, nested] + [
        ratio(f"launch.{name}_ratio", before, after, title=title, headline=name == "device_decision_speedup")
        for name, (before, after, title) in gains.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.bars(ax, samples, samples["way"].map(WAYS), "epoch_us")
    ax.set_xlabel("Time per epoch (µs)")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=interleaved_sampling(30),
    headline=True,
)
