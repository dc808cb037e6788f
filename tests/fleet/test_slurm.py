"""`fleet run` against the real one-node Slurm of `make slurm`, and never against any other."""

import ctypes.util
import os
import subprocess
from pathlib import Path

import pytest

from microbench.fleet import slurm
from tests.fleet.running import CARD, Bench, ended, until

CONFIGURATION = Path("/run/microbench-slurm/slurm.conf")
NODE = "node1"
BOTH = [("demo.first", "ok"), ("demo.second", "ok")]
pytestmark = pytest.mark.skipif(
    not CONFIGURATION.exists() or os.geteuid() != 0, reason="needs root, and the Slurm that `make slurm` starts"
)


def ask(*words):
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def bench(lab, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(CONFIGURATION))
    lab.add("first")
    yield Bench(lab)
    ask("scancel", "--partition=accept,urgent")
    until(lambda: not ask("squeue", "--noheader"))
    if "drain" in ask("sinfo", "--noheader", "--format=%T"):
        ask("scontrol", "update", f"nodename={NODE}", "state=resume")


def job_of(bench):
    return bench.folder.plan().nodes[NODE].job


def requeued(job):
    """Wait until the job is requeued, then cancel the two-minute delay that Slurm gives a requeued job."""
    until(lambda: slurm.queue()[job].state == "PENDING")
    ask("scontrol", "update", f"jobid={job}", "starttime=now")


@pytest.mark.slow
@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a driver")
def test_without_a_card_a_job_comes_back_as_no_gpu(bench):
    done = bench.run("--partition", "accept", cards=None)
    assert done.returncode == 1
    assert "1 no GPU" in done.err
    assert "Found 0 of 2 cards. CUDA_VISIBLE_DEVICES=0,1: This machine has no NVIDIA driver." in done.out
    checked = bench.check()
    assert (checked.returncode, "0 of 1 pass (1 no GPU)" in checked.stdout) == (3, True)


def test_a_job_measures_the_cards_that_slurm_gave_it_and_a_repeat_submits_nothing(bench):
    done = bench.run("--nodes", "node[1]", cards=[CARD] * 3, CUDA_VISIBLE_DEVICES="2", SBATCH_JOB_NAME="x")
    assert done.returncode == 0, done.out + done.err
    assert [bench.attempts(place, NODE) for place in range(3)] == [BOTH[:1], BOTH[:1], []]
    job, again = job_of(bench), bench.run()
    assert (again.returncode, job_of(bench)) == (0, job)
    assert "Nodes: 1 already measured." in again.err


@pytest.mark.slow
def test_a_preempted_job_and_one_warned_of_its_time_limit_are_requeued_and_resume(bench):
    bench.add_gated("second")
    process = bench.start("--partition", "accept")
    bench.reach_gate()
    job = job_of(bench)
    assert "1 already in the queue" in bench.run("--no-wait").err

    ask("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
    requeued(job)
    assert bench.attempts(0, NODE) == BOTH[:1]

    bench.gate.with_suffix(".reached").unlink()
    bench.reach_gate()
    ask("scancel", "--batch", "--signal=USR2", job)
    requeued(job)

    bench.open_gate()
    assert ended(process).returncode == 0, process.out + process.err
    assert "Restarts=2" in ask("scontrol", "show", "job", job)
    assert bench.attempts(0, NODE) == bench.attempts(1, NODE) == BOTH
    assert len({stored.run.id for stored in bench.results(0, NODE)}) == 1


@pytest.mark.slow
def test_a_node_that_cannot_report_is_missing_with_the_reason_until_it_is_rerun(bench):
    ask("scontrol", "update", f"nodename={NODE}", "state=drain", "reason=loose cable")
    done = bench.run("--partition", "accept")
    assert done.returncode == 1
    assert "missing" in done.out
    assert "drained (loose cable)" in done.out
    ask("scontrol", "update", f"nodename={NODE}", "state=resume")

    done = bench.run("--sbatch", "hold")
    assert done.returncode == 1
    assert "cannot start: JobHeld" in done.err
    assert "It never reported" in done.out

    ask("scontrol", "release", job_of(bench))
    assert bench.run().returncode == 0
    assert bench.attempts(1, NODE) == BOTH[:1]


@pytest.mark.slow
def test_wrong_names_and_options_are_explained(bench):
    assert "Did you mean 'accept'?" in bench.run("--partition", "acept").err
    with pytest.raises(slurm.MicrobenchError, match="has no node node2, node3"):
        slurm.nodes("accept", "node[1-3]")
    assert not bench.folder.has_plan()
    done = bench.run("--partition", "accept", "--sbatch", "reservation=nothing", "--no-wait")
    assert done.returncode == 1
    assert "sbatch refused its job" in done.out
    assert "reservation" in done.out
