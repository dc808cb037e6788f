"""`fleet run` on this machine, with real workers and a test double for a node's cards."""

import signal
from datetime import datetime, timedelta

import pytest

from microbench.catalog.discovery import Catalog
from microbench.core.errors import MicrobenchError
from microbench.fleet import running, slurm, summary
from microbench.fleet.node import VISIBLE_DEVICES, find_allocation
from microbench.runner import worker
from tests.conftest import STEADY, snapshot
from tests.fleet.doubles import uuid_of
from tests.fleet.running import CARD, HERE, Bench, ended

BOTH = [("demo.first", "ok"), ("demo.second", "ok")]


@pytest.fixture
def bench(lab):
    lab.add("first")
    return Bench(lab, CUDA_VISIBLE_DEVICES="0,1")


@pytest.mark.slow
def test_only_the_allocated_cards_are_measured_one_at_a_time(bench):
    done = bench.run(cards=[CARD, CARD, "NVIDIA Other Card"], CUDA_VISIBLE_DEVICES="2,0")
    assert done.returncode == 0, done.err
    assert "1 of 1 nodes, 2 cards" in done.out
    (other,), (first,) = bench.results(2), bench.results(0)
    assert (other.run.device.card_id, other.run.gpu, first.run.device.card_id) == ("card2", "other-card", "card0")
    assert bench.results(1) == []
    other_ended = datetime.fromisoformat(other.started) + timedelta(seconds=other.duration_s)
    assert other_ended <= datetime.fromisoformat(first.run.started)
    assert first.run.profile == "quick"
    code = summary.code_digest(Catalog(bench.lab.probes))
    assert summary.load(first.folder.parents[3], code).findings["demo.first_gbps"].value == 100
    assert f'"{HERE}"' not in (first.folder / "record.json").read_text()


