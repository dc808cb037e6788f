"""How much sooner does a persistent kernel answer than a launched one?

The host hands over a word, every block does a little with it, and the last block writes the answer into mapped memory,
which the native loop polls. Either each request is a launch, or one kernel stays on the card and polls a doorbell in
mapped memory. Its own launch is not counted. Requests come after random pauses, or they would fall in step with the
polls. Both sides give up waiting after 2 s.

The price is that the kernel holds its SMs and the link is polled, even when there is no work.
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
    native,
    plots,
    ratio,
    tail,
    typical,
    whole,
)

from ._layers import cleared, in_microseconds, rounds
from ._stir import WORD, stir

WAYS = {"doorbell": "Doorbell", "launched": "Launched"}
SPREADS = {"one_sm": "one block", "all_sms": "a block on every SM"}
EACH, LINE = 64, 32
PAUSE_NS = 5000, 15000


def axes(device: Device) -> Axes:
    return {"spread": list(SPREADS), "way": list(WAYS)}


def build(point: Point) -> Cuda:
    if point.way == "doorbell":
        return Cuda().expect(serve=whole(LDG=1, ATOMG=1, STG=2, others=96))
    return Cuda().expect(once=whole(LDG=0, ATOMG=1, STG=1, others=64))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    blocks, rings = gpu.device.sm_count if point.spread == "all_sms" else 1, 1 + EACH
    lines = gpu.keep("lines", lambda: gpu.host_mapped(LINE * (1 + rings), np.uint32))
    relay, tallies = cleared(gpu, 1, np.uint32), cleared(gpu, rings, np.uint64)
    bell, *answers = lines.host.reshape(-1, LINE)
    requests = (1 + gpu.rng.choice(WORD, rings, replace=False)).astype(np.uint32)
    expected = stir(requests[:, None] + np.arange(blocks, dtype=np.uint32)).sum(axis=1, dtype=np.uint32) | 1
    kernel = code.native("serve" if point.way == "doorbell" else "once")
    if point.way == "doorbell":
        opening = [kernel.call(blocks, 1, lines.device, relay, tallies, rings, native.WAIT_LIMIT_NS)]
        asks = [native.store(bell, request) for request in requests.tolist()]
    else:
        opening = []
        asks = [
            kernel.call(blocks, 1, request, tallies[place:], lines.device[LINE * (1 + place) :])
            for place, request in enumerate(requests)
        ]
    steps = []
    for ask, answer, pause_ns in zip(asks, answers, gpu.rng.integers(*PAUSE_NS, rings).tolist(), strict=True):
        steps += [native.pause(pause_ns), ask, native.until_set(answer)]
    exchange = native.script([*opening, *steps, kernel.wait()])
    while True:
        lines.host[:] = 0
        gpu.fill_bytes(relay, 0)
        gpu.fill_bytes(tallies, 0)
        asked, _, answered = exchange()[len(opening) + 1 : -1].reshape(rings, 3).T
        check(np.array_equal(lines.host[LINE::LINE], expected), "an answer differs from the host's")
        yield {"trip_ns": (answered - asked)[1:]}  # the first round waits for the kernel's start


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    findings = []
    for spread, blocks in SPREADS.items():
        rung, launched = (
            typical(
                f"launch.{way}_{spread}_us",
                samples,
                "trip_us",
                where={"way": way, "spread": spread},
                title=f"{title}, {blocks}",
                method=f"from the request to the answer; median of {EACH}",
            )
            for way, title in WAYS.items()
        )
        name = f"launch.doorbell_{spread}"
        slow = tail(f"{name}_p99_us", samples, "trip_us", where=rung.where, title=f"{rung.title}, 99th percentile")
        findings += [rung, slow, launched, ratio(f"{name}_speedup_ratio", launched, rung, title=f"{rung.title}: gain")]
    return findings


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.tails(ax, samples, samples["way"].map(WAYS) + ", " + samples["spread"].map(SPREADS), "trip_us")
    ax.set_xlabel("From the request to the answer (µs)")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    derive=in_microseconds,
    sampling=rounds(16),
)
