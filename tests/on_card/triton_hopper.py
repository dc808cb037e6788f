"""Triton kernels that compile to wgmma and TMA, as users write them. Import this only where Triton is installed."""

import triton
import triton.language as tl


@triton.jit
def product(a, b, c, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, B_TRANSPOSED: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    n = tl.program_id(1) * BN + tl.arange(0, BN)
    k = tl.arange(0, BK)
    sums = tl.zeros((BM, BN), c.dtype.element_ty)
    for start in range(0, K, BK):
        x = tl.load(a + m[:, None] * K + (start + k)[None, :])
        if B_TRANSPOSED:
            y = tl.load(b + n[None, :] * K + (start + k)[:, None])
        else:
            y = tl.load(b + (start + k)[:, None] * N + n[None, :])
        sums = tl.dot(x, y, sums, out_dtype=c.dtype.element_ty)
    tl.store(c + m[:, None] * N + n[None, :], sums)


@triton.jit
def tma_product(a, b, c, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m, n = tl.program_id(0) * BM, tl.program_id(1) * BN
    sums = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        sums = tl.dot(a.load([m, start]), b.load([n, start]).T, sums)
    c.store([m, n], sums.to(tl.bfloat16))


@triton.jit
def persistent_product(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, WS: tl.constexpr):
    """It makes its tensor maps on the device. With WS, Triton gives it a producer and consumer warpgroups."""
    a_map = tl.make_tensor_descriptor(a, [M, K], [K, 1], [BM, BK])
    b_map = tl.make_tensor_descriptor(b, [N, K], [K, 1], [BN, BK])
    c_map = tl.make_tensor_descriptor(c, [M, N], [N, 1], [BM, BN])
    tile_rows = tl.cdiv(M, BM)
    for tile in tl.range(tl.program_id(0), tile_rows * tl.cdiv(N, BN), tl.num_programs(0), warp_specialize=WS):
        m, n = tile % tile_rows * BM, tile // tile_rows * BN
        sums = tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(K, BK)):
            sums = tl.dot(a_map.load([m, step * BK]), b_map.load([n, step * BK]).T, sums)
        c_map.store([m, n], sums.to(tl.bfloat16))


@triton.jit
def attention(q, k, v, out, S, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head = tl.program_id(1) * S * D
    m, n, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, D)
    queries = tl.load(q + head + m[:, None] * D + d[None, :])
    top = tl.full((BM,), -1e30, tl.float32)
    total = tl.zeros((BM,), tl.float32)
    sums = tl.zeros((BM, D), tl.float32)
    for start in range(0, S, BN):
        scores = tl.dot(queries, tl.load(k + head + (start + n)[None, :] * D + d[:, None])) * 0.18
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, rescale = tl.math.exp2(scores - new_top[:, None]), tl.math.exp2(top - new_top)
        total, top = total * rescale + tl.sum(weights, 1), new_top
        values = tl.load(v + head + (start + n)[:, None] * D + d[None, :])
        sums = tl.dot(weights.to(queries.dtype), values, sums * rescale[:, None])
    tl.store(out + head + m[:, None] * D + d[None, :], (sums / total[:, None]).to(queries.dtype))
