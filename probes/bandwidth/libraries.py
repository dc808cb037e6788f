"""What DRAM bandwidth do the driver, CuPy and Numba reach without tuning?

Three everyday ways to stream over memory are measured, interleaved: the driver's device-to-device copy, a triad as a
CuPy element-wise kernel, and a triad written in Numba with one word per thread. They use the same kind of arrays, the
same timer and the same verification as the tuned kernels.

Each is written the way a user would first write it. Both the bytes read and the bytes written are counted.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import (
    Axes,
    Code,
    Device,
    Finding,
    Gpu,
    Library,
    Module,
    Numba,
    Plot,
    Point,
    Probe,
    Sample,
    ceilings,
    cuda,
    plots,
    typical,
    whole,
)

from ._stream_arrays import BYTES_COUNTED, FACTOR, SAMPLING, StreamArrays, array_bytes

PATHS = {"driver_copy": "Driver's device copy", "cupy_triad": "CuPy element-wise triad", "numba_triad": "Numba triad"}
THREADS = 256


def triad(a: NDArray[np.uint32], b: NDArray[np.uint32], c: NDArray[np.uint32], factor: np.uint32) -> None:
    i = cuda.grid(1)
    if i < a.size:
        a[i] = b[i] + factor * c[i]


def operation_of(path: str) -> str:
    return path.rpartition("_")[2]


def axes(device: Device) -> Axes:
    return {"path": list(PATHS), "array_bytes": [array_bytes(device)]}


def build(point: Point) -> Code:
    if point.path == "numba_triad":
        return Numba(triad).expect(triad=whole(LDG=2, STG=1, others=40))
    return Library("a library call has no cubin that the probe compiles")


def make_launch(gpu: Gpu, code: Module, path: str, arrays: StreamArrays) -> Callable[[], object]:
    a, b, c = arrays.a, arrays.b.array, arrays.c.array
    if path == "driver_copy":
        return lambda: gpu.copy(a, b)
    if path == "numba_triad":
        return code.bind("triad", a.size // THREADS, THREADS, a, b, c, FACTOR)
    import cupy

    kernel = cupy.ElementwiseKernel("uint32 b, uint32 c, uint32 factor", "uint32 a", "a = b + factor * c", "triad")
    return lambda: kernel(b, c, FACTOR, a)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    arrays = StreamArrays.allocate(gpu, point.array_bytes)
    return arrays.measure(gpu, operation_of(point.path), make_launch(gpu, code, point.path, arrays))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        typical(
            f"bandwidth.{path}_gbps",
            samples,
            "bandwidth_gbps",
            where={"path": path},
            title=title,
            method=f"{BYTES_COUNTED[operation_of(path)]}, by {'the SMs' if 'triad' in path else 'cuMemcpyAsync'}",
        )
        for path, title in PATHS.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.bars(ax, samples, samples["path"].map(PATHS), "bandwidth_gbps")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"bandwidth_gbps": ceilings.dram_pin_rate},
    sampling=SAMPLING,
    timed_on_device=True,
)
