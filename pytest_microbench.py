"""The pytest plugin that gives the `gpu_bench` fixture.

pytest loads it in every project where microbench is installed. So it lies outside the package, and imports none of it
until a test uses the fixture or an option asks for a file.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from microbench.explore.benchmarks.pytest_run import GpuBench, PytestRun

_RUN = "gpu-bench-run"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("gpu-bench", "GPU benchmarks (microbench)").addoption
    add("--gpu-bench-save", metavar="FILE", help="Save the times in this JSON file.")
    add("--gpu-bench-autosave", action="store_true", help="Save the times in the next numbered file of the folder.")
    add("--gpu-bench-compare", metavar="FILE", help="Compare with a saved file, or with the 'latest' autosaved one.")
    add("--gpu-bench-fail", action="store_true", help="Fail a test that is slower, or that cannot be compared.")
    add("--gpu-bench-tolerance", metavar="FRACTION", type=float, help="The smallest change that counts, such as 0.05.")
    add("--gpu-bench-folder", metavar="FOLDER", help="Where autosaved files lie (default: .gpu_bench in the rootdir).")
    add("--gpu-bench-seconds", metavar="SECONDS", type=float, help="How long to sample, unless a test says.")
    add("--gpu-bench-skip", action="store_true", help="Skip the tests that use gpu_bench.")


def pytest_configure(config: pytest.Config) -> None:
    """Check the options at once, so that a missing baseline is found before any test runs."""
    if any(
        config.getoption(f"gpu_bench_{name}") not in (None, False) for name in ("save", "autosave", "compare", "fail")
    ):
        _run(config)


def _run(config: pytest.Config) -> PytestRun:
    from microbench.explore.benchmarks.pytest_run import PytestRun

    run = config.pluginmanager.get_plugin(_RUN)
    if not isinstance(run, PytestRun):
        run = PytestRun(config)
        config.pluginmanager.register(run, _RUN)
    return run


@pytest.fixture
def gpu_bench(request: pytest.FixtureRequest) -> GpuBench:
    """Time GPU work with `gpu_bench(function, *args, **kwargs)`. It also has `options`, `bench` and `sweep`."""
    if request.config.getoption("gpu_bench_skip"):
        pytest.skip("--gpu-bench-skip was given.")
    return _run(request.config).fixture_for(request.node.nodeid)
