"""The launches that the emulator is developed against."""

from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from tests.kernels.suite.case import cases_in, ceil_div, integers, ints, offsets, output, uniform

MI = 1 << 20

memory = cases_in(Path(__file__).with_name("development_memory.cu"))
collectives = cases_in(Path(__file__).with_name("development_collectives.cu"))
matmul = cases_in(Path(__file__).with_name("development_matmul.cu"))
arithmetic = cases_in(Path(__file__).with_name("development_arithmetic.cu"))
numba = cases_in("tests.kernels.suite.development_numba")
triton = cases_in("tests.kernels.suite.development_triton")


def transpose_arguments(rng):
    return output((4104, 4008)), uniform(rng, (4008, 4104)), *ints(4008, 4104)


def banded_matrix(rows, longest):
    """Return the arguments of a CSR product whose rows vary in length and stay near the diagonal."""

    def arguments(rng):
        lengths = integers(rng, rows, 1, longest)
        starts = offsets(lengths)
        count = int(starts[-1])
        columns = (np.repeat(np.arange(rows, dtype=np.int32), lengths) + integers(rng, count, -500, 500)) % rows
        return output(rows), starts, columns, uniform(rng, count), uniform(rng, rows), np.int32(rows)

    return arguments


def factors(rng, m, n, k, dtype=np.float32, result=np.float32):
    return output((m, n), result), uniform(rng, (m, k), dtype), uniform(rng, (k, n), dtype)


