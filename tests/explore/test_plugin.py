"""Tests the `gpu_bench` fixture and its options, in pytest runs on the fake card."""

import subprocess
import sys

import pytest
import scipy.special  # noqa: F401 (pytester unloads what a run imports, and an extension module cannot load twice)

from microbench.core.errors import NoCardError
from microbench.explore.benchmarks import pytest_run  # noqa: F401
from microbench.explore.benchmarks.saved import Saved
from microbench.gpu import in_process
from tests.conftest import ROOT

pytest_plugins = ["pytester"]

HEADER = """
import numpy as np, pytest
from microbench.gpu import in_process

def work(us, factor=1):
    in_process.current_card().kernel(us * factor)()
    return us * factor
"""
TESTS = """
@pytest.mark.parametrize("us", [50, 100])
def test_work(gpu_bench, us):
    gpu_bench(work, us, factor={factor} if us == 100 else 1)
    assert gpu_bench(work, 7) == 7
    assert gpu_bench.result.time_us.value == pytest.approx(7)
"""


@pytest.fixture
def run(pytester, card, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(*options, tests=TESTS, factor=1):
        pytester.makepyfile(test_it=HEADER + tests.replace("{factor}", str(factor)))
        options = [option if option.startswith("-") else f"--gpu-bench-{option}" for option in options]
        return pytester.runpytest_inprocess("-p", "pytest_microbench", "-rsf", "--gpu-bench-seconds=1e-6", *options)

    return run


def test_a_regression_fails_its_test_and_does_not_become_the_baseline(run, pytester):
    first = run("autosave", "save=base.json")
    first.assert_outcomes(passed=2)
    first.stdout.fnmatch_lines(["*test_work?50?: work  * 50.00 *", "*test_work?50?: work #2 * 7.000 *", "Saved *"])
    assert run("compare=base.json", "fail", "-k50").ret == 0
    slower = run("compare=latest", "fail", "autosave", factor=1.03)
    slower.assert_outcomes(passed=1, failed=1)
    slower.stdout.fnmatch_lines(["*1 slower, 3 same.", "FAILED test_it.py::test_work?100?*"])
    assert (slower.ret, [path.name for path in (pytester.path / ".gpu_bench").iterdir()]) == (1, ["0001.json"])
    assert run("compare=latest", "-k100", factor=1.03).ret == 0


def test_a_run_that_cannot_be_compared_does_not_pass(run):
    tests = "def test_a(gpu_bench): gpu_bench.options(cache='warm')(work, 9)"
    run("save=base.json", tests=tests)
    run("compare=base.json", "fail", tests=tests.replace("warm", "cold")).assert_outcomes(failed=1)
    assert run("compare=base.json", "fail", tests=tests.replace("test_a", "test_b")).ret == 1


def test_a_wrong_kernel_fails_and_its_time_is_not_saved(run, pytester):
    tests = """
def double(x, by):
    work(5)
    return x * by

def test_right(gpu_bench): gpu_bench.options(reference=lambda x, by: by * x)(double, np.arange(9.0), by=2)
def test_wrong(gpu_bench): gpu_bench.options(reference=lambda x, by: by + x)(double, np.arange(9.0), by=2)
def test_asserts(gpu_bench): assert gpu_bench(work, 5) == 6
def test_sweep(gpu_bench): gpu_bench.sweep(work, {"us": [5, None]})
"""
    run("save=out.json", tests=tests).assert_outcomes(passed=1, failed=3)
    assert [case.status for case in Saved.read(pytester.path / "out.json").cases] == ["ok", "wrong", *["failed"] * 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["compare=absent.json"], "absent.json cannot be read"),
        (["compare=test_it.py"], "not a saved benchmark"),
        (["compare=latest"], "has no saved run"),
        (["fail"], "needs a baseline"),
        (["save=test_it.py"], "exists and is not a saved benchmark"),
        (["autosave", "-pxdist.plugin", "-n2"], "cannot run under xdist"),
    ],
)
def test_bad_options_stop_the_run_before_any_test(run, options, message):
    result = run(*options)
    assert (result.ret, message in result.stderr.str()) == (pytest.ExitCode.USAGE_ERROR, True)


def test_an_xdist_worker_refuses(run, pytester):
    pytester.makeconftest("def pytest_collection(session): session.config.workerinput = {}")
    result = run()
    result.assert_outcomes(errors=2)
    assert "Pass -n 0" in result.stdout.str()


def test_it_skips_with_no_gpu(run, monkeypatch, pytester):
    def no_card():
        raise NoCardError("This machine has no NVIDIA driver.", "")

    for name in ("current_card", "current_device"):
        monkeypatch.setattr(in_process, name, no_card)
    result = run("save=out.json")
    result.assert_outcomes(skipped=2)
    assert ("no NVIDIA driver" in result.stdout.str(), (pytester.path / "out.json").exists()) == (True, False)


def test_another_projects_tests_import_nothing_of_microbench(run, pytester):
    heavy = {"microbench", "numpy", "pandas", "lazy_loader"}
    pytester.makepyfile(f"import sys\ndef test_it(): assert not {heavy} & set(sys.modules)")
    subprocess.run([sys.executable, "-m", "pytest", "-p", "pytest_microbench"], check=True, capture_output=True)


def test_a_run_whose_kernel_raises_does_not_become_the_baseline(run, pytester):
    run("autosave")
    run("compare=latest", "fail", "autosave", factor=None).assert_outcomes(passed=1, failed=1)
    assert [path.name for path in (pytester.path / ".gpu_bench").iterdir()] == ["0001.json"]
