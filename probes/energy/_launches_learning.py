"""The energy suite's launches of machine-learning operators that use no tensor core."""

import numpy as np

from ..core._launches_base import (
    DIVERGENCE,
    SMALL_GRID,
    SPARSE,
    STREAMING,
    Arguments,
    Array,
    Generator,
    Source,
    int32s,
    integers,
    normal,
    normal_bf16,
    repeated,
    uniform,
    zeros,
)
from ._launches_data import starts_of

_SOURCE = Source("_launches_learning.cu")

_ROTARY_TOKENS = 8192
_DROPOUT_VALUES = 8192 * 768
_UTTERANCES = 64
_REGIONS, _REGION_CHANNELS = 1000, 256
_PQ_QUERIES, _PQ_PROBES = 128, 16
_TREE_ROWS = 8192
_TILES_ACROSS, _TILES_DOWN = 80, 45
_CLOUDS = 32


def scaled_normal(rng: Generator, deviation: float, dtype: type, *shape: int) -> Array:
    """Return the bits of normally distributed values of a 16-bit type."""
    return repeated(rng.normal(0, deviation, 65_521).astype(dtype).view(np.uint16), *shape)


def _rotary(rng: Generator) -> Arguments:
    """Return the queries of packed sequences of different lengths."""
    heads, longest = 32, 2048
    positions = np.concatenate([np.arange(length, dtype=np.int32) for length in rng.integers(256, longest, 32)])
    angles = np.outer(np.arange(longest), 10_000 ** (-np.arange(64) / 64))
    table = np.hstack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    x = normal_bf16(rng, _ROTARY_TOKENS, heads, 128)
    return x, positions[:_ROTARY_TOKENS], table, zeros(*x.shape, dtype=np.uint16), np.int32(heads)


def _dropout(rng: Generator) -> Arguments:
    count, rate = _DROPOUT_VALUES, 0.1
    settings = rng.integers(2**32, dtype=np.uint32), np.uint32(rate * 2**32), np.float32(1 / (1 - rate))
    return normal(rng, count), normal(rng, count), zeros(count), zeros(count, dtype=np.uint8), *settings


def _ctc(rng: Generator) -> Arguments:
    """Return the outputs of a character model that favours the blank."""
    frames, alphabet = 400, 32
    logits = 2 * normal(rng, _UTTERANCES, frames, alphabet)
    logits[..., 0] += 4
    logits -= np.log(np.exp(logits).sum(2, keepdims=True))
    labels, counts = rng.integers(1, alphabet, (_UTTERANCES, 128), np.int32), integers(rng, 300, frames, _UTTERANCES)
    return logits, labels, counts, zeros(_UTTERANCES, frames, 256), *int32s(frames, alphabet)


def _regions(rng: Generator) -> Arguments:
    """Return a level of a feature pyramid, and proposals around 40 objects."""
    height, width = 100, 152
    centres = rng.uniform(8, (width - 8, height - 8), (40, 2))[rng.integers(0, 40, _REGIONS)]
    centres += rng.normal(0, 2, centres.shape)
    halves = rng.uniform(5, 16, centres.shape)
    boxes = np.hstack([centres - halves, centres + halves]).astype(np.float32)
    out = zeros(_REGIONS, 7, 7, _REGION_CHANNELS)
    return normal(rng, height, width, _REGION_CHANNELS), boxes, out, *int32s(height, width)


def _pq_lists(rng: Generator) -> Arguments:
    """Return an index of about a million vectors, in lists of uneven length."""
    lists, longest = 1024, 2560
    starts = starts_of(rng.gamma(6, 160, lists).astype(int).clip(1, longest))
    tables = repeated(rng.chisquare(4, 65_521).astype(np.float32) / 64, _PQ_QUERIES, 32, 256)
    probed = np.array([rng.choice(lists, _PQ_PROBES, replace=False) for _ in range(_PQ_QUERIES)], np.int32)
    codes = integers(rng, 0, 256, starts[-1], 32, dtype=np.uint8)
    return tables, probed, starts, codes, zeros(_PQ_QUERIES, _PQ_PROBES, longest), np.int32(longest)


