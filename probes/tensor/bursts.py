"""How fast do the tensor cores run in a burst, before the power limit takes effect?

Every SM runs the card's fastest instruction for 5 to 10 ms, after 50 ms idle. On an H200, idle times from 20 to 300 ms
give the same rate within 0.1 %. The operands are zeros, or N(0,1) data that cycles through four tiles. The accumulators
restart every 512 instructions, as a GEMM's would. The points are interleaved. The product is checked against FP64, and
every burst must reproduce it.

The clock is measured in the kernel, because NVML does not show it falling in so short a time. A burst is far shorter
than the energy counter's period, so no power is reported.
"""

from collections.abc import Iterator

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
    Sampling,
    arch_at_least,
    medians,
    plots,
    typical,
)

from ._bursts import bursts
from ._loads import OPERANDS, build, instruction_loads, load_ceiling, load_name, load_title, make_load

REST_S = 0.05


def axes(device: Device) -> Axes:
    return {"load": instruction_loads(device), "operands": list(OPERANDS)}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    load = make_load(gpu, code, point)
    for seconds in bursts(gpu, load, REST_S):
        yield {"rate_tflops": load.operations / seconds / 1e12, "time_ms": 1000 * seconds}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def burst(load: str, operands: str) -> Finding:
        where = {"load": load, "operands": operands}
        duration = "".join(f" of {ms:.1f} ms" for ms in medians(samples, "time_ms", "load", **where))
        return typical(
            f"tensor.{load_name(load, operands)}_burst_tflops",
            samples,
            "rate_tflops",
            where=where,
            title=f"{load_title(load, operands)}, burst",
            method=f"native; {OPERANDS[operands]}; single launches{duration}, after {1000 * REST_S:g} ms idle or more",
            headline=operands == "normal",
        )

    return [burst(load, operands) for load in instruction_loads(device) for operands in OPERANDS]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.bars(ax, samples, samples["load"].combine(samples["operands"], load_title), "rate_tflops")


PROBE = Probe(
    version=1,
    needs=[arch_at_least(80, "BF16")],
    axes=axes,
    quick_axes=lambda device: {"load": instruction_loads(device), "operands": ["normal"]},
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"rate_tflops": load_ceiling},
    sampling=Sampling(min_samples=6, max_samples=6, warmup_limit_s=0, interleave=True),
    timed_on_device=True,
    headline=True,
)
