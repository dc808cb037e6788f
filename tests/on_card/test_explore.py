"""`bench`, `%%ptx` and the tour notebook on the card, in a process that is set up like a user's."""

import numpy as np
import pytest

import microbench
from microbench import MiB, MicrobenchError
from microbench.core.paths import bundled
from microbench.gpu import in_process
from microbench.report.execute import execute
from microbench.toolchain import numba_backend
from tests.conftest import ROOT

SPIN_KERNEL = """
extern "C" __global__ void spin(unsigned long long duration_ns) {
  unsigned long long begin, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(begin));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - begin < duration_ns);
}"""


@pytest.fixture(autouse=True)
def _needs_card(cupy):
    """Override the fixture that opens a `Gpu`, since that changes CuPy's allocator and stream."""


@pytest.fixture(scope="module")
def cupy():
    try:
        in_process.current_device()
    except MicrobenchError as error:
        pytest.exit(f"These tests need a GPU. {error}", returncode=1)
    import cupy

    with cupy.cuda.Stream.null, cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        yield cupy


@pytest.fixture(scope="module")
def spin_for(cupy):
    kernel = cupy.RawKernel(SPIN_KERNEL, "spin")
    return lambda us: lambda: kernel((1,), (1,), (np.uint64(1000 * us),))


def bench(*candidates, **options):
    result = microbench.bench(*candidates, **{"seconds": 0.2, "store": ROOT / "reports", **options})
    print(result)
    return result


@pytest.mark.parametrize("options", [{}, {"cache": "cold"}])
def test_a_known_duration_is_found_with_either_cache(spin_for, options):
    assert bench(spin_for(50), **options).time_us.value == pytest.approx(50, abs=1)


def test_verdicts_follow_planted_durations(spin_for):
    result = bench({"first": spin_for(100), "again": spin_for(100), "less": spin_for(95), "more": spin_for(105)})
    assert [timing.verdict for timing in result.timings.values()] == [None, "same", "faster", "slower"]
    assert "less is faster than first" in result._repr_html_()


def test_a_call_that_launches_nothing_gets_no_time():
    assert bench(lambda: None).time_us is None


def test_the_stream_that_the_user_chose_stays_current(cupy, spin_for):
    chosen, other = cupy.cuda.Stream(), cupy.cuda.Stream()
    with cupy.cuda.Stream.null:
        chosen.use()
        for stream in (other, None):
            assert bench(spin_for(200), stream=stream).time_us.value == pytest.approx(200, rel=0.01)
            assert cupy.cuda.get_current_stream().ptr == chosen.ptr


def test_a_call_that_waits_is_refused_and_the_hosts_clock_can_time_it(cupy, spin_for):
    def waiting():
        spin_for(500)()
        cupy.cuda.get_current_stream().synchronize()

    with pytest.raises(MicrobenchError, match='timer="host"'):
        bench(waiting)
    assert 500 < bench(waiting, timer="host").time_us.value < 750


def test_a_warm_l2_is_faster_and_a_large_copy_is_near_the_dram_roof(cupy):
    def copy(size, **options):
        x, out = cupy.asarray(np.random.default_rng(0).random((2, size // 8)))
        return bench(lambda: cupy.negative(x, out), bytes=2 * size, operations=size // 8, math="fp64", **options)

    small = in_process.current_device().l2_bytes // 8
    warm, cold, large = copy(small), copy(small, cache="cold"), copy(512 * MiB, cache="cold")
    assert warm.time_us.high < cold.time_us.low
    if large.roofline:
        assert (warm["A"].bound, large["A"].bound) == ("L2", "DRAM")
        assert 0.5 < large["A"].share_of_light <= 1


def test_a_numba_kernel_that_never_ran_is_timed_on_cupy_arrays_and_numba_arrays(cupy):
    if reason := numba_backend.unavailable():
        pytest.skip(reason)
    from numba import cuda

    @cuda.jit
    def double(x, out):
        i = cuda.grid(1)
        out[i] = 2 * x[i]

    x, out = cupy.asarray(np.random.default_rng(0).random((2, 2**24), np.float32))
    launch = double[2**16, 256]
    numba_arrays = [cuda.as_cuda_array(array) for array in (x, out)]
    result = bench({"cupy's": lambda: launch(x, out), "numba's": lambda: launch(*numba_arrays)})
    assert (out == 2 * x).all()
    assert result["numba's"].ratio.value == pytest.approx(1, abs=0.05)
    assert bench(launch, args=numba_arrays).time_us.value == pytest.approx(result.time_us.value, rel=0.05)


def test_the_error_is_the_smallest_of_three_timers_or_within_a_percent(spin_for):
    """This also prints the table in docs/kernels.md."""
    do_bench = pytest.importorskip("triton.testing").do_bench
    from cupyx.profiler import benchmark

    errors = {}
    for us in (2, 5, 20, 200, 2000):
        microbench_us = microbench.bench(spin_for(us)).time_us.value
        cupy_us = 1e6 * np.median(benchmark(spin_for(us), n_repeat=200).gpu_times)
        triton_us = 1e3 * do_bench(spin_for(us), return_mode="median")
        print(f"| {us} | {microbench_us:.2f} | {cupy_us:.2f} | {triton_us:.2f} |")
        errors[us] = [abs(measured_us - us) for measured_us in (microbench_us, cupy_us, triton_us)]
    assert [us for us, (error, *other_errors) in errors.items() if error > max(min(other_errors), 0.01 * us)] == []


@pytest.mark.parametrize(
    ("lines", "form"),
    [
        ("add.rn.f64 x, x, a;", "add.rn.f64"),
        ("mul.rn.f32 d, a, b;", "mul.rn.f32"),
        ("shfl.sync.bfly.b32 x, x, a, 31, -1;", "shfl.sync.bfly.b32"),
    ],
)
def test_a_line_of_ptx_agrees_with_the_instruction_table(lines, form):
    if in_process.current_device().arch != 90:
        pytest.skip("the table is recorded for sm_90")
    result = microbench.ptx(lines)
    print(result)
    row = microbench.load("h100", store=ROOT / "reports").table("core.instructions").set_index("Form").loc[form]
    assert result.latency_cycles.value == pytest.approx(row["Latency, cycles"], rel=0.02)
    assert result.passes_per_cycle_per_sm.value == pytest.approx(row["Results a cycle an SM"], rel=0.05)


def test_the_tour_measures(tmp_path):
    notebook = execute(
        bundled("notebooks") / "explore.ipynb", tmp_path / "tour.ipynb", {"store": str(ROOT / "reports")}
    )
    shown = "".join(
        out.get("data", {}).get("text/html", "") for cell in notebook.cells for out in cell.get("outputs", ())
    )
    assert "needs a GPU" not in shown
    for expected in ("Throughput", "fused is faster than two passes", "DRAM roof", "latency.chase", "core.fadd_cycles"):
        assert expected in shown
