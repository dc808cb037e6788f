"""Which background work may overlap a timing, and how the runner accounts for its time."""

import time

import pytest

import microbench
from microbench.catalog.discovery import Catalog
from microbench.report.runs import time_table
from microbench.runner import preparation
from microbench.runner.request import Request
from microbench.runner.schedule import execution_order
from microbench.toolchain import cache
from tests import command

TIMESTAMPED = 'check(True, "")\nyield {"rate_gbps": 1.0, "pid": os.getpid(), "at": time.time()}'


def with_slow_compile(lab, until_saved_in=None):
    """Add a probe that takes a second to compile, optionally after a result is saved. Return its end-time file."""
    done = lab.folder / "compiled"
    lab.add("zslow", f'code.cupy_kernel("nothing")\n{TIMESTAMPED}', options="build=slow")
    slow = f"""
def slow(point):
    import multiprocessing
    if multiprocessing.parent_process():  # only the compiling worker forks
        deadline = time.monotonic() + 60 * {bool(until_saved_in)}
        while time.monotonic() < deadline and not any(Path({str(until_saved_in)!r}).rglob("record.json")):
            time.sleep(0.05)
        time.sleep(1)
        Path({str(done)!r}).write_text(str(time.time()))
    return Cuda().expect(nothing=whole())

PROBE ="""
    path = lab.probes / "demo" / "zslow.py"
    path.with_suffix(".cu").write_text('extern "C" __global__ void nothing() {}')
    path.write_text(path.read_text().replace("PROBE =", slow))
    return done


@pytest.mark.slow
@pytest.mark.parametrize(("cores", "overlaps"), [(4, True), (3, False)])
def test_only_device_timings_overlap_compiling_and_only_with_cores_to_spare(lab, monkeypatch, cores, overlaps):
    monkeypatch.setattr(preparation, "usable_cores", lambda: cores)
    lab.add("a_host", TIMESTAMPED)
    lab.add("b_device", TIMESTAMPED, options="timed_on_device=True")
    done = with_slow_compile(lab, lab.store.root if overlaps else None)
    began = time.monotonic()
    results = microbench.run("demo", **lab.locations)
    took_s, compiled_at = time.monotonic() - began, float(done.read_text())
    first = results.samples.groupby("probe").first()
    assert (first.at["demo.b_device", "at"] < compiled_at) == overlaps
    assert first.at["demo.a_host", "at"] > compiled_at
    assert first.at["demo.b_device", "pid"] != first.at["demo.a_host", "pid"] == first.at["demo.zslow", "pid"]

    spent = time_table(results.recording).set_index("Spent on")["Seconds"]
    assert spent["Waiting for the compiler"] > 0
    assert spent["Measuring: demo"] + spent["Waiting for the compiler"] < spent["Total"] < took_s + 0.1


@pytest.mark.slow
def test_workers_share_a_temporary_cache_where_the_usual_one_cannot_be_written(lab, monkeypatch):
    blocked = lab.folder / "home"
    blocked.write_text("a file, so that not even root can make a folder in it")
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked / ".cache"))
    assert not cache.writable()
    with_slow_compile(lab)
    entries = 'len(list(Path(os.environ["XDG_CACHE_HOME"], "microbench").glob("*.entry")))'
    lab.add("counting", f'check(True, "")\nyield {{"rate_gbps": 1.0, "entries": {entries}}}')
    assert microbench.run("demo", **lab.locations).samples["entries"].min() == 3  # the kernel, its listing and hashes


def test_the_quick_profile_runs_the_headline_probes_their_inputs_and_user_probes(lab):
    lab.add("mine")
    catalog = Catalog(lab.probes)

    def chosen(*patterns, profile="quick"):
        return {probe_file.id for probe_file in Request.checked(catalog, patterns, profile=profile).probe_files}

    assert chosen() == chosen("*") < chosen(profile="full") == set(catalog.probe_files)
    assert {"demo.mine", "core.model", "core.dispatch"} <= chosen()
    assert "latency.sets" in chosen("latency") - chosen()


def with_precompute(lab, body, name="a_late", options=""):
    """Add a probe whose samples hold what it precomputed."""
    measure = 'check(True, "")\nyield {"rate_gbps": 1.0, "at": time.time(), **gpu.precomputed}'
    lab.add(name, measure, ", ".join(filter(None, ["precompute=ahead", options])))
    path = lab.probes / "demo" / f"{name}.py"
    path.write_text(path.read_text().replace("PROBE =", f"def ahead(device, store, processes):\n    {body}\n\nPROBE ="))


