"""How does cuBLAS's time depend on a GEMM's type, size and shape?

Each GEMM is one launch from a cold L2, using the algorithm that cuBLASLt ranks first, on random K-major operands. The
output is BF16 for FP8 inputs, FP32 for TF32, INT32 for INT8, and otherwise the input type. About 400 elements of each
product are checked against FP64, and every launch must reproduce the whole product.

Square GEMMs show the rate that each type reaches, and the minimum time of a small GEMM, which includes the event
timer's overhead. A sweep of M shows steps where one more row of tiles starts another wave, or where cuBLAS picks
another tile size. For INT8, TFLOP/s counts integer operations.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Device,
    Finding,
    Gpu,
    Grid,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    arch_at_least,
    plots,
    typical,
)
from microbench.families.tensor.formats import FORMATS

from ._gemm import SINGLE_GEMM_SAMPLING, SINGLE_METHOD, gemm_load, gemm_samples, gemm_types, library, type_ceiling

SIZES = (256, 512, 1024, 2048, 4096, 8192)
SWEEP_N_AND_K = 4096


def axes(device: Device) -> Axes:
    rows = [16, 64, 128, *range(256, 2305, 128)]
    cubes: list[Grid] = [{"type": gemm_types(device), "m": [size], "n": [size], "k": [size]} for size in SIZES]
    return [*cubes, {"type": gemm_types(device, "bf16", "e4m3"), "m": rows, "n": [SWEEP_N_AND_K], "k": [SWEEP_N_AND_K]}]


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    return gemm_samples(gpu, gemm_load(gpu, point.type, point.m, point.n, point.k))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        typical(
            f"tensor.gemm_{dtype}_{name}",
            samples,
            metric,
            where={"type": dtype, **dict.fromkeys("mnk", size)},
            title=f"{FORMATS[dtype].title} cuBLAS GEMM, {size} cubed",
            method=SINGLE_METHOD,
        )
        for dtype in gemm_types(device)
        for name, metric, size in (("tflops", "rate_tflops", SIZES[-1]), ("smallest_us", "time_us", SIZES[0]))
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = samples.assign(title=samples["type"].map(lambda dtype: FORMATS[dtype].title))
    cubes = rows[(rows["m"] == rows["n"]) & (rows["m"] == rows["k"])]
    with plots.panels(ax, 2, row_inches=3.1) as (by_size, by_rows):
        plots.curve(by_size, cubes, "m", "rate_tflops", style="title", ceiling=False)
        by_size.set_xlabel("M = N = K")
        plots.curve(by_rows, rows.drop(cubes.index), "m", "time_us", style="title", linear_x=True)
        by_rows.set_xlabel(f"M, with N = {rows['n'].mode()[0]} and K = {rows['k'].mode()[0]}")


PROBE = Probe(
    version=1,
    needs=[arch_at_least(80, "BF16")],
    axes=axes,
    quick_axes=lambda device: {"type": gemm_types(device), **dict.fromkeys("mnk", SIZES[-1:])},
    build=library,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"rate_tflops": type_ceiling},
    sampling=SINGLE_GEMM_SAMPLING,
    timed_on_device=True,
)
