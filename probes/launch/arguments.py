"""What does each argument, and each byte of one, add to a launch?

On the left a kernel takes more and more arrays. On the right it takes a struct by value, which cuda-core and Numba
have no plain way to pass. A burst of launches is timed by the host's clock, and again on the device with all of them
queued ahead.

The native loop packs its arguments beforehand. The others pack them in each call: cuda-bindings and cuda-core from
addresses, CuPy and Numba from their own arrays.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import (
    Axes,
    Code,
    Cuda,
    Device,
    Finding,
    Gpu,
    KiB,
    Module,
    Numba,
    Plot,
    Point,
    Probe,
    Sample,
    SkipError,
    cuda,
    difference,
    native,
    whole,
)

from ._layers import BURST, IN_TURN, LAYERS, SIDES, burst_costs, draw_sweeps, one_cost
from ._tally import Tally, cargo, carrier

Total = NDArray[np.uint64]
Array = NDArray[np.uint32]
COUNTS = [1, 4, 8, 16, 64]
SMALL, LARGE, LARGEST = 16, 4 * KiB, 16 * KiB
BY_VALUE = ["native", "bindings", "cupy"]


def take_1(total: Total) -> None:
    cuda.atomic.add(total, 0, 1)


def take_4(total: Total, a: Array, b: Array, c: Array) -> None:
    cuda.atomic.add(total, 0, np.uint64(1) + a.ctypes.data + b.ctypes.data + c.ctypes.data)


def take_8(total: Total, a: Array, b: Array, c: Array, d: Array, e: Array, f: Array, g: Array) -> None:
    first = a.ctypes.data + b.ctypes.data + c.ctypes.data + d.ctypes.data
    cuda.atomic.add(total, 0, np.uint64(1) + first + e.ctypes.data + f.ctypes.data + g.ctypes.data)


IN_PYTHON: dict[int, Callable[..., None]] = {1: take_1, 4: take_4, 8: take_8}


def sweeps(counts: list[int], by_value: list[str], sizes: list[int]) -> Axes:
    compiled = [layer for layer in LAYERS if layer != "numba"]
    return [  # 0 stands for the sweep that a point is not part of
        {"layer": compiled, "argument_count": counts, "argument_bytes": [0]},
        {"layer": ["numba"], "argument_count": sorted(IN_PYTHON.keys() & counts), "argument_bytes": [0]},
        {"layer": by_value, "argument_count": [0], "argument_bytes": sizes},
    ]


def axes(device: Device) -> Axes:
    return sweeps(COUNTS, BY_VALUE, [SMALL, 256, KiB, LARGE, LARGEST])


def quick_axes(device: Device) -> Axes:
    return sweeps([1, max(IN_PYTHON), max(COUNTS)], ["native"], [SMALL, LARGE])


def build(point: Point) -> Code:
    if bool(point.argument_count) == bool(point.argument_bytes):
        raise SkipError("a point sweeps either argument_count or argument_bytes, and the other must be 0")
    if point.argument_bytes:
        if point.layer not in BY_VALUE or point.argument_bytes > LARGEST:
            raise SkipError(f"only {', '.join(BY_VALUE)} take a struct, and over 16 KiB a burst would fill the queue")
        return carrier(point.argument_bytes)
    count = point.argument_count
    contract = {f"take_{count}": whole(LDG=0, others=40 + 3 * count)}
    if point.layer == "numba":
        if count not in IN_PYTHON:
            raise SkipError(f"the Numba kernels take {', '.join(map(str, IN_PYTHON))} arguments")
        return Numba(IN_PYTHON[count]).expect(**contract)
    names = [f"array_{place}" for place in range(1, count)]
    declared, passed = "".join(f", const u32* {name}" for name in names), "".join(f", {name}" for name in names)
    kernel = f'extern "C" __global__ void take_{count}(u64* total{declared}) {{ add_addresses(total{passed}); }}'
    return Cuda().with_header("take.cuh", kernel).expect(**contract)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    if point.argument_bytes:
        struct, each = cargo(gpu, point.argument_bytes)
        kernel, others = "carry", [struct]
    else:
        kernel, others = f"take_{point.argument_count}", list(gpu.empty((point.argument_count, 4), np.uint32))[1:]
        each = 1 + sum(array.data.ptr for array in others)
    tally = Tally(gpu, BURST, each)
    launch = code.through(point.layer, kernel).call(1, 1, tally.total, *others)
    sample = burst_costs(gpu, native.script([launch] * BURST), tally.verify)
    while True:
        yield sample()


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def measured(cost: str, layer: str, count: int, size: int) -> Finding:
        where = {"layer": layer, "argument_count": count, "argument_bytes": size}
        return one_cost(cost, layer, LAYERS[layer], samples, where)

    most = dict.fromkeys(LAYERS, max(COUNTS)) | {"numba": max(IN_PYTHON)}
    findings = [
        difference(
            f"launch.{layer}_per_argument_us",
            measured("call", layer, most[layer], 0),
            measured("call", layer, 1, 0),
            per=most[layer] - 1,
            title=f"{title}: host time for one more array",
            method=f"from 1 argument to {most[layer]}",
        )
        for layer, title in LAYERS.items()
    ]
    return findings + [
        difference(
            f"launch.arguments_4kib_{cost}_extra_us",
            measured(cost, "native", 0, LARGE),
            measured(cost, "native", 0, SMALL),
            title=f"4 KiB of arguments: extra time on the {side}",
            method=f"native, over {SMALL} bytes",
        )
        for cost, side in SIDES.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    draw_sweeps(
        ax,
        {axis: samples[samples[axis] > 0] for axis in ("argument_count", "argument_bytes")},
        ["Arrays", "Size of all arguments"],
    )


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=IN_TURN,
)
