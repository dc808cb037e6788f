"""Runs a described workload under a strategy: the CPU and the GPU take turns, each timed by the host's clock."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from microbench import Cuda, Gpu, MicrobenchError, Module, Point, check, whole
from microbench.families.unified import placement_model as model

from ._states import placed, require_migration
from ._words import (
    WORD_RANGE,
    host_words,
    in_order,
    new_managed,
    on_device,
    pageable,
    pinned,
    require_multiple,
    source,
    zeroed_sums,
)

Step: TypeAlias = Callable[[], object]

PAGE_WORDS = model.PAGE_BYTES // 4
_PINNED = ("pinned_copy", "host_mapped")
FLOPS_A_LAP = 8  # for each byte: 16 FMAs on each word
_MOST_FLOPS = 2**20  # the kernel's counters are exact up to four times that


def build(point: Point) -> Cuda:
    return Cuda("_phases.cu").expect(visit=whole({"LDG": 2, "LDG.128": 1, "STG.128": 1, "FFMA": 64}, others=80))


def touched_pages(rng: np.random.Generator, work: model.Workload) -> NDArray[np.int64]:
    everything = work.size_bytes // model.PAGE_BYTES
    if work.pattern in ("random", "sparse"):
        return rng.choice(everything, work.pages, replace=False)
    return np.arange(work.pages) * (everything if work.pattern == "strided" else work.pages) // work.pages


class Times(NamedTuple):
    """Microseconds of each turn. The CPU's have two parts: getting the array back, and writing to it."""

    gpu: list[float]
    fetch: list[float]
    cpu: list[float]

    @property
    def total(self) -> float:
        return sum(map(sum, self))

    def means(self) -> dict[str, float]:
        """The first turn, the parts of the early rounds, and a whole round once those are over."""
        parts = {"gpu_us": self.gpu[1:], "fetch_us": self.fetch, "cpu_us": self.cpu}
        rounds = [sum(each) for each in zip(*parts.values(), strict=False)]
        early = {name: times[: model.CALM_ROUNDS] for name, times in parts.items()}
        kinds = {"round_us": rounds[model.CALM_ROUNDS :] or rounds, "first_us": self.gpu[:1], **early}
        return {kind: float(np.mean(times)) for kind, times in kinds.items() if times}


class Turns:
    """Beside the model's strategies there is "device", in which the data is on the card from the start."""

    def __init__(self, gpu: Gpu, code: Module, work: model.Workload, strategy: str) -> None:
        require_multiple("size_bytes", work.size_bytes, model.PAGE_BYTES)
        if work.flops_per_byte % FLOPS_A_LAP or work.flops_per_byte > _MOST_FLOPS:
            raise MicrobenchError(f"flops_per_byte must be a multiple of {FLOPS_A_LAP}, up to {_MOST_FLOPS}.")
        if strategy.startswith("managed"):
            require_migration(gpu)
        self._gpu, self._code, self._work, self._strategy = gpu, code, work, strategy
        self._laps = int(work.flops_per_byte) // FLOPS_A_LAP
        pages = gpu.keep(("pages", work.size_bytes, work.pattern, work.pages), lambda: touched_pages(gpu.rng, work))
        self._pages, self._starts = gpu.upload(pages.astype(np.uint32)), pages * PAGE_WORDS

    def run(self, *, queued: bool = False) -> Times:
        """On data that is set up afresh. `queued` times the GPU's turns on the device, with every launch made ahead."""
        gpu, work = self._gpu, self._work
        array, host, sending, fetching = self._filled()
        sums = zeroed_sums(gpu)
        by_gpu = in_order([*sending, *[self._pass(array, sums)] * work.passes])
        by_cpu = functools.partial(np.add.at, host, self._starts, np.uint32(1))
        self._warm_host()
        times = Times([], [], [])
        for turn in range(work.handoffs + 1):
            if turn % 2:
                times.fetch.append(1e6 * gpu.wall_seconds(fetching) if fetching else 0)
                times.cpu.append(1e6 * gpu.wall_seconds(by_cpu))
            else:
                times.gpu.append(1e6 * (gpu.timer(by_gpu, warm=False)() if queued else gpu.wall_seconds(by_gpu)))
        # Where the latest words are pinned, the GPU checks them sooner than the CPU would.
        latest = pinned(gpu, work.size_bytes).device if self._strategy in _PINNED else host
        self._check(latest if work.handoffs % 2 else array, sums)
        return times

    def _warm_host(self) -> None:
        """Filling the array has pushed the code of a turn out of the CPU's caches. This runs it on other memory."""
        spare = self._gpu.keep("spare page", lambda: self._gpu.zeros(PAGE_WORDS, np.uint32))
        idle = self._code.bind("visit", 1, 32, spare, spare, 0, 0, 1.0, 1, spare)
        for _ in range(2):
            self._gpu.wall_seconds(in_order([idle]))
            np.add.at(np.zeros(1, np.uint32), np.zeros(1, np.int64), np.uint32(1))

    def _pass(self, array: Any, sums: Any) -> Callable[[], None]:
        lanes = self._work.bytes_a_page // 16
        arguments = array, self._pages, lanes, self._laps, 1.0, int(self._work.writes), sums
        return self._code.bind("visit", self._work.pages, max(32, lanes), *arguments)

    def _filled(self) -> tuple[Any, Any, list[Step], Step | None]:
        """The kernel's array and the CPU's, what sends the data to the GPU, and what fetches it."""
        gpu, size, strategy = self._gpu, self._work.size_bytes, self._strategy
        if strategy == "device":
            return placed(gpu, "device", size), None, [], None
        if strategy in _PINNED:  # filled by a copy: lines left dirty in some CPU core would slow the link by chance
            array, host = placed(gpu, "host_mapped", size), pinned(gpu, size).host
        else:
            array, host = new_managed(gpu, size) if strategy.startswith("managed") else (None, pageable(gpu, size))
            gpu.fill_on_host(host, host_words(gpu, size))
        if strategy.endswith("copy"):
            gpu.poison(array := on_device(gpu, size))
            return array, host, [gpu.copier(array, host)], gpu.copier(host, array) if self._work.writes else None
        if strategy == "managed_prefetch":
            return array, host, [lambda: gpu.prefetch(array)], lambda: gpu.prefetch(array, to_host=True)
        return array, host, [], None

    @functools.cached_property
    def _touched_total(self) -> int:
        words, ends = source(self._gpu, self._work.size_bytes), self._starts + self._work.bytes_a_page // 4
        return int((words.total_before(ends) - words.total_before(self._starts)).sum(dtype=np.uint32))

    def _check(self, latest: Any, sums: Any) -> None:
        """Both sums are linear, so the host works out what every pass and every write of the CPU's adds."""
        work, words, starts = self._work, source(self._gpu, self._work.size_bytes), self._starts
        gain, width, passes = 1 + 16 * self._laps, work.bytes_a_page // 4, work.passes * work.gpu_turns
        first_words = 2 * int(starts.sum()) + work.pages  # the checksum's weights on the words that the CPU writes
        all_words = width * (first_words + work.pages * (width - 1))
        expected = words.checksum + work.cpu_turns * first_words + work.writes * passes * gain * all_words
        check(self._gpu.checksum(latest) == expected % WORD_RANGE, "the turns left wrong words")
        if not work.writes:
            from_cpu = work.passes * work.pages * sum(range(work.gpu_turns))
            expected = passes * (self._touched_total + gain * width * work.pages) + from_cpu
            check(sums.get().sum(dtype=np.uint32) == expected % WORD_RANGE, "the words read add up wrongly")
