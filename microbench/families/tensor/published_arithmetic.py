"""Other people's parameters for the arithmetic of tensor cores that were not measured here."""

from dataclasses import replace
from typing import Any

from microbench.families.tensor.arithmetic import Arithmetic

SOURCE = "Khattak and Mikaitis, arXiv 2512.07004, and their models in north-numerical-computing/MATLAB-tensor-core"
_FP8 = ("e4m3", "e5m2")


def _sixteen_and_tf32(block: int, bits: int, lowest: int) -> list[Arithmetic]:
    return [
        Arithmetic("fp16", 16, block, bits),
        Arithmetic("bf16", 16, block, bits, lowest_exponent=lowest),
        Arithmetic("tf32", 8, block // 2, bits, lowest_exponent=lowest),
    ]


_AMPERE, _HOPPER = _sixteen_and_tf32(8, 24, -132), _sixteen_and_tf32(16, 25, -133)
_BLACKWELL_FP8 = [Arithmetic(dtype, 32, 32, 25) for dtype in _FP8]
# FP8 mma.sync compiles to two FP16 instructions and an addition, as on Hopper, where this order was measured.
_AS_TWO_FP16: dict[str, Any] = {"block": 16, "run": 2, "accumulator": "after the products, to nearest"}

# For each architecture, its instructions from the native one on.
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
        "mma.sync": [*_HOPPER, *(replace(each, **_AS_TWO_FP16) for each in _BLACKWELL_FP8)],
    },
}


def published_paths(architecture: str, dtype: str) -> dict[str, Arithmetic]:
    """By instruction, the native one first. Empty if the architecture lacks the format."""
    return {path: each for path, known in PUBLISHED[architecture].items() for each in known if each.dtype == dtype}
