"""The benchmark, and the size limit. `pytest -s` prints the figures that docs/traces.md quotes."""

import gzip
import json
import subprocess
import sys
import time

import numpy as np
import pytest

import microbench
from microbench import GiB, MiB
from microbench.traces import chains, source
from tests.conftest import ROOT
from tests.pace import allowed_seconds
from tests.planted_traces import write_repeated

# Processor time, since other tests share the cores. VmHWM, since ru_maxrss starts from the parent's size.
MEASURED = """
import json, pathlib, re, sys, time
from microbench import MicrobenchError, trace
imported = time.process_time()
try:
    result = trace(sys.argv[1], store=sys.argv[2])
    seen = {"summary": result.summary, "html_bytes": len(result._repr_html_())}
except MicrobenchError as error:
    seen = {"error": str(error)}
peak = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) * 1024
print(json.dumps(seen | {"seconds": time.process_time(), "import_seconds": imported, "peak_bytes": peak}))
"""


def measured(path):
    return json.loads(subprocess.check_output([sys.executable, "-c", MEASURED, path, path.parent], cwd=ROOT))


def test_a_million_events_take_under_20_seconds_and_2_gb_and_the_cost_is_linear(tmp_path):
    one, runs = microbench.trace(store=tmp_path).summary, []
    for events in (250_000, 1_000_000):
        copies = write_repeated(tmp_path / "long.json.gz", events)
        runs.append(run := measured(tmp_path / "long.json.gz"))
        print(f"{events:,} events: {run['seconds']:.1f} s, {run['peak_bytes'] / 1e9:.2f} GB")
        assert run["summary"]["kernels"] == copies * one["kernels"]
        assert run["summary"]["tklqt_us"] == pytest.approx(copies * one["tklqt_us"], rel=1e-12)
        assert run["summary"]["chains"][0]["repeats"] == copies * one["chains"][0]["repeats"]
        assert run["html_bytes"] < 500_000
    quarter, whole = runs
    assert whole["seconds"] < allowed_seconds(20)
    assert whole["peak_bytes"] < 2e9
    assert whole["seconds"] - whole["import_seconds"] < 8 * (quarter["seconds"] - quarter["import_seconds"])
    assert whole["peak_bytes"] < 4 * quarter["peak_bytes"]


@pytest.mark.parametrize("distinct", [1, 3, 5000])
def test_chains_are_mined_quickly_from_monotonous_and_from_random_kernels(distinct):
    names = np.random.default_rng(0).integers(distinct, size=300_000)
    began = time.process_time()
    found = list(zip(range(chains.MOST_CHAINS), chains._best(names, np.ones(len(names) - 1, bool)), strict=False))
    assert time.process_time() - began < 10
    assert found


@pytest.mark.parametrize(
    ("filling", "limit"), [(b" ", "1 GiB"), (b"{},", "20,000,000 JSON objects"), (None, "1 GiB")], ids=str
)
def test_a_file_past_the_limit_is_refused_quickly_and_without_holding_it(tmp_path, filling, limit):
    path = tmp_path / "huge.json"
    with path.open("wb") as file:
        if filling:
            file.write(gzip.compress(b"[") + gzip.compress(filling * 16 * MiB) * 512)  # 8 GiB and more
        else:
            file.truncate(source.LIMIT_BYTES + 1)
    run = measured(path)
    assert f"too large: the limit is {limit}" in run["error"]
    assert "fewer steps" in run["error"]
    assert run["seconds"] < 15
    assert run["peak_bytes"] < GiB / 2
