"""The validation suite's launches of kernels that mostly move, combine or reorder data."""

from functools import partial

import numpy as np

from ._launches_base import (
    ATOMICS,
    BANK_CONFLICTS,
    REDUCTION,
    SCAN,
    SMALL_GRID,
    SOFTMAX_AND_NORM,
    SORTING,
    SPARSE,
    STENCIL,
    STREAMING,
    STRIDED,
    TRANSPOSE,
    UNCOALESCED,
    Arguments,
    Array,
    Generator,
    Source,
    blocks_for,
    int32s,
    integers,
    normal,
    normal_bf16,
    normal_fp16,
    occupancy_pair,
    pair,
    repeated,
    uniform,
    zeros,
)

_ARRAYS = Source("_launches_arrays.cu")
_COLLECTIVES = Source("_launches_collectives.cu")

_PARAMETERS = 5_000_000
_TOKENS = 640
_FRAME_WIDTH, _FRAME_HEIGHT = 3840, 2160
_POINTS = 200_000
_SYSTEMS = 30_000
_TRANSPOSE_ROWS, _TRANSPOSE_COLUMNS = 2304, 2048
_JACOBI_SIZE = 2200
_WAVE_X, _WAVE_Y, _WAVE_Z = 320, 320, 72
_IMAGE_WIDTH, _IMAGE_HEIGHT = 1920, 1080
_MESH_SIDE = 64
_CSR_ROWS = 120_000
_BAGS, _BAG_SIZE, _EMBEDDING_WIDTH = 16_384, 40, 64
_DOT_BLOCKS = 1024
_TREE_ITEMS = 6_000_000
_SEQUENCES = 24
_SCAN_TILES = 1280
_RECURRENCE_BATCH, _CHANNELS = 4, 1536
_NORM_ROWS, _NORM_WIDTH = 4096, 2048
_SOFTMAX_ROWS = 12 * 1024
_HEADS = 192
_HISTOGRAM_BLOCKS = 600
_PARTICLES = 2_000_000
_SEGMENTS = 2000
_MERGE_KEYS = 2_000_000


def _laid_out(matrix: Array, transposed: bool) -> Array:
    return np.ascontiguousarray(matrix.T) if transposed else matrix


def _adam(rng: Generator) -> Arguments:
    weights, gradients, means = (normal(rng, _PARAMETERS) for _ in range(3))
    variances = uniform(rng, 0.1, 2, _PARAMETERS)
    outputs = (zeros(_PARAMETERS) for _ in range(3))
    return weights, gradients, means, variances, *outputs, np.int32(_PARAMETERS), np.float32(1e-3)


def _swiglu(rng: Generator) -> Arguments:
    hidden = 11_008
    return normal_bf16(rng, _TOKENS, 2, hidden), zeros(_TOKENS, hidden, dtype=np.uint16), np.int32(hidden)


def _luma(rng: Generator) -> Arguments:
    rgb = integers(rng, 0, 256, _FRAME_HEIGHT, _FRAME_WIDTH, 3, dtype=np.uint8)
    return rgb, zeros(_FRAME_HEIGHT, _FRAME_WIDTH, dtype=np.uint8), *int32s(_FRAME_WIDTH, _FRAME_HEIGHT)


def _kmeans(rng: Generator, transposed: bool = False) -> Arguments:
    features, clusters = 24, 10
    points = _laid_out(normal(rng, _POINTS, features), transposed)
    return points, normal(rng, clusters, features), zeros(_POINTS, dtype=np.int32), *int32s(_POINTS, features, clusters)


def _thomas(rng: Generator, transposed: bool = False) -> Arguments:
    unknowns = 60
    ranges = (-1, 1), (3, 4), (-1, 1), (-1, 1)  # diagonally dominant
    inputs = [_laid_out(uniform(rng, low, high, _SYSTEMS, unknowns), transposed) for low, high in ranges]
    return *inputs, zeros(*inputs[0].shape), *int32s(_SYSTEMS, unknowns)


def _transpose(rng: Generator) -> Arguments:
    rows, columns = _TRANSPOSE_ROWS, _TRANSPOSE_COLUMNS
    return normal(rng, rows, columns), zeros(columns, rows), *int32s(rows, columns)


def _jacobi(rng: Generator) -> Arguments:
    size = _JACOBI_SIZE
    return normal(rng, size, size, dtype=np.float64), zeros(size, size, dtype=np.float64), np.int32(size)


def _wave(rng: Generator) -> Arguments:
    shape = _WAVE_Z + 8, _WAVE_Y + 8, _WAVE_X + 8
    fields = normal(rng, *shape), normal(rng, *shape), uniform(rng, 0.01, 0.1, *shape), zeros(*shape)
    return *fields, *int32s(_WAVE_X, _WAVE_Y, _WAVE_Z)


