"""The seeded words that this family's probes move, and fresh managed memory to hold them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import SUM_WORDS, GiB, Gpu, MiB, MicrobenchError, RandomWords, Sampling, format_bytes

WORD_RANGE = 2**32
BLOCK_BYTES = 2 * MiB  # the driver manages pages in blocks of this size, and moves none across a block's edge

# A sample that sets a state up afresh is slow, and has nothing to warm up. Points take turns, since hosts drift.
AFRESH = Sampling(min_samples=6, max_samples=6, warmup_limit_s=0, interleave=True)


def probe_seed(gpu: Gpu) -> int:
    return gpu.keep("seed", lambda: int(gpu.rng.integers(WORD_RANGE)))


def room_for(size: int) -> int:
    """Points of many sizes share the start of one array, since pages are slow to fetch and to pin."""
    return next((room for room in (64 * MiB, 128 * MiB, 256 * MiB, GiB) if size <= room), size)


def source(gpu: Gpu, size: int) -> RandomWords:
    room = room_for(size)
    words = gpu.keep(("source room", room), lambda: gpu.random_words(room // 4, seed=probe_seed(gpu)))
    return gpu.keep(("source", size), lambda: words.first(size // 4))


def fetched(gpu: Gpu, host: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Fills a host array with the same words."""
    gpu.copy(host, source(gpu, host.nbytes).array)
    gpu.synchronize()
    return host


def touched_pages(gpu: Gpu, size: int) -> NDArray[np.uint32]:
    gpu.fill_on_host(words := gpu.pageable(size // 4, np.uint32), 0)  # many threads take the first faults
    return words


def host_words(gpu: Gpu, size: int) -> NDArray[np.uint32]:
    room = room_for(size)
    return gpu.keep(("host words", room), lambda: fetched(gpu, touched_pages(gpu, room)))[: size // 4]


def on_device(gpu: Gpu, size: int) -> Any:
    """Shared by the probe's points of that size, as are the next two."""
    return gpu.keep(("device", size), lambda: gpu.empty(size // 4, np.uint32))


def pinned(gpu: Gpu, size: int) -> Any:
    return gpu.keep(("pinned", size), lambda: gpu.host_mapped(size // 4, np.uint32))


def pageable(gpu: Gpu, size: int) -> NDArray[np.uint32]:
    return gpu.keep(("pageable", size), lambda: gpu.pageable(size // 4, np.uint32))


def new_managed(gpu: Gpu, size: int) -> tuple[Any, NDArray[np.uint32]]:
    """Both views of pages with no history. The driver cuts smaller allocations from a block that may have one."""
    shared = gpu.managed(max(size, BLOCK_BYTES) // 4, np.uint32)
    return shared.device[: size // 4], shared.host[: size // 4]


def require_multiple(axis: str, size: int, unit: int) -> None:
    if size % unit:
        raise MicrobenchError(f"{axis} must be a multiple of {format_bytes(unit)}, which {size} is not.")


def zeroed_sums(gpu: Gpu) -> Any:
    """For `deposit` in sums.cuh."""
    gpu.fill_bytes(sums := gpu.keep("sums", lambda: gpu.empty(SUM_WORDS, np.uint32)), 0)
    return sums


def in_order(steps: Sequence[Callable[[], object]]) -> Callable[[], object]:
    """One piece of work that takes all the steps."""
    return lambda: [step() for step in steps]
