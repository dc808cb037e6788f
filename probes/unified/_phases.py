"""Runs a workload under a strategy, as alternating GPU and CPU phases that are each timed on the host."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from microbench import Cuda, Gpu, MicrobenchError, Module, Point, check, whole
from microbench.families.unified import placement_model as model
from microbench.families.unified.workload import PAGE_BYTES, STRATEGIES, Strategy, Workload

from ._states import make_array, require_migration
from ._words import (
    WORD_RANGE,
    host_words,
    in_order,
    new_managed,
    on_device,
    pageable,
    pinned,
    require_multiple,
    source_words,
    zeroed_sums,
)

Step: TypeAlias = Callable[[], object]

PAGE_WORDS = PAGE_BYTES // 4
FLOPS_PER_ITERATION = 8  # per byte, from 16 FMAs on each word
_MAX_FLOPS = 2**20  # the kernel's FP32 counters stay exact up to four times this
# In addition to the model's strategies, the data can be in device memory from the start.
_STRATEGIES = {**STRATEGIES, "device": Strategy("Device memory", "device", "none")}


def build(point: Point) -> Cuda:
    return Cuda("_phases.cu").expect(visit=whole({"LDG": 2, "LDG.128": 1, "STG.128": 1, "FFMA": 64}, others=80))


def page_indices(rng: np.random.Generator, work: Workload) -> NDArray[np.int64]:
    """Return the pages that the workload touches, in the order that it touches them."""
    all_pages = work.size_bytes // PAGE_BYTES
    if work.pattern in ("random", "sparse"):
        return rng.choice(all_pages, work.touched_pages, replace=False)
    span = all_pages if work.pattern == "strided" else work.touched_pages
    return np.arange(work.touched_pages) * span // work.touched_pages


class PhaseTimes(NamedTuple):
    """The microseconds of each phase. A CPU phase has two parts: fetching the array, and writing to it."""

    gpu: list[float]
    fetch: list[float]
    cpu: list[float]

    @property
    def total(self) -> float:
        return sum(map(sum, self))

    def means(self) -> dict[str, float]:
        """Return the first GPU phase, each part of the early rounds, and a whole round after the early ones."""
        early_rounds = model.ROUNDS_BEFORE_THRASHING
        parts = {"gpu_us": self.gpu[1:], "fetch_us": self.fetch, "cpu_us": self.cpu}
        rounds = [sum(times) for times in zip(*parts.values(), strict=False)]
        early = {name: times[:early_rounds] for name, times in parts.items()}
        columns = {"round_us": rounds[early_rounds:] or rounds, "first_us": self.gpu[:1], **early}
        return {column: float(np.mean(times)) for column, times in columns.items() if times}


class PhaseRunner:
    """Runs one workload under one strategy, and checks the result."""

    def __init__(self, gpu: Gpu, code: Module, work: Workload, strategy: str) -> None:
        require_multiple("size_bytes", work.size_bytes, PAGE_BYTES)
        if work.flops_per_byte % FLOPS_PER_ITERATION or work.flops_per_byte > _MAX_FLOPS:
            raise MicrobenchError(f"flops_per_byte must be a multiple of {FLOPS_PER_ITERATION}, up to {_MAX_FLOPS}.")
        self._gpu, self._code, self._work = gpu, code, work
        self._strategy = _STRATEGIES[strategy]
        if self._strategy.memory == "managed":
            require_migration(gpu)
        self._iterations = int(work.flops_per_byte) // FLOPS_PER_ITERATION
        key = ("pages", work.size_bytes, work.pattern, work.touched_pages)
        pages = gpu.keep(key, lambda: page_indices(gpu.rng, work))
        self._pages = gpu.upload(pages.astype(np.uint32))
        self._first_words = pages * PAGE_WORDS

    def run(self, *, queued: bool = False) -> PhaseTimes:
        """Set the data up from scratch and run every phase.

        With `queued`, the GPU phases are timed on the device, with all their launches queued in advance.
        """
        gpu, work = self._gpu, self._work
        array, host, send, fetch = self._set_up()
        sums = zeroed_sums(gpu)
        gpu_phase = in_order([*send, *[self._bind_pass(array, sums)] * work.passes])
        cpu_phase = functools.partial(np.add.at, host, self._first_words, np.uint32(1))
        self._warm_host()
        times = PhaseTimes([], [], [])
        for phase in range(work.handoffs + 1):
            if phase % 2:
                times.fetch.append(1e6 * gpu.wall_seconds(fetch) if fetch else 0)
                times.cpu.append(1e6 * gpu.wall_seconds(cpu_phase))
            else:
                times.gpu.append(1e6 * (gpu.timer(gpu_phase, warm=False)() if queued else gpu.wall_seconds(gpu_phase)))
        # The GPU can check pinned memory through its mapping, which is faster than checking it on the CPU.
        host_view = pinned(gpu, work.size_bytes).device if self._strategy.memory == "pinned" else host
        self._check(host_view if work.handoffs % 2 else array, sums)
        return times

    def _warm_host(self) -> None:
        """Run a phase's host code on other memory, because filling the array evicted it from the CPU's caches."""
        scratch = self._gpu.keep("scratch page", lambda: self._gpu.zeros(PAGE_WORDS, np.uint32))
        idle = self._code.bind("visit", 1, 32, scratch, scratch, 0, 0, 1.0, 1, scratch)
        for _ in range(2):
            self._gpu.wall_seconds(in_order([idle]))
            np.add.at(np.zeros(1, np.uint32), np.zeros(1, np.int64), np.uint32(1))

    def _bind_pass(self, array: Any, sums: Any) -> Callable[[], None]:
        lanes = self._work.bytes_per_page // 16
        arguments = array, self._pages, lanes, self._iterations, 1.0, int(self._work.writes), sums
        return self._code.bind("visit", self._work.touched_pages, max(32, lanes), *arguments)

    def _set_up(self) -> tuple[Any, Any, list[Step], Step | None]:
        """Return the kernel's array, the CPU's array, the steps that send the data, and the step that fetches it."""
        gpu, size, strategy = self._gpu, self._work.size_bytes, self._strategy
        if strategy.memory == "device":
            return make_array(gpu, "device", size), None, [], None
        if strategy.memory == "pinned":
            # A copy fills it, because cache lines left dirty in a CPU core would slow the link unpredictably.
            array, host = make_array(gpu, "host_mapped", size), pinned(gpu, size).host
        else:
            array, host = new_managed(gpu, size) if strategy.memory == "managed" else (None, pageable(gpu, size))
            gpu.fill_on_host(host, host_words(gpu, size))
        if strategy.transfer == "copy":
            array = on_device(gpu, size)
            gpu.poison(array)
            return array, host, [gpu.copier(array, host)], gpu.copier(host, array) if self._work.writes else None
        if strategy.transfer == "prefetch":
            return array, host, [lambda: gpu.prefetch(array)], lambda: gpu.prefetch(array, to_host=True)
        return array, host, [], None

    @functools.cached_property
    def _touched_total(self) -> int:
        words = source_words(self._gpu, self._work.size_bytes)
        ends = self._first_words + self._work.bytes_per_page // 4
        return int((words.total_before(ends) - words.total_before(self._first_words)).sum(dtype=np.uint32))

    def _check(self, array: Any, sums: Any) -> None:
        """Check the checksum and the sums. Both are linear, so the host can compute what each pass and write adds."""
        work = self._work
        words = source_words(self._gpu, work.size_bytes)
        pages = work.touched_pages
        page_words = work.bytes_per_page // 4
        passes = work.passes * work.gpu_phases
        increment = 1 + 16 * self._iterations
        # These are the checksum's total weights on the words that the CPU writes and that the GPU writes.
        cpu_weight = 2 * int(self._first_words.sum()) + pages
        gpu_weight = page_words * (cpu_weight + pages * (page_words - 1))
        expected = words.checksum + work.cpu_phases * cpu_weight + work.writes * passes * increment * gpu_weight
        check(
            self._gpu.checksum(array) == expected % WORD_RANGE, "the array holds the wrong words after the last phase"
        )
        if not work.writes:
            from_cpu = work.passes * pages * sum(range(work.gpu_phases))
            expected = passes * (self._touched_total + increment * page_words * pages) + from_cpu
            check(sums.get().sum(dtype=np.uint32) == expected % WORD_RANGE, "the sum of the words read is wrong")
