"""The memory states that the probes compare. A state is a type of allocation together with its history."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pandas import DataFrame

from microbench import Ceiling, Device, Gpu, SkipError, ceilings, migration_on_demand

from ._words import host_words, new_managed, on_device, pinned, source_words


@dataclass(frozen=True)
class State:
    """The fields after `memory` are the steps of the history, in order. Only memory that can migrate has one."""

    title: str
    memory: Literal["device", "pinned", "managed", "system"]
    first_touch: Literal["cpu", "gpu", "none"] = "cpu"
    advice: str = ""  # for cudaMemAdvise
    advice_names_host: bool = False
    prefetched: bool = False
    read_by_gpu: bool = False
    rewritten_by_cpu: bool = False

    @property
    def can_migrate(self) -> bool:
        return self.memory in ("managed", "system")

    @property
    def starts_on_host(self) -> bool:
        """Whether a kernel's first pass has to cross the host link."""
        if not self.can_migrate:
            return self.memory == "pinned"
        return self.rewritten_by_cpu or (self.first_touch == "cpu" and not self.prefetched and not self.read_by_gpu)


STATES = {
    "device": State("Device memory", "device"),
    "host_mapped": State("Zero-copy (mapped) memory", "pinned"),
    "managed_untouched": State("Managed, untouched", "managed", first_touch="none"),
    "managed_cold": State("Managed, first touched by the CPU", "managed"),
    "managed_gpu_first": State("Managed, first touched by the GPU", "managed", first_touch="gpu"),
    "managed_prefetched": State("Managed, prefetched", "managed", prefetched=True),
    "managed_reuse": State("Managed, reused", "managed", read_by_gpu=True),
    "managed_taken_back": State(
        "Managed, prefetched, then rewritten by the CPU", "managed", prefetched=True, rewritten_by_cpu=True
    ),
    "managed_prefer_gpu": State("Managed, GPU preferred", "managed", advice="preferred_location"),
    "managed_prefer_host": State(
        "Managed, host preferred", "managed", advice="preferred_location", advice_names_host=True
    ),
    "managed_accessed_by": State("Managed, accessed by the GPU", "managed", advice="accessed_by"),
    "managed_read_mostly": State("Managed, read mostly", "managed", advice="read_mostly"),
    "system_cold": State("System, first touched by the CPU", "system"),
    "system_gpu_first": State("System, first touched by the GPU", "system", first_touch="gpu"),
}
STATE_TITLES = {name: state.title for name, state in STATES.items()}


def require_migration(gpu: Gpu) -> None:
    if reason := migration_on_demand(gpu.device):
        raise SkipError(reason)


def make_array(gpu: Gpu, state_name: str, size: int) -> Any:
    """Return a kernel's view of an array in that state. It holds the source words, or zeros if it is untouched.

    Device and pinned pages never migrate, so their arrays are reused and refilled. Any other is a new allocation.
    """
    state = STATES[state_name]
    words = source_words(gpu, size)
    if state.memory == "managed":
        require_migration(gpu)
        array, host = new_managed(gpu, size)
    elif state.memory == "system":
        views = gpu.system(size // 4, np.uint32)
        array, host = views.device, views.host
    else:
        array = on_device(gpu, size) if state.memory == "device" else pinned(gpu, size).device
        gpu.copy(array, words.array)
        return array
    if state.first_touch == "gpu":
        gpu.fill_random(array, words.seed)
    elif state.first_touch == "cpu":
        gpu.fill_on_host(host, host_words(gpu, size))
    if state.advice:
        gpu.advise(array, state.advice, for_host=state.advice_names_host)
    if state.prefetched:
        gpu.prefetch(array)
    if state.read_by_gpu:
        gpu.checksum(array)
    gpu.synchronize()
    if state.rewritten_by_cpu:
        gpu.fill_on_host(host, host_words(gpu, size))
    return array


def first_pass_ceiling(state: State, samples: DataFrame, device: Device, *, both_ways: bool = True) -> Ceiling:
    if not state.starts_on_host:
        return ceilings.dram_pin_rate(samples, device)
    return (ceilings.host_link_rate if both_ways else ceilings.host_link_one_way)(samples, device)
