"""The launches that errors are quoted from. Do not read them or their kernels while working on the emulator."""

from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from tests.kernels.suite.case import cases_in, ceil_div, integers, ints, output, uniform

arrays = cases_in(Path(__file__).with_name("held_out_arrays.cu"))
products = cases_in(Path(__file__).with_name("held_out_products.cu"))
control = cases_in(Path(__file__).with_name("held_out_control.cu"))
numba = cases_in("tests.kernels.suite.held_out_numba")
triton = cases_in("tests.kernels.suite.held_out_triton")


def ell_arguments(rng):
    rows, slots = 600_000, 18
    diagonals = np.sort(integers(rng, (slots, 1), -20_000, 20_000), axis=0)
    indices = (np.arange(rows, dtype=np.int32) + diagonals) % rows
    indices[np.arange(slots)[:, None] >= integers(rng, rows, 12, slots + 1)] = -1
    entries = uniform(rng, (slots, rows), np.float64)
    return output(rows, np.float64), indices, entries, uniform(rng, rows, np.float64), *ints(slots, rows)


def interpolation_arguments(rng):
    knots = np.cumsum(uniform(rng, 200_000, np.float64, 0.5, 1.5)).astype(np.float32)
    queries = uniform(rng, 1_500_000, low=float(knots[0]), high=float(knots[-1]))
    return output(queries.size), queries, knots, uniform(rng, knots.size)


