"""`bench` on what people really time: other streams, uneven calls, PyTorch, Triton and JAX."""

import itertools
import os
import subprocess
import sys
import time

import numpy as np
import pytest

import microbench
from microbench import MicrobenchError
from microbench.core.paths import bundled
from microbench.explore.benchmarks.result import TRACED_TOLERANCE
from microbench.gpu import in_process
from microbench.report.execute import execute
from tests.conftest import ROOT
from tests.on_card.test_explore import _needs_card, bench, cupy, spin_for  # noqa: F401

# ruff: noqa: F811 (the fixtures are imported)

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def loop_us(call, count=500):
    began = time.perf_counter()
    for _ in range(count):
        call()
    return 1e6 * (time.perf_counter() - began) / count


def in_a_graph_us(cupy, call, count=200):
    """Return the time per call in a real CUDA graph."""
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for _ in range(count):
            call()
        graph = stream.end_capture()
    return microbench.bench(graph.launch, seconds=0.05).time_us.value / count


@pytest.mark.parametrize("cache", ["warm", "cold"])
@pytest.mark.parametrize("joined", [False, True])
def test_work_on_a_side_stream_is_timed(cupy, spin_for, cache, joined):
    side = cupy.cuda.Stream(non_blocking=True)

    def call():
        with side:
            spin_for(60)()
        if joined:
            cupy.cuda.get_current_stream().wait_event(side.record())

    # The join itself takes the GPU a moment.
    assert bench(call, cache=cache).time_us.value == pytest.approx(60, abs=2.5 if joined else 0.5)


def test_uneven_calls_give_their_mean(spin_for):
    def in_turn(*lengths_us):
        lengths = itertools.cycle(lengths_us)
        return lambda: spin_for(next(lengths))()

    result = bench({"steady": in_turn(100), "two": in_turn(20, 200), "batched": in_turn(*[5] * 14, 1430)}, seconds=0.5)
    assert list(result.table["time_us"]) == pytest.approx([100, 110, 100], rel=0.02)
    assert [timing.uneven for timing in result.timings.values()] == [False, True, True]
    assert result["batched"].verdict != "faster"


def test_a_call_inside_a_pytorch_stream_takes_as_long_as_outside(torch, cupy, spin_for):
    stream = torch.cuda.Stream()

    def inside():
        with torch.cuda.stream(stream):
            torch.cuda._sleep(30_000)

    result = bench({"outside": lambda: torch.cuda._sleep(30_000), "inside": inside})
    assert result["inside"].time_us.value == pytest.approx(result.time_us.value, abs=0.4)


def test_the_speed_up_of_tiny_kernels_is_the_one_in_a_graph(cupy):
    add = cupy.RawKernel('extern "C" __global__ void add(float* x) { x[blockIdx.x * 256 + threadIdx.x] += 1; }', "add")
    x = cupy.zeros(2**21, np.float32)
    calls = {str(blocks): (lambda blocks=blocks: add((blocks,), (256,), (x,))) for blocks in (2048, 512, 64, 1, 8192)}
    result = bench(calls)
    graph_us = [in_a_graph_us(cupy, call) for call in calls.values()]
    print("cost", list(result.table["cost_us"]), "in a graph", graph_us)
    assert result["1"].host_us < 1.5 * loop_us(calls["1"])
    assert list(result.table["cost_us"]) == pytest.approx(graph_us, abs=0.3)
    assert list(result.table["speedup"][1:]) == pytest.approx([graph_us[0] / us for us in graph_us[1:]], rel=0.15)


def test_kernels_copies_and_gaps_are_listed(cupy, spin_for):
    x, y = cupy.zeros((2, 2**20), np.uint8)

    def call():
        spin_for(20)()
        y.data.copy_from_device_async(x.data, x.nbytes)
        x.data.memset_async(0, x.nbytes)
        cupy.negative(x, out=y)

    table = bench(call)["call"].activities
    print(table)
    work = table[table["kind"] != "gap"]
    assert list(work["kind"]) == ["kernel", "copy", "memset", "kernel"]
    assert list(work["name"][:3]) == ["spin", "1048576 bytes, device to device", "1048576 bytes"]
    assert work["duration_us"].iloc[0] == pytest.approx(20.6, abs=0.6)


