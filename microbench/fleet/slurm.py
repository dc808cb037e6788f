"""Slurm: which nodes there are, a job for each through submitit, and which jobs are still to end."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from microbench.core.environment import child_environment
from microbench.core.errors import MicrobenchError, unknown
from microbench.fleet.cards import VISIBLE
from microbench.fleet.folder import FleetFolder, PlannedNode
from microbench.fleet.node import measure_node

JOB_NAME = "microbench-fleet"
_OWN_OPTIONS = ("array", "gres", "job-name", "nodelist", "nodes", "output", "partition", "signal")
# A user's defaults for sbatch would override those options.
_OVERRIDING = ("ARRAY", "EXCLUSIVE", "GPUS", "GRES", "JOB_NAME", "NO_REQUEUE", "OUTPUT", "PARTITION", "SIGNAL", "WAIT")
_UNAVAILABLE = ("down", "drain", "fail", "future", "inval", "unknown")
_NEVER_STARTS = re.compile(r"held|BadConstraints|Invalid|Partition(Config|Down|Inactive|\w+Limit)|PerJob|Never", re.I)
_COMMAND_LIMIT_S = 120
_START_MINUTES = 15  # for a first compile
_CARD_MINUTES = {"quick": 4, "full": 20}
_MOST_RESTARTS = 10  # or a time limit that is too short for one probe would requeue a job for ever
_WARNING_S = 60  # before the time limit, at which a job requeues itself


class SlurmError(MicrobenchError):
    """A Slurm command failed."""


@dataclass(frozen=True)
class Node:
    name: str
    partition: str
    gpus: int
    unavailable: str  # why no job would start there


@dataclass(frozen=True)
class Queued:
    state: str
    reason: str

    def __str__(self) -> str:
        waits = self.state == "PENDING" and self.reason != "None"
        return f"pending ({self.reason.partition(',')[0]})" if waits else self.state.lower()

    @property
    def stuck(self) -> bool:
        return self.state == "PENDING" and bool(_NEVER_STARTS.search(self.reason))


def nodes(partition: str | None = None, hostlist: str | None = None) -> dict[str, Node]:
    """Of a partition, of a list such as gpu[001-200], of both at once, or all."""
    listed = _ask("sinfo", "--all", "--Node", "--noheader", "--format=%N|%P|%G|%T|%E")
    rows = sorted((line.split("|", 4) for line in listed if line.count("|") >= 4), key=lambda row: "*" not in row[1])
    every = [Node(name, own.rstrip("*"), gpus_in(gres), _unavailable(*state)) for name, own, gres, *state in rows]
    if partition is not None and partition not in (partitions := {node.partition for node in every}):
        raise unknown("Slurm partition", partition, partitions)
    found: dict[str, Node] = {}
    for node in every:  # the default partition comes first
        if partition in (None, node.partition):
            found.setdefault(node.name, node)
    if hostlist is None:
        return found
    if not re.fullmatch(r"\w[\w.,\[\]-]*", hostlist := ",".join(hostlist.replace(",", " ").split())):
        raise MicrobenchError(f"{hostlist!r} is not a list of nodes. Write it like gpu[001-200],gpu207.")
    wanted = _ask("scontrol", "show", "hostnames", hostlist)
    if strangers := [name for name in wanted or [hostlist] if name not in found]:
        place = f"The partition {partition}" if partition else "Slurm"
        raise MicrobenchError(f"{place} has no node {', '.join(strangers[:10])}. See `sinfo --Node`.")
    return {name: found[name] for name in wanted}


def gpus_in(gres: str) -> int:
    """From Slurm's notation: `gpu:h100:8(S:0-1),nic:4`."""
    kinds = (entry.strip().split(":") for entry in re.sub(r"\(.*?\)", "", gres).split(","))
    return sum(int(kind[-1]) if kind[-1].isdecimal() else 1 for kind in kinds if kind[0] == "gpu")


def _unavailable(state: str, reason: str) -> str:
    if not state.startswith(_UNAVAILABLE) and not state.endswith("*"):  # the star marks a node that is silent
        return ""
    return f"Slurm has it as {state}{'' if reason in ('', 'none') else f' ({reason})'}."


