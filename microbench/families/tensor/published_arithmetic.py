"""Published arithmetic parameters, for architectures that microbench has not measured."""

from dataclasses import replace
from typing import Any

from microbench.families.tensor.arithmetic import Arithmetic

SOURCE = "Khattak and Mikaitis, arXiv 2512.07004, and their models in north-numerical-computing/MATLAB-tensor-core"
_FP8 = ("e4m3", "e5m2")


def _fp16_bf16_tf32(block: int, alignment_bits: int, lowest_exponent: int) -> list[Arithmetic]:
    return [
        Arithmetic("fp16", 16, block, alignment_bits),
        Arithmetic("bf16", 16, block, alignment_bits, lowest_exponent=lowest_exponent),
        Arithmetic("tf32", 8, block // 2, alignment_bits, lowest_exponent=lowest_exponent),
    ]


_AMPERE = _fp16_bf16_tf32(block=8, alignment_bits=24, lowest_exponent=-132)
_HOPPER = _fp16_bf16_tf32(block=16, alignment_bits=25, lowest_exponent=-133)
_BLACKWELL_FP8 = [Arithmetic(dtype, 32, 32, 25) for dtype in _FP8]
# FP8 mma.sync compiles to two FP16 instructions and an addition, as on Hopper, where this order was measured.
_AS_TWO_FP16: dict[str, Any] = {"block": 16, "run": 2, "accumulator": "after the products, to nearest"}

# Each architecture lists its native instruction first.
PUBLISHED = {
    "v100": {"mma.sync": [Arithmetic("fp16", 4, 4, 23)]},
    "a100": {"mma.sync": _AMPERE},
    "ada": {"mma.sync": [*_AMPERE, *(Arithmetic(dtype, 32, 16, 13, result_bits=13) for dtype in _FP8)]},
    "hopper": {
        "wgmma": [*_HOPPER, *(Arithmetic(dtype, 32, 32, 13, result_bits=13) for dtype in _FP8)],
        "mma.sync": _HOPPER,
    },
    "b200": {
        "tcgen05": [*_HOPPER, *_BLACKWELL_FP8],
        "mma.sync": [*_HOPPER, *(replace(model, **_AS_TWO_FP16) for model in _BLACKWELL_FP8)],
    },
}


def published_paths(architecture: str, dtype: str) -> dict[str, Arithmetic]:
    """Return the model of each instruction that takes the format, the native instruction first."""
    by_path = PUBLISHED[architecture]
    return {path: model for path in by_path for model in by_path[path] if model.dtype == dtype}
