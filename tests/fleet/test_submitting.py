"""`fleet run` against mock Slurm commands, for what a cluster of one node cannot show."""

import os
import time

import pytest

from microbench.core.errors import MicrobenchError
from microbench.fleet import sbatch
from microbench.fleet.folder import FleetFolder
from tests import command

COMMANDS = {
    "sinfo": 'case "$*" in *--all*) cat "$MOCK/closed";; esac; cat "$MOCK/open"',
    "squeue": 'case "$*" in *%u*) cat "$MOCK/owners";; *) cat "$MOCK/queue";; esac',
    "scontrol": 'echo "$3"',
    "sbatch": 'cp "$1" "$MOCK/script"; env > "$MOCK/environment"; cat "$MOCK/answer"; cp "$MOCK/pending" "$MOCK/queue"',
    "srun": "exit 1",
}
MAX_POLLS = 20  # after this many, the job leaves the queue


class Cluster:
    def __init__(self, root):
        self.root, self.folder, self.polls = root, FleetFolder(root / "fleet"), 0
        for name, script in COMMANDS.items():
            (root / name).write_text(f"#!/bin/sh\n{script}\n")
            (root / name).chmod(0o755)
        self.has(open="n1|gpu|gpu:8|idle|none", answer="Submitted batch job 7")
        self.has(closed="", queue="", pending="", owners="7|PENDING|ada|ops|normal")

    def has(self, **texts):
        for name, text in texts.items():
            (self.root / name).write_text(f"{text}\n" if text else "")

    def run(self, *arguments, **env):
        env |= {"MOCK": str(self.root), "PATH": f"{self.root}{os.pathsep}{os.environ['PATH']}"}
        words = ["--folder", self.folder.root, "--nodes", "n1", "--probes", "bandwidth.dram", *arguments]
        return command.microbench("fleet", "run", *words, env=env)

    def poll(self, _seconds):
        self.polls += 1
        if self.polls == MAX_POLLS:
            self.has(queue="")

    @property
    def options(self):
        lines = (self.root / "script").read_text().splitlines()
        return dict(line.removeprefix("#SBATCH --").partition("=")[::2] for line in lines if line.startswith("#SBATCH"))

    @property
    def variables(self):
        return {line.partition("=")[0] for line in (self.root / "environment").read_text().splitlines()}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    mock = Cluster(tmp_path)
    clock = type("Clock", (), {"sleep": mock.poll, "monotonic": time.monotonic})
    monkeypatch.setattr("microbench.fleet.running.time", clock)
    return mock


def test_no_variable_overrides_an_option_and_the_others_stay_as_defaults(cluster):
    overriding = ["ACCOUNT", "RESERVATION", "TIMELIMIT", "MEM_PER_CPU", "MEM_PER_NODE", "CLUSTERS", "REQ_SWITCH"]
    env = {f"SBATCH_{name}": "1" for name in (*overriding, "QOS", "CONSTRAINT")}
    options = ["account=ops", "reserv=burn-in", "switches=1", "mem-bind=local"]
    done = cluster.run("--no-wait", *(f"--sbatch={option}" for option in options), **env)
    assert done.returncode == 0, done.stderr
    assert cluster.variables & env.keys() == {"SBATCH_QOS", "SBATCH_CONSTRAINT"}
    assert [cluster.options[name] for name in ("account", "time", "mem", "mem-bind")] == ["ops", "47", "0", "local"]


def test_a_users_option_replaces_the_default_that_it_excludes():
    options = sbatch.parse_options(["mem-per-gpu=64G", "--no-requeue", "comment=a b"])
    assert sbatch.with_defaults(options) == {"exclusive": "", "mem-per-gpu": "64G", "no-requeue": "", "comment": "a b"}


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("-A ops", "not a long option"),
        ("qos=a\nb", "not a long option"),
        ("gres=gpu:1", "itself"),
        ("part=gpu", "partition"),
        ("parsable", "parsable"),
        ("test-only", "test-only"),
        ("clusters=other", "SLURM_CLUSTERS"),
    ],
)
def test_an_option_that_would_lose_the_job_is_refused(option, cause):
    with pytest.raises(MicrobenchError, match=cause):
        sbatch.parse_options([option])


def test_an_answer_without_a_job_is_the_nodes_reason(cluster):
    cluster.has(answer="Thank you")
    assert cluster.run("--no-wait").returncode == 1
    assert "Thank you" in cluster.folder.plan().nodes["n1"].refusal


@pytest.mark.parametrize(
    ("reason", "running", "waits"),
    [
        ("QOSMaxGRESPerNode", "ada|ops|normal", False),
        ("AssocMaxGRESPerNode", "ada|ops|normal", False),
        ("QOSMaxCpuPerNode", "ada|ops|normal", False),
        ("QOSMinGRES", "ada|ops|normal", False),
        ("AccountNotAllowed", "ada|ops|normal", False),
        ("QOSNotAllowed", "ada|ops|normal", False),
        ("ReqNodeNotAvail, Reserved for maintenance", "ada|ops|normal", False),
        ("QOSMaxGRESPerUser", "bob|ops|normal", False),
        ("QOSMaxGRESPerUser", "ada|ops|normal", True),
        ("AssocGrpGRES", "bob|lab|normal", False),
        ("AssocGrpGRES", "bob|ops|high", True),
        ("QOSGrpGRES", "bob|lab|normal", True),
        ("Resources", "bob|lab|high", True),
    ],
)
def test_the_command_waits_only_for_a_job_that_can_start(cluster, reason, running, waits):
    cluster.has(pending=f"CLUSTER: one\n7|PENDING|{reason}", owners=f"7|PENDING|ada|ops|normal\n3|RUNNING|{running}")
    done = cluster.run()
    assert done.returncode == 1
    assert (cluster.polls == MAX_POLLS, f"cannot start: {reason}" in done.stderr) == (waits, not waits)


@pytest.mark.parametrize("state", ["maint", "reserved", "allocated$"])
def test_a_reserved_node_gets_a_job_only_with_a_reservation(cluster, state):
    cluster.has(open=f"n1|gpu|gpu:8|{state}|none", pending="7|PENDING|None")
    done = cluster.run()
    assert (done.returncode, cluster.folder.plan().nodes["n1"].job) == (1, None)
    assert "--sbatch reservation=" in done.stdout
    cluster.run("--sbatch", "reservation=burn-in")
    assert (cluster.folder.plan().nodes["n1"].job, cluster.polls) == ("7", MAX_POLLS)


@pytest.mark.parametrize(
    ("shown", "named", "chosen"),
    [
        ("n1|gpu|gpu:8|idle|none", [], "gpu"),
        ("", [], "admin"),
        ("n1|gpu|gpu:8|idle|none", ["--partition=admin"], "admin"),
    ],
)
def test_a_hidden_or_closed_partition_is_the_last_choice(cluster, shown, named, chosen):
    cluster.has(closed="n1|admin*|gpu:8|idle|none", open=shown)
    assert cluster.run("--no-wait", *named).returncode == 0
    assert cluster.options["partition"] == chosen
