"""cuBLAS GEMMs of any shape on N(0,1) data, with their check."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import Ceiling, Device, Gpu, Library, MicrobenchError, Point, Sample, Sampling, ceilings, check
from microbench.families.tensor.formats import FORMATS, Format

from ._bursts import Load, bursts
from ._operands import random_values

PRODUCT_TYPES = {"fp16": "fp16", "bf16": "bf16", "tf32": "fp32", "e4m3": "bf16", "int8": "int32", "fp64": "fp64"}
SINGLE_GEMMS = Sampling(min_samples=6, max_samples=6, warmup_limit_s=0)
SINGLE = "single launches from a cold L2; random operands"
_REST_S = 0.001
_FIRST_ARCH = {"fp16": 70, "bf16": 80, "tf32": 80, "e4m3": 89, "int8": 75, "fp64": 80}
_PERIOD = 16 * 131071  # of the values. A prime factor keeps the rows of a matrix different
_ROWS_CHECKED, _COLUMNS_CHECKED = 8, 48


def gemm_types(device: Device, *wanted: str) -> list[str]:
    return [name for name in wanted or PRODUCT_TYPES if device.arch >= _FIRST_ARCH[name]]


def library(point: Point) -> Library:
    return Library("cuBLAS has no cubin of ours")


class Matrix:
    """Rows of seeded values on the card, of which the host can name any without holding them all."""

    def __init__(self, gpu: Gpu, number: Format, rows: int, columns: int, side: str) -> None:
        self._values, period = gpu.keep((number, side), lambda: _period(gpu, number))
        self.array = gpu.empty((rows, columns), period.dtype)
        flat = self.array.reshape(-1)
        gpu.copy(flat[:_PERIOD], period[: flat.size])
        filled = _PERIOD
        while filled < flat.size:
            gpu.copy(flat[filled : 2 * filled], flat[: min(filled, flat.size - filled)])
            filled *= 2

    def rows(self, chosen: NDArray[np.int64]) -> NDArray[Any]:
        columns = self.array.shape[1]
        picked: NDArray[Any] = self._values[(chosen[:, None] * columns + np.arange(columns)) % _PERIOD]
        return picked

    @property
    def largest(self) -> float:
        return float(np.abs(self._values[: self.array.size]).max())


def _period(gpu: Gpu, number: Format) -> tuple[NDArray[Any], Any]:
    values = random_values(gpu, number, (_PERIOD,))
    return values, gpu.upload(number.packed(values).view(f"u{number.bits // 8}"))


def gemm_load(gpu: Gpu, dtype: str, m: int, n: int, k: int) -> Load:
    if dtype in ("e4m3", "int8") and (n % 16 or k % 16):
        raise MicrobenchError("cuBLAS needs N and K in multiples of 16 for 8-bit types.")
    a, b = Matrix(gpu, FORMATS[dtype], m, k, "a"), Matrix(gpu, FORMATS[dtype], n, k, "b")
    product = empty_product(gpu, dtype, m, n)
    return checked_load(gpu, dtype, gpu.gemm(dtype, a.array, b.array, product), product, a.rows, b.rows)


def gemm_samples(gpu: Gpu, load: Load) -> Iterator[Sample]:
    for seconds in bursts(gpu, load, _REST_S, cold=True):
        yield {"time_us": 1e6 * seconds, "rate_tflops": load.operations / seconds / 1e12}


def type_ceiling(samples: DataFrame, device: Device) -> Ceiling:
    return ceilings.tensor_tflops(samples["type"].iloc[0], samples, device)


def empty_product(gpu: Gpu, dtype: str, m: int, n: int) -> Any:
    return gpu.empty((m, n), f"u{FORMATS[PRODUCT_TYPES[dtype]].bits // 8}")


def checked_load(
    gpu: Gpu,
    dtype: str,
    queue: Callable[[], None],
    product: Any,
    a_rows: Callable[[NDArray[np.int64]], NDArray[Any]],
    b_rows: Callable[[NDArray[np.int64]], NDArray[Any]],
) -> Load:
    """Holds elements from all over the product against FP64. It starts as zeros, and as NaN when it is repeated."""
    (m, n), number = product.shape, FORMATS[PRODUCT_TYPES[dtype]]
    gpu.fill_bytes(product, 0)
    queue()
    rows, columns = _spread(gpu, m, _ROWS_CHECKED), _spread(gpu, n, _COLUMNS_CHECKED)
    a, b = a_rows(rows).astype(np.float64), b_rows(columns).astype(np.float64)
    reference, k = a @ b.T, a.shape[1]
    found = np.stack([product[int(row)].get()[columns] for row in rows]).view(number.holder).astype(np.float64)
    # The result is rounded to its type, after a sum whose terms may cancel. FP8 is partly summed in 13 bits.
    summing = {"e4m3": 2.0**-13, "fp64": 2.0**-48, "int8": 0}.get(dtype, 2.0**-18)
    allowed = number.is_float * 2.0**-number.fraction_bits * np.abs(reference) + k * summing
    check((np.abs(found - reference) <= allowed).all(), "the GEMM differs from the FP64 reference")
    words = product.reshape(-1)[: product.nbytes // 4 * 4 // product.itemsize].view(np.uint32)
    return Load(queue, 2 * m * n * k, lambda: gpu.poison(product), lambda: gpu.checksum(words), gpu.checksum(words))


def _spread(gpu: Gpu, size: int, count: int) -> NDArray[np.int64]:
    """One place in each of `count` equal parts, and the last."""
    return np.unique(np.append((np.arange(count) + gpu.rng.random(count)) * size / count, size - 1).astype(np.int64))
