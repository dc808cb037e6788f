"""When does `cp.async` beat staging through registers?

A plain tiled FP32 matrix product, with an inner dimension of 2048 and one thread for each result. One version loads a
tile of each operand, waits, and multiplies. The other copies the next tiles with `cp.async` while it multiplies these.
Both run over tile sizes and the blocks launched for each SM, in turn.

The driver places the blocks. Large ones run in several waves, and an uneven placement shows as a wide interval. The
kernel is bound by shared memory, far under the FP32 ceiling: it shows the gain from overlap, not what a GEMM can reach.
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
TILES, BLOCKS_PER_SM, STAGINGS = (8, 16, 32), (1, 4, 16), ("synchronous", "cp.async")


def axes(device: Device) -> Axes:
    return {"tile": TILES, "blocks_an_sm": BLOCKS_PER_SM, "staging": STAGINGS}


def build(point: Point) -> Cuda:
    if point.tile not in (4, 8, 16, 32):
        raise MicrobenchError("tile must be 4, 8, 16 or 32.")
    overlapped = point.staging == "cp.async"
    copies = {"LDGSTS": 4, "LDG": 0, "STS": 0} if overlapped else {"LDG": 2, "STS": 2}
    contract = whole({"FFMA": point.tile, **copies}, others=96 + 5 * point.tile // 4)
    return Cuda(TILE=point.tile, ASYNC=overlapped, DEPTH=DEPTH).expect(multiply=contract)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    def operands() -> tuple[Any, Any, NDArray[np.float32]]:
        a, b = gpu.normal((rows, DEPTH), np.float32), gpu.normal((DEPTH, columns), np.float32)
        return gpu.upload(a), gpu.upload(b), a @ b

    grid = (point.blocks_an_sm, gpu.device.sm_count)
    columns, rows = (point.tile * blocks for blocks in grid)
    a, b, reference = gpu.keep((rows, columns), operands)
    product = gpu.empty((rows, columns), np.float32)
    timer = gpu.timer(code.bind("multiply", grid, (point.tile, point.tile), a, b, product))
    # Rounding errors are near 1e-4; one missing term is near 1.
    check(np.abs(product.get() - reference).max() < 0.01, "the product differs from the host's")
    verified = gpu.checksum(product.view(np.uint32))
    while True:
        gpu.poison(product)
        seconds = timer()
        check(gpu.checksum(product.view(np.uint32)) == verified, "the product differs from the verified one")
        yield {"rate_tflops": 2 * rows * columns * DEPTH / seconds / 1e12}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def gain(tile: int, blocks: int) -> Finding:
        where = {"tile": tile, "blocks_an_sm": blocks}
        sides = [select(samples, {**where, "staging": staging}) for staging in reversed(STAGINGS)]
        rates = [median_interval(rows["rate_tflops"]) for rows in sides if len(rows)]
        return inferred(
            f"bandwidth.async_tile{tile}_blocks{blocks}_ratio",
            rates[0].divided_by(rates[1]) if len(rates) == 2 else None,
            "both versions must be measured",
            title=f"cp.async over synchronous, tile {tile}, {blocks} launched an SM",
            method="ratio of rates; above 1, cp.async is faster",
            where=where,
        )

    return [gain(tile, blocks) for tile in TILES for blocks in BLOCKS_PER_SM]


def draw(samples: DataFrame, ax: Plot) -> None:
    tiles = samples.groupby("tile")
    with plots.panels(ax, len(tiles), share_y=True) as made:
        for panel, (tile, rows) in zip(made, tiles, strict=True):
            plots.curve(panel, rows, "blocks_an_sm", "rate_tflops", style="staging", ceiling=False)
            panel.set_xlabel("Blocks launched an SM")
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
