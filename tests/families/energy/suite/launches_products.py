"""The energy suite's launches of products on tensor cores."""

import ml_dtypes
import numpy as np

from probes.core._launches_base import (
    TENSOR_PRODUCT,
    Arguments,
    Array,
    Generator,
    Source,
    normal_bf16,
    normal_fp16,
    repeated,
    zeros,
)

from .launches_inference import scaled_normal
from .launches_records import starts_of

_SOURCE = Source("launches_products.cu")

# Both large launches fill 132 SMs a whole number of times.
_MLP_TOKENS, _MLP_OUTPUTS = 33 * 128, 2048
_QUERIES, _DOCUMENT_BLOCKS = 192, 44
_LORA_TOKENS = 1024
_PRUNED_SIZE, _PRUNED_TOKENS = 4096, 512
_TILE_BYTES, _ALIGNMENT_BYTES = 128 * 128, 1024


def _gated_mlp(rng: Generator) -> Arguments:
    columns = 3072
    weights = (scaled_normal(rng, columns**-0.5, np.float16, _MLP_OUTPUTS, columns) for _ in ("gate", "up"))
    out = zeros(_MLP_TOKENS, _MLP_OUTPUTS, dtype=np.uint16)
    return normal_fp16(rng, _MLP_TOKENS, columns), *weights, out, np.int32(columns)


def _maxsim(rng: Generator) -> Arguments:
    """Return embeddings of about unit length."""
    width, per_block = 128, 32
    count = _DOCUMENT_BLOCKS * per_block
    queries = scaled_normal(rng, width**-0.5, ml_dtypes.bfloat16, _QUERIES, 16, width)
    documents = scaled_normal(rng, width**-0.5, ml_dtypes.bfloat16, count, 128, width)
    return queries, documents, zeros(_QUERIES, count), np.int32(per_block)


def _lora(rng: Generator) -> Arguments:
    count, outputs, rank = 12, 4096, 64
    adapters = scaled_normal(rng, 0.01, ml_dtypes.bfloat16, count, outputs, rank)
    chosen = np.sort(rng.integers(0, count, _LORA_TOKENS // 16, np.int32))
    shrunk, layer = normal_bf16(rng, _LORA_TOKENS, rank), normal_bf16(rng, _LORA_TOKENS, outputs)
    return shrunk, adapters, chosen, layer, np.zeros_like(layer), np.int32(outputs), np.float32(2)


def _block_sparse(rng: Generator) -> Arguments:
    """Return a layer whose rows keep different shares of their blocks, and activations after a ReLU."""

    def quantised(lowest: int, *shape: int) -> Array:
        return repeated(np.clip(rng.normal(0, 32, 65_521).round(), lowest, 127).astype(np.int8), *shape)

    across = _PRUNED_SIZE // 32
    kept = rng.random((across, across)) < rng.uniform(0.05, 0.45, (across, 1))
    columns = np.nonzero(kept)[1].astype(np.int32)
    weights = starts_of(kept.sum(1)), columns, quantised(-127, len(columns), 32, 32)
    x, out = quantised(0, _PRUNED_TOKENS, _PRUNED_SIZE), zeros(_PRUNED_SIZE, _PRUNED_TOKENS)
    return *weights, x, out, np.int32(_PRUNED_SIZE), np.float32(4.3e-5)


LAUNCHES = (
    _SOURCE.launch(
        "gated_mlp_fp16",
        TENSOR_PRODUCT,
        (_MLP_OUTPUTS // 128, _MLP_TOKENS // 128),
        (256,),
        _gated_mlp,
        12 * _TILE_BYTES + _ALIGNMENT_BYTES,
    ),
    _SOURCE.launch(
        "maxsim_bf16",
        TENSOR_PRODUCT,
        (_QUERIES // 16, _DOCUMENT_BLOCKS),
        (512,),
        _maxsim,
        8 * _TILE_BYTES + _ALIGNMENT_BYTES,
    ),
    _SOURCE.launch("lora_expand", TENSOR_PRODUCT, (_LORA_TOKENS // 16,), (128,), _lora),
    _SOURCE.launch(
        "block_sparse_int8", TENSOR_PRODUCT, (_PRUNED_TOKENS // 128, _PRUNED_SIZE // 32), (128,), _block_sparse
    ),
)