def _bilateral(rng: Generator) -> Arguments:
    image, radius = uniform(rng, 0, 1, _IMAGE_HEIGHT, _IMAGE_WIDTH), 4
    return image, zeros(*image.shape), *int32s(_IMAGE_WIDTH, _IMAGE_HEIGHT, radius), np.float32(0.1), np.float32(8)


def _ell(rng: Generator, transposed: bool = False) -> Arguments:
    """Return the matrix of a 27-point operator on a cubic mesh."""
    rows, steps = _MESH_SIDE**3, (-1, 0, 1)
    offsets = np.array([(z * _MESH_SIDE + y) * _MESH_SIDE + x for z in steps for y in steps for x in steps], np.int32)
    columns = (np.arange(rows, dtype=np.int32)[:, None] + offsets).clip(0, rows - 1)
    matrix = [_laid_out(array, transposed) for array in (normal(rng, *columns.shape), columns)]
    return *matrix, normal(rng, rows), zeros(rows), *int32s(rows, len(offsets))


def _csr(rng: Generator) -> Arguments:
    """Return a matrix whose row lengths have a long tail, as a graph's do."""
    lengths = rng.lognormal(3.1, 1, _CSR_ROWS).clip(1, 2000).astype(np.int32)
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    columns = rng.integers(0, _CSR_ROWS, offsets[-1], np.int32)
    return offsets, columns, normal(rng, len(columns)), normal(rng, _CSR_ROWS), zeros(_CSR_ROWS), np.int32(_CSR_ROWS)


def _embedding(rng: Generator) -> Arguments:
    table = normal(rng, 100_000, _EMBEDDING_WIDTH)
    indices = (len(table) * rng.random((_BAGS, _BAG_SIZE)) ** 3).astype(np.int32)  # a few rows are popular
    return table, indices, zeros(_BAGS, _EMBEDDING_WIDTH), np.int32(_BAG_SIZE)


def _dot(rng: Generator) -> Arguments:
    count = 21_000_000
    return normal(rng, count), normal(rng, count), zeros(_DOT_BLOCKS), np.int32(count)


def _tree(rng: Generator) -> Arguments:
    partial_sums = zeros(blocks_for(_TREE_ITEMS, 512), dtype=np.int32)
    return integers(rng, -1000, 1000, _TREE_ITEMS), partial_sums, np.int32(_TREE_ITEMS)


def _argmax(rng: Generator) -> Arguments:
    vocabulary = 151_936
    return normal(rng, _SEQUENCES, vocabulary), zeros(_SEQUENCES, dtype=np.int32), np.int32(vocabulary)


def _scan(rng: Generator) -> Arguments:
    return integers(rng, 0, 100, _SCAN_TILES, 4096), zeros(_SCAN_TILES, 4096, dtype=np.int32)


def _recurrence(rng: Generator) -> Arguments:
    steps = 1024
    shape = _RECURRENCE_BATCH, steps, _CHANNELS
    return uniform(rng, 0.5, 1, *shape), normal(rng, *shape), zeros(*shape), *int32s(steps, _CHANNELS)


def _layer_norm(rng: Generator) -> Arguments:
    rows = normal(rng, _NORM_ROWS, _NORM_WIDTH)
    return rows, normal(rng, _NORM_WIDTH), normal(rng, _NORM_WIDTH), zeros(*rows.shape), np.int32(_NORM_WIDTH)


def _softmax(rng: Generator) -> Arguments:
    return normal_fp16(rng, _SOFTMAX_ROWS, 1024), zeros(_SOFTMAX_ROWS, 1024, dtype=np.uint16), np.float32(0.125)


def _attention(rng: Generator) -> Arguments:
    length, head = 1200, 128
    keys, values = (normal_bf16(rng, _HEADS, length, head) for _ in range(2))
    return normal_bf16(rng, _HEADS, head), keys, values, zeros(_HEADS, head), np.int32(length), np.float32(head**-0.5)


def _histogram(rng: Generator) -> Arguments:
    pixels = repeated(rng.normal(110, 25, 100_003).clip(0, 255).astype(np.uint8), 32_000_000)
    return pixels, zeros(_HISTOGRAM_BLOCKS, 256, dtype=np.uint32), np.int32(len(pixels))


def _deposit(rng: Generator) -> Arguments:
    size = 512
    positions = size / 2 + size / 8 * rng.standard_normal((_PARTICLES, 2), np.float32)
    return positions, zeros(size, size), zeros(_PARTICLES, dtype=np.int32), *int32s(_PARTICLES, size)


def _bitonic(rng: Generator) -> Arguments:
    return normal(rng, _SEGMENTS, 1024), zeros(_SEGMENTS, 1024), zeros(_SEGMENTS, 1024, dtype=np.int32)


