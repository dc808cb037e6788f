"""The seeded random words that this family's probes move, and the host, device and managed arrays that hold them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import SUM_WORDS, GiB, Gpu, MiB, MicrobenchError, RandomWords, Sampling, format_bytes

WORD_RANGE = 2**32
BLOCK_BYTES = 2 * MiB  # the driver manages pages in blocks of this size, and no migration spans two blocks

# A sample that sets up its memory state from scratch is slow, and has nothing to warm up.
# The points are interleaved, because a host's speed drifts.
SLOW_SAMPLING = Sampling(min_samples=6, max_samples=6, warmup_limit_s=0, interleave=True)


def probe_seed(gpu: Gpu) -> int:
    return gpu.keep("seed", lambda: int(gpu.rng.integers(WORD_RANGE)))


def buffer_size(size: int) -> int:
    """Round a size up so that points of many sizes can share one buffer, since filling and pinning pages is slow."""
    return next((step for step in (64 * MiB, 128 * MiB, 256 * MiB, GiB) if size <= step), size)


def source_words(gpu: Gpu, size: int) -> RandomWords:
    buffer_bytes = buffer_size(size)
    words = gpu.keep(("source buffer", buffer_bytes), lambda: gpu.random_words(buffer_bytes // 4, seed=probe_seed(gpu)))
    return gpu.keep(("source", size), lambda: words.first(size // 4))


def fill_from_source(gpu: Gpu, host: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Fill a host array with the source words, and return it."""
    gpu.copy(host, source_words(gpu, host.nbytes).array)
    gpu.synchronize()
    return host


def faulted_in_array(gpu: Gpu, size: int) -> NDArray[np.uint32]:
    words = gpu.pageable(size // 4, np.uint32)
    gpu.fill_on_host(words, 0)  # this takes the first-touch page faults on many threads
    return words


def host_words(gpu: Gpu, size: int) -> NDArray[np.uint32]:
    buffer_bytes = buffer_size(size)
    return gpu.keep(("host words", buffer_bytes), lambda: fill_from_source(gpu, faulted_in_array(gpu, buffer_bytes)))[
        : size // 4
    ]


def on_device(gpu: Gpu, size: int) -> Any:
    """Return a device array that the probe's points of this size share. `pinned` and `pageable` do the same."""
    return gpu.keep(("device", size), lambda: gpu.empty(size // 4, np.uint32))


def pinned(gpu: Gpu, size: int) -> Any:
    return gpu.keep(("pinned", size), lambda: gpu.host_mapped(size // 4, np.uint32))


def pageable(gpu: Gpu, size: int) -> NDArray[np.uint32]:
    return gpu.keep(("pageable", size), lambda: gpu.pageable(size // 4, np.uint32))


def new_managed(gpu: Gpu, size: int) -> tuple[Any, NDArray[np.uint32]]:
    """Return the device view and the host view of managed pages that have no history."""
    # The driver takes a smaller allocation from a block that it may have used before.
    views = gpu.managed(max(size, BLOCK_BYTES) // 4, np.uint32)
    return views.device[: size // 4], views.host[: size // 4]


def require_multiple(axis: str, size: int, unit: int) -> None:
    if size % unit:
        raise MicrobenchError(f"{axis} must be a multiple of {format_bytes(unit)}, which {size} is not.")


def zeroed_sums(gpu: Gpu) -> Any:
    """Return a zeroed array for `deposit` in sums.cuh to add to."""
    sums = gpu.keep("sums", lambda: gpu.empty(SUM_WORDS, np.uint32))
    gpu.fill_bytes(sums, 0)
    return sums


def in_order(steps: Sequence[Callable[[], object]]) -> Callable[[], object]:
    """Return one function that calls all the steps in order."""
    return lambda: [step() for step in steps]
