"""What do events cost, and what does a dependency between streams cost?

The native loop launches a chain of small kernels, each of which needs its predecessor's result. In two cases, it
records an event after each kernel. In another, the chain alternates between two streams, with a record and a wait at
every step. In the last, two chains run in parallel, and each step of either waits for both. Each cost is the time that
this adds to the same chains without it, on the host and on the device. Querying a completed event takes only host time.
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

from ._hash import draw_words
from ._layers import (
    BURST_SIZE,
    COST_LABELS,
    COST_SIDES,
    INTERLEAVED,
    burst_sampler,
    cost_findings,
    draw_costs,
    elapsed_us,
)
from ._nodes import Nodes, build

LINKS = {
    "chain": "No events",
    "event": "An event",
    "timing_event": "An event with timing",
    "zigzag": "Alternating streams",
    "pair": "Two independent streams",
    "ladder": "Two dependent streams",
}
EXTRAS = {  # the title, the case with the dependency, the case without it, and the kernels per step
    "event": ("An event", "event", "chain", 1),
    "timing_event": ("An event with timing", "timing_event", "chain", 1),
    "cross_stream": ("A switch to an idle stream", "zigzag", "chain", 1),
    "joined_streams": ("Two busy streams waiting for each other", "ladder", "pair", 2),
}
QUERIES = {"query": "Querying a completed event", "elapsed": "Reading the time between two events"}


def axes(device: Device) -> Axes:
    return {"link": list(LINKS)}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    nodes = Nodes(gpu, "chain" if "event" in point.link else point.link, BURST_SIZE)
    salt, main = int(draw_words(gpu)), native.Stream.main()
    calls, expected = nodes.calls(code.native("node"), salt), nodes.expected(salt)
    events = [native.Event(timing=point.link == "timing_event") for _ in calls] if "event" in point.link else []
    if events:
        calls = [call for launch, event in zip(calls, events, strict=True) for call in (launch, main.record(event))]
    sample = burst_sampler(gpu, native.script(calls), lambda: nodes.verify(expected))
    if point.link != "timing_event":
        while True:
            yield sample()
    since_first = np.zeros(BURST_SIZE, np.float32)
    query = native.script([event.poll() for event in events])
    elapsed = native.script([event.since(events[0], since_first[index:]) for index, event in enumerate(events)])
    while True:
        since_first[:] = 0
        costs = {
            **sample(),
            "query_us": elapsed_us(query()) / BURST_SIZE,
            "elapsed_us": elapsed_us(elapsed()) / BURST_SIZE,
        }
        check(np.all(np.diff(since_first) > 0), "the events' times do not increase")
        yield costs


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    costs = {link: cost_findings(link, title, samples, {"link": link}) for link, title in LINKS.items()}
    extras = [
        difference(
            f"launch.{name}_{cost}_extra_us",
            costs[linked][cost],
            costs[plain][cost],
            per=1 / kernels,
            title=f"{title}: extra time on the {side}",
            method="per step of the chain",
        )
        for name, (title, linked, plain, kernels) in EXTRAS.items()
        for cost, side in COST_SIDES.items()
    ]
    timing: dict[str, Any] = {
        "where": {"link": "timing_event"},
        "method": f"mean of {BURST_SIZE} calls on completed events",
    }
    queries = [
        typical(f"launch.event_{query}_us", samples, f"{query}_us", title=title, **timing)
        for query, title in QUERIES.items()
    ]
    return [*costs["chain"].values(), *extras, *queries]


def draw(samples: DataFrame, ax: Plot) -> None:
    draw_costs(ax, samples, samples["link"].map(LINKS), COST_LABELS)


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, sampling=INTERLEAVED)
