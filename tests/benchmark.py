"""`make benchmark` prints the times that the manual quotes, and asserts nothing. Arguments select parts to run."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import microbench
from microbench.catalog.discovery import Catalog
from microbench.fleet import summary
from tests import command
from tests.comparison import test_scale as comparison_scale
from tests.conftest import copy_shipped
from tests.fleet import test_scale as fleet_scale
from tests.fleet.planted import copier
from tests.kernels import speed as explain_speed
from tests.outdated import unpack_repeats
from tests.traces import test_scale as trace_scale
from tests.traces.planted import write_repeated


@contextlib.contextmanager
def timing(label):
    began, cpu_before = time.monotonic(), cpu_seconds()
    yield
    print(f"{label:<58} {time.monotonic() - began:6.2f} s {cpu_seconds() - cpu_before:7.2f} s of CPU", flush=True)


def cpu_seconds():
    used = os.times()
    return used.user + used.system + used.children_user + used.children_system


def run(*arguments):
    command.in_subprocess(*arguments).check_returncode()


def empty_cache(folder):
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=folder)


def findings(folder):
    store = copy_shipped(folder / "reports").root
    for state in ("cold", "cached"):
        with timing(f"microbench findings h100, {state}"):
            run("findings", "h100", "--store", store)
    empty_cache(folder)
    program = "import sys, microbench; microbench.load('h100', store=sys.argv[1]).findings"
    for state in ("cold", "cached"):
        with timing(f"load('h100').findings with its imports, {state}"):
            subprocess.run([sys.executable, "-c", program, store], check=True)


def report(folder):
    store = copy_shipped(folder / "reports").root
    for arguments in (["report", "h100"], ["compare", "h100", "h200"]):
        empty_cache(folder)
        for state in ("cold", "cached"):
            with timing(f"microbench {' '.join(arguments)}, {state}"):
                run(*arguments, "--store", store)


def stores(folder):
    stores_by_size = comparison_scale.stores_in(folder)
    comparison_scale.compare(stores_by_size["2 runs"])  # imports the probes
    for work in (comparison_scale.load, comparison_scale.compare):
        for size, store in stores_by_size.items():
            empty_cache(folder)
            with timing(f"{work.__name__}, 7 probes, {size}, cold"):
                work(store)


def fleet(folder):
    catalog, repeats = Catalog(), unpack_repeats(folder / "repeats")
    first = repeats.results("h100")[0].run.id
    copier([stored for stored in repeats.results("h100") if stored.run.id == first])(folder / "card")
    with timing("analysing one card's quick run, cold"):
        summary.recompute(folder / "card", catalog, summary.code_digest(catalog))
    planted = fleet_scale.large_fleet(folder, catalog, repeats)
    with timing("microbench fleet check, 1,600 cards"):
        fleet_scale.check(planted)


def traces(folder):
    for events in (250_000, 1_000_000):
        write_repeated(folder / "long.json.gz", events)
        with timing(f"trace of {events:,} events, with its imports"):
            peak_bytes = trace_scale.measured(folder / "long.json.gz")["peak_bytes"]
        print(f"  at most {peak_bytes / 1e9:.2f} GB of memory")
    for distinct in (1, 3, 5000):
        path = trace_scale.write_kernels(folder / "kernels.json", distinct, 300_000)
        with timing(f"trace of 300,000 kernels of {distinct} names"):
            microbench.trace(path, store=folder)


def dot_products(folder):
    for dtype in ("fp16", "e4m3"):
        model = microbench.models.tensor_core("h100", dtype)
        a, b = np.random.default_rng(0).standard_normal((2, 10**6, model.parameters.depth), np.float32)
        with timing(f"a million {dtype} dot products"):
            model.dot(a, b, a[:, 0])


def explain(folder):
    with timing("explain, the first call"):
        explain_speed.stencil(1)
    for blocks in (100_000, 1_000_000):
        with timing(f"explain, a grid of {blocks:,} blocks"):
            explain_speed.stencil(blocks)
    seconds, peak_bytes = explain_speed.suite()
    print(f"explain, {len(seconds)} launches: median {np.median(seconds):.2f} s, at most {seconds.max():.2f} s")
    print(f"  at most {peak_bytes.max() / 1e9:.2f} GB of memory")


PARTS = {part.__name__: part for part in (findings, report, stores, fleet, traces, dot_products, explain)}


def main(names):
    if unknown := set(names) - PARTS.keys():
        sys.exit(f"There is no benchmark {unknown.pop()!r}. Choose from {', '.join(PARTS)}.")
    for name in names or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            empty_cache(folder)
            PARTS[name](Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