def queue() -> dict[str, Queued]:
    """The fleet jobs that have not ended, by id."""
    lines = _ask("squeue", "--all", "--noheader", f"--name={JOB_NAME}", "--format=%i|%T|%r")
    return {job: Queued(state, reason) for job, state, reason in (line.split("|", 2) for line in lines)}


def sbatch_options(given: Sequence[str]) -> dict[str, str]:
    options = {}
    for text in filter(str.strip, given):
        if not (match := re.fullmatch(r"(?:--)?([a-z][a-z-]+)(?:=([^\r\n]+))?", text.strip())):
            raise MicrobenchError(f"--sbatch {text!r} is not a long option of sbatch. Write it like account=ops.")
        if match[1] in _OWN_OPTIONS:
            raise MicrobenchError(f"`fleet run` sets sbatch's --{match[1]} itself. Leave it out; see --help.")
        options[match[1]] = match[2] or ""
    return options


def submit(folder: FleetFolder, node: str, planned: PlannedNode, profile: str, options: Mapping[str, str]) -> str:
    """One job that has the whole node, since another job's work would change the figures. Returns its id."""
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError

    logs = folder.logs.resolve()
    if re.search(r"[%\\'\r\n]", str(logs)):
        raise MicrobenchError(f"Slurm cannot write logs to {logs}. Choose a --folder without %, \\ or quotes.")
    # Without srun, Python is the batch step itself, and has every CPU and every signal of the job.
    executor = SlurmExecutor(logs, _MOST_RESTARTS, python=f"exec {shlex.quote(sys.executable)} -P")
    own: dict[str, Any] = {"exclusive": True, "requeue": True, "signal": f"B:USR2@{_WARNING_S}"}
    if not any(name.startswith("mem") for name in options):
        own["mem"] = 0  # all of the node's
    executor.update_parameters(
        job_name=JOB_NAME,
        partition=planned.partition,
        nodelist=node,
        gres=f"gpu:{planned.gpus}" if planned.gpus else None,
        time=_START_MINUTES + _CARD_MINUTES[profile] * planned.gpus,
        wckey=None,
        use_srun=False,
        stderr_to_stdout=True,
        additional_parameters=own | {name: value or True for name, value in options.items()},
    )
    try:
        with _job_environment():
            return str(executor.submit(_Job(folder.root.resolve(), node)).job_id)
    except FailedJobError as error:
        raise SlurmError(f"sbatch refused its job: {' '.join(str(error).split())}") from None


@contextlib.contextmanager
def _job_environment() -> Iterator[None]:
    """sbatch hands a job this process's environment, whose cards and allocation are not the job's."""
    before, inherited = dict(os.environ), child_environment()
    os.environ.clear()
    os.environ.update({name: value for name, value in inherited.items() if _handed_on(name, inherited)})
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _handed_on(name: str, environment: Mapping[str, str]) -> bool:
    of_a_job = "SLURM_JOB_ID" in environment and name.startswith("SLURM_") and not name.startswith("SLURM_CONF")
    return not (of_a_job or name == VISIBLE or name.startswith(tuple(f"SBATCH_{own}" for own in _OVERRIDING)))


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
            time.sleep(2)  # where pre-emption cancels, SIGUSR2 may follow, on which submitit requeues
            sys.exit(128 + signal.SIGTERM)

    def checkpoint(self) -> Any:
        """Lets submitit requeue the job at its time limit. The stored results are all the state there is."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self) if int(os.environ.get("SLURM_RESTART_COUNT", 0)) < _MOST_RESTARTS else None


def _ask(*command: str) -> list[str]:
    if shutil.which(command[0]) is None:
        raise MicrobenchError(
            f"Slurm's {command[0]} is not on the PATH. Run this on a login node of the cluster, "
            "or leave out --partition and --nodes to measure this machine."
        )
    # A user's defaults for these commands would filter or reshape their output.
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("SINFO_", "SQUEUE_"))}
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", env=plain, timeout=_COMMAND_LIMIT_S)
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} did not answer in {_COMMAND_LIMIT_S} s. Check `scontrol ping`.") from None
    if done.returncode:
        raise SlurmError(f"{command[0]} failed ({' '.join(done.stderr.split())}). Check `scontrol ping`.")
    return done.stdout.splitlines()