@pytest.mark.parametrize(("cores", "overlaps"), [(8, True), pytest.param(3, False, marks=pytest.mark.slow)])
def test_precomputing_sees_the_earlier_results_and_overlaps_only_sustained_loads(lab, monkeypatch, cores, overlaps):
    monkeypatch.setattr(preparation, "usable_cores", lambda: cores)
    begun = lab.folder / "begun"
    seen = 'len(list(store.rglob("record.json")))'
    with_precompute(lab, f"seen = {seen}; Path({str(begun)!r}).touch(); return dict(seen=seen, processes=processes)")
    awaits = f"for _ in range({600 * overlaps}):\n    time.sleep(0.05 * (not Path({str(begun)!r}).exists()))\n"
    lab.add("b_load", awaits + TIMESTAMPED, options="sustained=True")
    lab.add("c_host", TIMESTAMPED)
    first = microbench.run("demo", **lab.locations).samples.groupby("probe").first()
    assert list(first.sort_values("at").index) == ["demo.c_host", "demo.b_load", "demo.a_late"]
    assert tuple(first.loc["demo.a_late", ["seen", "processes"]]) == ((1, 4) if overlaps else (2, 3))


@pytest.mark.parametrize(("error", "status"), [("SkipError", "skipped"), ("ValueError", "failed")])
def test_an_error_in_precomputing_ends_only_its_probe_with_the_reason(lab, error, status):
    with_precompute(lab, f"raise {error}('no findings yet')")
    lab.add("other")
    analyzed = microbench.run("demo", **lab.locations).recording.analyzed
    assert dict(lab.attempts()) == {"demo.a_late": status, "demo.other": "ok"}
    assert "no findings yet" in analyzed["demo.a_late"].record.reason


def test_probes_that_need_a_cool_card_run_first_and_only_their_own_precompute_overlaps_them(lab, monkeypatch):
    monkeypatch.setattr(preparation, "usable_cores", lambda: 8)
    seen = 'return dict(seen=len(list(store.rglob("record.json"))), processes=processes)'
    with_precompute(lab, seen)
    with_precompute(lab, seen, "b_cool", "needs_cool_card=True")
    lab.add("c_load", TIMESTAMPED, options="sustained=True")
    lab.add("d_cool_load", TIMESTAMPED, options="sustained=True, needs_cool_card=True")
    lab.add("e_host", TIMESTAMPED)
    first = microbench.run("demo", **lab.locations).samples.groupby("probe").first()
    order = [probe.removeprefix("demo.") for probe in first.sort_values("at").index]
    assert order == ["e_host", "d_cool_load", "b_cool", "c_load", "a_late"]
    assert first.loc["demo.b_cool", "processes"] == first.loc["demo.a_late", "processes"] == 4
    assert first.loc["demo.a_late", "seen"] >= 3


def test_energies_are_measured_long_after_the_tensor_family_and_before_its_sustained_loads(catalog):
    order = [file.id for file in execution_order(catalog.select())]
    first = order.index("energy.instructions")
    assert order[first - 2].startswith("launch.")
    assert order[first + 1 : first + 3] == ["energy.model", "tensor.gemm_layers"]


def test_burst_rates_are_measured_before_sparse_wgmma(catalog):
    on_device = [file.id for file in execution_order(catalog.select()) if file.probe.timed_on_device]
    assert on_device[-2:] == ["tensor.arithmetic_variants", "tensor.wgmma_forms"]
    assert "tensor.bursts" in on_device


def test_a_set_up_that_probes_share_runs_once_and_before_each_of_them(lab):
    calls = lab.folder / "calls"
    (lab.probes / "demo" / "_shared.py").write_text(
        f"def fill():\n    with open({str(calls)!r}, 'a') as file:\n        file.write('x')\n"
    )
    counting = f'check(True, "")\nyield {{"rate_gbps": 1.0, "calls": len(Path({str(calls)!r}).read_text())}}'
    for name in ("first", "second"):
        lab.add(name, counting, options="set_up=fill")
        path = lab.probes / "demo" / f"{name}.py"
        path.write_text(path.read_text().replace("PROBE =", "from ._shared import fill\n\nPROBE ="))
    samples = microbench.run("demo", **lab.locations).samples
    assert samples.groupby("probe")["calls"].min().to_dict() == {"demo.first": 1, "demo.second": 1}
    assert calls.read_text() == "x"


def test_the_lines_of_progress_stay_in_columns_beside_a_long_name(lab):
    lab.add("short")
    lab.add("a_name_that_is_longer_than_most")
    printed = command.microbench("run", "demo", *lab.options, double=True).stderr
    lines = [line for line in printed.splitlines() if line.startswith("  demo.")]
    assert [line.split()[1] for line in lines] == ["ok", "ok"]
    assert len({line.index(" ok ") for line in lines}) == 1
