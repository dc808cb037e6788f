"""How much of the tensor cores' peak rate does a real cuBLAS GEMM reach?

cuBLASLt multiplies square BF16 matrices of N(0,1) data with FP32 accumulation, using the algorithm that its heuristic
ranks first. The idle time between launches is the same as in the instruction probes. About 400 elements from all over
the first result are checked against FP64, and every burst must reproduce the whole result.

A GEMM also moves its operands through DRAM and L2 and leaves SMs idle in its last wave, so it cannot reach the
instruction's rate. Each burst is one GEMM, and a sustained load runs slower.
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
    arch_at_least,
    ceilings,
    plots,
    typical,
)

from ._bursts import BURST_METHOD, SAMPLING, bursts
from ._gemm import gemm_load, library

HEADLINE_SIZE = 8192


def axes(device: Device) -> Axes:
    return {"size": [1024, 2048, 4096, HEADLINE_SIZE]}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    load = gemm_load(gpu, "bf16", point.size, point.size, point.size)
    for seconds in bursts(gpu, load):
        yield {"rate_tflops": load.operations / seconds / 1e12}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        typical(
            "tensor.cublas_bf16_tflops",
            samples,
            "rate_tflops",
            where={"size": HEADLINE_SIZE},
            title="BF16 cuBLAS GEMM",
            method=f"{HEADLINE_SIZE} cubed; N(0,1) operands; {BURST_METHOD}",
            headline=True,
        )
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "size", "rate_tflops")
    ax.set_xlabel("Matrix size, M = N = K")


PROBE = Probe(
    version=1,
    needs=[arch_at_least(80, "a BF16 tensor-core GEMM")],
    axes=axes,
    quick_axes=lambda device: {"size": [HEADLINE_SIZE]},
    build=library,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"rate_tflops": ceilings.tensor_16bit_tflops},
    sampling=SAMPLING,
    timed_on_device=True,
    headline=True,
)
