"""Placements with their histories, and how each is set up."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pandas import DataFrame

from microbench import Ceiling, Device, Gpu, SkipError, ceilings, migration_on_demand

from ._words import host_words, new_managed, on_device, pinned, source

STATES = {
    "device": "Device memory",
    "host_mapped": "Host-mapped memory",
    "managed_untouched": "Managed, untouched",
    "managed_cold": "Managed, first touched by the CPU",
    "managed_gpu_first": "Managed, first touched by the GPU",
    "managed_prefetched": "Managed, prefetched",
    "managed_reuse": "Managed, reused",
    "managed_taken_back": "Managed, prefetched, then rewritten by the CPU",
    "managed_prefer_gpu": "Managed, GPU preferred",
    "managed_prefer_host": "Managed, host preferred",
    "managed_accessed_by": "Managed, accessed by the GPU",
    "managed_read_mostly": "Managed, read mostly",
    "system_cold": "System, first touched by the CPU",
    "system_gpu_first": "System, first touched by the GPU",
}
_ADVICE: Mapping[str, tuple[str, bool]] = {  # and whether it names the host
    "prefer_gpu": ("preferred_location", False),
    "prefer_host": ("preferred_location", True),
    "accessed_by": ("accessed_by", False),
    "read_mostly": ("read_mostly", False),
}
_NOT_OVER_THE_LINK = ("device", "untouched", "gpu_first", "prefetched", "reuse")


def require_migration(gpu: Gpu) -> None:
    if reason := migration_on_demand(gpu.device):
        raise SkipError(reason)


def placed(gpu: Gpu, state: str, size: int) -> Any:
    """The source's words in that state, as a kernel sees them. Untouched memory reads as zeros.

    Device and host-mapped pages never move, so they are only filled again. All others are a new allocation.
    """
    kind, _, history = state.partition("_")
    words = source(gpu, size)
    if kind == "managed":
        require_migration(gpu)
        array, host = new_managed(gpu, size)
    elif kind == "system":
        shared = gpu.system(size // 4, np.uint32)
        array, host = shared.device, shared.host
    else:
        gpu.copy(array := on_device(gpu, size) if kind == "device" else pinned(gpu, size).device, words.array)
        return array
    if history == "gpu_first":
        gpu.fill_random(array, words.seed)
    elif history != "untouched":
        gpu.fill_on_host(host, host_words(gpu, size))
    if history in _ADVICE:
        gpu.advise(array, _ADVICE[history][0], for_host=_ADVICE[history][1])
    if history in ("prefetched", "taken_back"):
        gpu.prefetch(array)
    if history == "reuse":
        gpu.checksum(array)
    gpu.synchronize()
    if history == "taken_back":
        gpu.fill_on_host(host, host_words(gpu, size))
    return array


def first_pass_ceiling(state: str, samples: DataFrame, device: Device, *, both_ways: bool = True) -> Ceiling:
    if state.endswith(_NOT_OVER_THE_LINK):
        return ceilings.dram_pin_rate(samples, device)
    return (ceilings.host_link_rate if both_ways else ceilings.host_link_one_way)(samples, device)
