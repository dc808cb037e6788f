"""The runner with real worker processes, and a test double in place of the card."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

import microbench
from tests import command
from tests.conftest import STEADY
from tests.tiers import first_then_slow


def test_a_run_stores_samples_conditions_and_proofs(lab):
    lab.add("steady")
    results = microbench.run("demo.steady", **lab.locations)
    finding = results["demo.steady_gbps"]
    assert results.ok
    assert (finding.value, finding.low, finding.high, finding.clock_mhz) == (100, 100, 100, 1500)
    assert [proof.outcome for proof in finding.proofs.values()] == ["not applicable", "passed", "not applicable"]
    assert set(results.samples["rate_gbps"]) == {100, 200}
    assert microbench.load("TEST-CARD", **lab.locations).findings.equals(results.findings)
    record = json.loads(next(lab.store.root.rglob("record.json")).read_text())
    assert record["conditions"]["power_w"]["median"] == 100
    assert record["conditions"]["temperature_c"] is None


def test_each_kind_of_fault_fails_only_its_probe_and_is_named(lab):
    faults = {
        "crash": ("os.kill(os.getpid(), signal.SIGKILL)\nyield", "crashed (Killed)"),
        "hang": ("time.sleep(600)\nyield", "hung for 3 s"),
        "nan": ('yield {"rate_gbps": float("nan")}', "finite"),
        "no_memory": ('raise MemoryError("no room in /home/someone/heap")\nyield', "MemoryError at no_memory.py"),
        "unchecked": ('yield {"rate_gbps": 1.0}', "never checked its output"),
        "wrong": ('check(False, "the sum is wrong")\nyield', "the sum is wrong"),
    }
    for name, (body, _) in faults.items():
        lab.add(name, body, options="deadline_s=3" if name == "hang" else "")
    lab.add("zlast")
    results = microbench.run("demo", **lab.locations)
    assert not results.ok
    assert results["demo.zlast_gbps"].value == 100
    for name, (_, reason) in faults.items():
        finding = results[f"demo.{name}_gbps"]
        assert (finding.status, finding.value) == ("failed", None)
        assert reason in finding.reason
    assert results["demo.wrong_gbps"].proofs["output"].outcome == "failed"
    assert not any("/home/" in path.read_text() for path in lab.store.root.rglob("record.json"))


def test_a_sample_of_arrays_becomes_rows_but_counts_once(lab):
    lab.add("table", 'check(True, "")\nyield {"rate_gbps": [1, 2, 9], "lane": range(3), "sm": 7}')
    lab.add("ragged", 'yield {"rate_gbps": [1, 2], "lane": range(3)}')
    results = microbench.run("demo", **lab.locations)
    rows = results.samples.query("point == 0")
    assert rows[["rate_gbps", "lane", "sm"]].head(3).to_numpy().tolist() == [[1, 0, 7], [2, 1, 7], [9, 2, 7]]
    assert (len(rows), rows["sample"].nunique()) == (24, 8)
    assert (results["demo.table_gbps"].low, results["demo.table_gbps"].high) == (2, 2)
    assert "of one length" in results["demo.ragged_gbps"].reason


def test_points_measured_before_a_crash_are_kept(lab):
    lab.add("late", f"if point.size_bytes == 2: os._exit(3)\n{STEADY}")
    results = microbench.run("demo", **lab.locations)
    assert not results.ok
    assert results["demo.late_gbps"].value == 100
    assert "exit status 3" in results.notes[0]


def test_one_worker_serves_every_probe(lab):
    for name in "abc":
        lab.add(name, 'check(True, "")\nyield {"rate_gbps": 1.0, "pid": os.getpid()}')
    (pid,) = microbench.run("demo", **lab.locations).samples["pid"].unique()
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_interleaved_points_alternate(lab):
    lab.add("interleaved", options="sampling=Sampling(interleave=True)")
    samples = microbench.run("demo", **lab.locations).samples.sort_values("elapsed_s")
    assert samples["size_bytes"].tolist() == [1, 2] * 8


def test_a_rising_rate_is_discarded_as_warm_up(lab):
    lab.add(
        "ramp",
        'for rate in [60, 70, 80, 90] + [100] * 50:\n    check(True, "")\n    yield {"rate_gbps": rate}',
    )
    results = microbench.run("demo", **lab.locations)
    assert set(results.samples["rate_gbps"]) == {100}
    stored = results.recording.analyzed["demo.ramp"].result.samples
    assert 60 in set(stored[stored["warmup"]]["rate_gbps"])


def test_a_run_that_is_throttled_and_noisy_throughout_ends_on_time_and_says_so(lab):
    body = 'gpu.clock_mhz, gpu.throttle = 900.0, "power_cap"\ntime.sleep(0.01)\ncheck(True, "")\n'
    lab.add("hot", body + 'yield {"rate_gbps": gpu.rng.uniform(1, 9)}', "sampling=Sampling(time_limit_s=0.2)")
    results = microbench.run("demo", **lab.locations)
    finding = results["demo.hot_gbps"]
    assert finding.status == "ok"
    assert "ran at 900 MHz" in finding.conditions[0]
    assert "power_cap" in finding.conditions[1]
    assert {point.stopped for point in results.recording.analyzed["demo.hot"].result.points} == {"time limit"}


def test_unsupported_probes_are_skipped_and_a_run_of_only_skips_fails(lab):
    lab.add("future", options='needs=[arch_at_least(200, "warp drive")]')
    lab.add("gated", 'raise SkipError("no such platform")\nyield')
    done = command.microbench("run", "demo", *lab.options, double=True)
    assert done.returncode == 1
    assert "warp drive needs sm_200" in done.stdout
    assert lab.attempts() == [("demo.future", "skipped"), ("demo.gated", "skipped")]


def test_a_value_above_its_ceiling_is_withheld_and_not_drawn(lab):
    lab.add("fast", options='ceilings={"rate_gbps": lambda samples, device: Ceiling(99, "a planted limit")}')
    lab.add("near", options='ceilings={"rate_gbps": lambda samples, device: Ceiling(99.6, "a planted limit")}')
    results = microbench.run("demo", **lab.locations)
    assert not results.ok
    assert results["demo.fast_gbps"].value is None
    assert results["demo.fast_gbps"].proofs["physics"].outcome == "failed"
    assert results["demo.near_gbps"].value == 100
    assert set(zip(results.samples["probe"], results.samples["size_bytes"], strict=True)) == {("demo.near", 1)}


@pytest.mark.slow
def test_code_that_breaks_its_contract_or_is_never_launched_gives_no_value(lab):
    for name, count in (("broken", 2), ("idle", 1)):
        lab.add(name, options=f"build=lambda point: Cuda().expect(put=whole(STG={count}))")
        (lab.probes / "demo" / f"{name}.cu").write_text('extern "C" __global__ void put(int* out) { *out = 1; }')
    lab.add("loose", options='build=lambda point: Cuda("idle.cu")')
    results = microbench.run("demo", **lab.locations)
    assert "expected 2 STG" in results["demo.broken_gbps"].reason
    assert "did not launch" in results["demo.idle_gbps"].reason
    assert ".expect(" in results["demo.loose_gbps"].reason
    assert set(results.findings["machine_code"]) == {"failed"}
    assert results.samples.empty


@pytest.mark.parametrize("stop", first_then_slow([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]))
def test_an_interrupted_run_resumes_and_leaves_no_worker(lab, stop):
    marker = lab.folder / "waiting"
    wait = f"if not (marker := Path({str(marker)!r})).exists():\n    marker.write_text('here'); time.sleep(600)"
    lab.add("first")
    lab.add("second", f"{wait}\n{STEADY}")
    process = command.start("run", "demo", *lab.options, double=True)
    deadline = time.monotonic() + 120
    while not (marker.exists() and marker.read_text()) and time.monotonic() < deadline:
        time.sleep(0.05)
    process.send_signal(stop)
    _, stderr = process.communicate(timeout=30)  # returns only when the worker has closed its streams too
    assert process.returncode != 0
    assert "Traceback" not in stderr
    assert lab.attempts() == [("demo.first", "ok")]

    assert microbench.run("demo", **lab.locations).ok
    assert lab.attempts() == [("demo.first", "ok"), ("demo.second", "ok")]
    assert len({stored.run.id for stored in lab.store.results("test-card")}) == 1


@pytest.mark.slow
def test_resume_repeats_only_the_probe_that_failed(lab):
    lab.add("fine")
    lab.add("flaky", f'if os.environ.get("FLAKY"): os._exit(1)\n{STEADY}')
    failed = command.microbench("run", "demo", *lab.options, double=True, env={"FLAKY": "1"})
    assert failed.returncode == 1
    assert "s left" in failed.stderr
    assert command.microbench("run", "demo", "--resume", *lab.options, double=True).returncode == 0
    assert lab.attempts() == [("demo.fine", "ok"), ("demo.flaky", "failed"), ("demo.flaky", "ok")]


@pytest.mark.slow
def test_a_later_failure_or_a_narrowed_sweep_does_not_replace_a_good_result(lab, monkeypatch):
    lab.add("flaky", f'if os.environ.get("FLAKY"): os._exit(1)\n{STEADY}')
    microbench.run("demo", **lab.locations)
    assert microbench.run("demo", size_bytes=[5], **lab.locations).samples["rate_gbps"].unique() == [500]
    monkeypatch.setenv("FLAKY", "1")
    microbench.run("demo", **lab.locations)
    results = microbench.load("test-card", **lab.locations)
    assert results["demo.flaky_gbps"].value == 100
    assert "a later attempt" in results.notes[0]


@pytest.mark.slow
def test_the_card_is_chosen_by_label_and_never_stored_under_another(lab, monkeypatch):
    lab.add("steady")
    monkeypatch.setenv("TEST_CARDS", "NVIDIA H200;NVIDIA H100 PCIe")
    with pytest.raises(microbench.MicrobenchError, match=r"No h100 is visible, only h200 .*h100-pcie"):
        microbench.run("demo", gpu="h100", **lab.locations)
    assert not lab.store.root.exists()
    assert microbench.run("demo", gpu="H100-PCIe", **lab.locations).device.name == "NVIDIA H100 PCIe"
    assert microbench.run("demo", **lab.locations).gpu == "h200"


@pytest.mark.slow
def test_the_best_of_an_incomplete_sweep_is_withheld(lab):
    analyze = 'analyze=lambda samples, device: [best("demo.peak_gbps", samples, "rate_gbps")]'
    lab.add(
        "tuned", f"if point.size_bytes == 2: os._exit(1)\n{STEADY}", f"{analyze}, sampling=Sampling(min_samples=12)"
    )
    peak = microbench.run("demo", **lab.locations)["demo.peak_gbps"]
    assert (peak.status, peak.value) == ("failed", None)
    assert microbench.run("demo", size_bytes=1, **lab.locations)["demo.peak_gbps"].value == 100


@pytest.mark.slow
def test_an_impossible_result_fails_and_does_not_replace_the_good_one(lab, monkeypatch):
    body = 'check(True, "")\nyield {"rate_gbps": float(os.environ.get("RATE", 100))}'
    lab.add("capped", body, 'ceilings={"rate_gbps": lambda samples, device: Ceiling(150, "a planted limit")}')
    microbench.run("demo", **lab.locations)
    monkeypatch.setenv("RATE", "180")
    microbench.run("demo", **lab.locations)
    results = microbench.load("test-card", **lab.locations)
    assert lab.attempts() == [("demo.capped", "ok"), ("demo.capped", "failed")]
    assert results["demo.capped_gbps"].value == 100
    assert "20.0 % above" in results.notes[0]


@pytest.mark.slow
def test_resume_repeats_a_probe_that_has_changed(lab):
    lab.add("edited")
    command.microbench("run", "demo", *lab.options, double=True)
    lab.add("edited", options="version=22")
    assert command.microbench("run", "demo", "--resume", *lab.options, double=True).returncode == 0
    assert [stored.load().probe_version for stored in lab.store.results("test-card")] == [1, 22]


@pytest.mark.slow
def test_a_quick_run_says_so_and_any_run_can_be_read_by_its_id(lab):
    lab.add("steady")
    microbench.run("demo", size_bytes=7, **lab.locations)
    microbench.run("demo", profile="quick", **lab.locations)
    results = microbench.load("test-card", **lab.locations)
    first_run = lab.store.results("test-card")[0].run.id
    assert "quick" in results.notes[0]
    assert "quick" in results["demo.steady_gbps"].conditions[0]
    assert set(microbench.load("test-card", run=first_run, **lab.locations).samples["rate_gbps"]) == {700}


@pytest.mark.parametrize(
    ("options", "message"),
    first_then_slow(
        [
            ("draw=lambda samples, ax: samples['oops']", r"draw\(\) of demo.buggy failed \(KeyError"),
            ("analyze=lambda samples, device: None", r"analyze\(\) of demo.buggy failed"),
            ("ceilings={'rat_gbps': ceilings.dram_pin_rate}", "Did you mean 'rate_gbps'"),
            ("ceilings={'rate_gbs': ceilings.dram_pin_rate}", "Did you mean 'rate_gbps'"),
        ]
    ),
)
def test_a_bug_in_a_probe_is_named_and_its_samples_are_kept(lab, options, message):
    lab.add("buggy", options=options)
    with pytest.raises(microbench.MicrobenchError, match=message):
        microbench.run("demo", **lab.locations)._repr_html_()
    assert len(lab.store.results("test-card")[0].load().samples) > 0


@pytest.mark.slow
def test_each_value_of_a_process_axis_gets_a_new_process(lab):
    body = 'check(True, "")\nyield {"rate_gbps": 1.0, "pid": os.getpid(), "at": time.monotonic()}'
    apart = 'axes=lambda device: dict(way=["a", "b"], size_bytes=[1, 2, 3]), process_axis="size_bytes"'
    lab.add("apart", body, options=apart)
    lab.add("together", body)
    samples = microbench.run("demo", **lab.locations).samples
    processes = samples.groupby(["probe", "size_bytes"])["pid"].unique().map(list)
    assert [len(pids) for pids in processes] == [1] * 5
    assert samples["pid"].nunique() == 4
    assert samples.sort_values("at")["pid"].diff().ne(0).sum() == 4  # none ran while another did
    indices = samples.query("probe == 'demo.apart'").groupby(["way", "size_bytes"])["point"].first()
    assert indices.tolist() == list(range(6))
    assert not any(Path(f"/proc/{pid:.0f}").exists() for pid in samples["pid"].unique())


@pytest.mark.slow
def test_a_crash_in_one_new_process_fails_only_its_probe(lab):
    crash = f"if point.size_bytes == 2: os.kill(os.getpid(), signal.SIGKILL)\n{STEADY}"
    lab.add("crash", crash, options='process_axis="size_bytes"')
    lab.add("next", options='process_axis="size_bytes"')
    results = microbench.run("demo", **lab.locations)
    assert lab.attempts() == [("demo.crash", "failed"), ("demo.next", "ok")]
    assert "crashed (Killed)" in results.notes[0]


@pytest.mark.slow
def test_a_probe_that_asks_for_a_quiet_host_stores_the_hosts_slowdown_and_is_not_pinned(lab):
    body = 'check(True, "")\nyield {"rate_gbps": 1.0, "cores": len(os.sched_getaffinity(0))}'
    lab.add("quiet", body, options="sampling=Sampling(quiet_host=True)")
    samples = microbench.run("demo", **lab.locations).samples
    assert samples["host_slowdown_ratio"].between(0.2, 50).all()
    assert set(samples["cores"]) == {len(os.sched_getaffinity(0))}


@pytest.mark.slow
def test_a_family_shares_one_process_and_leaves_none_of_its_state_to_the_next(lab):
    for name in ("one", "two"):
        lab.add(name, 'check(True, "")\nyield {"rate_gbps": 1.0, "pid": os.getpid()}')
    other = lab.probes / "other"
    other.mkdir()
    (other / "one.py").write_text((lab.probes / "demo" / "one.py").read_text().replace("demo.", "other."))
    pids = microbench.run(["demo", "other"], **lab.locations).samples.groupby("probe")["pid"].first()
    assert pids["demo.one"] == pids["demo.two"] != pids["other.one"]


@pytest.mark.slow
def test_workers_that_are_slow_to_start_are_ready_before_any_timing_and_none_outlives_the_run(lab):
    born = 'int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")'
    facts = f'"pid": os.getpid(), "born": {born}, "at": time.clock_gettime(time.CLOCK_BOOTTIME)'
    body = f'import sys\ncheck(True, "")\nyield {{"rate_gbps": 1.0, "warm": "numba" in sys.modules, {facts}}}'
    lab.add("plain", body)
    lab.add("apart", body, options='axes=lambda device: dict(size_bytes=[1]), process_axis="size_bytes"')
    lab.add("host", body, options="sampling=Sampling(quiet_host=True)")
    other = lab.probes / "other"
    other.mkdir()
    host = lab.probes / "demo" / "host.py"
    (other / "host.py").write_text(host.read_text().replace("demo.", "other."))
    host.unlink()
    first = microbench.run(["demo", "other"], **lab.locations).samples.groupby("probe").first()
    assert first["pid"].nunique() == 3
    assert first["born"].max() < first["at"].min()
    assert first["warm"].to_dict() == {"demo.apart": 0, "demo.plain": 0, "other.host": 1}
    assert not any(Path(f"/proc/{pid:.0f}").exists() for pid in first["pid"])
