"""`explain` on a card: capturing launches from each library, and leaving the process as one call would."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import microbench
from microbench import MicrobenchError
from microbench.kernels.recorder import MAX_REPEATS
from tests.conftest import ROOT
from tests.kernels.conformance import running
from tests.kernels.conformance.cases import cases
from tests.kernels.suite import recording
from tests.kernels.test_suite import ATOMIC_OUTPUT

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.usefixtures("hopper")

SOURCE = """__constant__ float gain[4];
__device__ int calls;
extern "C" __global__ void scale(float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = x[i] * gain[i % 4] + calls;
}
extern "C" __global__ void column(float* out, const float* in, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = in[32 * i];
}
extern "C" __global__ void shift(float* out, const float* in, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = in[i + 1];
}"""


@pytest.fixture(autouse=True)
def _users_allocator():
    """The session's `Gpu` has its own allocator, and a user's process has CuPy's pool."""
    with cupy.cuda.using_allocator(cupy.get_default_memory_pool().malloc):
        yield


def assert_confirmed(report):
    for kernel in report.kernels:
        assert kernel.summary.get("output") == "equal", kernel.summary
        assert kernel.summary["measured_us"] > 0


def test_a_kernel_that_already_ran_is_called_once_and_sees_its_modules_variables():
    module = cupy.RawModule(code=SOURCE)
    scale, x = module.get_function("scale"), cupy.ones(100_000, np.float32)
    cupy.ndarray(4, np.float32, module.get_global("gain")).set(np.float32([2, 3, 4, 5]))
    cupy.ndarray(1, np.int32, module.get_global("calls")).set(np.int32([1]))
    scale((391,), (256,), (x, np.int32(x.size)))
    report = microbench.explain(lambda: scale((391,), (256,), (x, np.int32(x.size))))
    assert_confirmed(report)
    assert x[:4].tolist() == [7, 13, 21, 31]
    assert report.summary["global_store_sectors"] == 12_500


