"""Each probe's kernels under compute-sanitizer's memcheck, at small sizes."""

import json
import shutil
import subprocess
import sys

import pytest

from microbench.catalog.discovery import FAMILIES
from tests.conftest import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="compute-sanitizer is not installed")


@pytest.mark.parametrize("family", FAMILIES)
def test_no_kernel_accesses_memory_out_of_bounds(family):
    tool = ["compute-sanitizer", "--tool=memcheck", "--report-api-errors=no"]
    command = [*tool, sys.executable, "-m", "tests.on_card.run_kernels", "small", family]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    if "not supported" in done.stdout:
        pytest.skip(f"compute-sanitizer cannot run here: {done.stdout[:200]}")
    points = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    unfinished = [point for point in points if point["outcome"] != "sampled"]
    print(f"{len(points)} points of {len({point['probe'] for point in points})} probes", *unfinished, sep="\n")
    assert done.returncode == 0, done.stderr
    assert "ERROR SUMMARY: 0 errors" in done.stdout, done.stdout
    assert len(unfinished) < len(points) / 2
