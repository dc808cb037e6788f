"""The interface to Slurm: lists nodes and queued jobs, and submits one job per node through submitit."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.fleet import sbatch
from microbench.fleet.folder import FleetFolder, Plan
from microbench.fleet.node import measure_node

JOB_NAME = "microbench-fleet"
_UNAVAILABLE = ("down", "drain", "fail", "future", "inval", "unknown")
# Pending reasons, from Slurm's job_state_reason.c, that last until someone changes the job or the cluster.
_NEVER_STARTS = re.compile(
    r"held|JobHold|BadConstraints|Invalid|Partition(Config|Down|Inactive|\w+Limit)|Per(Job|Node|Limit)|QOSMin"
    r"|NotAllowed|Never|ReservationDeleted|Reserved for maintenance",
    re.IGNORECASE,
)
# These limits are shared with other jobs of the same user, account or QOS, and clear only when one of those ends.
_SHARED_LIMITS = {"user": r"PerUser", "account": r"^Assoc|PerAccount", "qos": r"^QOS"}
_TIMEOUT_S = 120  # for one Slurm command
_START_MINUTES = 15  # allows for a first compile
_MINUTES_PER_CARD = {"quick": 4, "full": 20}
_MAX_RESTARTS = 10  # otherwise a time limit that is too short for one probe would requeue a job for ever
_WARNING_S = 60  # a job requeues itself this long before its time limit


class SlurmError(MicrobenchError):
    """A Slurm command failed."""


@dataclass(frozen=True)
class Node:
    name: str
    partition: str
    gpus: int
    state: str  # as sinfo writes it, with its suffix
    reason: str

    def why_unavailable(self, options: Mapping[str, str]) -> str:
        """Return why a job with these sbatch options would not start on the node, or "" if it would."""
        if self.state.startswith(_UNAVAILABLE) or self.state.endswith("*"):  # a star means "not responding"
            reason = "" if self.reason in ("", "none") else f" ({self.reason})"
            return f"Its Slurm state is {self.state}{reason}."
        reserved = self.state.startswith(("maint", "reserved")) or self.state.endswith("$")
        if reserved and not sbatch.names_a_reservation(options):
            return f"Its Slurm state is {self.state}. If the reservation is yours, add --sbatch reservation=NAME."
        return ""


@dataclass(frozen=True)
class QueuedJob:
    state: str
    reason: str

    def __str__(self) -> str:
        waits = self.state == "PENDING" and self.reason != "None"
        return f"pending ({self.reason.partition(',')[0]})" if waits else self.state.lower()

    @property
    def never_starts(self) -> bool:
        return self.state == "PENDING" and bool(_NEVER_STARTS.search(self.reason))


def nodes(partition: str | None = None, hostlist: str | None = None) -> dict[str, Node]:
    """Return the cluster's nodes, limited to a partition and to a host list such as gpu[001-200] if those are given."""
    # Only --all shows the partitions that are hidden or closed to this user. They are the last choice.
    listed = _listed_nodes() + _listed_nodes("--all")
    partitions = {node.partition for node in listed}
    if partition is not None and partition not in partitions:
        raise unknown_name_error("Slurm partition", partition, partitions)
    by_name: dict[str, Node] = {}
    for node in listed:
        if partition in (None, node.partition):
            by_name.setdefault(node.name, node)
    if hostlist is None:
        return by_name
    hostlist = ",".join(hostlist.replace(",", " ").split())
    if not re.fullmatch(r"\w[\w.,\[\]-]*", hostlist):
        raise MicrobenchError(f"{hostlist!r} is not a list of nodes. Write it like gpu[001-200],gpu207.")
    wanted = _run("scontrol", "show", "hostnames", hostlist)
    if unknown_nodes := [name for name in wanted or [hostlist] if name not in by_name]:
        place = f"The partition {partition}" if partition else "Slurm"
        raise MicrobenchError(f"{place} has no node {', '.join(unknown_nodes[:10])}. See `sinfo --Node`.")
    return {name: by_name[name] for name in wanted}


def _listed_nodes(*options: str) -> list[Node]:
    """Return each node once per partition that it is in. The default partition, marked with a star, comes first."""
    listed = _run("sinfo", *options, "--Node", "--noheader", "--format=%N|%P|%G|%T|%E")
    default: list[Node] = []
    others: list[Node] = []
    for name, partition, gres, state, reason in _split_fields(listed, 5):
        node = Node(name, partition.rstrip("*"), gpus_in(gres), state, reason)
        (default if "*" in partition else others).append(node)
    return default + others


def _split_fields(lines: Sequence[str], fields: int) -> list[list[str]]:
    """Split lines at `|`, and skip those with too few fields, such as a cluster's name."""
    return [row for line in lines if len(row := line.split("|", fields - 1)) == fields]


