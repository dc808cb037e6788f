"""How does DRAM latency grow under load, and how many bytes must be in flight to saturate it?

One thread, alone on its SM, chases pointers through cold lines. On every other SM, warps ask for a fixed number of
bytes, wait for all of them, and ask again. More bytes in flight first buy bandwidth at little cost; once DRAM is
saturated they only wait in queues.

A warp waits for the slowest of its loads, so on average fewer bytes are in flight than it asked for. The chase's SM has
no load of its own, so its latency leaves out the queue that a busy SM has in front of it.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    Interval,
    KiB,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    ceilings,
    check,
    inferred,
    medians,
    plots,
    reaching,
    typical,
    whole,
)

from ._pointer_chain import Ring

LOADS_PER_ITERATION, ITERATIONS = 32, 12
HOPS = LOADS_PER_ITERATION * ITERATIONS
ROUNDS = 3 * HOPS  # a round takes at least as long as a hop, so the load outlasts the chase
WARP_BYTES = 512
SATURATED = 0.95


def axes(device: Device) -> Axes:
    return {"in_flight_bytes": [KiB * size for size in (0, 1, 2, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 64, 96, 128)]}


def loads_a_thread(in_flight_bytes: int) -> int:
    for loads in (1, 2, 4, 8):
        if in_flight_bytes <= 32 * loads * WARP_BYTES and not in_flight_bytes % (loads * WARP_BYTES):
            return loads
    raise MicrobenchError("in_flight_bytes, which is for each SM, must be a multiple of 4KiB up to 128KiB.")


def build(point: Point) -> Cuda:
    loads = loads_a_thread(point.in_flight_bytes)
    contract = whole({"LDG.64": LOADS_PER_ITERATION, "LDG.128": loads}, others=140)
    return Cuda(LOADS_PER_THREAD=loads, LOADS_PER_ITERATION=LOADS_PER_ITERATION, ITERATIONS=ITERATIONS).expect(
        chase_under_load=contract
    )


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    device = gpu.device
    ring = gpu.keep("ring", lambda: Ring.over(gpu, device.l2_bytes // 2, "random"))
    words = gpu.keep("words", lambda: gpu.random_words(min(40 * device.l2_bytes, device.memory_bytes // 8) // 4))
    warps = point.in_flight_bytes // (loads_a_thread(point.in_flight_bytes) * WARP_BYTES)
    loading_sms = device.sm_count - 1 if warps else 0
    words_a_round = loading_sms * point.in_flight_bytes // 4
    rounds_a_pass = words.array.size // max(1, words_a_round)
    passes, rest = divmod(ROUNDS, rounds_a_pass)
    whole_pass, last_pass = words.total_before([rounds_a_pass * words_a_round, rest * words_a_round]).tolist()
    span, end, records = gpu.spans(1), gpu.empty(1, np.uint64), gpu.empty((max(1, loading_sms * warps), 4), np.uint64)
    code.prefer_l1("chase_under_load")
    for walked in itertools.count(0, HOPS):
        gpu.poison(records)
        gpu.flush_l2()
        arguments = (ring.after(walked), span, end, words.array, ROUNDS, rounds_a_pass, records)
        code.launch("chase_under_load", 1 + loading_sms, 32 * max(1, warps), *arguments)
        chase = gpu.read_spans(span)
        check(int(end.get()[0]) == ring.after(walked + HOPS), "the chase ended on the wrong link")
        gbps = 0.0
        if warps:
            sums, begins, ends, sms = records.get().view(np.int64).T
            check(int(sums.sum()) % 2**32 == (passes * whole_pass + last_pass) % 2**32, "the words read do not add up")
            check(begins.max() < chase.begin_ns[0] < chase.end_ns[0] < ends.min(), "the chase outlasted the load")
            check(len({*sms, chase.sm[0]}) == device.sm_count, "two blocks ran on one SM")
            gbps = 4 * ROUNDS * words_a_round / (ends.max() - begins.min())
        yield {
            "latency_ns": chase.ns[0] / HOPS,
            "latency_cycles": chase.cycles[0] / HOPS,
            "bandwidth_gbps": gbps,
        }


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    rates, waits = (medians(samples, metric, "in_flight_bytes") for metric in ("bandwidth_gbps", "latency_ns"))
    enough, wait = reaching(rates.index, rates, SATURATED), None
    if enough:
        at = np.interp(enough, waits.index, waits)
        wait = Interval(at[0], at.min(), at.max())
    saturated = {
        "saturated_ns": (wait, "DRAM latency at saturation"),
        "saturating_sm_bytes": (enough, "In flight to saturate DRAM, an SM"),
        "saturating_card_bytes": (
            enough and enough.scaled(device.sm_count - 1),
            "In flight to saturate DRAM, whole card",
        ),
    }
    method = f"where bandwidth reaches {100 * SATURATED:g} % of its highest; bounded by the points on either side"
    return [
        typical(
            "latency.dram_idle_ns",
            samples,
            "latency_ns",
            where={"in_flight_bytes": 0},
            title="DRAM latency with no load",
        ),
        *(
            inferred(f"latency.dram_{name}", value, "bandwidth does not level off", title=title, method=method)
            for name, (value, title) in saturated.items()
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    metrics = ("bandwidth_gbps", "latency_ns")
    with plots.panels(ax, 2) as (left, right):
        plots.curve(left, samples[samples["in_flight_bytes"] > 0], "in_flight_bytes", "bandwidth_gbps")
        left.set_xlabel("In flight an SM")
        for gpu, colour in plots.gpu_colours(samples).items():
            points = [medians(samples, metric, "in_flight_bytes", gpu=gpu) for metric in metrics]
            right.plot(*points, "o-", color=colour, markersize=4, linewidth=1.4)
        right.set(xlabel=plots.axis_label(metrics[0]), ylabel=plots.axis_label(metrics[1]), ylim=(0, None))


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"bandwidth_gbps": ceilings.dram_pin_rate},
    sampling=Sampling(tolerance=0.01, max_samples=12),
    timed_on_device=True,
)
