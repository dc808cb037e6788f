"""The loads that are run both in bursts and sustained."""

from pandas import DataFrame

from microbench import Ceiling, Code, Device, Gpu, Module, Point, SkipError, ceilings, tensor_forms

from ._bursts import Load, loop_load
from ._gemm import gemm_load, library
from ._repeated import Loop, mma_code, wgmma_code

GEMM_SIZE = 8192
LAUNCH_CYCLES = 11_000_000  # 5.6 ms at 1980 MHz, and 10 ms at 1100
OPERANDS = {"normal": "N(0,1) operands", "zeros": "all operands zero, which no real workload has"}
_TITLES = {
    "wgmma_bf16": "BF16 wgmma",
    "wgmma_fp8": "FP8 wgmma",
    "mma_bf16": "BF16 mma.sync",
    "cublas_bf16": "BF16 cuBLAS",
    "cublas_fp8": "FP8 cuBLAS",
}
LOOPS = {
    "wgmma_bf16": Loop(tensor_forms.wgmma("bf16", 256), warps=8),
    "wgmma_fp8": Loop(tensor_forms.wgmma("e4m3", 256), warps=8),
    "mma_bf16": Loop(tensor_forms.named("mma_bf16_m16n8k16"), warps=8, chains=4, unroll=8),
}


def dtype_of(load: str) -> str:
    return "e4m3" if load.endswith("fp8") else "bf16"


def name_of(load: str, operands: str) -> str:
    return load + "_zeros" * (operands == "zeros")


def title_of(load: str, operands: str) -> str:
    return _TITLES[load] + " on zeros" * (operands == "zeros")


def instruction_loads(device: Device) -> list[str]:
    return ["wgmma_bf16", "wgmma_fp8"] if device.arch == 90 else ["mma_bf16"]


def build(point: Point) -> Code:
    if point.load not in LOOPS:
        return library(point)
    loop = LOOPS[point.load]
    return wgmma_code(loop) if loop.form.threads == 128 else mma_code(loop)


def load_of(gpu: Gpu, code: Module, point: Point) -> Load:
    if point.load not in LOOPS:
        if point.operands != "normal":
            raise SkipError("cuBLAS is measured on N(0,1) operands only")
        return gemm_load(gpu, dtype_of(point.load), *[GEMM_SIZE] * 3)
    rated = ceilings.tensor_rate(dtype_of(point.load), gpu.device).value or 2048
    return loop_load(gpu, code, LOOPS[point.load], point.operands, int(rated * LAUNCH_CYCLES))[0]


def load_ceiling(samples: DataFrame, device: Device) -> Ceiling:
    return ceilings.tensor_tflops(dtype_of(samples["load"].iloc[0]), samples, device)
