"""The Triton kernels of the development cases."""

import triton
import triton.language as tl


@triton.jit
def swiglu(out, gate, up, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(gate + i, mask=i < n).to(tl.float32)
    u = tl.load(up + i, mask=i < n).to(tl.float32)
    tl.store(out + i, (g * tl.sigmoid(g) * u).to(tl.bfloat16), mask=i < n)


@triton.jit
def softmax(out, x, cols, BLOCK: tl.constexpr):
    j = tl.arange(0, BLOCK)
    start = tl.program_id(0) * cols
    row = tl.load(x + start + j, mask=j < cols, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + start + j, powers / tl.sum(powers, axis=0), mask=j < cols)


@triton.jit
def rms_norm(out, x, gain, epsilon, WIDTH: tl.constexpr):
    j = tl.arange(0, WIDTH)
    start = tl.program_id(0) * WIDTH
    row = tl.load(x + start + j).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row, axis=0) / WIDTH + epsilon)
    tl.store(out + start + j, (row * scale).to(tl.bfloat16) * tl.load(gain + j))


@triton.jit
def matmul(c, a, b, m, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, k, BLOCK_K):
        depth = start + tl.arange(0, BLOCK_K)
        x = tl.load(a + rows * k + depth[None, :], mask=(rows < m) & (depth[None, :] < k), other=0.0)
        y = tl.load(b + depth[:, None] * n + cols, mask=(depth[:, None] < k) & (cols < n), other=0.0)
        total = tl.dot(x, y, total)
    tl.store(c + rows * n + cols, total.to(tl.float16), mask=(rows < m) & (cols < n))


@triton.jit
def gemv_int4(y, packed, scales, x, cols, ROWS: tl.constexpr, BYTES: tl.constexpr):
    """Byte j of a row holds the weights of columns j and j + cols / 2."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    half = cols // 2
    total = tl.zeros((ROWS, BYTES), tl.float32)
    for start in range(0, half, BYTES):
        j = start + tl.arange(0, BYTES)
        pairs = tl.load(packed + rows[:, None] * half + j[None, :])
        total += ((pairs & 15).to(tl.float32) - 8.0) * tl.load(x + j).to(tl.float32)[None, :]
        total += ((pairs >> 4).to(tl.float32) - 8.0) * tl.load(x + half + j).to(tl.float32)[None, :]
    tl.store(y + rows, (tl.sum(total, axis=1) * tl.load(scales + rows)).to(tl.float16))


@triton.jit
def embedding(out, table, tokens, WIDTH: tl.constexpr):
    position = tl.program_id(0)
    j = tl.arange(0, WIDTH)
    token = tl.load(tokens + position)
    tl.store(out + position * WIDTH + j, tl.load(table + token * WIDTH + j))


@triton.jit
def dropout(out, x, probability, seed, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    keep = tl.rand(seed, i) > probability
    tl.store(out + i, tl.where(keep, tl.load(x + i, mask=i < n) / (1 - probability), 0.0), mask=i < n)


@triton.jit
def copy_channel(out, x, channels, channel, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i * channels + channel, mask=i < n), mask=i < n)


@triton.jit
def scatter_add_rows(sums, x, groups, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    j = tl.arange(0, WIDTH)
    tl.atomic_add(sums + tl.load(groups + row) * WIDTH + j, tl.load(x + row * WIDTH + j), sem="relaxed")
