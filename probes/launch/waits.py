"""What is the fastest way to launch a kernel and get its result?

The native loop launches a kernel that writes one word to mapped host memory. It then waits in each of the ways that the
driver offers, or by polling that word. In one case, the word goes to device memory and is copied back. As soon as a
wait returns, the loop checks that the word has arrived. It then lets the stream go idle.

Polling sees the result slightly before the driver counts the kernel as finished. Every way of waiting keeps a CPU core
busy, except sleeping on an event.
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

from ._hash import draw_words
from ._layers import in_microseconds, interleaved_sampling, reused_zeros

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
LAUNCHES_PER_SAMPLE = 48


def axes(device: Device) -> Axes:
    return {"way": list(WAYS)}


def build(point: Point) -> Cuda:
    return Cuda().expect(answer=whole(STG=1))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    kernel, main = code.native("answer"), native.Stream.main()
    event = native.Event(blocking="sleep" in point.way)
    word = gpu.keep("word", lambda: gpu.host_mapped(1, np.uint32))
    value = int(draw_words(gpu))
    on_device = reused_zeros(gpu, 1, np.uint32)
    seen = np.zeros(LAUNCHES_PER_SAMPLE, np.uint32)
    if point.way == "copy_back":
        # Clearing the device's word would add work between launches. Alternating two values also exposes an old one.
        target, values = on_device, [value, value + 1]
    else:
        target, values = word.device, [value]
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
    for index in range(LAUNCHES_PER_SAMPLE):
        variant = index % len(values)
        check_word = native.only_if(word.host, values[variant], native.store(seen[index:], 1))
        steps += [native.store(word.host, 0), launches[variant], *wait, *check_word, main.synchronize()]
    one_by_one = native.script(steps)
    while True:
        seen[:] = 0
        timestamps = one_by_one()[:-1].reshape(LAUNCHES_PER_SAMPLE, -1)
        check(seen.all(), "a wait returned before the kernel's word had arrived")
        yield {"trip_ns": timestamps[:, 2 + len(wait)] - timestamps[:, 1]}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    method = f"native; median of {LAUNCHES_PER_SAMPLE}, from the start of the call"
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
            title="Fastest way to wait for a kernel",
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
    sampling=interleaved_sampling(20),
    headline=True,
)
