"""`fleet run`: write the plan, then measure this machine or have Slurm measure the nodes that lack something."""

import os
import socket
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from microbench.catalog.discovery import Catalog, Folders
from microbench.core.errors import MicrobenchError, unknown
from microbench.fleet import slurm
from microbench.fleet.folder import FleetFolder, Plan, PlannedNode, as_name
from microbench.fleet.node import measure_node
from microbench.fleet.sbatch import require_usable
from microbench.fleet.survey import left_to_do, survey
from microbench.runner.request import Request

_POLL_S = 1, 30  # at first, and at most
_PATIENCE = 10  # polls in a row that may fail, as while the controller restarts
_LIMIT_POLLS = 5  # in a row: a job's reason is out of date until the scheduler has looked at it again


def wanted_plan(folder: FleetFolder, profile: str | None, probes: Sequence[str], probe_folders: Folders = ()) -> Plan:
    """What is not said is taken from the folder's plan, if it has one."""
    old = folder.plan() if folder.has_plan() else None
    catalog = Catalog(probe_folders or (old.probe_folders if old else ()), with_adopted=False)
    request = Request.checked(
        catalog, probes or (old.probes if old else ()), profile=profile or (old.profile if old else "quick")
    )
    return Plan(request.profile, [entry.id for entry in request.probe_files], list(map(str, catalog.own_folders)))


def run_here(folder: FleetFolder, wanted: Plan, *, gpus: int | None = None, again: bool = False) -> list[str]:
    node = as_name(os.environ.get("SLURMD_NODENAME") or socket.gethostname())
    with folder.planning(wanted) as plan:
        _adopt(plan, wanted, folder)
        if gpus or node not in plan.nodes:
            plan.nodes[node] = PlannedNode(gpus or 0)
        if again:
            folder.set_aside(node)
        folder.save_plan(plan)
    measure_node(folder, node)
    return [node]


def planned_on_slurm(folder: FleetFolder) -> bool:
    return folder.has_plan() and any(node.partition for node in folder.plan().nodes.values())


def run_on_slurm(
    folder: FleetFolder,
    wanted: Plan,
    *,
    partition: str | None = None,
    hostlist: str | None = None,
    gpus: int | None = None,
    sbatch: Mapping[str, str] | None = None,
    again: bool = False,
) -> list[str]:
    """Submits a job for each node that lacks something and has none. With no nodes named, those are the plan's."""
    known, queued = slurm.nodes(partition, hostlist), slurm.queue()
    with folder.planning(wanted) as plan:
        _adopt(plan, wanted, folder)
        plan.sbatch = plan.sbatch if sbatch is None else dict(sbatch)
        require_usable(plan.sbatch)
        named = partition is not None or hostlist is not None
        names = list(known) if named else [name for name, node in plan.nodes.items() if node.partition]
        busy = [name for name in names if name in plan.nodes and plan.nodes[name].job in queued]
        if again and busy:
            jobs = " ".join(str(plan.nodes[name].job) for name in busy)
            raise MicrobenchError(f"Some of these nodes still have a job. Wait, or end them with `scancel {jobs}`.")
        for name in names:
            if name in known and name not in busy:
                plan.nodes[name] = _planned(known[name], plan.nodes.get(name), partition, gpus)
            if again:
                folder.set_aside(name)
        folder.save_plan(plan)
        idle = survey(folder, plan, Catalog(plan.probe_folders, with_adopted=False), set(names) - set(busy))
        lacking = [node.name for node in idle if any(left_to_do(node, plan))]
        for name in lacking:
            plan.nodes[name] = _submitted(folder, plan, name, known.get(name))
            folder.save_plan(plan)
    refused = sum(bool(plan.nodes[name].refusal) for name in lacking)
    counts = {
        "submitted": len(lacking) - refused,
        "already in the queue": len(busy),
        "already measured": len(idle) - len(lacking),
        "not available": refused,
    }
    _say(f"Nodes: {', '.join(f'{count} {what}' for what, count in counts.items() if count)}.")
    return names


def wait(folder: FleetFolder, names: Sequence[str]) -> None:
    """Until every job has ended or cannot start. One that cannot start stays in the queue."""
    plan = folder.plan()
    jobs = {job: name for name in names if (job := plan.nodes[name].job)}
    began, failures, last = time.monotonic(), 0, ""
    polls_over_a_limit: dict[str, int] = {}
    while jobs:
        try:
            queued, known = slurm.queue(), slurm.nodes()
            over_a_limit = slurm.over_a_limit_alone(queued)
            failures = 0
        except slurm.SlurmError:
            if (failures := failures + 1) == _PATIENCE:
                raise
        else:
            jobs = {job: name for job, name in jobs.items() if job in queued}
            polls_over_a_limit = {job: polls_over_a_limit.get(job, 0) + 1 for job in over_a_limit}
            for job, name in list(jobs.items()):
                down = known[name].unavailable(plan.sbatch) if name in known and queued[job].state == "PENDING" else ""
                if down or queued[job].stuck or polls_over_a_limit.get(job) == _LIMIT_POLLS:
                    _say(f"Job {job} of {name} cannot start: {down or queued[job].reason}")
                    del jobs[job]
            states = Counter(str(queued[job]) for job in jobs)
            if jobs and last != (last := ", ".join(f"{count} {state}" for state, count in sorted(states.items()))):
                _say(f"Jobs: {last}")
        if jobs:
            time.sleep(min(_POLL_S[1], _POLL_S[0] + (time.monotonic() - began) / 20))


def drop(folder: FleetFolder, names: Sequence[str]) -> None:
    """Takes nodes out of the fleet, and sets their results aside."""
    with folder.planning(folder.plan()) as plan:
        known = folder.nodes(plan)
        for name in names:
            if name not in known:
                raise unknown("node", name, known)
        for name in names:
            folder.set_aside(name)
            plan.nodes.pop(name, None)
            folder.save_plan(plan)


def _adopt(plan: Plan, wanted: Plan, folder: FleetFolder) -> None:
    if (plan.profile, set(plan.probes)) != (wanted.profile, set(wanted.probes)):
        raise MicrobenchError(
            f"{folder.root} holds a fleet measured with other settings (the {plan.profile} profile, "
            f"{len(plan.probes)} probes), and cards are comparable only if measured alike. "
            "Leave out --profile and --probes, or name a new --folder."
        )
    plan.probe_folders = wanted.probe_folders


def _planned(node: slurm.Node, old: PlannedNode | None, partition: str | None, gpus: int | None) -> PlannedNode:
    """A card that Slurm has lost since the first run is still expected."""
    old = old or PlannedNode()
    return PlannedNode(gpus or old.gpus or node.gpus, partition or old.partition or node.partition, old.job)


def _submitted(folder: FleetFolder, plan: Plan, name: str, node: slurm.Node | None) -> PlannedNode:
    planned = plan.nodes[name]
    refusal = node.unavailable(plan.sbatch) if node else "Slurm no longer has this node."
    if node and not refusal:
        try:
            asked = PlannedNode(node.gpus, planned.partition)  # all that it has, whatever it should have
            job = slurm.submit(folder, name, asked, plan.profile, plan.sbatch)
            return PlannedNode(planned.gpus, planned.partition, job)
        except slurm.SlurmError as error:
            refusal = str(error)
    return PlannedNode(planned.gpus, planned.partition, None, refusal)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
