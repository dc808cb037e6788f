"""`sweep`, saving and the pytest plugin on the card."""

import subprocess
import sys

import numpy as np
import pytest

import microbench
from microbench.core.environment import child_environment
from tests.conftest import ROOT
from tests.on_card.test_explore import _needs_card, cupy, spin_for  # noqa: F401

# ruff: noqa: F811 (the fixtures are imported)


def test_winners_follow_known_durations_and_a_slow_down_is_caught(spin_for, tmp_path):
    def run(extra_us):
        candidates = {"fixed": spin_for(100), "varied": lambda us: spin_for(us + extra_us)()}
        return microbench.sweep(candidates, {"us": [50, 200]}, seconds=0.05)

    result = run(0)
    assert list(result.winners["winner"]) == ["varied", "fixed"], result
    changes = microbench.compare_benchmarks(result.save(tmp_path / "old.json"), run(10))
    assert list(changes.table["verdict"]) == ["same", "slower"] * 2, changes


def test_running_out_of_memory_or_being_wrong_costs_only_that_row(cupy):
    result = microbench.sweep(
        {"greedy": lambda x: cupy.empty(1 << 42, np.uint8), "wrong": lambda x: x * 3, "right": lambda x: x * 2},
        {"n": [1 << 42, 1 << 18]},
        lambda n: cupy.arange(n, dtype=np.float32),
        reference=lambda x: x + x,
        bytes=lambda n: 8 * n,
        seconds=0.05,
        store=ROOT / "reports",
    )
    assert list(result.table["status"]) == [*["out of memory"] * 4, "wrong", "ok"], result
    assert "right" in result._repr_html_()


def test_pytorch_out_of_memory_and_a_refused_launch_leave_the_context_usable(cupy, spin_for):
    torch = pytest.importorskip("torch")
    kernel = cupy.RawKernel('extern "C" __global__ void idle() {}', "idle")
    candidates = {
        "greedy": lambda: torch.empty(1 << 42, device="cuda"),
        "too wide": lambda: kernel((1,), (4096,), ()),
        "fine": lambda us: spin_for(us)(),
    }
    result = microbench.sweep(candidates, {"us": [20]}, seconds=0.05)
    assert (list(result.table["status"]), result.stopped) == (["out of memory", "failed", "ok"], ""), result


def test_the_fixture_times_and_saves(tmp_path):
    (tmp_path / "test_it.py").write_text("import cupy\ndef test_it(gpu_bench): gpu_bench(cupy.exp, cupy.ones(1 << 22))")
    options = ["-p", "pytest_microbench", "--gpu-bench-seconds=0.05", "--gpu-bench-save=out.json"]
    subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, env=child_environment(), check=True)
    assert microbench.compare_benchmarks(tmp_path / "out.json", tmp_path / "out.json").ok
