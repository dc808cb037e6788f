"""Seeded, incompressible data and its CPU references, in plain NumPy."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from microbench.core.environment import usable_cores

WORD_RANGE = 2**32
_ROW_WORDS, _ROW_STEP = 2**20, 0xC2B2AE3E
_MAX_THREADS, _CHUNK_BYTES = 12, 2**21
_COLUMNS = 2**12
T = TypeVar("T")


@dataclass(frozen=True)
class RandomWords:
    """A device array of seeded, incompressible 32-bit words, with a CPU reference that never reads the device.

    Attributes:
        array: The device array.
        seed: The seed that determines the words.
        total: The sum of the words, modulo 2^32.
        checksum: What `Gpu.checksum` must return. It is linear: that of `a + k*b` is `a`'s plus `k` times `b`'s.

    Example:
        words = gpu.random_words(2**20)
        code.launch("copy", blocks, threads, target, words.array)
        check(gpu.checksum(target) == words.checksum, "the copy is wrong")
    """

    array: Any
    seed: int
    total: int
    checksum: int

    def at(self, indices: ArrayLike) -> NDArray[np.uint32]:
        """Compute chosen words on the CPU.

        Args:
            indices: An index, or an array of them.
        """
        return _words_at(np.atleast_1d(indices).astype(np.uint32), self.seed)

    def first(self, count: int) -> "RandomWords":
        """Return the first `count` words, with their total and checksum."""
        return RandomWords(self.array[:count], self.seed, *reference_sums(count, self.seed))

    def square_times(self, index: int, vector: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """Treat the words as 1024 by 1024 matrices, and multiply one by a vector on the CPU, modulo 2^32."""
        product: NDArray[np.uint32] = np.einsum("rc,c->r", _first_row(self.seed).reshape(1024, 1024), vector)
        return product * np.uint32(_row_scale(index * _ROW_WORDS) % WORD_RANGE)

    def total_before(self, stops: ArrayLike) -> NDArray[np.uint32]:
        """Compute prefix sums of the words, modulo 2^32, on the CPU.

        Args:
            stops: The length of a prefix, or an array of lengths.
        """
        return _total_before(stops, self.seed)


def random_words(start: int, stop: int, seed: int) -> NDArray[np.uint32]:
    """Return the words from `start` to `stop`. This is the CPU reference for `random_word` in microbench.cuh."""
    return _words_at(_indices(start, stop), seed)


def _words_at(indices: NDArray[np.uint32], seed: int) -> NDArray[np.uint32]:
    """Compute the words in place, since allocating an array for each step would take most of the time."""
    words, scratch = indices & np.uint32(_ROW_WORDS - 1), np.empty_like(indices)
    words *= np.uint32(0x9E3779B1)
    words += np.uint32(seed)
    words ^= np.right_shift(words, 15, scratch)
    words *= np.uint32(0x85EBCA77)
    words ^= np.right_shift(words, 13, scratch)
    np.floor_divide(indices, _ROW_WORDS, scratch)
    scratch *= np.uint32(_ROW_STEP)
    scratch += np.uint32(1)
    words *= scratch
    return words


def checksum(words: NDArray[np.uint32], start: int = 0) -> int:
    """Return the CPU reference for the `checksum` kernel, for words that begin at index `start`."""
    return sum(_map_chunks(words, lambda chunk: _checksum(words[chunk], start + chunk.start))) % WORD_RANGE


def _checksum(words: NDArray[np.uint32], start: int) -> int:
    """Sum by rows and by columns. A word's weight is its row's plus its column's, so few multiplies are needed."""
    table, rest = np.split(words, [len(words) - len(words) % _COLUMNS])
    rows, columns = (table.reshape(-1, _COLUMNS).sum(axis, np.uint32) for axis in (1, 0))
    row_starts = np.arange(start, start + len(table), _COLUMNS).astype(np.uint32)
    weighted = (
        2 * row_starts * rows,
        (2 * _indices(0, _COLUMNS) + 1) * columns,
        (2 * _indices(start + len(table), start + len(words)) + 1) * rest,
    )
    return int(np.concatenate(weighted).sum(dtype=np.uint32))