def test_a_training_step_is_timed(torch):
    model = torch.nn.Sequential(*[torch.nn.Linear(512, 512) for _ in range(8)]).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    x = torch.randn(256, 512, device="cuda")

    def step():
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    timing = bench(step)["step"]
    span_us = (timing.activities["start_us"] + timing.activities["duration_us"]).max()
    assert timing.time_us.value == pytest.approx(span_us, rel=0.1)
    assert timing.activities["name"].str.contains("multi_tensor_apply_kernel<").any()


@pytest.mark.parametrize("size", [1000, 2**23])
def test_more_launches_than_the_queue_holds_are_timed(torch, size):
    x = torch.zeros(size, device="cuda")
    calls = {str(count): (lambda count=count: [x.add_(1) for _ in range(count)]) for count in (800, 1500)}
    result = bench(calls, seconds=0.01)
    assert [result.observed[name].exceeds_queue for name in calls] == [False, True]
    print("per launch", result["800"].time_us.value / 800, result["1500"].time_us.value / 1500)
    assert result["1500"].ratio.value == pytest.approx(1500 / 800, rel=TRACED_TOLERANCE)


def test_a_call_that_reads_a_result_is_refused_with_its_line(torch):
    x = torch.zeros(1000, device="cuda")
    with pytest.raises(MicrobenchError, match=r"cudaStreamSynchronize.*x\.sum\(\)\.item"):
        bench(lambda: x.sum().item())


def test_triton_compiling_in_mid_run_is_named(torch, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    from tests.on_card.triton_kernels import softmax

    x, counter = torch.randn(1024, 1024, device="cuda"), itertools.count()
    narrower = x[:, :500].contiguous()
    result = bench(lambda: softmax(x if next(counter) < 300 else narrower))
    assert any("Triton was compiling" in note for note in result.notes), triton.__version__
    assert result.time_us.value == pytest.approx(bench(lambda: softmax(narrower)).time_us.value, abs=0.2)


def test_a_jitted_jax_function_is_timed():
    jax = pytest.importorskip("jax")
    x = jax.numpy.ones((4096, 4096), jax.numpy.bfloat16)
    function = jax.jit(lambda a: jax.numpy.tanh(a @ a))
    time_us = bench(function, args=(x,)).time_us.value
    print({call.name for call in in_process.current_card().trace(lambda: function(x), 1).calls})
    began = time.perf_counter()
    for _ in range(200):
        result = function(x)
    result.block_until_ready()
    assert time_us == pytest.approx(1e6 * (time.perf_counter() - began) / 200, rel=0.1)


def test_an_old_driver_refuses_other_streams(cupy, spin_for, monkeypatch):
    monkeypatch.setattr(in_process.current_card(), "times_every_stream", False)
    assert bench(spin_for(50)).time_us.value == pytest.approx(50, abs=0.3)
    side = cupy.cuda.Stream(non_blocking=True)

    def call():
        with side:
            spin_for(50)()

    with pytest.raises(MicrobenchError, match="another stream"):
        bench(call)


def python(program, **environment):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=120)


def test_blocking_launches_are_named():
    done = python("import microbench; microbench.bench(lambda: None)", CUDA_LAUNCH_BLOCKING="1")
    assert "because CUDA_LAUNCH_BLOCKING is set" in done.stderr


UNDER_A_PROFILER = """
import microbench, torch
call = lambda: torch.cuda._sleep(100_000)
before = microbench.bench(call, seconds=0.05)
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
    during = microbench.bench(call, seconds=0.05)
print(before, during, sep="\\n")
assert len(before["A"].activities) == 1 and "another profiler" in during.no_cupti
assert abs(during.time_us.value - before.time_us.value) < 0.5
assert any("spin_kernel" in event.key for event in profiler.key_averages())
"""


def test_pytorchs_profiler_and_bench_do_not_disturb_each_other(torch):
    done = python(UNDER_A_PROFILER)
    print(done.stdout)
    assert done.returncode == 0, done.stderr


def test_the_kernels_notebook_runs(torch, tmp_path):
    pytest.importorskip("triton")
    parameters = {"store": str(ROOT / "reports"), "saved": str(tmp_path / "softmax.json")}
    notebook = execute(bundled("notebooks") / "kernels.ipynb", tmp_path / "kernels.ipynb", parameters)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.evalue for output in outputs if output.output_type == "error"] == []
    shown = "".join(output.get("text") or output.data.get("text/plain", "") for output in outputs)
    print(shown)
    assert "needs a GPU" not in shown
    assert "is wrong, and gets no verdict" not in shown
    for expected in ("columns=", "agrees with the reference", "TF32", "DRAM roof", "fused is faster"):
        assert expected in shown
