"""Recognises the work that moves data between GPUs. A trace shows this only through kernel names."""

import numpy as np
from pandas import DataFrame

from microbench.traces.events import name_matches

_LIBRARIES = r"(?<![A-Za-z])(nccl|rccl|msccl|nvshmem|rocshmem|deep_ep::|cross_device_reduce)"
_COLLECTIVES = r"((?<![A-Za-z])all|All)_?(?i:reduce|gather|to_?all|2all)|(?i:reduce_?scatter)"
# Only the function's name is searched, since template arguments may name a reduction within a block. Triton kernels
# are excluded: they only compute, but Inductor names them after the operators around them.
_CUSTOM_KERNELS = rf"^(?!triton_)(\(anonymous namespace\)|[^<(])*?({_COLLECTIVES})"
_PEER_COPIES = r"^Memcpy PtoP"


def is_communication(work: DataFrame) -> np.ndarray:
    return name_matches(work, f"{_LIBRARIES}|{_CUSTOM_KERNELS}|{_PEER_COPIES}")