def test_without_a_card_the_node_is_no_gpu_and_never_a_pass(bench):
    done = bench.run(cards=None, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert "1 no GPU" in done.err
    assert "0 of 1 nodes, 0 cards" in done.out
    checked = bench.check()
    assert (checked.returncode, "0 of 1 pass (1 no GPU)" in checked.stdout) == (3, True)


@pytest.mark.slow
def test_a_card_whose_output_was_once_wrong_fails_the_check_though_a_later_attempt_is_right(bench):
    right = f"gpu.device.card_id != 'card0' or Path({str(bench.gate)!r}).exists()"
    bench.lab.add("second", STEADY.replace('True, ""', f'{right}, "a bit flipped"'))
    assert bench.run().returncode == 1
    bench.open_gate()
    assert bench.run().returncode == 0
    (policy := bench.lab.folder / "policy.toml").write_text("[models.test-card.limits]\n'demo.*' = { min = 99 }")
    checked = bench.check("--policy", policy)
    assert checked.returncode == 3, checked.stderr
    assert "Cards: 1 pass, 1 fail." in checked.stdout
    assert "a bit flipped" in checked.stdout


@pytest.mark.slow
def test_a_stopped_run_resumes_and_a_second_run_at_once_is_refused(bench):
    bench.add_gated("second")
    process = bench.start()
    bench.reach_gate()
    assert "Another `fleet run` is measuring" in bench.run().err
    process.send_signal(signal.SIGTERM)
    assert ended(process).returncode == 130
    assert (bench.attempts(0), bench.attempts(1)) == (BOTH[:1], [])
    bench.open_gate()
    assert bench.run().returncode == 0
    assert bench.attempts(0) == bench.attempts(1) == BOTH
    assert len({stored.run.id for stored in bench.results(0)}) == 1


@pytest.mark.slow
def test_a_faulty_card_stops_no_other_and_only_its_failure_is_repeated(bench):
    fault = f"if gpu.device.card_id == 'card0' and not Path({str(bench.gate)!r}).exists(): os._exit(3)\n"
    bench.lab.add("second", fault + STEADY)
    done = bench.run()
    assert done.returncode == 1
    assert f"GPU-{uuid_of(0)}" in done.out
    assert "demo.second failed" in done.out
    good = bench.results(1)[0].folder.parents[3]
    before = snapshot(good)
    bench.open_gate()
    assert bench.run().returncode == 0
    assert bench.attempts(0) == [("demo.first", "ok"), ("demo.second", "failed"), ("demo.second", "ok")]
    assert snapshot(good) == before


@pytest.mark.slow
def test_a_card_that_vanishes_stays_expected_until_the_node_is_measured_again(bench):
    assert bench.run().returncode == 0
    done = bench.run(cards=["", CARD], CUDA_VISIBLE_DEVICES="0")
    assert done.returncode == 1
    assert "Found 1 of 2 cards" in done.out
    before = snapshot(bench.folder.node(HERE))
    assert bench.run("--again", cards=["", CARD], CUDA_VISIBLE_DEVICES="0").returncode == 0
    (earlier,) = (bench.folder.root / "earlier").iterdir()
    assert snapshot(earlier) == before
    assert bench.results(1)[0].folder.relative_to(bench.folder.node(HERE)) not in before


@pytest.mark.parametrize(
    ("node", "environment", "found", "expected", "reason"),
    [
        ([CARD, CARD], {}, ["GPU-0", "GPU-1"], 2, ""),
        ([CARD, CARD], {"SLURM_JOB_ID": "7"}, [], 0, "Slurm gave this job no GPU"),
        ([CARD, CARD], {VISIBLE_DEVICES: "NoDevFiles"}, [], 0, "names no GPU"),
        ([CARD, CARD], {VISIBLE_DEVICES: "1,-1,0"}, ["GPU-1"], 1, ""),
        (["", CARD], {VISIBLE_DEVICES: f"GPU-{uuid_of(0)},GPU-{uuid_of(1)}"}, ["GPU-1"], 2, "No GPU is visible"),
        ([f"{CARD} MIG 1g.10gb"] * 2, {VISIBLE_DEVICES: f"MIG-{uuid_of(1)},0"}, ["MIG-1", "MIG-0"], 2, ""),
    ],
)
def test_what_counts_as_allocated(monkeypatch, node, environment, found, expected, reason):
    monkeypatch.setattr(worker, "GPU_CLASS", "tests.fleet.doubles:NodeOfGpus")
    for name in (VISIBLE_DEVICES, "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"TEST_NODE": ";".join(node), **environment}.items():
        monkeypatch.setenv(name, value)
    given = find_allocation()
    assert [card.uuid for card in given.cards] == [f"{name[:4]}{uuid_of(int(name[4:]))}" for name in found]
    assert given.expected == expected
    assert reason in given.reason


def test_a_folder_keeps_one_set_of_probes(bench, monkeypatch):
    monkeypatch.setenv(VISIBLE_DEVICES, "")
    running.run_here(bench.folder, running.requested_plan(bench.folder, None, ["demo"], bench.lab.probes))
    assert running.requested_plan(bench.folder, None, ()).probes == ["demo.first"]
    with pytest.raises(MicrobenchError, match="other settings"):
        running.run_here(bench.folder, running.requested_plan(bench.folder, "full", ()))
    with pytest.raises(MicrobenchError, match=r"Did you mean 'demo\.first'"):
        running.requested_plan(bench.folder, None, ["demo.frist"])


def test_slurms_notation():
    counts = {"(null)": 0, "gpu:8": 8, "gpu:h100:8(S:0,1),nic:4": 8, "gpu:a:2(S:0),gpu:b:1,mps:200": 3, "gpufoo:2": 0}
    assert {gres: slurm.gpus_in(gres) for gres in counts} == counts


@pytest.mark.parametrize(
    ("environment", "found"),
    [({}, 0), ({"SLURM_JOB_ID": "7"}, 1), ({"SLURM_JOB_ID": "7", "CUDA_DEVICE_ORDER": "FASTEST_FIRST"}, 0)],
)
def test_slurms_card_numbers_follow_the_pci_bus(monkeypatch, environment, found):
    monkeypatch.setattr(worker, "GPU_CLASS", "tests.fleet.doubles:NodeOfGpus")
    for name in ("SLURM_JOB_ID", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"TEST_NODE": f"{CARD};{CARD} Fast", VISIBLE_DEVICES: "1", **environment}.items():
        monkeypatch.setenv(name, value)
    assert [card.uuid for card in find_allocation().cards] == [f"GPU-{uuid_of(found)}"]
