"""The benchmark of loading and comparing at ten times the usual size. `pytest -s` prints its times.

Each store holds some of the H100's recorded probes: in 2 runs, in 20, or in 2 with every sample ten times over.
"""

import dataclasses
import gc
import time

import pandas as pd
import pytest

import microbench
from microbench.store.folder import Store
from tests.comparing import small_store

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
    """The copies of a sample get numbers of their own."""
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


def timed(work, store):
    gc.collect()
    began = time.process_time()
    return work(store), time.process_time() - began


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    root = tmp_path_factory.mktemp("scale")
    results = [stored.load() for stored in small_store(root / "real", PROBES, ["h100"]).results("h100")]
    assert len(results) == len(PROBES)
    print(f"\n{sum(len(result.samples) for result in results)} rows of samples a run")
    return {
        "usual": store_of(root / "usual", results, 2),
        "runs": store_of(root / "runs", results, 2 * TIMES),
        "samples": store_of(root / "samples", [repeated(result, TIMES) for result in results], 2),
    }


@pytest.mark.parametrize("work", [load, compare])
def test_more_runs_cost_little_and_more_samples_at_most_in_proportion(stores, work):
    work(stores["usual"])  # imports the probes
    frames, seconds = zip(*(timed(work, store) for store in stores.values()), strict=True)
    print(f"\n{work.__name__}:", ", ".join(f"{size} {own:.2f} s" for size, own in zip(stores, seconds, strict=True)))
    usual, of_runs, of_samples = frames
    assert len(usual) > 50
    assert of_runs.equals(usual)
    assert list(of_samples["name"]) == list(usual["name"])
    assert seconds[1] < 3 * seconds[0]  # only the records of the other runs are read
    assert seconds[2] < TIMES * seconds[0]