def _merge(rng: Generator) -> Arguments:
    a, b = (rng.integers(0, 200, _MERGE_KEYS, np.int32).cumsum(dtype=np.int32) for _ in range(2))
    return a, b, zeros(2 * _MERGE_KEYS, dtype=np.int32), np.int32(_MERGE_KEYS)


LAUNCHES = (
    _ARRAYS.launch("adam_step", STREAMING, (blocks_for(_PARAMETERS, 512),), (512,), _adam),
    _ARRAYS.launch("swiglu", STREAMING, (_TOKENS,), (384,), _swiglu),
    _ARRAYS.launch("rgb_to_luma", STREAMING, (_FRAME_WIDTH // 32, _FRAME_HEIGHT // 8), (32, 8), _luma),
    *pair(
        _ARRAYS.launch("kmeans_point_major", STRIDED, (blocks_for(_POINTS, 256),), (256,), _kmeans),
        UNCOALESCED,
        "kmeans_feature_major",
        arguments=partial(_kmeans, transposed=True),
    ),
    *pair(
        _ARRAYS.launch("thomas_contiguous", STRIDED, (blocks_for(_SYSTEMS, 64),), (64,), _thomas),
        UNCOALESCED,
        "thomas_interleaved",
        arguments=partial(_thomas, transposed=True),
    ),
    *pair(
        _ARRAYS.launch(
            "transpose_unpadded", TRANSPOSE, (_TRANSPOSE_COLUMNS // 32, _TRANSPOSE_ROWS // 32), (32, 4), _transpose
        ),
        BANK_CONFLICTS,
        "transpose_padded",
    ),
    *pair(
        _ARRAYS.launch(
            "jacobi_by_columns", STENCIL, (blocks_for(_JACOBI_SIZE, 64), _JACOBI_SIZE // 4), (64, 4), _jacobi
        ),
        UNCOALESCED,
        "jacobi_by_rows",
    ),
    _ARRAYS.launch("wave_step", STENCIL, (_WAVE_X // 32, _WAVE_Y // 8), (32, 8), _wave),
    _ARRAYS.launch(
        "bilateral_filter", STENCIL, (_IMAGE_WIDTH // 16, blocks_for(_IMAGE_HEIGHT, 16)), (16, 16), _bilateral
    ),
    *pair(
        _ARRAYS.launch("ell_row_major", SPARSE, (_MESH_SIDE**3 // 128,), (128,), _ell),
        UNCOALESCED,
        "ell_column_major",
        arguments=partial(_ell, transposed=True),
    ),
    _ARRAYS.launch("csr_vector", SPARSE, (_CSR_ROWS // 6,), (192,), _csr),
    *occupancy_pair(
        _ARRAYS.launch("embedding_bag", SPARSE, (_BAGS // 2,), (_EMBEDDING_WIDTH, 2), _embedding, 2 * 4 * _BAG_SIZE),
        48 * 1024,
    ),
    _COLLECTIVES.launch("dot_product", REDUCTION, (_DOT_BLOCKS,), (256,), _dot),
    _COLLECTIVES.launch("tree_sum", REDUCTION, (blocks_for(_TREE_ITEMS, 512),), (512,), _tree, 4 * 512),
    _COLLECTIVES.launch("argmax_logits", SMALL_GRID, (_SEQUENCES,), (1024,), _argmax),
    *pair(_COLLECTIVES.launch("scan_unpadded", SCAN, (_SCAN_TILES,), (128,), _scan), BANK_CONFLICTS, "scan_padded"),
    _COLLECTIVES.launch("linear_recurrence", SCAN, (_CHANNELS // 64, _RECURRENCE_BATCH), (64,), _recurrence),
    *occupancy_pair(
        _COLLECTIVES.launch("layer_norm", SOFTMAX_AND_NORM, (_NORM_ROWS,), (256,), _layer_norm, 4 * _NORM_WIDTH),
        96 * 1024,
    ),
    _COLLECTIVES.launch("causal_softmax", SOFTMAX_AND_NORM, (_SOFTMAX_ROWS // 4,), (32, 4), _softmax),
    _COLLECTIVES.launch("decode_attention", SOFTMAX_AND_NORM, (_HEADS,), (512,), _attention),
    _COLLECTIVES.launch("byte_histogram", ATOMICS, (_HISTOGRAM_BLOCKS,), (384,), _histogram),
    _COLLECTIVES.launch("deposit_charge", ATOMICS, (blocks_for(_PARTICLES, 256),), (256,), _deposit),
    _COLLECTIVES.launch("bitonic_argsort", SORTING, (_SEGMENTS,), (512,), _bitonic),
    _COLLECTIVES.launch("merge_path", SORTING, (blocks_for(2 * _MERGE_KEYS, 7 * 128),), (128,), _merge),
)
