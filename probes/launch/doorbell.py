"""How much sooner does a persistent kernel answer a request than a newly launched one?

The host sends a word, every block hashes it, and the last block writes the answer to mapped memory, which the native
loop polls. Either each request is a launch, or one persistent kernel polls a doorbell in mapped memory. The persistent
kernel's launch is not timed. Requests follow random pauses, so that they do not fall into step with the polling. Both
sides time out after 2 s.

The price of a persistent kernel is that it occupies its SMs and polls over the host link, even when there is no work.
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

from ._hash import WORD_MASK, hash_word
from ._layers import in_microseconds, interleaved_sampling, reused_zeros

WAYS = {"doorbell": "Doorbell", "launched": "Launched"}
SPREADS = {"one_sm": "one block", "all_sms": "one block per SM"}
REQUESTS_PER_SAMPLE, WORDS_PER_LINE = 64, 32
PAUSE_NS = 5000, 15000


def axes(device: Device) -> Axes:
    return {"spread": list(SPREADS), "way": list(WAYS)}


def build(point: Point) -> Cuda:
    if point.way == "doorbell":
        return Cuda().expect(serve=whole(LDG=1, ATOMG=1, STG=2, others=96))
    return Cuda().expect(once=whole(LDG=0, ATOMG=1, STG=1, others=64))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    blocks = gpu.device.sm_count if point.spread == "all_sms" else 1
    request_count = 1 + REQUESTS_PER_SAMPLE
    lines = gpu.keep("lines", lambda: gpu.host_mapped(WORDS_PER_LINE * (1 + request_count), np.uint32))
    relay, totals = reused_zeros(gpu, 1, np.uint32), reused_zeros(gpu, request_count, np.uint64)
    doorbell, *answers = lines.host.reshape(-1, WORDS_PER_LINE)
    requests = (1 + gpu.rng.choice(WORD_MASK, request_count, replace=False)).astype(np.uint32)
    expected = hash_word(requests[:, None] + np.arange(blocks, dtype=np.uint32)).sum(axis=1, dtype=np.uint32) | 1
    kernel = code.native("serve" if point.way == "doorbell" else "once")
    if point.way == "doorbell":
        prologue = [kernel.call(blocks, 1, lines.device, relay, totals, request_count, native.WAIT_LIMIT_NS)]
        sends = [native.store(doorbell, request) for request in requests.tolist()]
    else:
        prologue = []
        sends = [
            kernel.call(blocks, 1, request, totals[index:], lines.device[WORDS_PER_LINE * (1 + index) :])
            for index, request in enumerate(requests)
        ]
    steps = []
    for send, answer, pause_ns in zip(sends, answers, gpu.rng.integers(*PAUSE_NS, request_count).tolist(), strict=True):
        steps += [native.pause(pause_ns), send, native.until_set(answer)]
    exchange = native.script([*prologue, *steps, kernel.wait()])
    while True:
        lines.host[:] = 0
        gpu.fill_bytes(relay, 0)
        gpu.fill_bytes(totals, 0)
        sent, _, answered = exchange()[len(prologue) + 1 : -1].reshape(request_count, 3).T
        check(
            np.array_equal(lines.host[WORDS_PER_LINE::WORDS_PER_LINE], expected),
            "an answer differs from the CPU reference",
        )
        yield {"trip_ns": (answered - sent)[1:]}  # the first request also waits for the kernel to start


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    findings = []
    for spread, blocks in SPREADS.items():
        persistent, launched = (
            typical(
                f"launch.{way}_{spread}_us",
                samples,
                "trip_us",
                where={"way": way, "spread": spread},
                title=f"{title}, {blocks}",
                method=f"from the request to the answer; median of {REQUESTS_PER_SAMPLE}",
            )
            for way, title in WAYS.items()
        )
        name = f"launch.doorbell_{spread}"
        p99 = tail(
            f"{name}_p99_us", samples, "trip_us", where=persistent.where, title=f"{persistent.title}, 99th percentile"
        )
        findings += [
            persistent,
            p99,
            launched,
            ratio(f"{name}_speedup_ratio", launched, persistent, title=f"{persistent.title}: speedup"),
        ]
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
    sampling=interleaved_sampling(16),
)
