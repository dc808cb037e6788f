"""For each kernel file: the function that makes arguments, the reference, and the wrapper that launches a variant."""

import cupy
import numpy as np
import torch
from torch.nn import functional

from tests.on_card.seeded_faults.arguments import Kind, blocks, normal, normal_tensor, rng, tensor


def gelu():
    def make(rows=128, columns=512):
        return normal_tensor(rows, columns), normal_tensor(columns)

    def reference(x, bias):
        return functional.gelu(x + bias)

    def wrapper(case, x, bias):
        out, block = x.new_empty(x.shape), case.block(256)
        grid = blocks(x.numel(), block[0] * case.options.get("width", 1))
        case.launch((min(grid, case.options.get("most_blocks", grid)),), block, x, bias, out, x.numel(), x.shape[1])
        return out

    return Kind(make, reference, wrapper)


def dot():
    def make(n=65536):
        return normal(n), normal(n)

    def reference(x, y):
        return (x * y).sum(keepdims=True)

    def wrapper(case, x, y):
        out = cupy.zeros(1, x.dtype)
        case.launch((case.options.get("blocks", 32),), case.block(256), x, y, out, x.size)
        return out

    return Kind(make, reference, wrapper)


def softmax():
    def make(rows=128, columns=512):
        return normal(rows, columns), cupy.zeros((rows, columns), np.float32)

    def reference(x, out):
        exponentials = cupy.exp(x - x.max(axis=1, keepdims=True))
        out[...] = exponentials / exponentials.sum(axis=1, keepdims=True)

    def wrapper(case, x, out):
        case.launch((len(x),), case.block(128), x, out, x.shape[1], reach=4 * len(x))

    return Kind(make, reference, wrapper)


def layer_norm():
    def make(rows=128, columns=512):
        return normal_tensor(rows, columns), normal_tensor(columns), normal_tensor(columns)

    def reference(x, weight, bias):
        return functional.layer_norm(x, x.shape[1:], weight, bias)

    def wrapper(case, x, weight, bias):
        out = x.new_empty(x.shape)
        case.launch((len(x),), case.block(128), x, weight, bias, out, *x.shape)
        return out

    return Kind(make, reference, wrapper)


def matmul():
    def make(m=256, n=256, k=256):
        return normal(m, k), normal(k, n)

    def reference(a, b):
        return a @ b

    def wrapper(case, a, b):
        (m, k), n = a.shape, b.shape[1]
        tile, splits = case.options.get("tile", 16), case.options.get("splits", 1)
        out = (cupy.zeros if splits > 1 else cupy.empty)((m, n), a.dtype)
        grid = (blocks(n, tile), blocks(m, tile), splits)
        case.launch(grid, (tile, tile), a, b, out, m, n, k, reach=max(m * m, k * k, tile * n))
        return out

    return Kind(make, reference, wrapper)


def half_linear():
    def make(m=128, n=128, k=512):
        return normal_tensor(m, k).half(), normal_tensor(n, k).half(), normal_tensor(n).half()

    def reference(x, weight, bias):
        return functional.linear(x, weight, bias)

    def wrapper(case, x, weight, bias):
        (m, k), n = x.shape, len(weight)
        out, block = x.new_empty((m, n)), case.block(128)
        grid = (blocks(m * n * case.options.get("lanes", 1), block[0]),)
        case.launch(grid, block, x, weight, bias, out, m, n, k, reach=8 * m)
        return out

    return Kind(make, reference, wrapper, 1e-2)


def attention():
    def make(heads=4, length=128, depth=64):
        return tuple(normal_tensor(heads, length, depth) for _ in range(3))

    def reference(q, k, v):
        scores = q @ k.transpose(1, 2) / q.shape[2] ** 0.5
        positions = torch.arange(q.shape[1], device=q.device)
        return torch.softmax(scores.masked_fill(positions > positions[:, None], -np.inf), -1) @ v

    def wrapper(case, q, k, v):
        (heads, length, depth), out = q.shape, q.new_empty(q.shape)
        case.launch((length, blocks(depth, 32), heads), (32,), q, k, v, out, length, depth)
        return out

    return Kind(make, reference, wrapper)


def scan():
    def make(rows=128, columns=512):
        return (normal(rows, columns),)

    def reference(x):
        return cupy.cumsum(x, axis=1)

    def wrapper(case, x):
        out = cupy.empty(x.shape, x.dtype)
        case.launch((len(x),), case.block(128), x, out, x.shape[1])
        return out

    return Kind(make, reference, wrapper)


def convolution():
    def make(height=256, width=256):
        return normal(height, width), normal(5, 5), cupy.zeros((height, width), np.float32)

    def reference(image, taps, out):
        height, width = image.shape
        padded = cupy.zeros((height + 4, width + 4), image.dtype)
        padded[2:-2, 2:-2] = image
        out[...] = sum(taps[i, j] * padded[i : i + height, j : j + width] for i in range(5) for j in range(5))

    def wrapper(case, image, taps, out):
        height, width = image.shape
        grid, reach = (blocks(width, 16), blocks(height, 16)), (max(height, width) + 20) ** 2
        case.launch(grid, (16, 16), image, taps, out, height, width, reach=reach)

    return Kind(make, reference, wrapper)


def embedding():
    def make(rows=512, width=128, count=1024):
        return normal(rows, width), cupy.asarray(rng.integers(rows, size=count))

    def reference(table, indices):
        return table[indices]

    def wrapper(case, table, indices):
        out = cupy.empty((indices.size, table.shape[1]), table.dtype)
        case.launch((indices.size,), case.block(128), table, indices, out, *table.shape)
        return out

    return Kind(make, reference, wrapper)


def histogram():
    def make(n=65536, bins=256):
        return tensor(rng.integers(bins, size=n, dtype=np.int32)), tensor(np.zeros(bins, np.int32))

    def reference(values, counts):
        counts.copy_(torch.bincount(values, minlength=len(counts)))

    def wrapper(case, values, counts):
        if case.name != "not_cleared":
            counts.zero_()
        case.launch((case.options.get("blocks", 32),), case.block(256), values, counts, len(values), len(counts))

    return Kind(make, reference, wrapper)


def cross_entropy():
    def make(rows=256, classes=512):
        return normal_tensor(rows, classes), tensor(rng.integers(classes, size=rows))

    def reference(logits, labels):
        return functional.cross_entropy(logits, labels, reduction="none")

    def wrapper(case, logits, labels):
        out = logits.new_empty((len(logits),))
        case.launch((len(logits),), case.block(128), logits, labels, out, logits.shape[1])
        return out

    return Kind(make, reference, wrapper)


IN_CUPY = (dot, softmax, matmul, scan, convolution, embedding)
IN_TORCH = (gelu, layer_norm, half_linear, attention, histogram, cross_entropy)
KINDS = {kind.__name__: kind() for kind in IN_CUPY + IN_TORCH}
