"""Scripts of memory accesses that one warp runs on one SM, with single loads timed. See _trace.cu."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pandas import DataFrame, Series

from microbench import (
    Cuda,
    Device,
    Gpu,
    Interval,
    KiB,
    MiB,
    MicrobenchError,
    Module,
    RandomWords,
    Sample,
    Sampling,
    check,
    median_interval,
    select,
    timed,
)

from ._one_sm import launch_on

CONSTANT_BYTES = 64 * KiB
SAMPLING = Sampling(min_samples=6, max_samples=6, warmup_limit_s=0)
_STEP_BYTES = 16
_TEXTURE_WORDS = 16 * MiB


class Access(enum.Flag):
    """Those before STORE return a word, and those up to DEMOTE can be swept."""

    PLAIN = enum.auto()
    CA = enum.auto()
    CG = enum.auto()
    CS = enum.auto()
    CV = enum.auto()
    NC = enum.auto()
    L1_NO_ALLOCATE = enum.auto()
    L1_EVICT_FIRST = enum.auto()
    L1_EVICT_LAST = enum.auto()
    L2_128B = enum.auto()
    L2_256B = enum.auto()
    L2_EVICT_FIRST = enum.auto()
    L2_EVICT_LAST = enum.auto()
    TEXTURE = enum.auto()
    CONSTANT = enum.auto()
    ATOMIC = enum.auto()
    STORE = enum.auto()
    DEMOTE = enum.auto()  # undoes L2_EVICT_LAST
    SHARED = enum.auto()
    NOTHING = enum.auto()
    PAUSE = enum.auto()


FROM_SM_80 = Access.L2_256B | Access.L2_EVICT_FIRST | Access.L2_EVICT_LAST
PATHS = {"l1": Access.CA, "readonly": Access.NC, "texture": Access.TEXTURE, "constant": Access.CONSTANT}
_OPCODES = {
    Access.CA: "LDG.STRONG",
    Access.CG: "LDG.STRONG.GPU",
    Access.NC: "LDG.CONSTANT",
    Access.TEXTURE: "TLD",
    Access.CONSTANT: "LDC",
    Access.ATOMIC: "ATOMG.ADD",
    Access.SHARED: "LDS",
}


def tracer(access: Access) -> Cuda:
    """The kernel whose timed loads are of this kind."""
    numbers: dict[str, Any] = {str(member.name): member.value for member in Access}
    code = Cuda(
        "_trace.cu",
        TIMED_ACCESS=access.value,
        LAST_SWEEP_ACCESS="DEMOTE",
        CONSTANT_WORDS=CONSTANT_BYTES // 4,
        **numbers,
    )
    load = {_OPCODES[access]: 1} if access in _OPCODES else {}
    return code.expect(trace=timed({**load, "STS": 1}, others=4))


def most_shared_bytes(device: Device) -> int:
    """A block that asks for this much leaves the smallest L1."""
    return device.shared_bytes_per_sm - 2 * KiB


def most_steps(device: Device) -> int:
    return most_shared_bytes(device) // _STEP_BYTES - 2


class Step(NamedTuple):
    access: int  # 0 for a timed load
    first: int  # in words, as is the stride
    repeats: int
    stride: int = 1


def sweep(access: Access, first_byte: int, count: int = 1, stride_bytes: int = 4) -> Step:
    """`count` untimed accesses, one in each stride. The stride is a power of two."""
    return Step(access.value, first_byte // 4, count, stride_bytes // 4)


def places(step: Step, indices: ArrayLike | None = None) -> NDArray[np.int64]:
    """The byte offsets that a sweep touches: the host twin of `place`."""
    i = np.asarray(np.arange(step.repeats) if indices is None else indices, np.uint32)
    scatter = i * np.uint32(0x9E3779B1) >> 16 & np.uint32((step.stride - 1) & ~7)
    return 4 * (step.first + i * step.stride + scatter).astype(np.int64)


def loads(offsets: ArrayLike, *, twice: bool = True) -> list[Step]:
    """Timed loads. A second load of the same word shows what a hit on it costs."""
    return [Step(0, int(offset) // 4, 1 + twice) for offset in np.atleast_1d(offsets)]


def pause(ns: int = 2000) -> Step:
    return Step(Access.PAUSE.value, 0, ns)


@dataclass(frozen=True)
class Timings:
    """Cycles of each timed load and of its repeat, both with the timer's cost."""

    first: NDArray[np.int64]
    repeat: NDArray[np.int64]

    def sample(self) -> Sample:
        return {"latency_cycles": self.first, "repeat_cycles": self.repeat}


def is_hit(first: ArrayLike, repeat: ArrayLike) -> NDArray[np.bool_]:
    """A load hit if it took under a quarter longer than a load that was sure to."""
    hit: NDArray[np.bool_] = np.asarray(first) < 1.25 * np.asarray(repeat)
    return hit


def hit_flags(samples: DataFrame) -> Series:
    """Whether each row's load hit, judged against its own repeat."""
    return Series(is_hit(samples["latency_cycles"], samples["repeat_cycles"]), samples.index)


