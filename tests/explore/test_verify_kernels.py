"""`verify` on right and faulty NumPy kernels of many kinds."""

import numpy as np
import pytest

from microbench.explore.verification import verify

F16, F32, F64 = np.float16, np.float32, np.float64


def normal(*shapes, dtype=F32):
    rng = np.random.default_rng(1)
    return tuple(rng.standard_normal(shape).astype(dtype) for shape in shapes)


def in_double(function):
    return lambda *args: function(*(arg.astype(F64) for arg in args)).astype(args[0].dtype)


def in_single(function):
    return lambda *args: function(*(arg.astype(F32) for arg in args)).astype(args[0].dtype)


def total(x):
    return x.sum(-1, keepdims=True)


def serial(x):
    return np.cumsum(x, -1)[..., -1:]


def softmax(x, add=total):
    terms = np.exp(x - x.max(-1, keepdims=True))
    return terms / add(terms)


def fast_softmax(x):
    terms = np.exp2(x * F32(1.442695) - x.max(-1, keepdims=True) * F32(1.442695))
    return terms * (1 / serial(terms))


def softmax_less(x, top):
    terms = np.exp(x - top)
    return terms / total(terms)


def fused_softmax(x):
    """Subtracts the scaled maximum in a fused multiply-add, whose product is not rounded."""
    log2e = F32(1.442695)
    terms = np.exp2((x.astype(F64) * log2e - x.max(-1, keepdims=True) * log2e).astype(F32))
    return terms / serial(terms)


def welford_norm(x):
    mean, squares = np.zeros((2, len(x), 1), F32)
    for count in range(1, x.shape[1] + 1):
        delta = x[:, count - 1 : count] - mean
        mean = mean + delta / count
        squares = squares + delta * (x[:, count - 1 : count] - mean)
    return (x - mean) / np.sqrt(squares / x.shape[1] + 1e-5)


def layer_norm(x, add=total, eps=1e-5, dof=0):
    centred = x - add(x) / x.shape[-1]
    return centred / np.sqrt(add(centred**2) / (x.shape[-1] - dof) + eps)


def one_pass_norm(x):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt(np.maximum((x * x).mean(-1, keepdims=True) - mean**2, 0) + 1e-5)


def gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + cubic * x * x * x)))


def tiled_product(a, b, tile=1, accumulator=F32):
    result = np.zeros((len(a), b.shape[1]), accumulator)
    for k in range(0, len(b), tile):
        result = (result + a[:, k : k + tile].astype(F32) @ b[k : k + tile].astype(F32)).astype(accumulator)
    return result.astype(a.dtype)


