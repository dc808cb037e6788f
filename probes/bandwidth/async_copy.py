"""When is `cp.async` faster than staging through registers?

The kernel is a simple tiled FP32 matrix multiply, with an inner dimension of 2048 and one thread per output element.
The synchronous version loads a tile of each operand, waits, and multiplies. The `cp.async` version copies the next
tiles while it multiplies the current ones. Both are swept over the tile size and the blocks launched per SM, with their
samples interleaved.

The driver places the blocks. Large blocks run in several waves, and uneven placement shows up as a wide interval. The
kernel is bound by shared memory, far below the FP32 ceiling, so it shows the gain from overlapping copies with compute,
not what a GEMM can reach.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    arch_at_least,
    ceilings,
    check,
    inferred,
    median_interval,
    plots,
    select,
    whole,
)

DEPTH = 2048
TILES = (8, 16, 32)
BLOCKS_PER_SM = (1, 4, 16)


def axes(device: Device) -> Axes:
    return {"tile": TILES, "blocks_an_sm": BLOCKS_PER_SM, "staging": ["synchronous", "cp.async"]}


def build(point: Point) -> Cuda:
    if point.tile not in (4, 8, 16, 32):
        raise MicrobenchError("tile must be 4, 8, 16 or 32.")
    is_async = point.staging == "cp.async"
    copies = {"LDGSTS": 4, "LDG": 0, "STS": 0} if is_async else {"LDG": 2, "STS": 2}
    contract = whole({"FFMA": point.tile, **copies}, others=96 + 5 * point.tile // 4)
    return Cuda(TILE=point.tile, ASYNC=is_async, DEPTH=DEPTH).expect(multiply=contract)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    grid = (point.blocks_an_sm, gpu.device.sm_count)
    columns, rows = (point.tile * blocks for blocks in grid)

    def operands_and_reference() -> tuple[Any, Any, NDArray[np.float32]]:
        a, b = gpu.normal((rows, DEPTH), np.float32), gpu.normal((DEPTH, columns), np.float32)
        return gpu.upload(a), gpu.upload(b), a @ b

    a, b, reference = gpu.keep((rows, columns), operands_and_reference)
    product = gpu.empty((rows, columns), np.float32)
    timer = gpu.timer(code.bind("multiply", grid, (point.tile, point.tile), a, b, product))
    # Rounding errors are about 1e-4, whereas one missing term would give an error of about 1.
    check(np.abs(product.get() - reference).max() < 0.01, "the product differs from the host's")
    verified_checksum = gpu.checksum(product.view(np.uint32))
    while True:
        gpu.poison(product)
        seconds = timer()
        check(gpu.checksum(product.view(np.uint32)) == verified_checksum, "the product differs from the verified one")
        yield {"rate_tflops": 2 * rows * columns * DEPTH / seconds / 1e12}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def speedup(tile: int, blocks: int) -> Finding:
        where = {"tile": tile, "blocks_an_sm": blocks}
        asynchronous = select(samples, {**where, "staging": "cp.async"})
        synchronous = select(samples, {**where, "staging": "synchronous"})
        value = None
        if len(asynchronous) and len(synchronous):
            value = median_interval(asynchronous["rate_tflops"]).divided_by(median_interval(synchronous["rate_tflops"]))
        return inferred(
            f"bandwidth.async_tile{tile}_blocks{blocks}_ratio",
            value,
            "both versions must be measured",
            title=f"cp.async speedup, tile {tile}, {blocks} launched per SM",
            method="throughput with cp.async divided by throughput with synchronous loads",
            where=where,
        )

    return [speedup(tile, blocks) for tile in TILES for blocks in BLOCKS_PER_SM]


def draw(samples: DataFrame, ax: Plot) -> None:
    by_tile = samples.groupby("tile")
    with plots.panels(ax, len(by_tile), share_y=True) as panels:
        for panel, (tile, rows) in zip(panels, by_tile, strict=True):
            plots.curve(panel, rows, "blocks_an_sm", "rate_tflops", style="staging", ceiling=False)
            panel.set_xlabel("Blocks launched per SM")
            panel.set_title(f"Tiles of {tile} by {tile}", fontsize=9.5)


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    needs=[arch_at_least(80, "cp.async")],
    ceilings={"rate_tflops": ceilings.fp32_tflops},
    sampling=Sampling(max_samples=16, interleave=True),
    timed_on_device=True,
)
