"""Tests very long traces and the size limit. `make benchmark` times the same traces."""

import gzip
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import microbench
from microbench import GiB, MiB
from microbench.traces import source
from tests.conftest import ROOT
from tests.tiers import slow
from tests.traces.planted import as_bytes, launched, write_repeated

# This reads VmHWM, since ru_maxrss starts from the parent's size.
MEASURED = """
import json, pathlib, re, sys, time
from microbench import MicrobenchError, trace
try:
    result = trace(sys.argv[1], store=sys.argv[2])
    report = {"summary": result.summary, "html_bytes": len(result._repr_html_())}
except MicrobenchError as error:
    report = {"error": str(error)}
peak = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) * 1024
print(json.dumps(report | {"seconds": time.process_time(), "peak_bytes": peak}))
"""


def measured(path):
    return json.loads(subprocess.check_output([sys.executable, "-c", MEASURED, path, path.parent], cwd=ROOT))


@pytest.mark.slow
def test_a_million_events_give_exact_sums_in_under_2_gb(tmp_path):
    example, runs = microbench.trace(store=tmp_path).summary, []
    for events in (250_000, 1_000_000):
        copies = write_repeated(tmp_path / "long.json.gz", events)
        runs.append(run := measured(tmp_path / "long.json.gz"))
        assert run["summary"]["kernels"] == copies * example["kernels"]
        assert run["summary"]["tklqt_us"] == pytest.approx(copies * example["tklqt_us"], rel=1e-12)
        assert run["summary"]["chains"][0]["repeats"] == copies * example["chains"][0]["repeats"]
        assert run["html_bytes"] < 500_000
    quarter, full = runs
    assert full["peak_bytes"] < 2e9
    assert full["peak_bytes"] < 4 * quarter["peak_bytes"]


SHORT_OF_MEMORY = """
import pathlib, re, resource, sys
from microbench import MicrobenchError, trace
trace(store=sys.argv[2])
used = int(re.search(r"VmData:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + int(sys.argv[3]),) * 2)
try:
    trace(sys.argv[1], store=sys.argv[2])
except MicrobenchError as error:
    print(error)
"""


@pytest.mark.parametrize(("events", "headroom"), [(20_000, 4 * MiB), slow(400_000, 160 * MiB)])
def test_too_little_memory_gives_one_message_with_a_size_that_suffices(tmp_path, events, headroom):
    write_repeated(path := tmp_path / "long.json.gz", events)
    arguments = [sys.executable, "-c", SHORT_OF_MEMORY, path, tmp_path, str(headroom)]
    (message,) = subprocess.check_output(arguments, cwd=ROOT, text=True).splitlines()
    size, needed = (int(number.replace(",", "")) * MiB for number in re.findall(r"([\d,]+) MiB", message))
    assert size == pytest.approx(len(gzip.decompress(path.read_bytes())), abs=MiB)
    if events > 100_000:
        assert needed / 2 < measured(path)["peak_bytes"] < needed


def write_kernels(path, distinct, count):
    """Write a trace of `count` launches, with kernel names drawn at random from `distinct` names."""
    names = np.random.default_rng(0).integers(distinct, size=count)
    path.write_bytes(as_bytes(launched([f"kernel_{name}" for name in names])))
    return path


@pytest.mark.parametrize("distinct", [1, 3, 200])
def test_chains_are_found_among_monotonous_and_among_random_kernels(tmp_path, distinct):
    assert microbench.trace(write_kernels(tmp_path / "trace.json", distinct, 5000), store=tmp_path).summary["chains"]


@pytest.mark.parametrize(
    ("filling", "limit"), [slow(b" ", "1 GiB"), slow(b"{},", "20,000,000"), (None, "1 GiB")], ids=str
)
def test_a_file_past_the_limit_is_refused_without_holding_it(tmp_path, filling, limit):
    path = tmp_path / "huge.json"
    with path.open("wb") as file:
        if filling:
            file.write(gzip.compress(b"[") + gzip.compress(filling * 16 * MiB) * 512)  # 8 GiB and more
        else:
            file.truncate(source.LIMIT_BYTES + 1)
    run = measured(path)
    assert f"too large: the limit is {limit}" in run["error"]
    assert "fewer steps" in run["error"]
    assert run["peak_bytes"] < GiB / 2
