"""Loading and comparing at ten times the usual size. `make benchmark` times the same stores."""

import dataclasses

import pandas as pd
import pytest

import microbench
from microbench.store.folder import Store
from tests.comparison.stores import small_store

PROBES = (
    "latency.chase",
    "latency.single_loads",
    "bandwidth.dram",
    "tensor.wgmma",
    "unified.transfers",
    "launch.layers",
    "core.stalls",
)
TIMES = 10


def repeated(result, times):
    """Return the result with each sample repeated, and each copy given a new sample number."""
    rows = result.samples
    count = rows.groupby("point")["sample"].transform("max") + 1
    copies = [rows.assign(sample=rows["sample"] + copy * count) for copy in range(times)]
    return dataclasses.replace(result, samples=pd.concat(copies, ignore_index=True))


def store_of(root, results, runs):
    store = Store(root)
    for day in range(1, runs + 1):
        started = f"2999-01-{day:02}T00:00:00+00:00"
        for result in results:
            run = dataclasses.replace(result.run, id=f"299901{day:02}-000000-test", started=started, probes=PROBES)
            store.save(dataclasses.replace(result, run=run, started=started))
    return store


def load(store):
    return microbench.load("h100", store=store.root).findings


def compare(store):
    return microbench.compare("h100@previous", "h100@latest", store=store.root).table("changes")


def stores_in(root):
    """Return three stores of some H100 probes: with 2 runs, with 20, and with 2 that have ten times the samples."""
    results = [stored.load() for stored in small_store(root / "real", PROBES, ["h100"]).results("h100")]
    assert len(results) == len(PROBES)
    return {
        "2 runs": store_of(root / "usual", results, 2),
        "20 runs": store_of(root / "runs", results, 2 * TIMES),
        "10 times the samples": store_of(root / "samples", [repeated(result, TIMES) for result in results], 2),
    }


@pytest.mark.slow
def test_other_runs_change_nothing_and_only_their_records_are_read(tmp_path):
    stores = stores_in(tmp_path)
    for run in sorted(stores["20 runs"].root.glob("h100/runs/*"))[:-2]:
        for path in (*run.glob("*/samples.parquet"), *run.glob("*/points.json.xz")):
            path.unlink()
    for work in (load, compare):
        usual, of_runs, of_samples = map(work, stores.values())
        assert len(usual) > 50
        assert of_runs.equals(usual)
        assert list(of_samples["name"]) == list(usual["name"])
