"""`sass` on real CuPy, Numba and Triton kernels, and `ptx` on pasted statements."""

import numpy as np
import pytest

import microbench
from microbench import MicrobenchError
from microbench.toolchain import numba_backend
from tests.conftest import ROOT
from tests.on_card.test_explore import _needs_card, cupy  # noqa: F401

# ruff: noqa: F811 (the fixtures are imported)


def test_a_raw_kernel_has_the_registers_that_the_driver_reports(cupy):
    code = 'extern "C" __global__ void ratio(float* x) { x[threadIdx.x] = sinf(x[1]) / x[2]; }'
    kernel = cupy.RawKernel(code, "ratio")
    assert microbench.sass(kernel).kernels[0].resources["registers"] == kernel.num_regs


def test_a_raw_modules_function_is_shown(cupy):
    code = "template <class T> __global__ void triple(T* x) { *x *= 3; }"
    module = cupy.RawModule(code=code, name_expressions=["triple<float>", "triple<double>"])
    (kernel,) = microbench.sass(module.get_function("triple<double>")).kernels
    assert kernel.opcodes["DMUL"] == 1


def test_cupys_generated_kernels_are_shown(cupy):
    triple = cupy.ElementwiseKernel("T x", "T y", "y = 3 * x", "triple")
    total = cupy.ReductionKernel("T x", "T y", "x", "a + b", "y = a", "0", "total")
    total(triple(cupy.ones(64)))
    assert microbench.sass(triple).kernels[0].opcodes["DMUL"]
    assert microbench.sass(total).kernels[0].opcodes["DADD"]


def test_each_overload_of_a_numba_kernel_is_shown(cupy):
    if reason := numba_backend.unavailable():
        pytest.skip(reason)
    from numba import cuda

    @cuda.jit(lineinfo=True)
    def square(x):
        x[0] *= x[0]

    with pytest.raises(MicrobenchError, match="Call it once"):
        microbench.sass(square)
    for dtype in (np.float32, np.float64):
        square[1, 1](cupy.ones(1, dtype))
    listing = microbench.sass(square)
    print(listing)
    assert {"FMUL": (1, 0), "DMUL": (0, 1)}.items() <= listing.diff().opcodes.items()
    assert "x[0] *= x[0]" in repr(listing)


def test_a_triton_kernel_is_shown_with_its_source_lines():
    torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
    global tl  # Triton looks a kernel's names up among the globals
    import triton.language as tl

    @triton.autotune([triton.Config({"BLOCK": block}) for block in (128, 512)], key=[])
    @triton.jit
    def triple(x, y, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(y + at, tl.load(x + at) * 3)

    x = torch.ones(512, device="cuda")
    compiled = triple[(1,)](x, torch.empty_like(x))
    listing = microbench.sass(triple)
    print(listing, microbench.sass(triple.fn).diff(), sep="\n")
    (kernel,) = listing.kernels
    assert f"BLOCK={triple.best_config.kwargs['BLOCK']}" in kernel.name
    assert kernel.resources["registers"] == compiled.n_regs
    assert "tl.store(y + at" in repr(listing)
    assert not listing.diff(compiled).rows


def test_a_whole_program_is_shown():
    assert microbench.sass(ROOT / "tests/fixtures/pasted/sass_with_main.cu").kernels[0].opcodes["FADD"] == 1


def test_an_asm_statement_is_timed_like_its_named_form():
    named = microbench.ptx("fma.rn.f32 x, x, a, b;")
    pasted = microbench.ptx('asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(d) : "f"(x), "f"(a), "f"(b));')
    assert pasted.latency_cycles.value == pytest.approx(named.latency_cycles.value, rel=0.05)
    assert microbench.ptx("vabsdiff4.u32.u32.u32.add x, x, a, b;").latency_cycles.value > 1
