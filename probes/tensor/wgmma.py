"""How fast does Hopper's `wgmma` multiply BF16 matrices?

Every SM runs one block of one or two warpgroups. They issue m64nNk16 with FP32 accumulation and both operands in
swizzled shared memory, and wait only at the end. The operands cycle through four tiles of N(0,1) data, and the
accumulators restart after 8192 terms, as a GEMM's would. The same launch must first be exact on small integers. The
product is then checked against FP64, and every burst must reproduce it.

The operands never leave shared memory, so this is the limit of the tensor cores and not of a whole GEMM. TFLOP/s
applies to bursts of about 2 ms at the clock shown next to it, and a sustained load runs slower. One more point runs on
zeros, which draw less power, to show how much the data matters.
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
    arch_exactly,
    plots,
    tensor_forms,
    typical,
)

from ._bursts import BURST_METHOD, CEILINGS, SAMPLING, burst_samples, peak_findings
from ._loop import Loop, wgmma_code


def axes(device: Device) -> Axes:
    return [
        {"operands": ["normal"], "warpgroups": [1, 2], "n": [32, 64, 128, 256]},
        {"operands": ["zeros"], "warpgroups": [2], "n": [256]},
    ]


def loop(point: Point) -> Loop:
    return Loop(tensor_forms.wgmma("bf16", point.n), 4 * point.warpgroups)


def build(point: Point) -> Cuda:
    return wgmma_code(loop(point))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    return burst_samples(gpu, code, loop(point), point.operands)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    on_zeros = typical(
        "tensor.wgmma_bf16_zeros_tflops",
        samples,
        "rate_tflops",
        where={"operands": "zeros"},
        title="BF16 wgmma on zeros, whole card",
        method=f"all operands zero, which no real workload has; {BURST_METHOD}",
    )
    return [*peak_findings(samples, "wgmma", "wgmma", "HGMMA", operands="normal"), on_zeros]


def draw(samples: DataFrame, ax: Plot) -> None:
    random = samples[samples["operands"] == "normal"]
    plots.curve(ax, samples if random.empty else random, "n", "rate_fma_per_cycle_per_sm", style="warpgroups")
    ax.set_xlabel(f"N of the m64nNk16 instruction, on {'zeros' if random.empty else 'N(0,1) operands'}")


PROBE = Probe(
    version=1,
    needs=[arch_exactly(90, "wgmma")],
    axes=axes,
    quick_axes=lambda device: {"operands": ["normal", "zeros"], "warpgroups": [2], "n": [256]},
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings=CEILINGS,
    sampling=SAMPLING,
    timed_on_device=True,
    headline=True,
)
