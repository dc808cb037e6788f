"""For each kernel file: the function that makes arguments, the reference, and the wrapper that launches a variant."""

import cupy
import numpy as np
import torch
from torch.nn import functional

from tests.on_card.seeded_faults.arguments import Kind, blocks, normal, normal_tensor, rng


def flat(case, threads):
    """The grid and the block for a number of threads."""
    block = case.block(256)
    grid = blocks(threads, block[0] * case.options.get("width", 1))
    return (min(grid, case.options.get("most_blocks", grid)),), block


def swiglu():
    def make(rows=128, hidden=512):
        return (normal_tensor(rows, 2 * hidden),)

    def reference(x):
        gate, up = x.chunk(2, dim=1)
        return functional.silu(gate) * up

    def wrapper(case, x):
        out = x.new_empty((len(x), x.shape[1] // 2))
        case.launch(*flat(case, out.numel()), x, out, out.numel(), out.shape[1])
        return out

    return Kind(make, reference, wrapper)


def log_softmax():
    def make(rows=128, columns=512):
        return (normal_tensor(rows, columns),)

    def reference(x):
        return torch.log_softmax(x, dim=1)

    def wrapper(case, x):
        out = x.new_empty(x.shape)
        case.launch((len(x),), case.block(128), x, out, x.shape[1])
        return out

    return Kind(make, reference, wrapper)


def rms_residual():
    def make(rows=128, columns=512):
        return normal_tensor(rows, columns), normal_tensor(rows, columns), normal_tensor(columns)

    def reference(x, residual, weight):
        added = x + residual
        return added * torch.rsqrt(added.pow(2).mean(dim=1, keepdim=True) + 1e-6) * weight, added

    def wrapper(case, x, residual, weight):
        out, added = x.new_empty(x.shape), x.new_empty(x.shape)
        case.launch((len(x),), case.block(128), x, residual, weight, out, added, x.shape[1])
        return out, added

    return Kind(make, reference, wrapper)


def bf16_gemv():
    def make(rows=256, columns=512):
        return normal_tensor(rows, columns).bfloat16(), normal_tensor(columns).bfloat16()

    def reference(a, x):
        return a @ x

    def wrapper(case, a, x):
        (rows, columns), block = a.shape, case.block(128)
        out = a.new_empty((rows,))
        # CuPy copies BF16 as bits. As FP16, the ones in the padding are a small BF16 value and not a subnormal one.
        bits = [array.view(torch.float16) for array in (a, x, out)]
        case.launch((blocks(rows, block[0] // 32),), block, *bits, rows, columns, reach=rows * (rows + 8))
        return out

    return Kind(make, reference, wrapper, 2e-2)


def rotary():
    def make(heads=8, positions=128, pairs=32):
        return normal_tensor(heads, positions, 2 * pairs), normal_tensor(positions, pairs)

    def reference(x, angles):
        (low, high), cos, sin = x.chunk(2, dim=-1), angles.cos(), angles.sin()
        return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)

    def wrapper(case, x, angles):
        out = x.new_empty(x.shape)
        case.launch(*flat(case, x.numel() // 2), x, angles, out, len(x), *angles.shape, reach=32 * len(angles))
        return out

    return Kind(make, reference, wrapper)


def max_pool():
    def make(channels=16, height=64, width=64):
        return (normal_tensor(channels, height, width),)

    def reference(x):
        return functional.max_pool2d(x, 3, stride=2, padding=1)

    def wrapper(case, x):
        channels, height, width = x.shape
        out = x.new_empty((channels, blocks(height, 2), blocks(width, 2)))
        case.launch(*flat(case, out.numel()), x, out, *x.shape, reach=height * height)
        return out

    return Kind(make, reference, wrapper)


def batched_matmul():
    def make(batches=8, m=128, n=128, k=64):
        return normal(batches, m, k), normal(batches, n, k)

    def reference(a, b):
        return a @ b.transpose(0, 2, 1) / a.shape[2] ** 0.5

    def wrapper(case, a, b):
        (batches, m, k), n, splits = a.shape, b.shape[1], case.options.get("splits", 1)
        out = (cupy.zeros if splits > 1 else cupy.empty)((batches, m, n), a.dtype)
        grid, block = flat(case, out.size)
        case.launch((*grid, splits), block, a, b, out, batches, m, n, k, reach=batches * m * m)
        return out

    return Kind(make, reference, wrapper)


def depthwise():
    def make(channels=64, length=1024, taps=4):
        return normal(channels, length), normal(channels, taps), normal(channels)

    def reference(x, weight, bias):
        out, length = cupy.zeros_like(x) + bias[:, None], x.shape[1]
        for j in range(min(weight.shape[1], length)):
            out[:, j:] += weight[:, j, None] * x[:, : length - j]
        return out

    def wrapper(case, x, weight, bias):
        out, (grid, block) = cupy.empty(x.shape, x.dtype), flat(case, x.shape[1])
        case.launch((*grid, len(x)), block, x, weight, bias, out, x.shape[1], weight.shape[1], reach=4 * len(x))
        return out

    return Kind(make, reference, wrapper)


def recurrence():
    def make(steps=64, columns=1024):
        return normal(steps, columns), normal(steps, columns), normal(columns)

    def reference(x, gate, initial):
        decay, out, state = 1 / (1 + cupy.exp(-gate)), cupy.empty_like(x), initial
        for t in range(len(x)):
            out[t] = state = decay[t] * state + x[t]
        return out

    def wrapper(case, x, gate, initial):
        out = cupy.empty(x.shape, x.dtype)
        case.launch(*flat(case, x.shape[1]), x, gate, initial, out, *x.shape)
        return out

    return Kind(make, reference, wrapper)


def scatter_add():
    def make(n=2048, width=32, segments=256):
        return normal(n, width), cupy.asarray(rng.integers(segments, size=n, dtype=np.int32)), normal(segments, width)

    def reference(values, index, out):
        cupy.add.at(out, index, values)

    def wrapper(case, values, index, out):
        (n, width), rows = values.shape, case.options.get("rows", 1)
        threads = out.size if "gather" in case.options else blocks(n, rows) * width
        case.launch(*flat(case, threads), values, index, out, n, width, len(out), rows)

    return Kind(make, reference, wrapper)


def quantize():
    def make(rows=128, columns=512):
        return (normal(rows, columns),)

    def reference(x):
        scales = cupy.maximum(abs(x).max(axis=1), 1e-8) / 127
        return cupy.rint(x / scales[:, None]).astype(np.int8), scales

    def wrapper(case, x):
        codes, scales = cupy.empty(x.shape, np.int8), cupy.empty(len(x), x.dtype)
        case.launch((len(x),), case.block(128), x, codes, scales, x.shape[1])
        return codes, scales

    return Kind(make, reference, wrapper)


def adam():
    def make(n=65536):
        return normal(n), normal(n), normal(n), normal(n) ** 2

    def reference(p, g, m, v):
        m[...] = 0.9 * m + 0.1 * g
        v[...] = 0.999 * v + 0.001 * g * g
        p[...] = p * (1 - 0.01 * 0.1) - 0.01 * (m / (1 - 0.9**10)) / (cupy.sqrt(v / (1 - 0.999**10)) + 1e-8)

    def wrapper(case, p, g, m, v):
        case.launch(*flat(case, p.size), p, g, m, v, p.size)

    return Kind(make, reference, wrapper)


def distances():
    def make(m=256, n=256, features=64):
        return normal(m, features), normal(n, features)

    def reference(a, b):
        return cupy.sqrt(((a[:, None] - b[None]) ** 2).sum(axis=2))

    def wrapper(case, a, b):
        out = cupy.empty((len(a), len(b)), a.dtype)
        case.launch(*flat(case, out.size), a, b, out, *out.shape, a.shape[1])
        return out

    return Kind(make, reference, wrapper)


IN_CUPY = (batched_matmul, depthwise, recurrence, scatter_add, quantize, adam, distances)
IN_TORCH = (swiglu, log_softmax, rms_residual, bf16_gemv, rotary, max_pool)
KINDS = {kind.__name__: kind() for kind in IN_CUPY + IN_TORCH}