def fill(target: NDArray[Any], values: NDArray[Any] | int) -> None:
    """Do `target[:] = values` on several threads."""
    source = np.broadcast_to(np.asarray(values, target.dtype), target.shape)
    _map_chunks(target, lambda chunk: np.copyto(target[chunk], source[chunk]))


def _map_chunks(array: NDArray[Any], work: Callable[[slice], T]) -> list[T]:
    """Split the array's first axis into slices, call `work` on each in a thread pool, and return the results."""
    threads = min(_MAX_THREADS, usable_cores(), math.ceil(array.nbytes / _CHUNK_BYTES))
    if threads <= 1:
        return [work(slice(0, len(array)))]
    bytes_per_thread = math.ceil(array.nbytes / (threads * _CHUNK_BYTES)) * _CHUNK_BYTES
    rows = max(1, bytes_per_thread * len(array) // array.nbytes)
    return list(_pool().map(work, (slice(first, first + rows) for first in range(0, len(array), rows))))


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_THREADS)


def reference_sums(count: int, seed: int) -> tuple[int, int]:
    """Return the total and the checksum of the first `count` words. Every row is a multiple of the first."""
    starts = range(0, count - count % _ROW_WORDS, _ROW_WORDS)
    first = _first_row(seed)
    row_total, row_checksum = int(first.sum(dtype=np.uint32)), _checksum(first, 0)
    weighted = _row_scale(starts.stop) * _checksum(first[: count % _ROW_WORDS], starts.stop)
    weighted += sum(_row_scale(start) * (row_checksum + 2 * start * row_total) for start in starts)
    periods, last = divmod(count, WORD_RANGE)  # the words repeat after 2^32
    whole, part = map(int, _total_before([WORD_RANGE, last], seed))
    return (periods * whole + part) % WORD_RANGE, weighted % WORD_RANGE


def _row_scale(start: int) -> int:
    return start % WORD_RANGE // _ROW_WORDS * _ROW_STEP + 1


def _total_before(stops: ArrayLike, seed: int) -> NDArray[np.uint32]:
    rows, rest = (part.astype(np.uint32) for part in np.divmod(np.atleast_1d(stops), _ROW_WORDS))
    row_scales = rows + (rows.astype(np.int64) * (rows.astype(np.int64) - 1) // 2).astype(np.uint32) * _ROW_STEP
    running = _running_total(seed)
    totals: NDArray[np.uint32] = row_scales * running[-1] + (rows * _ROW_STEP + 1) * running[rest]
    return totals


@functools.lru_cache(maxsize=4)
def _first_row(seed: int) -> NDArray[np.uint32]:
    return random_words(0, _ROW_WORDS, seed)


@functools.lru_cache(maxsize=4)
def _running_total(seed: int) -> NDArray[np.uint32]:
    return np.cumsum(np.insert(_first_row(seed), 0, 0), dtype=np.uint32)


def normal(rng: np.random.Generator, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return N(0, 1) values rounded to `dtype`. Refuse a type that makes them zeros, since zeros draw less power."""
    values = np.empty(shape, dtype).reshape(-1)
    seed = int(rng.integers(WORD_RANGE))

    def draw(start: int) -> int:
        stop = min(start + _ROW_WORDS, values.size)
        values[start:stop] = np.random.default_rng([seed, start]).standard_normal(stop - start, np.float32)
        return int(np.count_nonzero(values[start:stop].astype(np.float32)))

    nonzero = sum(_pool().map(draw, range(0, values.size, _ROW_WORDS)))
    if nonzero < 0.9 * values.size:
        raise ValueError(f"N(0, 1) data is largely zero as {np.dtype(dtype)}; scale it, or draw integers")
    return values.reshape(shape)


def _indices(start: int, stop: int) -> NDArray[np.uint32]:
    return np.arange(start, stop, dtype=np.uint64).astype(np.uint32)