def test_a_cupy_kernel_compiled_without_line_information_gets_its_lines(tmp_path):
    column, n = cupy.RawKernel(SOURCE, "column"), 2**21
    x, out = cupy.random.random(32 * n, np.float32), cupy.empty(n, np.float32)
    report = microbench.explain(lambda: column((n // 256,), (256,), (out, x, np.int32(n))))
    assert_confirmed(report)
    assert (report.advice[0].kind, report.advice[0].line) == ("uncoalesced", 9)
    assert 20 < report.summary["roofline_percent"] < 100
    path = report.save(tmp_path / "column.kernel.zip")
    assert path.stat().st_size < 2**20
    assert microbench.explain(path).summary == report.summary


def test_the_measured_time_is_that_of_bench_from_a_cold_l2():
    x = cupy.random.random(2**26, np.float32)
    out = cupy.empty_like(x)
    report = microbench.explain(lambda: cupy.add(x, 1, out=out))
    timed = microbench.bench({"add": lambda: cupy.add(x, 1, out=out)}, cache="cold")
    assert report.summary["measured_us"] == pytest.approx(timed["add"].time_us.value, rel=0.05)
    assert report.summary["dram_bytes"] == pytest.approx(2 * x.nbytes, rel=0.01)


def test_the_prediction_stands_beside_the_measured_time():
    x = cupy.random.random(2**26, np.float32)
    out = cupy.empty_like(x)
    report = microbench.explain(lambda: cupy.add(x, 1, out=out))
    assert report.summary["predicted_cold_us"] == pytest.approx(report.summary["measured_us"], rel=0.2)
    assert "predicted for that" in repr(report)


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_read_past_an_array_is_found_although_its_pool_has_padding_there(library):
    shift, out = cupy.RawKernel(SOURCE, "shift"), cupy.zeros(1000, np.float32)
    x = cupy.ones(1000, np.float32) if library == "cupy" else pytest.importorskip("torch").ones(1000, device="cuda")
    address = np.uint64(x.__cuda_array_interface__["data"][0])
    (problem,) = microbench.explain(lambda: shift((4,), (256,), (out, address, np.int32(1000)))).problems
    assert (problem.kind, problem.line, problem.block, problem.thread) == ("out of bounds", 13, (3, 0, 0), (231, 0, 0))


def test_a_numba_kernel_on_its_own_stream_and_pinned_memory():
    from numba import cuda

    @cuda.jit(lineinfo=True)
    def double(out, x):
        if cuda.grid(1) < x.size:
            out[cuda.grid(1)] = 2 * x[cuda.grid(1)]

    x, out, stream = cuda.mapped_array(50_000, np.float32), cuda.device_array(50_000, np.float32), cuda.stream()
    x[:] = np.arange(x.size)
    report = microbench.explain(lambda: double[196, 256, stream](out, x))
    assert_confirmed(report)
    assert any("2 * x" in source for source in report.lines["source"])


def test_triton_and_pytorch_with_a_call_that_synchronises():
    torch = pytest.importorskip("torch")
    from tests.on_card.triton_kernels import softmax

    x, sums = torch.randn(4096, 1000, device="cuda"), []
    report = microbench.explain(lambda: sums.append(softmax(x).sum(1)[0].item()))
    assert_confirmed(report)
    assert [kernel.summary["kernel"][:14] for kernel in report.kernels] == ["softmax_kernel", "void at::nativ"]
    assert sums == [pytest.approx(1)]
    assert len(microbench.explain(lambda: softmax(x).sum(1), "softmax").kernels) == 1


def test_what_cannot_be_captured_is_named_with_the_reason():
    x, stream = cupy.ones(1000, np.float32), cupy.cuda.Stream(non_blocking=True)
    cupy.add(x, 1, out=x)

    def through_a_graph():
        with stream:
            stream.begin_capture()
            cupy.add(x, 1, out=x)
            stream.end_capture().launch()

    added, replayed = (kernel.summary for kernel in microbench.explain(through_a_graph).kernels)
    assert "only added to a CUDA graph" in added["reason"]
    assert "graph" in replayed["reason"]
    assert "cupy_add" in replayed["kernel"]
    assert float(x[0]) == 3
    repeated = microbench.explain(lambda: [cupy.add(x, 1, out=x) for _ in range(MAX_REPEATS + 2)])
    assert (repeated.summary["kernels"], repeated.summary["explained"]) == (MAX_REPEATS + 2, MAX_REPEATS)


def test_a_kernel_that_waits_for_other_blocks_is_named_and_still_runs():
    source = """#include <cooperative_groups.h>
    extern "C" __global__ void together(int* x) {
        x[blockIdx.x] = blockIdx.x;
        cooperative_groups::this_grid().sync();
        x[8 + blockIdx.x] = x[7 - blockIdx.x];
    }"""
    together, x = cupy.RawKernel(source, "together", enable_cooperative_groups=True), cupy.zeros(16, np.int32)
    report = microbench.explain(lambda: (together((8,), (32,), (x,)), x + 1))
    assert [kernel.summary["status"] for kernel in report.kernels] == ["not explained", "explained"]
    assert report.kernels[0].summary["grid"] == "8 x 1 x 1"
    assert "grid-wide barrier" in report.kernels[0].summary["reason"]
    assert x[8:].tolist() == list(range(7, -1, -1))


def test_errors_come_through_and_leave_capture_working():
    x = cupy.ones(10)
    with pytest.raises(ZeroDivisionError):
        microbench.explain(lambda: (x + 1, 1 / 0))
    with pytest.raises(MicrobenchError, match="launched no kernel"):
        microbench.explain(lambda: None)
    assert_confirmed(microbench.explain(lambda: x + 1))


def test_pytorchs_profiler_works_afterwards_and_is_named_once_it_is_attached():
    pytest.importorskip("torch")
    program = """import microbench, torch
x = torch.ones(1000, device="cuda")
microbench.explain(lambda: x + 1)
with torch.profiler.profile() as profile:
    x + 1
    torch.cuda.synchronize()
print(sum("elementwise" in event.name for event in profile.events()))
try:
    print(microbench.explain(lambda: x + 1).summary["status"])
except microbench.MicrobenchError as error:
    print(error)"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, timeout=200)
    kernels, afterwards = done.stdout.splitlines()
    assert kernels == "1"
    assert afterwards == "explained" or "another profiler is attached" in afterwards


def test_a_cell_and_a_script_that_make_their_own_kernel_get_its_lines(tmp_path):
    shell = pytest.importorskip("IPython").InteractiveShell()
    program = f"""import cupy
x = cupy.ones(1000, "f")
shift = cupy.RawKernel({SOURCE!r}, "shift")
shift((4,), (256,), (cupy.empty_like(x), x, cupy.int32(1000)))"""
    microbench.load_ipython_extension(shell)
    assert [problem.line for problem in shell.run_cell_magic("explain", 'kernel="shift"', program).problems] == [13]
    (script := tmp_path / "shift.py").write_text(program)
    command = [sys.executable, "-m", "microbench", "explain", script, "--format", "json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=200)
    assert done.returncode == 3, done.stderr
    assert json.loads(done.stdout)["kernels"][-1]["problems"][0]["line"] == 13


def test_a_single_pass_scan_is_emulated_in_order():
    x = pytest.importorskip("torch").ones(2**24, device="cuda", dtype=pytest.importorskip("torch").int32)
    scan = microbench.explain(lambda: x.cumsum(0, dtype=x.dtype), "DeviceScanKernel")
    assert scan.summary["dram_bytes"] == pytest.approx(2 * x.nbytes, rel=0.05)
    assert "in order" in " ".join(scan.notes)


@pytest.mark.parametrize("name", sorted(ATOMIC_OUTPUT))
def test_the_suites_atomics_give_the_cards_output_on_a_grid_that_is_emulated_whole(name):
    case = next(case for part in recording.PARTS for case in recording.cases_of(part) if case.name == name)
    # One warp leaves no order to chance.
    shape = {"grid": (1,), "block": (32,)} if case.order_decides else {"grid": (2,)}
    assert_confirmed(microbench.explain(replace(case, **shape).on_card()[0]))


def test_the_conformance_kernels_give_their_recorded_outputs():
    recorded = running.recorded_digests()
    assert [case.kernel for case in cases() if running.digest(running.on_card(case)) != recorded[case.kernel]] == []
