"""What `explain` takes with no GPU, and how it refuses a launch that does not fit its kernel."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import microbench
from microbench import MicrobenchError
from microbench.toolchain.user_source import Source, compile_source

SOURCE = """extern "C" __global__ void __launch_bounds__(256) scale(float* out, const float* in, float factor, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = factor * in[i];
}
template <typename T> __global__ void clear(T* x, size_t n) { if (threadIdx.x < n) x[threadIdx.x] = T(0.0f); }
__global__ void count(unsigned* x, unsigned n) { x[threadIdx.x] = n; }"""
X = np.ones(1024, np.float32)
GOOD = {"kernel": "scale", "grid": (4,), "block": (256,), "args": (X, X, np.float32(2), np.int32(1024)), "gpu": "h200"}


def cubin_for(target):
    return compile_source(Source(SOURCE, "scale.cu", Path.cwd()), target).cubin


def test_source_a_file_and_a_cubin_give_the_same_counts_and_leave_the_arrays_alone(tmp_path):
    (tmp_path / "windows.cu").write_bytes(SOURCE.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "scale.cubin").write_bytes(cubin_for("sm_90"))
    forms = SOURCE, tmp_path / "windows.cu", str(tmp_path / "scale.cubin"), cubin_for("sm_90a")
    reports = [microbench.explain(form, **GOOD) for form in forms]
    assert all(report.summary == reports[0].summary for report in reports)
    summary = reports[0].summary
    assert (summary["global_load_sectors"], summary["flops_fp32"], summary["dram_bytes"]) == (128, 1024, 8192)
    assert {type(value) for value in summary.values()} == {int, float, str}
    assert (X == 1).all()
    by_line = reports[1].lines.set_index("line")
    assert by_line.loc[3, "source"] == "if (i < n) out[i] = factor * in[i];"
    assert by_line["instructions"].sum() == summary["instructions"] == reports[1].instructions["instructions"].sum()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"args": (X, X, np.float32(2))}, "takes 4 arguments, not 3. Missing: n"),
        ({"args": (X, X.astype(float), 2.0, 4)}, "'in' of scale must be an array of float32, not of float64"),
        ({"args": (X, X, np.float64(2), 4)}, "'factor' of scale must be float32, not float64"),
        ({"args": (X, X, np.int32(2), 4)}, "must be float32, not int32"),
        ({"args": (X, X, 2.0, np.int64(4))}, "must be int32, not int64"),
        ({"args": (X, X, 2.0, 4.0)}, "must be int32, not float"),
        ({"args": (X, X, 2.0, 2**31)}, "cannot hold"),
        ({"args": (X, X, 2.0, X)}, "must be int32, not ndarray"),
        ({"args": (X, [1.0], 2.0, 4)}, "is a pointer"),
        ({"args": (X, X[::2], 2.0, 4)}, "ascontiguousarray"),
        ({"args": (X, X.reshape(32, 32).T, 2.0, 4)}, "C order"),
        ({"args": X}, "must be a tuple"),
        ({"grid": (0,)}, "between 1 and"),
        ({"grid": (1, 70000)}, "65535"),
        ({"grid": (4.0,)}, "whole numbers"),
        ({"grid": (1, 1, 1, 1)}, "one to three"),
        ({"grid": None}, "needs a launch shape"),
        ({"block": (512,)}, "launch bounds of 256"),
        ({"kernel": "count", "block": (64, 32), "args": (X.view(np.int32), 1)}, "2048 threads"),
        ({"shared_bytes": 2**18}, "at most 232448"),
        ({"shared_bytes": -1}, "shared memory"),
        ({"kernel": "scael"}, "Choose from: .*scale"),
        ({"kernel": None}, "several kernels"),
        ({"gpu": "h300"}, "Choose from: h100, h200"),
        ({"limit": 0}, "above 0"),
    ],
)
def test_a_launch_that_does_not_fit_is_refused(change, words):
    with pytest.raises(MicrobenchError, match=words):
        microbench.explain(SOURCE, **GOOD | change)


@pytest.mark.parametrize(
    ("kernel", "args", "words"),
    [
        ("scale", (X, X, np.float32(2), 4), "4 bytes, so it cannot be a Python int: pass np.int32 or np.float32"),
        ("scale", (X, np.int32(0), np.float32(2), np.int32(4)), "8 bytes, so it cannot be int32"),
        ("count", (X, np.uint32(1)), "array of uint32, not of float32"),  # its mangled name has the types
    ],
)
def test_a_cubins_arguments_are_checked_as_far_as_it_tells(kernel, args, words):
    with pytest.raises(MicrobenchError, match=words):
        microbench.explain(cubin_for("sm_90"), kernel, 1, 32, args, gpu="h200")


def test_another_architecture_is_refused_by_name():
    with pytest.raises(MicrobenchError, match="sm_80, and only sm_90"):
        microbench.explain(cubin_for("sm_80"), **GOOD)


def test_a_callable_without_a_gpu_is_told_what_else_to_pass():
    with pytest.raises(MicrobenchError, match="source or cubin"):
        microbench.explain(lambda: None)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.uint16])
def test_a_template_is_instantiated_and_takes_its_type_or_its_bits(dtype):
    source = f"#include <cuda_bf16.h>\n{SOURCE}"
    report = microbench.explain(source, "clear<__nv_bfloat16>", 1, 32, (np.ones(32, dtype), 32), gpu="h200")
    assert report.summary["global_store_sectors"] == 2


def test_arrays_that_overlap_in_numpy_overlap_in_the_kernel():
    source = (
        "__global__ void k(int* a, volatile int* b, int* c) { a[1] = 8; __threadfence(); c[b[0] * threadIdx.x] = 1; }"
    )
    a, c = np.zeros(2, np.int32), np.zeros(256, np.int32)
    assert microbench.explain(source, "k", 1, 32, (a, a[1:], c), gpu="h200").summary["global_store_sectors"] == 33
    assert microbench.explain(source, "k", 1, 32, (a, a[1:].copy(), c), gpu="h200").summary["global_store_sectors"] == 2


def test_a_struct_a_null_pointer_and_the_modules_variables_reach_the_kernel():
    source = """struct Step { int stride, offset; };
    __constant__ int twice[2] = {0, 2}; __device__ int table[2] = {0, 2};
    __global__ void k(float* x, Step step, int* none) {
        x[threadIdx.x * step.stride * twice[!none] * table[!none]] = 1; }"""
    step = np.array((2, 0), [("stride", "i4"), ("offset", "i4")])[()]
    assert microbench.explain(source, "k", 1, 32, (X, step, None), gpu="h200").summary["global_store_sectors"] == 32
