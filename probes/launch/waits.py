"""Which is the fastest way to launch a kernel and get its result?

The native loop launches a kernel that writes one word into mapped host memory, and waits in each of the ways that the
driver offers, or by polling that word. In one case the word goes to device memory and is copied back. The moment a wait
returns, the loop looks at the word, which must be there. The stream is then left to go idle.

Polling shows that a result has arrived, a little before the driver counts the kernel as ended. Every way but the
sleeping event keeps a CPU core busy.
"""

from collections.abc import Iterator

import numpy as np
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
    inferred,
    least,
    native,
    plots,
    select,
    tail,
    typical,
    whole,
)

from ._layers import cleared, in_microseconds, rounds
from ._stir import new_words

WAYS = {
    "mapped_poll": "Polling the word",
    "graph_mapped_poll": "Polling, after a graph",
    "stream_sync": "Synchronising the stream",
    "graph_stream_sync": "Synchronising, after a graph",
    "stream_poll": "Polling the stream",
    "context_sync": "Synchronising the context",
    "event_sync": "Synchronising an event",
    "event_poll": "Polling an event",
    "event_sleep": "Sleeping on an event",
    "copy_back": "Copying the word back",
}
EACH = 48


def axes(device: Device) -> Axes:
    return {"way": list(WAYS)}


def build(point: Point) -> Cuda:
    return Cuda().expect(answer=whole(STG=1))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    kernel, main, event = code.native("answer"), native.Stream.main(), native.Event(blocking="sleep" in point.way)
    word = gpu.keep("word", lambda: gpu.host_mapped(1, np.uint32))
    value, on_device, seen = int(new_words(gpu)), cleared(gpu, 1, np.uint32), np.zeros(EACH, np.uint32)
    # Clearing the device's word would put other work between the launches. Two values in turn expose a stale one too.
    target, values = (on_device, [value, value + 1]) if point.way == "copy_back" else (word.device, [value])
    launches = [kernel.call(1, 1, target, written) for written in values]
    if point.way.startswith("graph"):
        launches = [graphs.Graph(main, launch).instantiate().replay(main) for launch in launches]
    wait = {
        "stream_sync": [main.synchronize()],
        "stream_poll": [main.poll()],
        "context_sync": [native.synchronize_context()],
        "event_sync": [main.record(event), event.synchronize()],
        "event_poll": [main.record(event), event.poll()],
        "event_sleep": [main.record(event), event.synchronize()],
        "copy_back": [main.fetch(word.host, on_device), main.synchronize()],
    }.get(point.way.removeprefix("graph_"), [native.until_set(word.host)])
    steps = []
    for place in range(EACH):
        turn = place % len(values)
        look = native.only_if(word.host, values[turn], native.store(seen[place:], 1))
        steps += [native.store(word.host, 0), launches[turn], *wait, *look, main.synchronize()]
    one_by_one = native.script(steps)
    while True:
        seen[:] = 0
        stamps = one_by_one()[:-1].reshape(EACH, -1)
        check(seen.all(), "a wait returned before the kernel's word had arrived")
        yield {"trip_ns": stamps[:, 2 + len(wait)] - stamps[:, 1]}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    method = f"native; median of {EACH}, from the start of the call"
    fastest = least(
        "launch.round_trip_us", samples, "trip_us", title="Fastest round trip of a kernel", method=method, headline=True
    )
    way = None if fastest.value is None else select(samples, fastest.where)["way"].iloc[0]
    findings = [
        fastest,
        inferred(
            "launch.round_trip_choice",
            list(WAYS).index(way) if way else None,
            fastest.reason,
            meaning=WAYS[way].lower() if way else "",
            title="The way to wait that gives it",
        ),
    ]
    for way, title in WAYS.items():
        name, where = f"launch.wait_{way}", {"way": way}
        findings += [
            typical(f"{name}_us", samples, "trip_us", where=where, title=title, method=method),
            tail(f"{name}_p99_us", samples, "trip_us", where=where, title=f"{title}, 99th percentile"),
        ]
    return findings


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.tails(ax, samples, samples["way"].map(WAYS), "trip_us")
    ax.set_xlabel("Round trip (µs)")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    derive=in_microseconds,
    sampling=rounds(20),
    headline=True,
)
