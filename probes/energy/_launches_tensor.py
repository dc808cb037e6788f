"""The energy suite's launches of products on tensor cores."""

import ml_dtypes
import numpy as np

from ..core._launches_base import (
    TENSOR_PRODUCT,
    Arguments,
    Generator,
    Source,
    normal_bf16,
    normal_fp16,
    repeated,
    zeros,
)
from ._launches_learning import scaled_normal

_SOURCE = Source("_launches_tensor.cu")

# Both large launches fill 132 SMs a whole number of times.
_LAYER_INPUTS, _LAYER_OUTPUTS = 1536, 5632
_BEAMS, _CHANNELS = 768, 44
_FIELD_POINTS = 2**19
_SAMPLES = 8192
_STAGED_BYTES = 192 * 1024 + 1024  # with room to align the stages


def _weight_gradient(rng: Generator) -> Arguments:
    tokens = 4096
    gradients = scaled_normal(rng, 1e-3, ml_dtypes.bfloat16, tokens, _LAYER_OUTPUTS)
    return gradients, normal_bf16(rng, tokens, _LAYER_INPUTS), zeros(_LAYER_OUTPUTS, _LAYER_INPUTS), np.int32(tokens)


def _beamform(rng: Generator) -> Arguments:
    """Return weights that only turn the phase, and voltages that are noise."""
    antennas, steps = 128, 24
    phases = rng.uniform(0, 2 * np.pi, (1021, antennas))
    weights = np.hstack([np.cos(phases), np.sin(phases)]).astype(np.float16).view(np.uint16)
    voltages, powers = normal_fp16(rng, _CHANNELS, steps * 128, 2 * antennas), zeros(_CHANNELS, steps, _BEAMS)
    return repeated(weights, _CHANNELS, _BEAMS, 2 * antennas), voltages, powers, np.int32(steps)


def _neural_field(rng: Generator) -> Arguments:
    width = 64
    weights = scaled_normal(rng, (2 / width) ** 0.5, np.float16, 3 * width + 8, width)
    return scaled_normal(rng, 0.3, np.float16, _FIELD_POINTS, width), weights, zeros(_FIELD_POINTS, 8)


def _interactions(rng: Generator) -> Arguments:
    features = 27
    embeddings = repeated(rng.normal(0, 0.1, 65_521).astype(np.float32), _SAMPLES, features, 128)
    return embeddings, zeros(_SAMPLES, features * (features - 1) // 2)


SUSTAINED = (
    _SOURCE.launch(
        "weight_gradient_bf16",
        TENSOR_PRODUCT,
        (_LAYER_INPUTS // 256, _LAYER_OUTPUTS // 128),
        (256,),
        _weight_gradient,
        _STAGED_BYTES,
    ),
    _SOURCE.launch("beamform_fp16", TENSOR_PRODUCT, (_BEAMS // 128, _CHANNELS), (256,), _beamform, _STAGED_BYTES),
)
LAUNCHES = (
    *SUSTAINED,
    _SOURCE.launch("neural_field_fp16", TENSOR_PRODUCT, (_FIELD_POINTS // 512,), (256,), _neural_field),
    _SOURCE.launch("dot_interactions_tf32", TENSOR_PRODUCT, (_SAMPLES // 4,), (128,), _interactions),
)
