"""How much latency does TMA add, compared with a load?

One thread chases pointers around a chain that fits easily in L2, and around one that is four times the size of L2. With
TMA, each step copies 16 bytes into shared memory, waits on an mbarrier, and reads the next pointer from shared memory.
The baseline step is one load that bypasses L1. Both run on the same SM.

The TMA latency covers everything from having an address to having the data in a register, not only the copy.
"""

from collections.abc import Iterator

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
    arch_at_least,
    plots,
    timed,
    typical,
)

from ._pointer_chain import LOADS_PER_SEGMENT, SAMPLING, PointerChain, measure_chase


def axes(device: Device) -> Axes:
    return {"level": ["l2", "dram"], "engine": ["load", "tma"]}


def build(point: Point) -> Cuda:
    contract = timed(UBLKCP=1, LDS=1, others=48) if point.engine == "tma" else timed(LDG=1)
    return Cuda(USE_TMA=point.engine == "tma", LOADS_PER_SEGMENT=LOADS_PER_SEGMENT).expect(chase=contract)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    footprint = gpu.device.l2_bytes // 8 if point.level == "l2" else 4 * gpu.device.l2_bytes
    chain = gpu.keep(footprint, lambda: PointerChain.allocate(gpu, footprint, "random"))
    return measure_chase(gpu, code, chain)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        typical(
            f"latency.{name}_{level}_cycles",
            samples,
            "latency_cycles",
            where={"level": level, "engine": engine},
            title=f"{level.upper()} latency, {title}",
            method="random pointer chase over 128-byte lines, from address to register",
        )
        for level in ("l2", "dram")
        for engine, name, title in (("tma", "tma", "through TMA"), ("load", "uncached", "load that bypasses L1"))
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    labels = samples["level"].str.upper() + samples["engine"].map({"load": ", load", "tma": ", TMA"})
    plots.bars(ax, samples, labels, "latency_cycles")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    needs=[arch_at_least(90, "TMA")],
    sampling=SAMPLING,
    timed_on_device=True,
)
