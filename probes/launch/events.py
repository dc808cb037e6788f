"""What do events cost, and what does a dependency between streams cost?

The native loop launches a chain of small kernels, each of which needs the last one's result. After each it may record
an event. Across streams, the chain zigzags between two of them, with a record and a wait at every step. Or two chains
run side by side, and each step of either waits for both. The cost is what that adds to the same chains without it, for
the host and for the device. Asking about a finished event needs only the host.
"""

from collections.abc import Iterator
from typing import Any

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
    native,
    typical,
)

from ._layers import BURST, COSTS, IN_TURN, SIDES, both_costs, burst_costs, draw_costs, took_us
from ._nodes import Nodes, build
from ._stir import new_words

LINKS = {
    "chain": "Nothing between",
    "event": "An event",
    "timing_event": "An event with timing",
    "zigzag": "A change of stream",
    "pair": "Two streams, apart",
    "ladder": "Two streams, joined",
}
EXTRAS = {  # what is added, the two cases that differ by it, and how many kernels share one
    "event": ("An event", "event", "chain", 1),
    "timing_event": ("An event with timing", "timing_event", "chain", 1),
    "cross_stream": ("A change to an idle stream", "zigzag", "chain", 1),
    "joined_streams": ("Two busy streams waiting for each other", "ladder", "pair", 2),
}
QUESTIONS = {"query": "Asking whether an event is done", "elapsed": "Reading the time between two events"}


def axes(device: Device) -> Axes:
    return {"link": list(LINKS)}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    nodes = Nodes(gpu, "chain" if "event" in point.link else point.link, BURST)
    salt, main = int(new_words(gpu)), native.Stream.main()
    calls, expected = nodes.calls(code.native("node"), salt), nodes.expected(salt)
    events = [native.Event(timing=point.link == "timing_event") for _ in calls] if "event" in point.link else []
    if events:
        calls = [call for launch, event in zip(calls, events, strict=True) for call in (launch, main.record(event))]
    sample = burst_costs(gpu, native.script(calls), lambda: nodes.verify(expected))
    if point.link != "timing_event":
        while True:
            yield sample()
    since_first = np.zeros(BURST, np.float32)
    query = native.script([event.poll() for event in events])
    elapsed = native.script([event.since(events[0], since_first[place:]) for place, event in enumerate(events)])
    while True:
        since_first[:] = 0
        costs = {**sample(), "query_us": took_us(query()) / BURST, "elapsed_us": took_us(elapsed()) / BURST}
        check(np.all(np.diff(since_first) > 0), "the events' times do not rise")
        yield costs


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    costs = {link: both_costs(link, title, samples, {"link": link}) for link, title in LINKS.items()}
    extras = [
        difference(
            f"launch.{name}_{cost}_extra_us",
            costs[linked][cost],
            costs[plain][cost],
            per=1 / kernels,
            title=f"{title}: extra time on the {side}",
            method="for each step of the chain",
        )
        for name, (title, linked, plain, kernels) in EXTRAS.items()
        for cost, side in SIDES.items()
    ]
    timing: dict[str, Any] = {"where": {"link": "timing_event"}, "method": f"mean of {BURST} calls on finished events"}
    asked = [
        typical(f"launch.event_{question}_us", samples, f"{question}_us", title=title, **timing)
        for question, title in QUESTIONS.items()
    ]
    return [*costs["chain"].values(), *extras, *asked]


def draw(samples: DataFrame, ax: Plot) -> None:
    draw_costs(ax, samples, samples["link"].map(LINKS), COSTS)


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, sampling=IN_TURN)
