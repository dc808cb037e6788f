"""The energy suite's launches of deep-learning operators that use no tensor core."""

import ml_dtypes
import numpy as np

from probes.core._launches_base import (
    N_BODY,
    SOFTMAX_AND_NORM,
    SORTING,
    STENCIL,
    STREAMING,
    STRIDED,
    Arguments,
    Array,
    Generator,
    Source,
    int32s,
    normal,
    normal_bf16,
    repeated,
    uniform,
    zeros,
)

_SOURCE = Source("launches_inference.cu")

_NORM_CHANNELS = 64
_UPSAMPLED_PLANES, _UPSAMPLED_SIDE = 512, 128
_QUANTISED_WEIGHTS = 4096 * 11_008
_SAMPLED_ROWS = 32
_BOXES = 6144
_MERGED_ROWS = 2048 * 32
_CONV_SEQUENCES, _CONV_CHANNELS = 4, 4096
_WINOGRAD_PLANES, _WINOGRAD_TILES = 32 * 64, 28


def scaled_normal(rng: Generator, deviation: float, dtype: type, *shape: int) -> Array:
    """Return the bits of normally distributed values of a 16-bit type."""
    return repeated(rng.normal(0, deviation, 65_521).astype(dtype).view(np.uint16), *shape)


def _rectified(rng: Generator, *shape: int) -> Array:
    """Return activations after a ReLU, of which half are zero."""
    return np.maximum(normal(rng, *shape), 0)


def _batch_norm(rng: Generator) -> Arguments:
    """Return gradients that have come back through a ReLU."""
    images, pixels = 32, 56 * 56
    shape = images, _NORM_CHANNELS, pixels
    gradients = repeated(np.where(rng.random(65_521) < 0.5, rng.normal(0, 1e-3, 65_521), 0).astype(np.float32), *shape)
    statistics = uniform(rng, -0.1, 0.1, _NORM_CHANNELS), uniform(rng, 0.9, 1.1, _NORM_CHANNELS)
    return normal(rng, *shape), gradients, *statistics, zeros(2, _NORM_CHANNELS), *int32s(images, pixels)


def _upsample(rng: Generator) -> Arguments:
    side, out = _UPSAMPLED_SIDE // 2, zeros(_UPSAMPLED_PLANES, _UPSAMPLED_SIDE, _UPSAMPLED_SIDE)
    return _rectified(rng, _UPSAMPLED_PLANES, side, side), out, *int32s(side, _UPSAMPLED_SIDE), np.float32(0.5)


def _quantise(rng: Generator) -> Arguments:
    """Return thresholds between 16 levels that are evenly spaced quantiles of a normal distribution."""
    levels = np.quantile(rng.standard_normal(65_521), np.linspace(0.03, 0.97, 16))
    thresholds = ((levels[1:] + levels[:-1]) / 2 / levels[-1]).astype(np.float32)
    weights = scaled_normal(rng, 0.02, ml_dtypes.bfloat16, _QUANTISED_WEIGHTS)
    return weights, thresholds, zeros(weights.size // 8, dtype=np.uint32), zeros(weights.size // 64)


def _top_k(rng: Generator) -> Arguments:
    vocabulary, k = 32_000, 50
    return 3 * normal(rng, _SAMPLED_ROWS, vocabulary), zeros(_SAMPLED_ROWS), *int32s(vocabulary, k)


def _suppression(rng: Generator) -> Arguments:
    """Return proposals around 60 objects. Corners are rounded to 1/8 pixel, so that areas are exact in FP32."""
    objects = rng.integers(0, 60, _BOXES)
    centres = rng.uniform(150, 900, (60, 2))[objects] + rng.normal(0, 10, (_BOXES, 2))
    halves = rng.uniform(15, 100, (60, 2))[objects] * rng.uniform(0.7, 1.3, (_BOXES, 2))
    boxes = (np.hstack([centres - halves, centres + halves]) * 8).round() / 8
    return boxes.astype(np.float32), zeros(_BOXES, _BOXES // 64, dtype=np.uint64), np.float32(0.5)


def _merge_splits(rng: Generator) -> Arguments:
    partial, log_sums = normal(rng, 4, _MERGED_ROWS, 128), 7 + normal(rng, 4, _MERGED_ROWS)
    return partial, log_sums, zeros(_MERGED_ROWS, 128, dtype=np.uint16), np.int32(_MERGED_ROWS)


def _causal_conv(rng: Generator) -> Arguments:
    x = normal_bf16(rng, _CONV_SEQUENCES, _CONV_CHANNELS, 2048)
    weights, biases = uniform(rng, -0.5, 0.5, _CONV_CHANNELS, 4), uniform(rng, -0.5, 0.5, _CONV_CHANNELS)
    return x, weights, biases, zeros(*x.shape, dtype=np.uint16)


def _winograd(rng: Generator) -> Arguments:
    tiles = _WINOGRAD_TILES
    x = np.pad(_rectified(rng, _WINOGRAD_PLANES, 2 * tiles, 2 * tiles), ((0, 0), (1, 1), (1, 1)))
    return x, zeros(4, 4, _WINOGRAD_PLANES, tiles, tiles), np.int32(tiles)


LAUNCHES = (
    _SOURCE.launch("batch_norm_gradients", SOFTMAX_AND_NORM, (_NORM_CHANNELS,), (512,), _batch_norm),
    _SOURCE.launch("upsample_bilinear", STENCIL, (_UPSAMPLED_PLANES * _UPSAMPLED_SIDE**2 // 256,), (256,), _upsample),
    _SOURCE.launch("quantise_nf4", STREAMING, (_QUANTISED_WEIGHTS // 2048,), (256,), _quantise),
    _SOURCE.launch("top_k_threshold", SORTING, (_SAMPLED_ROWS,), (512,), _top_k),
    _SOURCE.launch("suppression_mask", N_BODY, (_BOXES // 64, _BOXES // 64), (64,), _suppression),
    _SOURCE.launch("merge_attention_splits", SOFTMAX_AND_NORM, (_MERGED_ROWS // 8,), (256,), _merge_splits),
    _SOURCE.launch("causal_conv1d", STREAMING, (_CONV_CHANNELS, _CONV_SEQUENCES), (256,), _causal_conv),
    _SOURCE.launch("winograd_input", STRIDED, (_WINOGRAD_PLANES * _WINOGRAD_TILES**2 // 128,), (128,), _winograd),
)
