"""The Triton kernels of the held-out cases."""

import triton
import triton.language as tl


@triton.jit
def running_totals(totals, values, length, CHUNK: tl.constexpr):
    base = tl.program_id(0) * length
    carry = 0.0
    for first in range(0, length, CHUNK):
        at = first + tl.arange(0, CHUNK)
        chunk = tl.load(values + base + at, mask=at < length, other=0.0)
        tl.store(totals + base + at, carry + tl.cumsum(chunk, 0), mask=at < length)
        carry += tl.sum(chunk, 0)


@triton.jit
def layer_norm_backward(dx, dy, x, gain, width, PADDED: tl.constexpr):
    feature = tl.arange(0, PADDED)
    inside = feature < width
    at = tl.program_id(0) * width + feature
    values = tl.load(x + at, mask=inside, other=0.0).to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values, 0) / width, 0.0)
    inverse = 1 / tl.sqrt(tl.sum(centred * centred, 0) / width + 1e-5)
    normal = centred * inverse
    upstream = tl.load(dy + at, mask=inside, other=0.0) * tl.load(gain + feature, mask=inside, other=0.0)
    upstream = upstream.to(tl.float32)
    correction = (normal * tl.sum(normal * upstream, 0) + tl.sum(upstream, 0)) / width
    tl.store(dx + at, ((upstream - correction) * inverse).to(tl.float16), mask=inside)


@triton.jit
def rotary(out, x, base, HEADS: tl.constexpr, HALF: tl.constexpr):
    position = tl.program_id(0)
    token = tl.program_id(1) * tl.num_programs(0) + position
    pair = tl.arange(0, HALF)[None, :]
    angle = position * tl.exp(-tl.log(base) * pair / HALF)
    cosine, sine = tl.cos(angle), tl.sin(angle)
    at = (token * HEADS + tl.arange(0, HEADS)[:, None]) * 2 * HALF + pair
    real, imaginary = tl.load(x + at), tl.load(x + at + HALF)
    tl.store(out + at, real * cosine - imaginary * sine)
    tl.store(out + at + HALF, real * sine + imaginary * cosine)


@triton.jit
def transpose_tiles(dst, src, height, width, SIDE: tl.constexpr):
    down = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[:, None]
    across = tl.program_id(0) * SIDE + tl.arange(0, SIDE)[None, :]
    inside = (down < height) & (across < width)
    tl.store(dst + across * height + down, tl.load(src + down * width + across, mask=inside), mask=inside)


@triton.jit
def batched_tf32(out, left, right, SIDE: tl.constexpr, TILE: tl.constexpr):
    matrix = tl.program_id(2) * SIDE * SIDE
    span = tl.arange(0, TILE)
    row_starts = matrix + (tl.program_id(1) * TILE + span)[:, None] * SIDE
    across = (tl.program_id(0) * TILE + span)[None, :]
    product = tl.zeros((TILE, TILE), tl.float32)
    for inner in range(0, SIDE, TILE):
        a = tl.load(left + row_starts + inner + span[None, :])
        b = tl.load(right + matrix + (inner + span)[:, None] * SIDE + across)
        product += tl.dot(a, b)
    tl.store(out + row_starts + across, product)
