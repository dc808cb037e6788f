"""Estimated DRAM bytes, on kernels whose true traffic follows from their arrays' sizes."""

import numpy as np
import pytest

import microbench

N = 2048
MATRIX_BYTES = 4 * N * N


def explained(body, grid, block, *others):
    source = f"__global__ void k(float* out, const float* in, const int* starts) {{ const int n = {N}; {body} }}"
    arrays = np.zeros(N * N, np.float32), np.zeros(N * N, np.float32), *(others or [np.zeros(1, np.int32)])
    return microbench.explain(source, "k", grid, block, arrays, gpu="h200").summary


@pytest.mark.parametrize(
    ("body", "grid", "block"),
    [
        pytest.param(
            "int i = (blockIdx.x * 32 + threadIdx.x) * n + blockIdx.y * 8 + threadIdx.y; out[i] = in[i];",
            (N // 32, N // 8),
            (32, 8),
            id="two rows of blocks share each access to DRAM",
        ),
        pytest.param(
            "int i = (blockIdx.y * 128 + threadIdx.x) * n + blockIdx.x * 2 + threadIdx.y; out[i] = in[i];",
            (N // 2, N // 128),
            (128, 2),
            id="eight columns of blocks do",
        ),
        pytest.param(
            "float s = 0; for (int j = threadIdx.x; j < n; j += 128) s += in[blockIdx.x / 16 * n + j];"
            "out[blockIdx.x * 128 + threadIdx.x] = s;",
            16 * N,
            128,
            id="sixteen blocks read one row",
        ),
    ],
)
def test_a_matrix_is_read_and_written_once_although_neighbours_share_everything(body, grid, block):
    summary = explained(body, grid, block)
    assert summary["dram_read_bytes"] == pytest.approx(MATRIX_BYTES, rel=0.1)
    assert summary["dram_write_bytes"] == pytest.approx(MATRIX_BYTES, rel=0.1)


def test_blocks_of_uneven_length_do_not_pass_for_blocks_that_share():
    starts = np.r_[0, np.random.default_rng(0).integers(1, 400, 20_000).cumsum()].astype(np.int32)
    body = """float s = 0;
        for (int i = starts[blockIdx.x] + threadIdx.x; i < starts[blockIdx.x + 1]; i += 32) s += in[i];
        out[blockIdx.x * 32 + threadIdx.x] = s;"""
    assert explained(body, 20_000, 32, starts)["dram_read_bytes"] == pytest.approx(4 * starts[-1], rel=0.1)


@pytest.mark.parametrize(("stride", "read_bytes"), [(1, 0), (2, MATRIX_BYTES)])
def test_a_sector_that_is_only_partly_written_is_read_first(stride, read_bytes):
    summary = explained(f"out[{stride} * (blockIdx.x * 256 + threadIdx.x)] = 1;", N * N // 256 // stride, 256)
    assert summary["dram_read_bytes"] == pytest.approx(read_bytes, rel=0.01)


def test_a_persistent_kernels_last_tiles_are_counted():
    body = """for (int tile = blockIdx.x; tile < 460; tile += gridDim.x)
        for (int pass = 0; pass < 200; pass++)
            for (int i = tile * 8192 + threadIdx.x; i < (tile + 1) * 8192; i += 256)
                ((volatile float*)out)[i] += in[i] * pass;"""
    summary = explained(body, 132, 256)
    assert summary["global_store_sectors"] == pytest.approx(460 * 200 * 1024, rel=0.02)


DRAM = {
    "a copy": ("out[i] = in[i];", 2),
    "a transpose": ("out[x * n + y] = in[i];", 2),
    "a stencil": ("if (y && y < n - 1) out[i] = in[i - n] + in[i] + in[i + n];", 2),
    "one row for all": ("out[i] = in[x];", 1),
    "every other sector": ("if (x % 16 < 8) out[i] = in[i];", 1.5),  # DRAM is read 64 bytes at a time
}


@pytest.mark.parametrize("name", DRAM)
def test_dram_bytes_count_shared_data_once(name):
    body, arrays = DRAM[name]
    source = f"""__global__ void k(float* out, const float* in, int n) {{
        int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y, i = y * n + x; {body} }}"""
    x = np.ones((N, N), np.float32)
    summary = microbench.explain(source, "k", (N // 32, N // 8), (32, 8), (x.copy(), x, N), gpu="h200").summary
    assert summary["dram_bytes"] == pytest.approx(arrays * x.nbytes, rel=0.02)
    assert summary["dram_bytes_low"] <= summary["dram_bytes"] <= summary["dram_bytes_high"]
