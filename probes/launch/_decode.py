"""One step of a decoder-like model in whole numbers: matrices times vectors, with a small kernel after each."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from microbench import Cuda, Gpu, Module, Point, RandomWords, check, native, whole

from ._layers import take
from ._stir import new_words, stir

WIDTH, THREADS, DEPTH = 1024, 256, 16
SQUARE = WIDTH * WIDTH
# Each projection's squares of weights. None is attention, over one square of each sequence's own.
LAYER = (2, None, 1, 2)
KERNELS = 2 * DEPTH * len(LAYER)
WEIGHT_SQUARES = DEPTH * sum(squares or 0 for squares in LAYER)


class Projection(NamedTuple):
    first: int  # in squares, as are the others
    pieces: int
    stride: int  # from one sequence to the next


def projections() -> Iterator[Projection]:
    """The weights come first in memory, and then one sequence's cache after another."""
    used = 0
    for layer in range(DEPTH):
        for squares in LAYER:
            yield Projection(used, squares, 0) if squares else Projection(WEIGHT_SQUARES + layer, 1, DEPTH)
            used += squares or 0


def bytes_read(batch: int) -> int:
    """Each weight once, and each sequence's cache."""
    return 4 * SQUARE * (WEIGHT_SQUARES + DEPTH * batch)


def kernels(point: Point) -> Cuda:
    project = whole({"LDG.128": 16, "SHFL": 5, "STG": 2}, others=96)
    return Cuda("_decode.cu").expect(project=project, fold=whole(LDG=2, STG=2, others=56))


def on_the_host(matrices: RandomWords, sequence: int, state: NDArray[np.uint32]) -> NDArray[np.uint32]:
    for first, pieces, stride in projections():
        for projected in [matrices.square_times(first + sequence * stride + piece, state) for piece in range(pieces)]:
            state = stir(state + projected)
    return state


def tokens_and_results(gpu: Gpu, matrices: RandomWords, count: int) -> NDArray[np.uint32]:
    """Of so many sequences. Each takes the host 30 ms or more, so they are worked out side by side."""
    tokens = new_words(gpu, count, WIDTH)
    with ThreadPoolExecutor(min(count, 8, len(os.sched_getaffinity(0)))) as pool:
        return np.array([tokens, list(pool.map(partial(on_the_host, matrices), range(count), tokens))])


class Step:
    """Its launches go through CuPy, and each kernel notes its start."""

    def __init__(self, gpu: Gpu, code: Module, batch: int, *, room: int = 1) -> None:
        """Steps with `room` for as many sequences share their matrices."""
        self._gpu = gpu
        seed, room = gpu.keep("seed", lambda: int(new_words(gpu))), max(batch, room)
        matrices = gpu.keep(("matrices", room), lambda: gpu.random_words(bytes_read(room) // 4, seed=seed))
        sequences = gpu.keep(("sequences", room), lambda: tokens_and_results(gpu, matrices, room))
        tokens, self._expected = sequences[:, :batch]
        residual, self._state = gpu.upload(tokens), gpu.empty((batch, WIDTH), np.uint32)
        projected = gpu.empty((batch, max(squares or 1 for squares in LAYER) * WIDTH), np.uint32)
        self.starts = gpu.zeros(KERNELS, np.uint64)
        project, fold = code.through("cupy", "project"), code.through("cupy", "fold")
        self.wait, self.calls = project.wait(), list[native.Call]()
        for first, pieces, stride in projections():
            rows, matrix = (32 * pieces * WIDTH // THREADS, batch), matrices.array[first * SQUARE :]
            starts = self.starts[len(self.calls) :]
            self.calls += [
                project.call(rows, THREADS, projected, matrix, residual, stride * SQUARE, starts),
                fold.call((WIDTH // THREADS, batch), THREADS, self._state, residual, projected, pieces, starts[1:]),
            ]
            residual = self._state

    def verify(self) -> None:
        """Also spoils the result, for the next step."""
        found = take(self._gpu, self._state, poison=True)
        check(np.array_equal(found, self._expected), "the step's result differs from the host's")