CASES = (
    memory(
        "triad_float4",
        "streaming",
        (2112,),
        (256,),
        lambda rng: (
            output(12_000_000),
            uniform(rng, 12_000_000),
            uniform(rng, 12_000_000),
            np.float32(1.5),
            *ints(3_000_000),
        ),
        tuned=True,
    ),
    memory(
        "kinetic_energy_aos",
        "strided",
        (ceil_div(4_000_037, 256),),
        (256,),
        lambda rng: (output(4_000_037), uniform(rng, (4_000_037, 8)), *ints(4_000_037)),
        flaw="uncoalesced",
    ),
    memory("transpose_naive", "transpose", (129, 501), (32, 8), transpose_arguments, flaw="uncoalesced"),
    memory("transpose_unpadded", "transpose", (129, 126), (32, 8), transpose_arguments, flaw="bank conflicts"),
    memory("transpose_padded", "transpose", (129, 126), (32, 8), transpose_arguments, tuned=True),
    memory(
        "heat_3d",
        "stencil",
        (4, 63, 115),
        (64, 4, 2),
        lambda rng: (output((230, 250, 256)), uniform(rng, (230, 250, 256)), np.float32(0.1), *ints(256, 250, 230)),
    ),
    memory(
        "blur_5x5",
        "stencil",
        (94, 63),
        (32, 8),
        lambda rng: (output((2000, 3000)), uniform(rng, (2000, 3000)), *ints(2000, 3000)),
        tuned=True,
    ),
    memory(
        "gather_random",
        "gather",
        (ceil_div(4_000_000, 256),),
        (256,),
        lambda rng: (output(4_000_000), uniform(rng, 24 * MI), integers(rng, 4_000_000, 0, 24 * MI), *ints(4_000_000)),
        flaw="uncoalesced",
        data_decides=True,
    ),
    memory(
        "spmv_thread_per_row",
        "sparse",
        (ceil_div(200_000, 128),),
        (128,),
        banded_matrix(200_000, 64),
        flaw="uncoalesced",
        data_decides=True,
    ),
    memory("spmv_warp_per_row", "sparse", (60_000 // 8,), (256,), banded_matrix(60_000, 256), data_decides=True),
    memory(
        "reverse_rows",
        "streaming",
        (4000,),
        (64,),
        lambda rng: (output((4000, 2000)), uniform(rng, (4000, 2000)), *ints(2000)),
        shared_bytes=96 * 1024,
        flaw="occupancy",
    ),
    collectives(
        "sum_interleaved",
        "reduction",
        (ceil_div(5_000_011, 256),),
        (256,),
        lambda rng: (output(ceil_div(5_000_011, 256)), uniform(rng, 5_000_011), *ints(5_000_011)),
        shared_bytes=1024,
        flaw="divergence",
    ),
    collectives(
        "sum_shuffle",
        "reduction",
        (1056,),
        (256,),
        lambda rng: (output(1056), uniform(rng, 32 * MI), *ints(8 * MI)),
        tuned=True,
    ),
    collectives(
        "scan_tiles",
        "scan",
        (16384,),
        (256,),
        lambda rng: (output(16 * MI, np.int32), output(16384, np.int32), integers(rng, 16 * MI, -1000, 1000)),
        tuned=True,
    ),
    collectives(
        "layer_norm_half",
        "norm",
        (4096,),
        (256,),
        lambda rng: (
            output((4096, 2048), np.float16),
            uniform(rng, (4096, 2048), np.float16),
            uniform(rng, 2048, np.float16),
            uniform(rng, 2048, np.float16),
            np.float32(1e-5),
        ),
        tuned=True,
    ),
    collectives(
        "histogram_global",
        "histogram",
        (ceil_div(2_000_003, 256),),
        (256,),
        lambda rng: (output(256, np.uint32), integers(rng, 2_000_003, 0, 256, np.uint8), *ints(2_000_003)),
        flaw="atomic contention",
        data_decides=True,
    ),
    collectives(
        "histogram_shared",
        "histogram",
        (1056,),
        (256,),
        lambda rng: (output((1056, 256), np.uint32), integers(rng, 32 * MI, 0, 256, np.uint8), *ints(2 * MI)),
        data_decides=True,
    ),
    collectives(
        "enqueue_above",
        "atomics",
        (ceil_div(1_000_003, 256),),
        (256,),
        lambda rng: (output(MI), output(1, np.uint32), uniform(rng, 1_000_003), np.float32(0.8), *ints(1_000_003, MI)),
        data_decides=True,
        order_decides=True,
    ),
    collectives(
        "group_statistics",
        "atomics",
        (48,),
        (256,),
        lambda rng: (
            output(5000),
            output(5000, np.int32),
            output(5000, np.uint64),
            integers(rng, 200_000, 0, 5000),
            integers(rng, 200_000, -100, 100),
            *ints(200_000),
        ),
        data_decides=True,
    ),
    collectives(
        "bitonic_tiles",
        "sort",
        (2048,),
        (512,),
        lambda rng: (output(2 * MI, np.uint32), integers(rng, 2 * MI, 0, 1 << 32, np.uint32)),
    ),
    collectives(
        "median_of_frames",
        "sort",
        (ceil_div(300_000, 128),),
        (128,),
        lambda rng: (output(300_000), uniform(rng, (25, 300_000)), *ints(25, 300_000)),
        flaw="local memory",
        data_decides=True,
    ),
    matmul(
        "matmul_naive",
        "matmul",
        (32, 125),
        (32, 8),
        lambda rng: (*factors(rng, 1000, 1000, 1000), *ints(1000, 1000, 1000)),
        flaw="reuse",
    ),
    matmul(
        "matmul_register_tiles",
        "matmul",
        (32, 33),
        (256,),
        lambda rng: (*factors(rng, 4224, 4096, 512), *ints(4096, 512)),
        tuned=True,
    ),
    matmul(
        "matmul_wmma",
        "tensor-core matmul",
        (32, 32),
        (128,),
        lambda rng: (*factors(rng, 1024, 1024, 1024, np.float16), *ints(1024, 1024)),
        flaw="reuse",
    ),
    matmul(
        "matmul_mma_pipelined",
        "tensor-core matmul",
        (32, 33),
        (256,),
        lambda rng: (*factors(rng, 4224, 4096, 1024, bfloat16), *ints(4096, 1024)),
        tuned=True,
    ),
    matmul(
        "gemv_int8",
        "quantised gemv",
        (14336 // 4,),
        (128,),
        lambda rng: (
            output(14336, np.float16),
            integers(rng, (14336, 8192), -127, 128, np.int8),
            uniform(rng, (14336, 64), np.float16, 0.001, 0.01),
            integers(rng, 8192, -127, 128, np.int8),
            *ints(8192),
        ),
        tuned=True,
    ),
    matmul(
        "triangular_matmul_fp64",
        "fp64",
        (64, 64),
        (16, 16),
        lambda rng: (*factors(rng, 1024, 1024, 1024, np.float64, np.float64), *ints(1024)),
    ),
    arithmetic(
        "gravity_tiled",
        "n-body",
        (1056,),
        (256,),
        lambda rng: (
            output((1056 * 256, 4)),
            uniform(rng, (1056 * 256, 4)),
            uniform(rng, (2048, 4), low=0.1),
            np.int32(2048),
            np.float32(1e-3),
        ),
        tuned=True,
    ),
    arithmetic(
        "option_price_double_literals",
        "transcendental",
        (ceil_div(3_000_000, 256),),
        (256,),
        lambda rng: (
            output(3_000_000),
            uniform(rng, 3_000_000, low=20, high=60),
            uniform(rng, 3_000_000, low=20, high=60),
            uniform(rng, 3_000_000, low=0.25, high=5),
            *ints(3_000_000),
        ),
        flaw="fp64",
    ),
    arithmetic(
        "great_circle",
        "transcendental",
        (ceil_div(6_000_000, 256),),
        (256,),
        lambda rng: (
            output(6_000_000),
            uniform(rng, (6_000_000, 2), low=-1.5, high=1.5),
            uniform(rng, (6_000_000, 2), low=-1.5, high=1.5),
            *ints(6_000_000),
        ),
        tuned=True,
    ),
    arithmetic(
        "is_prime",
        "integer",
        (ceil_div(500_000, 128),),
        (128,),
        lambda rng: (output(500_000, np.uint8), integers(rng, 500_000, 100, 1 << 32, np.uint32) | 1, *ints(500_000)),
        data_decides=True,
    ),
    arithmetic(
        "interpret",
        "divergence",
        (ceil_div(400_000, 256),),
        (256,),
        lambda rng: (
            output(400_000),
            uniform(rng, 400_000),
            integers(rng, (40, 400_000), 0, 9, np.uint8),
            *ints(40, 400_000),
        ),
        flaw="divergence",
        data_decides=True,
    ),
    arithmetic(
        "lorenz96_spilled",
        "stencil",
        (1056,),
        (256,),
        lambda rng: (output((48, 270_000)), uniform(rng, (48, 270_000)), np.float32(0.005), *ints(30, 270_000)),
        flaw="local memory",
    ),
    numba(
        "axpy",
        "streaming",
        (4224,),
        (256,),
        lambda rng: (output(10_000_019), uniform(rng, 10_000_019), uniform(rng, 10_000_019), np.float32(0.7)),
        tuned=True,
    ),
    numba(
        "jacobi_swapped",
        "stencil",
        (63, 263),
        (32, 8),
        lambda rng: (output((2000, 2100)), uniform(rng, (2000, 2100))),
        flaw="uncoalesced",
    ),
    numba("matmul_tiled", "matmul", (57, 44), (16, 16), lambda rng: factors(rng, 700, 900, 500)),
    numba(
        "softmax_thread_per_row",
        "softmax",
        (ceil_div(40_000, 128),),
        (128,),
        lambda rng: (output((40_000, 200)), uniform(rng, (40_000, 200), low=-5, high=5)),
        flaw="uncoalesced",
    ),
    numba(
        "mandelbrot",
        "fp64",
        (94, 75),
        (16, 16),
        lambda rng: (
            output((1200, 1500), np.int32),
            np.float64(-2.1),
            np.float64(-1.2),
            np.float64(0.002),
            np.int32(200),
        ),
        data_decides=True,
    ),
    numba(
        "collatz",
        "divergence",
        (ceil_div(500_000, 256),),
        (256,),
        lambda rng: (output(500_000, np.int32), integers(rng, 500_000, 1, 1_000_000, np.int64), np.int32(600)),
        flaw="divergence",
        data_decides=True,
    ),
    numba(
        "column_means",
        "small grid",
        (8,),
        (128,),
        lambda rng: (output(1000), uniform(rng, (2000, 1000))),
        flaw="too few blocks",
    ),
    numba(
        "scan_tree",
        "scan",
        (8192,),
        (256,),
        lambda rng: (output(4 * MI, np.int32), integers(rng, 4 * MI, 1, 100)),
        flaw="bank conflicts",
    ),
    numba(
        "histogram_few_blocks",
        "small grid",
        (16,),
        (256,),
        lambda rng: (
            output(128, np.int32),
            rng.standard_normal(500_000, np.float32),
            np.float32(-4),
            np.float32(0.0625),
        ),
        flaw="too few blocks",
        data_decides=True,
    ),
    triton(
        "swiglu",
        "streaming",
        (ceil_div(20_000_000, 2048),),
        (256,),
        lambda rng: (
            output(20_000_000, bfloat16),
            uniform(rng, 20_000_000, bfloat16, -4, 4),
            uniform(rng, 20_000_000, bfloat16),
            *ints(20_000_000),
        ),
        constants={"BLOCK": 2048},
        tuned=True,
    ),
    triton(
        "softmax",
        "softmax",
        (8192,),
        (128,),
        lambda rng: (output((8192, 2000)), uniform(rng, (8192, 2000), low=-5, high=5), *ints(2000)),
        constants={"BLOCK": 2048},
        tuned=True,
    ),
    triton(
        "rms_norm",
        "norm",
        (4096,),
        (256,),
        lambda rng: (
            output((4096, 4096), bfloat16),
            uniform(rng, (4096, 4096), bfloat16),
            uniform(rng, 4096, bfloat16),
            np.float32(1e-6),
        ),
        constants={"WIDTH": 4096},
        tuned=True,
    ),
    triton(
        "matmul",
        "tensor-core matmul",
        (32, 16),
        (128,),
        lambda rng: (*factors(rng, 1000, 2048, 1008, np.float16, np.float16), *ints(1000, 2048, 1008)),
        constants={"BLOCK_M": 32, "BLOCK_N": 128, "BLOCK_K": 32},
    ),
    triton(
        "gemv_int4",
        "quantised gemv",
        (2048,),
        (128,),
        lambda rng: (
            output(8192, np.float16),
            integers(rng, (8192, 4096), 0, 256, np.uint8),
            uniform(rng, 8192, low=0.01, high=0.1),
            uniform(rng, 8192, np.float16),
            *ints(8192),
        ),
        constants={"ROWS": 4, "BYTES": 1024},
    ),
    triton(
        "embedding",
        "gather",
        (16384,),
        (128,),
        lambda rng: (output((16384, 1024)), uniform(rng, (30_000, 1024)), integers(rng, 16384, 0, 30_000, np.int64)),
        constants={"WIDTH": 1024},
        tuned=True,
        data_decides=True,
    ),
    triton(
        "dropout",
        "integer",
        (ceil_div(8_000_000, 1024),),
        (128,),
        lambda rng: (output(8_000_000), uniform(rng, 8_000_000), np.float32(0.1), *ints(12345, 8_000_000)),
        constants={"BLOCK": 1024},
        tuned=True,
    ),
    triton(
        "copy_channel",
        "strided",
        (ceil_div(2_500_001, 512),),
        (128,),
        lambda rng: (output(2_500_001), uniform(rng, (2_500_001, 12)), *ints(12, 5, 2_500_001)),
        constants={"BLOCK": 512},
        flaw="uncoalesced",
    ),
    triton(
        "scatter_add_rows",
        "atomics",
        (20_000,),
        (64,),
        lambda rng: (
            output((4000, 256)),
            integers(rng, (20_000, 256), 1, 16).astype(np.float32),
            integers(rng, 20_000, 0, 4000),
        ),
        constants={"WIDTH": 256},
        data_decides=True,
    ),
)
