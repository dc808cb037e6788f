"""`verify` on CuPy, PyTorch and Triton kernels."""

import numpy as np
import pytest

from microbench import MicrobenchError
from microbench.explore.verification import verify
from microbench.gpu import in_process

ROW_SUMS = """
extern "C" __global__ void row_sums(const float* x, float* sums, int rows, int columns) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float sum = 0;
  for (int column = 0; column < columns; ++column) sum += x[row * columns + column];
  sums[row] = sum;
}"""


@pytest.fixture(autouse=True)
def _needs_card():
    """In the place of the lab's own card, which changes CuPy's allocator and stream."""
    try:
        in_process.current_device()
    except MicrobenchError as error:
        pytest.exit(f"These tests need a GPU. {error}", returncode=1)


@pytest.fixture
def cupy():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream.null, cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        yield cupy


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def test_a_raw_kernel_passes_and_its_unwritten_row_is_found(cupy):
    kernel = cupy.RawKernel(ROW_SUMS, "row_sums")

    def row_sums(x, skipped=0):
        sums = cupy.empty(len(x), "float32")
        kernel((len(x) // 128 + 1,), (128,), (x, sums, np.int32(len(x) - skipped), np.int32(x.shape[1])))
        return sums

    def make(rows=200, columns=1000):
        return cupy.asarray(np.random.default_rng(0).standard_normal((rows, columns), "float32"))

    result = verify(row_sums, lambda x: x.sum(1), make)
    assert result.ok, result
    result = verify(lambda x: row_sums(x, skipped=1), lambda x: x.sum(1), make())
    assert (result.fault, result.where) == ("unwritten", "in the last element"), result


def test_a_strided_cupy_view_is_copied_with_its_strides(cupy):
    x = cupy.asarray(np.random.default_rng(0).standard_normal((64, 48), "float32")).T[1::2]
    result = verify(lambda view: view + view, lambda view: 2 * view, x)
    assert result.ok, result
    assert verify(abs, lambda view: view + 0, x).args[0].strides == x.strides


def test_unwritten_pytorch_output_is_found(torch):
    def candidate(x):
        result = torch.empty_like(x)
        torch.mul(x[:-1], 2, out=result[:-1])
        return result

    result = verify(candidate, lambda x: 2 * x, torch.randn(300, 500, device="cuda"))
    assert (result.fault, result.where) == ("unwritten", "in the last row"), result


def test_tf32_is_named_and_does_not_loosen_the_reference(torch, monkeypatch):
    args = torch.randn(512, 1024, device="cuda"), torch.randn(1024, 512, device="cuda")
    result = verify(lambda a, b: a[:, :512] @ b[:512] + a[:, 512:] @ b[512:], torch.matmul, args)
    assert result.ok, result
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    result = verify(torch.matmul, torch.matmul, args)
    assert "TF32" in result.reason, result


@pytest.mark.parametrize("type_name", ["float16", "bfloat16"])
def test_tensor_core_kernels_pass(torch, type_name):
    def attention(q, k, v):
        return (torch.softmax(q.float() @ k.float().mT / 8, -1) @ v.float()).to(q.dtype)

    qkv = [torch.randn(1, 4, 512, 64, device="cuda", dtype=getattr(torch, type_name)) for _ in range(3)]
    result = verify(torch.nn.functional.scaled_dot_product_attention, attention, qkv)
    assert result.ok, result
    a = torch.randn(2048, 2048, device="cuda", dtype=qkv[0].dtype)
    result = verify(torch.matmul, lambda a, b: (a.float() @ b.float()).to(a.dtype), (a, a.flip(0)))
    assert result.ok, result


def test_a_triton_softmax_passes_and_its_wrong_padding_is_found(torch):
    triton = pytest.importorskip("triton")
    global tl  # Triton looks names up in the module's globals.
    tl = pytest.importorskip("triton.language")

    @triton.jit(do_not_specialize=["columns"])
    def kernel(source, target, columns, padding, BLOCK: tl.constexpr):
        column = tl.arange(0, BLOCK)
        offsets = tl.program_id(0) * columns + column
        x = tl.where(column < columns, tl.load(source + offsets, mask=column < columns), padding)
        terms = tl.exp(x - tl.max(x, 0))
        tl.store(target + offsets, terms / tl.sum(terms, 0), mask=column < columns)

    def softmax(x, padding=-3e38):
        result = torch.empty_like(x)
        kernel[(len(x),)](x, result, x.shape[1], padding, BLOCK=triton.next_power_of_2(x.shape[1]))
        return result

    def make(rows=4096, columns=4096):
        return torch.randn(rows, columns, device="cuda")

    result = verify(softmax, lambda x: torch.softmax(x, 1), make)
    assert result.ok, result
    assert not verify(lambda x: softmax(x, 0.0), lambda x: torch.softmax(x, 1), make)
