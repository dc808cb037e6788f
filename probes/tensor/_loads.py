"""The tensor loads that both the burst probe and the sustained probe run."""

from typing import NamedTuple

from pandas import DataFrame

from microbench import Ceiling, Code, Device, Gpu, Module, Point, SkipError, ceilings, tensor_forms

from ._bursts import TensorLoad, loop_load
from ._gemm import gemm_load, library
from ._loop import Loop, mma_code, wgmma_code

GEMM_SIZE = 8192
LAUNCH_CYCLES = 11_000_000  # 5.6 ms at 1980 MHz, and 10 ms at 1100
OPERANDS = {"normal": "N(0,1) operands", "zeros": "all operands zero, which no real workload has"}


class LoadSpec(NamedTuple):
    title: str
    dtype: str
    loop: Loop | None = None  # None means a cuBLAS GEMM


LOADS = {
    "wgmma_bf16": LoadSpec("BF16 wgmma", "bf16", Loop(tensor_forms.wgmma("bf16", 256), warps=8)),
    "wgmma_fp8": LoadSpec("FP8 wgmma", "e4m3", Loop(tensor_forms.wgmma("e4m3", 256), warps=8)),
    "mma_bf16": LoadSpec(
        "BF16 mma.sync", "bf16", Loop(tensor_forms.named("mma_bf16_m16n8k16"), warps=8, chains=4, unroll=8)
    ),
    "cublas_bf16": LoadSpec("BF16 cuBLAS", "bf16"),
    "cublas_fp8": LoadSpec("FP8 cuBLAS", "e4m3"),
}


def load_name(load: str, operands: str) -> str:
    return f"{load}_zeros" if operands == "zeros" else load


def load_title(load: str, operands: str = "normal") -> str:
    return f"{LOADS[load].title} on zeros" if operands == "zeros" else LOADS[load].title


def instruction_loads(device: Device) -> list[str]:
    return ["wgmma_bf16", "wgmma_fp8"] if device.arch == 90 else ["mma_bf16"]


def build(point: Point) -> Code:
    loop = LOADS[point.load].loop
    if loop is None:
        return library(point)
    return wgmma_code(loop) if loop.form.is_wgmma else mma_code(loop)


def make_load(gpu: Gpu, code: Module, point: Point) -> TensorLoad:
    spec = LOADS[point.load]
    if spec.loop is None:
        if point.operands != "normal":
            raise SkipError("cuBLAS is measured on N(0,1) operands only")
        return gemm_load(gpu, spec.dtype, GEMM_SIZE, GEMM_SIZE, GEMM_SIZE)
    fma_per_cycle = ceilings.tensor_rate(spec.dtype, gpu.device).value or 2048
    load, _ = loop_load(gpu, code, spec.loop, point.operands, int(fma_per_cycle * LAUNCH_CYCLES))
    return load


def load_ceiling(samples: DataFrame, device: Device) -> Ceiling:
    return ceilings.tensor_tflops(LOADS[samples["load"].iloc[0]].dtype, samples, device)