def gpus_in(gres: str) -> int:
    """Count the GPUs in a Gres string such as `gpu:h100:8(S:0-1),nic:4`."""
    resources = map(str.strip, re.sub(r"\(.*?\)", "", gres).split(","))
    counts = [resource.rpartition(":")[2] for resource in resources if resource.partition(":")[0] == "gpu"]
    return sum(int(count) if count.isdecimal() else 1 for count in counts)


def queue() -> dict[str, QueuedJob]:
    """Return the fleet jobs that have not ended, by job id."""
    lines = _run("squeue", "--all", "--noheader", f"--name={JOB_NAME}", "--format=%i|%T|%r")
    return {job: QueuedJob(state, reason) for job, state, reason in _split_fields(lines, 3)}


def blocked_by_limit(jobs: Mapping[str, QueuedJob]) -> set[str]:
    """Return the jobs that exceed a shared limit by themselves, such as a job for 8 cards where a user may have 4."""
    limited: dict[str, str] = {}
    for job, queued in jobs.items():
        for scope, pattern in _SHARED_LIMITS.items():
            if queued.state == "PENDING" and re.search(pattern, queued.reason):
                limited.setdefault(job, scope)
    if not limited:
        return set()
    rows = _split_fields(_run("squeue", "--all", "--noheader", "--format=%i|%T|%u|%a|%q"), 5)
    owners = {job: dict(zip(_SHARED_LIMITS, names, strict=True)) for job, _, *names in rows}
    in_use = {owner for job, state, *_ in rows if state != "PENDING" for owner in owners[job].items()}
    return {job for job, scope in limited.items() if job not in owners or (scope, owners[job][scope]) not in in_use}


def submit(folder: FleetFolder, plan: Plan, node: Node) -> str:
    """Submit a job for all the cards that the node has, and return its id. It is exclusive, to avoid contention."""
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    logs = folder.logs.resolve()
    if re.search(r"[%\\'\r\n]", str(logs)):
        raise MicrobenchError(f"Slurm cannot write logs to {logs}. Choose a --folder without %, \\ or quotes.")
    # Without srun, Python is the batch step itself, and gets all the job's CPUs and signals.
    executor = SlurmExecutor(logs, _MAX_RESTARTS, python=f"exec {shlex.quote(sys.executable)} -P")
    parameters = sbatch.with_defaults(plan.sbatch) | {"signal": f"B:USR2@{_WARNING_S}"}
    executor.update_parameters(
        job_name=JOB_NAME,
        partition=plan.nodes[node.name].partition,
        nodelist=node.name,
        gres=f"gpu:{node.gpus}" if node.gpus else None,
        time=_START_MINUTES + _MINUTES_PER_CARD[plan.profile] * node.gpus,
        wckey=None,
        use_srun=False,
        stderr_to_stdout=True,
        additional_parameters={name: value or True for name, value in parameters.items()},
    )
    try:
        with sbatch.environment(plan.sbatch):
            return str(executor.submit(_Job(folder.root.resolve(), node.name)).job_id)
    except FailedJobError as error:
        raise SlurmError(f"sbatch refused its job: {' '.join(str(error).split())}") from None
    except FailedSubmissionError as error:
        reply = str(error).partition("\n")[0]
        raise SlurmError(f"sbatch gave no job id ({reply}). See `squeue --name={JOB_NAME}`.") from None


@dataclass(frozen=True)
class _Job:
    root: Path
    node: str

    def __call__(self) -> None:
        # submitit ignores SIGTERM, and a cancelled job would then store its killed workers as faults of the cards.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            measure_node(FleetFolder(self.root), self.node)
        except KeyboardInterrupt:
            print("Stopped by Slurm. Finished probes are saved.", file=sys.stderr, flush=True)
            time.sleep(2)  # after a pre-emption, SIGUSR2 may follow, and submitit then requeues the job
            sys.exit(128 + signal.SIGTERM)

    def checkpoint(self) -> Any:
        """Let submitit requeue the job at its time limit. The stored results are its only state."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self) if int(os.environ.get("SLURM_RESTART_COUNT", 0)) < _MAX_RESTARTS else None


def _run(*command: str) -> list[str]:
    if shutil.which(command[0]) is None:
        raise MicrobenchError(
            f"Slurm's {command[0]} is not on the PATH. Run this on a login node of the cluster, "
            "or leave out --partition and --nodes to measure this machine."
        )
    # A user's defaults for these commands would filter or reshape their output.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SINFO_", "SQUEUE_"))}
    try:
        process = subprocess.run(command, capture_output=True, errors="replace", env=environment, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} did not answer in {_TIMEOUT_S} s. Check `scontrol ping`.") from None
    if process.returncode:
        raise SlurmError(f"{command[0]} failed ({' '.join(process.stderr.split())}). Check `scontrol ping`.")
    return process.stdout.splitlines()