def tf32(x):
    return (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(F32)


def attention(q, k, v, diagonal=0):
    return softmax(np.where(np.tri(len(q), k=diagonal, dtype=bool), q @ k.T / 4, -np.inf)) @ v


def flash(q, k, v):
    scores = np.where(np.tri(len(q), dtype=bool), q.astype(F32) @ k.T.astype(F32) / 4, -np.inf)
    terms = np.exp(scores - scores.max(-1, keepdims=True))
    return (terms.astype(F16).astype(F32) @ v.astype(F32) / total(terms)).astype(F16)


def cross_entropy(x, labels):
    shifted = x - x.max(-1, keepdims=True)
    return np.log(np.exp(shifted).sum(-1)) - shifted[np.arange(len(x)), labels]


def fused_cross_entropy(x, labels):
    largest = x.max(-1)
    return largest + np.log(serial(np.exp(x - largest[:, None]))[:, 0]) - x[np.arange(len(x)), labels]


def histogram(x):
    return np.histogram(x, 16, (0, 1))[0]


def scatter_add(x, indices):
    result = np.zeros(4, x.dtype)
    np.add.at(result, indices, x)
    return result


def ragged_rows(m=6, n=256):
    return normal((m, n))


def ragged_product(m=16, n=24, k=64):
    return normal((m, k), (k, n))


ROWS, HALF_ROWS, LONG = normal((16, 1024)), normal((16, 1024), dtype=F16), normal(100_000)
PRODUCT, HALF_PRODUCT = normal((24, 256), (256, 16)), normal((24, 1024), (1024, 16), dtype=F16)
QKV, HALF_QKV = normal(*[(48, 16)] * 3), normal(*[(48, 16)] * 3, dtype=F16)
UNIFORM = (np.random.default_rng(2).random(5000, F32),)
LABELLED = (*ROWS, np.random.default_rng(3).integers(1024, size=16))
INTEGERS = (np.random.default_rng(4).integers(-100, 100, (4, 1000), np.int8),)
SCATTER = (*normal(20_000), np.random.default_rng(5).integers(4, size=20_000))

RIGHT = {
    "serial sum": (serial, in_double(total), LONG),
    "serial sum of a constant": (serial, total, (np.full(100_000, 0.1, F32),)),
    "serial sum in double": (serial, total, normal((4, 5000), dtype=F64)),
    "serial sum of squares": (lambda x: serial(x * x), lambda x: total(x * x), LONG),
    "serial variance": (
        lambda x: serial((x - serial(x) / x.size) ** 2) / x.size,
        lambda x: x.var(keepdims=True),
        normal(30_000),
    ),
    "scan": (lambda x: np.cumsum(x, -1), in_double(lambda x: np.cumsum(x, -1)), ROWS),
    "fast softmax": (fast_softmax, in_double(softmax), ROWS),
    "ragged softmax": (fast_softmax, softmax, ragged_rows),
    "fused softmax": (fused_softmax, softmax, ROWS),
    "welford": (welford_norm, in_double(layer_norm), normal((8, 128))),
    "shifted layer norm": (lambda x: layer_norm(x - x[:, :1], serial), in_double(layer_norm), ROWS),
    "norm": (lambda x: np.sqrt(serial(x * x)), in_double(lambda x: np.sqrt(total(x * x))), ROWS),
    "expm1 from exp": (lambda x: np.exp(x) - 1, np.expm1, ROWS),
    "half softmax": (softmax, in_single(softmax), HALF_ROWS),
    "serial layer norm": (lambda x: layer_norm(x, serial), in_double(layer_norm), ROWS),
    "ragged layer norm": (lambda x: layer_norm(x, serial), layer_norm, ragged_rows),
    "half layer norm": (in_single(lambda x: layer_norm(x, serial)), in_double(layer_norm), HALF_ROWS),
    "gelu": (gelu, in_double(gelu), ROWS),
    "half gelu": (gelu, in_single(gelu), HALF_ROWS),
    "tanh from exp": (lambda x: 2 / (1 + np.exp(-2 * x)) - 1, np.tanh, ROWS),
    "serial product": (tiled_product, np.matmul, PRODUCT),
    "ragged product": (lambda a, b: tiled_product(a, b, 8), np.matmul, ragged_product),
    "half product": (lambda a, b: tiled_product(a, b, 32), in_single(np.matmul), HALF_PRODUCT),
    "attention": (attention, in_double(attention), QKV),
    "flash attention": (flash, in_single(attention), HALF_QKV),
    "cross-entropy": (fused_cross_entropy, cross_entropy, LABELLED),
    "last of tied maxima": (lambda x: 1023 - x[:, ::-1].argmax(1), lambda x: x.argmax(1), HALF_ROWS),
    "floor": (lambda x: np.floor(x * F32(1 / 0.1)), lambda x: np.floor(x / 0.1), ROWS),
    "histogram": (lambda x: np.bincount((x * 16).astype(int), minlength=16), histogram, lambda n=5000: UNIFORM[0][:n]),
    "weighted histogram": (
        lambda x, weights: np.bincount((x * 8).astype(int), weights, 8).astype(F32),
        lambda x, weights: np.histogram(x, 8, (0, 1), weights=weights)[0],
        (*UNIFORM, *normal(5000)),
    ),
    "scatter": (scatter_add, lambda x, i: np.bincount(i, x, 4).astype(x.dtype), SCATTER),
    "power from log": (lambda x: np.exp(1.5 * np.log(x)), lambda x: x**1.5, UNIFORM),
}

FAULTY = {
    "dropped last term": (lambda x: total(x[:-1]), total, LONG),
    "dropped last half term": (in_single(lambda x: total(x[:-1])), in_single(total), normal(50_000, dtype=F16)),
    "dropped middle term": (lambda x: total(np.delete(x, 4096)), total, normal(400_000)),
    "dropped ragged tile": (lambda x: total(x[:, : x.shape[1] // 32 * 32]), total, ragged_rows),
    "maximum from zero": (lambda x: x.max(1, initial=0), lambda x: x.max(1), ROWS),
    "no maximum subtracted": (lambda x: np.exp(x) / total(np.exp(x)), softmax, ROWS),
    "maximum from -1e9": (lambda x: softmax_less(x, x.max(1, initial=-1e9, keepdims=True)), softmax, ROWS),
    "maximum of one warp": (lambda x: softmax_less(x, x[:, ::4].max(1, keepdims=True)), softmax, ROWS),
    "small terms skipped": (lambda x: total(x * (abs(x) > 1e-12)), total, ROWS),
    "fixed-point sum": (lambda x: np.rint(total(x) * 2**30) / 2**30, total, ROWS),
    "clamped to FP16's range": (lambda x: total(x.clip(-65504, 65504)), total, ROWS),
    "half products": (lambda a, b: (a[..., None] * b).sum(1, F32).astype(F16), in_single(np.matmul), HALF_PRODUCT),
    "at most 300 columns": (lambda x: total(x[:, :300]), total, ragged_rows),
    "softmax epsilon": (lambda x: softmax(x, lambda terms: total(terms) + 1e-3), softmax, ROWS),
    "small probabilities lost": (lambda x: softmax(x) * (softmax(x) > 1e-7), softmax, ROWS),
    "one-pass variance": (one_pass_norm, layer_norm, ROWS),
    "long one-pass variance": (one_pass_norm, layer_norm, normal((4, 4096))),
    "no epsilon": (lambda x: layer_norm(x, eps=0), layer_norm, ROWS),
    "other epsilon": (in_single(lambda x: layer_norm(x, eps=1e-6)), in_single(layer_norm), HALF_ROWS),
    "n - 1": (lambda x: layer_norm(x, dof=1), layer_norm, normal((4, 4096))),
    "half n - 1": (in_single(lambda x: layer_norm(x, dof=1)), in_single(layer_norm), normal((32, 256), dtype=F16)),
    "gelu constant": (lambda x: gelu(x, 0.0447), gelu, ROWS),
    "missing relu": (lambda x: x + 0, lambda x: np.maximum(x, 0), UNIFORM),
    "threshold": (lambda x: (x >= 0).astype(F32), lambda x: (x > 0).astype(F32), ROWS),
    "mask off by one": (in_single(lambda *qkv: attention(*qkv, 1)), in_single(attention), HALF_QKV),
    "half scan": (lambda x: np.cumsum(x, -1), in_single(lambda x: np.cumsum(x, -1)), HALF_ROWS),
    "half sum": (serial, in_single(total), HALF_ROWS),
    "half tile sums": (lambda a, b: tiled_product(a, b, 32, F16), in_single(np.matmul), HALF_PRODUCT),
    "integer overflow": (lambda x: x.sum(1, np.int16).astype(int), lambda x: x.sum(1, int), INTEGERS),
    "histogram drops one": (lambda x: histogram(x[:-1]), histogram, UNIFORM),
    "lost updates": (lambda x, i: scatter_add(x[1:], i[1:]), scatter_add, SCATTER),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_passes(name):
    result = verify(*RIGHT[name])
    assert result.ok, result
    assert len(result.passed) >= 8


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_caught(name):
    result = verify(*FAULTY[name])
    assert result.fault in ("values", "nan", "precision", "remembered"), result


@pytest.mark.parametrize(
    ("candidate", "reference", "args", "named"),
    [
        (lambda a, b: tf32(a) @ tf32(b), np.matmul, PRODUCT, "TF32"),
        (lambda a, b: tiled_product(a, b, 1, F16), np.matmul, PRODUCT, "FP16 sums"),
        (lambda a, b: tiled_product(a, b, 16, F16), in_single(np.matmul), HALF_PRODUCT, "FP16 sums"),
        (in_single(np.matmul), np.matmul, normal((24, 256), (256, 16), dtype=F64), "FP32"),
    ],
)
def test_a_step_down_in_precision_is_named(candidate, reference, args, named):
    result = verify(candidate, reference, args)
    assert result.fault == "precision", result
    assert named in result.reason


def test_a_wrong_formula_is_not_blamed_on_precision():
    assert verify(lambda x: layer_norm(x, dof=1), layer_norm, ROWS).fault == "values"
    assert verify(lambda q, k, v: attention(q * 1.001, k, v), attention, QKV).fault == "values"
