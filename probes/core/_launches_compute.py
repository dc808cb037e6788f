"""The validation suite's launches of matrix products and other kernels that mostly compute."""

import itertools
from functools import partial

import numpy as np

from ._launches_base import (
    BANK_CONFLICTS,
    DIVERGENCE,
    FP64,
    INTEGER,
    N_BODY,
    PLAIN_PRODUCT,
    QUANTISED_PRODUCT,
    SMALL_GRID,
    TENSOR_PRODUCT,
    TILED_PRODUCT,
    TRANSCENDENTAL,
    UNCOALESCED,
    Arguments,
    Generator,
    Launch,
    Source,
    blocks_for,
    int32s,
    integers,
    normal,
    normal_bf16,
    normal_fp16,
    pair,
    repeated,
    uniform,
    zeros,
)

_MATRICES = Source("_launches_matrices.cu")
_WGMMA = Source("_launches_wgmma.cu")
_ARITHMETIC = Source("_launches_arithmetic.cu")

_PLAIN_SIZE = 1000
_NT_SIZE = 1536
_REGISTER_TILED_M, _REGISTER_TILED_N = 2560, 2048
_MMA_SIZE = 2048
_INT8_M, _INT8_N = 1024, 2048
_INT4_ROWS = 14_336
_INT8_ROWS = 12_288
_CHOLESKY_BATCH = 2400
_BODIES = 20_480
_LATTICE_SIDE = 40
_FRACTAL_WIDTH, _FRACTAL_HEIGHT = 4096, 3072
_PATHS = 3 * 2**20
_CHAINS = 400_000
_RAYS = 1_000_000
_NEURONS = 1920


def _plain(rng: Generator) -> Arguments:
    size, k = _PLAIN_SIZE, 400
    return normal(rng, size, k), normal(rng, k, size), zeros(size, size), *int32s(size, size, k)


def _tiled_nt(rng: Generator) -> Arguments:
    size, k = _NT_SIZE, 160
    return normal(rng, size, k), normal(rng, size, k), zeros(size, size), *int32s(size, k)


def _register_tiled(rng: Generator) -> Arguments:
    m, n, k = _REGISTER_TILED_M, _REGISTER_TILED_N, 1024
    return normal(rng, m, k), normal(rng, k, n), zeros(m, n), *int32s(n, k)


def _mma(rng: Generator) -> Arguments:
    size, k = _MMA_SIZE, 1024
    return normal_bf16(rng, size, k), normal_bf16(rng, size, k), zeros(size, size), *int32s(size, k)


def _mma_int8(rng: Generator) -> Arguments:
    k = 768
    a, b = (integers(rng, -127, 128, rows, k, dtype=np.int8) for rows in (_INT8_M, _INT8_N))
    return a, b, zeros(_INT8_M, _INT8_N, dtype=np.int32), *int32s(_INT8_N, k)


def _wgmma(rng: Generator, m: int, n: int, k: int) -> Arguments:
    return normal_bf16(rng, m, k), normal_bf16(rng, n, k), zeros(m, n, dtype=np.uint16), *int32s(n, k)


