"""From which batch size does the GPU, and no longer the CPU, hold a decoding step up?

The decoding step runs eagerly through CuPy, for more and more sequences. They share the weights, and each
has its own cache. TKLQT is the sum, over the step's 128 kernels, of the time from the start of the launch call to the
start of the kernel. While the CPU sets the pace it stays level, since no kernel queues. A batch counts as GPU-bound
when the last quarter of the kernels wait longer than the first quarter, by over 5 % of the host's time for the step.

No profiler is involved: the kernels note their own starts, and the two clocks are tied by ringing a polling kernel. A
faster host, or a larger model, moves the change to a smaller batch.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import (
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
    ceilings,
    check,
    inferred,
    medians,
    native,
    plots,
    switch,
    typical,
)

from ._decode import KERNELS, Step, bytes_read, kernels
from ._layers import rounds, took_us, widened

BATCHES = [1, 2, 3, 4, 6, 8, 10, 12, 16, 24, 32]
BACKLOG_SHARE = 0.05


def batches_that_fit(device: Device) -> list[int]:
    return [batch for batch in BATCHES if batch == 1 or bytes_read(batch) < device.memory_bytes / 4]


def axes(device: Device) -> Axes:
    return {"batch": batches_that_fit(device)}


def queueing(waits_us: NDArray[np.float64]) -> dict[str, float]:
    first, *_, last = waits_us.reshape(4, -1).mean(axis=1)
    return {"tklqt_us": waits_us.sum(), "backlog_us": last - first}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    step = Step(gpu, code, point.batch, room=max(batches_that_fit(gpu.device)))
    run = native.script([*step.calls, step.wait])
    while True:
        run()  # the other points have left this path cold
        step.verify()
        with gpu.both_clocks() as clocks:
            stamps = run()
        starts = clocks.on_host(step.starts.get().view(np.int64))
        step.verify()
        waits_us = (starts - stamps[:KERNELS]) / 1000
        check(waits_us.min() > -clocks.doubt_us and starts[-1] < stamps[-1], "a kernel started outside its step")
        yield {
            **queueing(waits_us),
            "host_us": took_us(stamps[:-1]),
            "step_us": took_us(stamps),
            "read_gbps": bytes_read(point.batch) / took_us(stamps) / 1000,
            "clock_doubt_us": KERNELS * clocks.doubt_us,
        }


def first_gpu_bound(samples: DataFrame) -> Interval | None:
    queues = medians(samples, "backlog_us", "batch") > BACKLOG_SHARE * medians(samples, "host_us", "batch")
    if len(queues) > 1 and queues.all() and queues.index[0] == 1:
        return Interval(1, 1, 1)
    return switch(queues.index, queues)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    totals = (
        typical(
            f"launch.tklqt_batch_{batch}_us",
            samples,
            "tklqt_us",
            where={"batch": batch},
            title=f"TKLQT of a step, batch of {batch}",
            method=f"over {KERNELS} kernels",
        )
        for batch in (BATCHES[0], BATCHES[-1])
    )
    pace = f", with the host at {samples['host_us'].median() / KERNELS:.1f} µs a launch" if len(samples) else ""
    change = inferred(
        "launch.gpu_bound_batch_count",
        first_gpu_bound(samples),
        "the batches do not change once from CPU-bound to GPU-bound",
        title="Smallest batch that is GPU-bound",
        method=f"kernels queue up during the step{pace}; the interval starts at the last batch where they do not",
    )
    return [change, *(widened(total, samples, "clock_doubt_us") for total in totals)]


def draw(samples: DataFrame, ax: Plot) -> None:
    parts = {"step_us": "whole step", "host_us": "the host's calls"}
    times = samples.rename(columns=parts).melt(["gpu", "batch"], list(parts.values()), "part", "time_us")
    with plots.panels(ax, 2) as (left, right):
        plots.curve(left, samples, "batch", "tklqt_us", log=True)
        plots.curve(right, times, "batch", "time_us", style="part", log=True)
        left.set_ylabel("TKLQT (µs)")
        for gpu, colour in plots.gpu_colours(samples).items():
            if change := first_gpu_bound(samples[samples["gpu"] == gpu]):
                left.axvspan(change.low, change.high, color=colour, alpha=0.15, linewidth=0)


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=lambda device: {"batch": [batch for batch in batches_that_fit(device) if batch.bit_count() == 1]},
    build=kernels,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"read_gbps": ceilings.dram_pin_rate},
    sampling=rounds(15),
)