CASES = (
    arrays(
        "adam_step",
        "streaming",
        (3168,),
        (512,),
        lambda rng: (
            uniform(rng, 9_000_000),
            uniform(rng, 9_000_000),
            uniform(rng, 9_000_000, low=0.01),
            uniform(rng, 9_000_000, bfloat16),
            np.float32(1e-3),
            *ints(4_500_000),
        ),
        tuned=True,
    ),
    arrays(
        "distance_to_query",
        "strided",
        (ceil_div(300_007, 192),),
        (192,),
        lambda rng: (
            output(300_007, np.float64),
            uniform(rng, (300_007, 50), np.float64),
            uniform(rng, 50, np.float64),
            *ints(50, 300_007),
        ),
        flaw="uncoalesced",
    ),
    arrays(
        "channels_last",
        "transpose",
        (49, 3, 24),
        (64, 4),
        lambda rng: (output((24, 3136, 160), np.float16), uniform(rng, (24, 160, 3136), np.float16), *ints(160, 3136)),
        flaw="bank conflicts",
    ),
    arrays(
        "argmax_rows",
        "reduction",
        (2112,),
        (256,),
        lambda rng: (output(2112, np.int32), uniform(rng, (2112, 16_000)), *ints(4000)),
        tuned=True,
    ),
    arrays(
        "causal_softmax",
        "softmax",
        (180, 24),
        (32, 4),
        lambda rng: (output((24, 720, 720), bfloat16), uniform(rng, (24, 720, 720), bfloat16, -6, 6), *ints(720)),
    ),
    arrays(
        "wave_step",
        "stencil",
        (32, 79),
        (128,),
        lambda rng: (
            output((2500, 4096)),
            uniform(rng, (2500, 4096)),
            uniform(rng, (2500, 4096)),
            np.float32(0.2),
            *ints(2500, 4096),
        ),
        tuned=True,
    ),
    arrays("spmv_ell", "sparse", (ceil_div(600_000, 256),), (256,), ell_arguments, data_decides=True),
    products(
        "linear_relu",
        "matmul",
        (24, 47),
        (16, 16),
        lambda rng: (
            output((3000, 1500)),
            uniform(rng, (3000, 600)),
            uniform(rng, (1500, 600)),
            uniform(rng, 1500),
            *ints(3000, 1500, 600),
        ),
    ),
    products(
        "attention_scores",
        "tensor-core matmul",
        (16, 16, 32),
        (128,),
        lambda rng: (
            output((32, 1024, 1024), np.float16),
            uniform(rng, (32, 1024, 64), np.float16),
            uniform(rng, (32, 1024, 64), np.float16),
            *ints(1024),
        ),
    ),
    products(
        "gram_wmma",
        "tensor-core matmul",
        (40, 40),
        (128,),
        lambda rng: (output((2560, 2560)), uniform(rng, (2560, 768), bfloat16), *ints(2560, 768)),
        flaw="bank conflicts",
    ),
    products(
        "gemv_fp4",
        "quantised gemv",
        (11008 // 8,),
        (32, 8),
        lambda rng: (
            output(11008),
            integers(rng, (11008, 512), 0, 1 << 32, np.uint32),
            uniform(rng, (11008, 128), bfloat16, 0.01, 0.05),
            uniform(rng, 4096, np.float16),
            *ints(512),
        ),
        data_decides=True,
    ),
    products(
        "square_small_matrices",
        "matmul",
        (ceil_div(135_000, 256),),
        (256,),
        lambda rng: (output((64, 135_000), np.float64), uniform(rng, (64, 135_000), np.float64), *ints(135_000)),
        flaw="local memory",
    ),
    control(
        "solve_kepler",
        "fp64",
        (ceil_div(1_200_001, 128),),
        (128,),
        lambda rng: (
            output(1_200_001, np.float64),
            uniform(rng, (1_200_001, 2), np.float64, 0.01, 1) * np.array([6.28, 0.7]),
            *ints(1_200_001),
        ),
        data_decides=True,
    ),
    control(
        "hash_distances",
        "integer",
        (ceil_div(2_000_000, 256),),
        (256,),
        lambda rng: (
            output(2_000_000, np.int32),
            integers(rng, 2_000_000, 1, 1 << 63, np.uint64),
            np.uint32(20_011),
            *ints(30, 2_000_000),
        ),
        tuned=True,
    ),
    control(
        "march_rays",
        "divergence",
        (ceil_div(900_000, 128),),
        (128,),
        lambda rng: (
            output(900_000),
            uniform(rng, (900_000, 2), low=-0.5, high=0.5),
            integers(rng, 900_000, 0, 7),
            *ints(900_000),
        ),
        flaw="divergence",
        data_decides=True,
    ),
    control(
        "count_keys",
        "atomics",
        (40,),
        (128,),
        lambda rng: (
            output(1 << 17, np.uint32),
            output(1 << 17, np.int32),
            integers(rng, 120_000, 1, 50_000, np.uint32),
            *ints(1 << 17, 120_000),
        ),
        data_decides=True,
        order_decides=True,
    ),
    control(
        "radix_pass",
        "sort",
        (20_000,),
        (256,),
        lambda rng: (output(5_120_000, np.uint32), integers(rng, 5_120_000, 0, 1 << 32, np.uint32), *ints(12)),
        data_decides=True,
    ),
    numba(
        "coulomb_potential",
        "n-body",
        (ceil_div(140_000, 128),),
        (128,),
        lambda rng: (output(140_000), *(uniform(rng, 140_000) for _ in "xyz"), uniform(rng, 300)),
        flaw="fp64",
    ),
    numba(
        "confusion_matrix",
        "histogram",
        (ceil_div(1_000_000, 512),),
        (512,),
        lambda rng: (output((5, 5), np.int32), integers(rng, 1_000_000, 0, 5), integers(rng, 1_000_000, 0, 5)),
        flaw="atomic contention",
        data_decides=True,
    ),
    numba(
        "smooth_series",
        "small grid",
        (12,),
        (64,),
        lambda rng: (output((1500, 750)), uniform(rng, (1500, 750)), np.float32(0.05)),
        flaw="too few blocks",
    ),
    numba(
        "interpolate",
        "gather",
        (ceil_div(1_500_000, 256),),
        (256,),
        interpolation_arguments,
        flaw="uncoalesced",
        data_decides=True,
    ),
    numba(
        "mode_filter",
        "stencil",
        (60, 135),
        (32, 8),
        lambda rng: (output((1080, 1920), np.uint8), integers(rng, (1082, 1922), 0, 24, np.uint8)),
        flaw="local memory",
        data_decides=True,
    ),
    triton(
        "running_totals",
        "scan",
        (3000,),
        (128,),
        lambda rng: (output((3000, 6000)), uniform(rng, (3000, 6000)), *ints(6000)),
        constants={"CHUNK": 512},
        tuned=True,
    ),
    triton(
        "layer_norm_backward",
        "norm",
        (6000,),
        (128,),
        lambda rng: (
            output((6000, 1600), np.float16),
            uniform(rng, (6000, 1600), np.float16),
            uniform(rng, (6000, 1600), np.float16),
            uniform(rng, 1600, np.float16),
            *ints(1600),
        ),
        constants={"PADDED": 2048},
        tuned=True,
    ),
    triton(
        "rotary",
        "transcendental",
        (2048, 4),
        (128,),
        lambda rng: (output((4, 2048, 16, 128)), uniform(rng, (4, 2048, 16, 128)), np.float32(10_000)),
        constants={"HEADS": 16, "HALF": 64},
        tuned=True,
    ),
    triton(
        "transpose_tiles",
        "transpose",
        (79, 47),
        (256,),
        lambda rng: (output((5008, 2992)), uniform(rng, (2992, 5008)), *ints(2992, 5008)),
        constants={"SIDE": 64},
        tuned=True,
    ),
    triton(
        "batched_tf32",
        "tensor-core matmul",
        (4, 4, 200),
        (64,),
        lambda rng: (output((200, 128, 128)), uniform(rng, (200, 128, 128)), uniform(rng, (200, 128, 128))),
        constants={"SIDE": 128, "TILE": 32},
    ),
)