def _wgmma_launch(tile_m: int, tile_n: int, stages: int, m: int, n: int, k: int) -> Launch:
    """The tile and the stages must be the kernel's. A row of a stage has 128 bytes, and aligning takes up to 1 KiB."""
    grid, block = (n // tile_n, m // tile_m), (2 * tile_m,)
    shared_bytes = stages * (tile_m + tile_n) * 128 + 1024
    arguments = partial(_wgmma, m=m, n=n, k=k)
    return _WGMMA.launch(f"wgmma_{tile_m}x{tile_n}", TENSOR_PRODUCT, grid, block, arguments, shared_bytes)


def _gemv_int4(rng: Generator) -> Arguments:
    columns = 4096
    weights = integers(rng, 0, 2**32, _INT4_ROWS, columns // 8, dtype=np.uint32)
    scales = normal_fp16(rng, _INT4_ROWS, columns // 128)
    return weights, scales, normal_fp16(rng, columns), zeros(_INT4_ROWS), np.int32(columns)


def _gemv_int8(rng: Generator) -> Arguments:
    columns = 8192
    weights = integers(rng, -127, 128, _INT8_ROWS, columns, dtype=np.int8)
    x = integers(rng, -127, 128, columns, dtype=np.int8)
    return weights, uniform(rng, 1e-4, 1e-3, _INT8_ROWS), x, zeros(_INT8_ROWS), np.int32(columns)


def _cholesky(rng: Generator) -> Arguments:
    noise = rng.uniform(-1, 1, (61, 32, 32))
    definite = noise + noise.transpose(0, 2, 1) + 70 * np.eye(32)  # diagonally dominant
    return repeated(definite, _CHOLESKY_BATCH, 32, 32), zeros(_CHOLESKY_BATCH, 32, 32, dtype=np.float64)


def _gravity(rng: Generator) -> Arguments:
    bodies = normal(rng, _BODIES, 4)
    bodies[:, 3] = uniform(rng, 0.5, 2, _BODIES)
    return bodies, zeros(_BODIES, 4), np.int32(_BODIES), np.float32(0.01)


def _lennard_jones(rng: Generator) -> Arguments:
    """Return atoms near the sites of a cubic lattice, each with the 80 nearest sites as its neighbours."""
    side, spacing, cutoff = _LATTICE_SIDE, 1.1, 2.5
    sites = np.indices((side, side, side)).reshape(3, -1).T
    positions = np.ascontiguousarray(spacing * (sites + rng.uniform(-0.15, 0.15, sites.shape)))
    atoms = np.arange(side**3, dtype=np.int32).reshape(side, side, side)
    shifts = [shift for shift in itertools.product(range(-2, 3), repeat=3) if 0 < np.dot(shift, shift) <= 6]
    neighbours = np.stack([np.roll(atoms, shift, (0, 1, 2)).ravel() for shift in shifts])
    lengths = np.float64(side * spacing), np.float64(cutoff**2)
    return positions, neighbours, zeros(atoms.size, 3, dtype=np.float64), *int32s(atoms.size, len(shifts)), *lengths


def _mandelbrot(rng: Generator) -> Arguments:
    escape_times = zeros(_FRACTAL_HEIGHT, _FRACTAL_WIDTH, dtype=np.uint16)
    view = np.float64(-2.2), np.float64(-1.2), np.float64(3.2 / _FRACTAL_WIDTH)
    return escape_times, np.int32(_FRACTAL_WIDTH), *view, np.int32(1000)


def _asian(rng: Generator) -> Arguments:
    seeds = rng.integers(1, 2**32, _PATHS, np.uint32)
    spot, strike, drift, volatility = np.array([100, 95, 1e-4, 0.0126], np.float32)
    return seeds, zeros(_PATHS), np.int32(252), spot, strike, drift, volatility


def _sha256(rng: Generator) -> Arguments:
    messages = integers(rng, 0, 2**32, 8, _CHAINS, dtype=np.uint32)
    return messages, zeros(8, _CHAINS, dtype=np.uint32), *int32s(_CHAINS, 80)


def _rays(rng: Generator) -> Arguments:
    size = 192
    voxels = repeated((rng.random(1_000_003) < 0.02).astype(np.uint8), size, size, size)
    directions = rng.standard_normal((3, _RAYS), np.float32)
    return voxels, directions, zeros(_RAYS, dtype=np.int32), *int32s(_RAYS, size)


def _neurons(rng: Generator) -> Arguments:
    return uniform(rng, 0, 1.5, _NEURONS), zeros(_NEURONS), np.int32(4000), np.float32(0.02)


LAUNCHES = (
    *pair(
        _MATRICES.launch(
            "sgemm_by_columns", PLAIN_PRODUCT, (blocks_for(_PLAIN_SIZE, 32), _PLAIN_SIZE // 8), (32, 8), _plain
        ),
        UNCOALESCED,
        "sgemm_by_rows",
    ),
    *pair(
        _MATRICES.launch("sgemm_nt_unpadded", TILED_PRODUCT, (_NT_SIZE // 32, _NT_SIZE // 32), (32, 32), _tiled_nt),
        BANK_CONFLICTS,
        "sgemm_nt_padded",
    ),
    _MATRICES.launch(
        "sgemm_register_tiles",
        TILED_PRODUCT,
        (_REGISTER_TILED_N // 128, _REGISTER_TILED_M // 128),
        (256,),
        _register_tiled,
    ),
    *pair(
        _MATRICES.launch("mma_unswizzled", TENSOR_PRODUCT, (_MMA_SIZE // 128, _MMA_SIZE // 128), (256,), _mma),
        BANK_CONFLICTS,
        "mma_swizzled",
    ),
    _MATRICES.launch("mma_int8_direct", TENSOR_PRODUCT, (_INT8_N // 64, _INT8_M // 64), (128,), _mma_int8),
    _wgmma_launch(64, 64, stages=2, m=1024, n=1536, k=1536),
    _wgmma_launch(128, 128, stages=3, m=2048, n=3072, k=1024),
    _wgmma_launch(128, 256, stages=4, m=4096, n=4096, k=2048),
    _MATRICES.launch("gemv_int4", QUANTISED_PRODUCT, (_INT4_ROWS // 8,), (32, 8), _gemv_int4),
    _MATRICES.launch("gemv_int8", QUANTISED_PRODUCT, (_INT8_ROWS,), (128,), _gemv_int8),
    *pair(
        _MATRICES.launch("cholesky_unpadded", FP64, (_CHOLESKY_BATCH // 4,), (32, 4), _cholesky),
        BANK_CONFLICTS,
        "cholesky_padded",
    ),
    _ARITHMETIC.launch("nbody_gravity", N_BODY, (_BODIES // 64,), (64,), _gravity, 16 * 64),
    _ARITHMETIC.launch("lennard_jones", N_BODY, (_LATTICE_SIDE**3 // 128,), (128,), _lennard_jones),
    _ARITHMETIC.launch("mandelbrot", DIVERGENCE, (_FRACTAL_WIDTH // 16, _FRACTAL_HEIGHT // 8), (16, 8), _mandelbrot),
    _ARITHMETIC.launch("asian_option", TRANSCENDENTAL, (_PATHS // 256,), (256,), _asian),
    _ARITHMETIC.launch("sha256_chain", INTEGER, (blocks_for(_CHAINS, 128),), (128,), _sha256),
    _ARITHMETIC.launch("cast_rays", DIVERGENCE, (blocks_for(_RAYS, 96),), (96,), _rays),
    _ARITHMETIC.launch("neuron_rk4", SMALL_GRID, (_NEURONS // 64,), (64,), _neurons),
)