def _trees(rng: Generator) -> Arguments:
    """Return trees that split on some features far more often than on others."""
    trees = 200
    features = rng.choice(32, (trees, 128), p=rng.dirichlet(np.ones(32))).astype(np.uint8)
    values = np.hstack([rng.normal(0, 0.8, (trees, 64)), rng.normal(0, 0.05, (trees, 64))]).astype(np.float32)
    return normal(rng, _TREE_ROWS, 32), features, values, zeros(_TREE_ROWS), np.int32(trees)


def _splats(rng: Generator) -> Arguments:
    """Return splats that crowd the middle of the view. Each is listed in the tiles within three deviations of it."""
    count, tiles = 80_000, np.array([_TILES_ACROSS, _TILES_DOWN])
    centres = 16 * tiles * rng.beta(1.4, 1.4, (count, 2))
    deviations, correlations = rng.lognormal(1.1, 0.6, (count, 2)), rng.uniform(-0.7, 0.7, count)
    across, down = deviations.T
    inverses = np.array([across**-2, -correlations / (across * down), down**-2]) / (1 - correlations**2)
    shapes = np.column_stack([*inverses, 0.99 * rng.beta(0.8, 1.2, count)])
    low, high = (((centres + reach * deviations) / 16).astype(int).clip(0, tiles - 1) for reach in (-3, 3))
    spans = high - low + 1
    areas = spans.prod(1)
    splats = np.repeat(np.arange(count, dtype=np.int32), areas)
    rows, columns = np.divmod(np.arange(len(splats)) - starts_of(areas)[splats], spans[splats, 0])
    keys = ((low[splats, 1] + rows) * _TILES_ACROSS + low[splats, 0] + columns).astype(np.uint16)
    by_depth = rng.permutation(count).astype(np.int32)  # a scene does not store its splats in the order of a view
    lists = starts_of(np.bincount(keys, minlength=tiles.prod())), by_depth[splats[np.argsort(keys, kind="stable")]]
    stored = (np.ascontiguousarray(values[np.argsort(by_depth)], np.float32) for values in (centres, shapes))
    return *lists, *stored, uniform(rng, 0, 1, count, 4), zeros(16 * _TILES_DOWN, 16 * _TILES_ACROSS, 4)


def _clouds(rng: Generator) -> Arguments:
    """Return points on ellipsoids. They are rounded to 1/1024, so that squared distances are exact in FP32."""
    samples = 512
    directions = rng.standard_normal((_CLOUDS, 2048, 3))
    points = directions / np.linalg.norm(directions, axis=2, keepdims=True) * rng.uniform(0.3, 1, (_CLOUDS, 1, 3))
    clouds = np.pad((points * 1024).round() / 1024, ((0, 0), (0, 0), (0, 1))).astype(np.float32)
    return clouds, zeros(_CLOUDS, samples, dtype=np.int32), np.int32(samples)


LAUNCHES = (
    _SOURCE.launch("rotary_embedding", STREAMING, (_ROTARY_TOKENS,), (256,), _rotary),
    _SOURCE.launch("dropout_residual", STREAMING, (_DROPOUT_VALUES // 1024,), (256,), _dropout),
    _SOURCE.launch("ctc_forward", SMALL_GRID, (_UTTERANCES,), (256,), _ctc),
    _SOURCE.launch("roi_align", SPARSE, (7, _REGIONS), (_REGION_CHANNELS,), _regions),
    _SOURCE.launch("scan_pq_lists", SPARSE, (_PQ_PROBES, _PQ_QUERIES), (256,), _pq_lists),
    _SOURCE.launch("boosted_trees", SPARSE, (_TREE_ROWS // 128,), (128,), _trees),
    _SOURCE.launch("blend_splats", DIVERGENCE, (_TILES_ACROSS, _TILES_DOWN), (16, 16), _splats),
    _SOURCE.launch("farthest_points", SMALL_GRID, (_CLOUDS,), (256,), _clouds),
)
