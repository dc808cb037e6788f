"""How fast does `mma.sync` multiply BF16 matrices?

Every SM runs one block, whose warps issue m16n8k16 from registers with FP32 accumulation. The sweep varies the warps
per SM and the independent accumulators, or chains, per warp. The operands cycle through four tiles of N(0,1) data. The
same launch must first be exact on small integers. The product is then checked against FP64, and every burst must
reproduce it.

The rate per SM comes from in-kernel cycle counts, so it does not depend on the clock. TFLOP/s does: it applies to short
bursts at the clock shown next to it, and a sustained load runs slower.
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
    tensor_forms,
)

from ._bursts import CEILINGS, SAMPLING, burst_samples, peak_findings
from ._loop import Loop, mma_code


def axes(device: Device) -> Axes:
    return {"chains": [1, 2, 4, 8], "warps": [4, 8, 16]}


def loop(point: Point) -> Loop:
    return Loop(tensor_forms.named("mma_bf16_m16n8k16"), point.warps, chains=point.chains, unroll=8)


def build(point: Point) -> Cuda:
    return mma_code(loop(point))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    return burst_samples(gpu, code, loop(point))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return peak_findings(samples, "mma", "mma.sync", "HMMA")


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "warps", "rate_fma_per_cycle_per_sm", style="chains")
    ax.set_xlabel("Warps per SM")


PROBE = Probe(
    version=1,
    needs=[arch_at_least(80, "BF16 mma.sync")],
    axes=axes,
    quick_axes=lambda device: {"chains": [4], "warps": [8, 16]},
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings=CEILINGS,
    sampling=SAMPLING,
    timed_on_device=True,
    headline=True,
)
