"""One step of a decoder-like model in integer arithmetic: matrix-vector products, each followed by a small kernel."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from microbench import Cuda, Gpu, Module, Point, RandomWords, check, native, whole

from ._hash import draw_words, hash_word
from ._layers import read_and_reset

WIDTH, THREADS, LAYER_COUNT = 1024, 256, 16
TILE_WORDS = WIDTH * WIDTH
# The tiles of weights in each projection of a layer. None means attention, which reads one tile per sequence.
PROJECTION_TILES = (2, None, 1, 2)
KERNELS = 2 * LAYER_COUNT * len(PROJECTION_TILES)
WEIGHT_TILES = LAYER_COUNT * sum(tiles or 0 for tiles in PROJECTION_TILES)


class Projection(NamedTuple):
    """The position of one matrix in memory. All three fields count tiles of WIDTH by WIDTH words."""

    first: int
    pieces: int
    stride: int  # from one sequence to the next


def projections() -> Iterator[Projection]:
    """Yield a step's projections in order. Memory holds the weights first, then each sequence's KV cache."""
    used = 0
    for layer in range(LAYER_COUNT):
        for tiles in PROJECTION_TILES:
            yield Projection(used, tiles, 0) if tiles else Projection(WEIGHT_TILES + layer, 1, LAYER_COUNT)
            used += tiles or 0


def bytes_read(batch: int) -> int:
    """Return the bytes that a step reads: every weight once, and each sequence's KV cache."""
    return 4 * TILE_WORDS * (WEIGHT_TILES + LAYER_COUNT * batch)


def kernels(point: Point) -> Cuda:
    project = whole({"LDG.128": 16, "SHFL": 5, "STG": 2}, others=96)
    return Cuda("_decode.cu").expect(project=project, fold=whole(LDG=2, STG=2, others=56))


def cpu_reference(matrices: RandomWords, sequence: int, state: NDArray[np.uint32]) -> NDArray[np.uint32]:
    for first, pieces, stride in projections():
        for projected in [matrices.square_times(first + sequence * stride + piece, state) for piece in range(pieces)]:
            state = hash_word(state + projected)
    return state


def tokens_and_results(gpu: Gpu, matrices: RandomWords, count: int) -> NDArray[np.uint32]:
    """Return the inputs and expected outputs of `count` sequences. Each takes 30 ms or more, hence the threads."""
    tokens = draw_words(gpu, count, WIDTH)
    with ThreadPoolExecutor(min(count, 8, len(os.sched_getaffinity(0)))) as pool:
        return np.array([tokens, list(pool.map(partial(cpu_reference, matrices), range(count), tokens))])


class Step:
    """The launches of one step, made through CuPy. Each kernel records its start time in `starts`.

    Steps with the same `max_batch` share their matrices.
    """

    def __init__(self, gpu: Gpu, code: Module, batch: int, *, max_batch: int = 1) -> None:
        self._gpu = gpu
        seed = gpu.keep("seed", lambda: int(draw_words(gpu)))
        max_batch = max(batch, max_batch)
        matrices = gpu.keep(("matrices", max_batch), lambda: gpu.random_words(bytes_read(max_batch) // 4, seed=seed))
        sequences = gpu.keep(("sequences", max_batch), lambda: tokens_and_results(gpu, matrices, max_batch))
        tokens, self._expected = sequences[:, :batch]
        residual = gpu.upload(tokens)
        self._state = gpu.empty((batch, WIDTH), np.uint32)
        projected = gpu.empty((batch, max(tiles or 1 for tiles in PROJECTION_TILES) * WIDTH), np.uint32)
        self.starts = gpu.zeros(KERNELS, np.uint64)
        project, fold = code.through("cupy", "project"), code.through("cupy", "fold")
        self.wait = project.wait()
        self.calls: list[native.Call] = []
        for first, pieces, stride in projections():
            grid = (32 * pieces * WIDTH // THREADS, batch)  # one warp per row
            matrix = matrices.array[first * TILE_WORDS :]
            starts = self.starts[len(self.calls) :]
            self.calls += [
                project.call(grid, THREADS, projected, matrix, residual, stride * TILE_WORDS, starts),
                fold.call((WIDTH // THREADS, batch), THREADS, self._state, residual, projected, pieces, starts[1:]),
            ]
            residual = self._state

    def verify(self) -> None:
        """Check the result against the CPU reference, and poison it for the next step."""
        state = read_and_reset(self._gpu, self._state, poison=True)
        check(np.array_equal(state, self._expected), "the step's result differs from the CPU reference")