def hit_share(samples: DataFrame, **where: object) -> Interval | None:
    """The percentage of a point's timed loads that hit, over its samples."""
    rows = select(samples, where)
    if rows.empty:
        return None
    return median_interval(100 * hit_flags(rows).groupby(rows["sample"]).mean())


class Trace:
    """Random words that every path can reach, and the running of scripts over them."""

    def __init__(self, gpu: Gpu, code: Module, access: Access, size: int, *, own_words: bool = False) -> None:
        def make() -> tuple[RandomWords, int, dict[Step, int]]:
            words = gpu.random_words(max(size, CONSTANT_BYTES) // 4)
            return words, gpu.texture(words.array[:_TEXTURE_WORDS]), {}

        self._gpu, self._code, self._access = gpu, code, access
        self._words, self._texture, self._sums = make() if own_words else gpu.keep(("trace", size), make)
        self._constants = self._words.at(np.arange(CONSTANT_BYTES // 4))
        code.prefer_l1("trace")

    def misses(self, offsets: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which loads of a walk miss the smallest L1."""
        steps = np.tile(loads(0, twice=False), (len(offsets), 1))
        steps[:, 1] = offsets // 4
        run = self.run(np.concatenate([steps, loads(0)]), shared_bytes=most_shared_bytes(self._gpu.device))
        return ~is_hit(run.first[:-1], run.repeat[-1])

    def run(
        self, steps: Sequence[Step] | NDArray[np.int64], *, sm: int = 0, cold_l2: bool = False, shared_bytes: int = 0
    ) -> Timings:
        gpu = self._gpu
        # A first timed load, of a word out of the way, brings the timed code into the instruction cache.
        spare = 0 if self._access == Access.SHARED else CONSTANT_BYTES - 4
        script = np.concatenate([loads(spare), steps]).astype(np.uint32)
        self._refuse_strays(script)
        room = gpu.keep("script room", lambda: gpu.empty((2, 32 + gpu.device.shared_bytes_per_sm // 4), np.uint32))
        staged, results = room[0][: script.size], room[1][: 32 + script.size]
        staged.set(script.ravel())
        gpu.poison(results)
        if self._access == Access.CONSTANT or Access.CONSTANT.value in script[:, 0]:
            self._code.write_constant("constants", self._constants)  # which also empties the constant caches
        if cold_l2:
            gpu.flush_l2()
        arguments = (staged, len(script), self._words.array, self._texture, self._words.seed, results)
        shared_bytes = max(shared_bytes, _STEP_BYTES * len(script))
        stamp = launch_on(sm, gpu, self._code, "trace", *arguments, shared_bytes=shared_bytes)
        returned = results.get()
        kinds = script[:, 0]
        values, first, repeat, _ = returned[32:].reshape(-1, 4)[kinds == 0].T
        check(np.array_equal(values, self._expected_values(script, stamp)), "a timed load returned the wrong word")
        swept = self._total(script[(kinds > 0) & (kinds < Access.STORE.value)])
        check(returned[:32].sum(dtype=np.uint32) == swept % 2**32, "the untimed loads do not add up to the host's sum")
        return Timings(first[1:].astype(np.int64), repeat[1:].astype(np.int64))

    def _refuse_strays(self, script: NDArray[np.uint32]) -> None:
        access, first, count, stride = script[script[:, 0] != Access.PAUSE.value].astype(np.int64).T
        ends = first + np.where(access == 0, 1, count * stride)
        kinds = np.where(access == 0, self._access.value, access)
        limits = {Access.CONSTANT: CONSTANT_BYTES // 4, Access.SHARED: 32, Access.TEXTURE: _TEXTURE_WORDS}
        if ends.max() > self._words.array.size or any((ends[kinds == k.value] > n).any() for k, n in limits.items()):
            raise MicrobenchError("These accesses would reach outside the probe's memory. Choose smaller sizes.")

    def _expected_values(self, script: NDArray[np.uint32], stamp: int) -> NDArray[np.uint32]:
        """Stores write the launch's stamp. A script may load a stored word only by a timed load, after the store."""
        loaded = script[script[:, 0] == 0, 1]
        if self._access == Access.NOTHING:
            return np.asarray(loaded, np.uint32)
        stored = [places(Step(*map(int, step))) // 4 for step in script[script[:, 0] == Access.STORE.value]]
        expected: NDArray[np.uint32] = np.where(
            np.isin(loaded, np.concatenate([[], *stored])), stamp, self._words.at(loaded)
        )
        return expected

    def _total(self, sweeps: NDArray[np.uint32]) -> int:
        """Most are of one word, and those are summed at once."""
        single = sweeps[:, 2] == 1
        longer = sum(self._sum(Step(*step)) for step in sweeps[~single].tolist())
        return longer + int(self._words.at(sweeps[single, 1]).sum(dtype=np.uint32))

    def _sum(self, step: Step) -> int:
        key = step._replace(access=0)
        if key not in self._sums:
            self._sums[key] = int(self._words.at(places(step) // 4).sum(dtype=np.uint32))
        return self._sums[key]
