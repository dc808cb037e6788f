"""Emulates a launch, and gathers all that follows from that alone."""

from collections.abc import Callable
from dataclasses import dataclass, field

from microbench.core.device import Device
from microbench.kernels import faults
from microbench.kernels.capture import Capture, KernelRecord
from microbench.kernels.counts import Counts, count
from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.faults import Problem
from microbench.kernels.launch import Launch
from microbench.kernels.machine import SPINNING, TOO_LONG, BlockStoppedError, Machine
from microbench.kernels.occupancy import Occupancy
from microbench.kernels.prediction.workload import Workload, workload_of
from microbench.kernels.proof import Output, OutputProof
from microbench.kernels.sampling import DEFAULT_LIMIT, Sample, Sampler

_POLLING_NOTE = "Each wait at an mbarrier is counted once. How often a warp polls while it waits depends on timing."


@dataclass
class Emulation:
    """The outcome for one launch. If there is a `reason`, there are no counts."""

    capture: Capture
    reason: str = ""
    occupancy: Occupancy | None = None
    counts: Counts | None = None
    problems: list[Problem] = field(default_factory=list)
    output: Output | None = None  # until it has been compared
    workload: Workload | None = None
    never_ends: bool = False


def emulate(
    record: KernelRecord, launch: Launch, device: Device, all_blocks: bool = False, limit: int = DEFAULT_LIMIT
) -> Emulation:
    """Emulate the blocks of the record's plan, or else choose them."""
    plan = record.plan
    choose = (lambda sampler: sampler.follow(plan)) if plan else (lambda sampler: sampler.run(all_blocks))
    machine, sample, stopped = _attempt(launch, device, limit, choose)
    waits = stopped and stopped.status == SPINNING and machine.polls_global_memory(stopped.pc)
    if waits and not plan and len(sample.plan.order) > 1 and launch.blocks == launch.grid[0] and not all_blocks:
        # A single-pass scan, for one, waits only for earlier blocks.
        machine, sample, stopped = _attempt(launch, device, limit, Sampler.run_in_order)
    found = {position: run.problems for position, run in sample.runs.items()}
    found |= {stopped.position: stopped.problems} if stopped else {}
    problems = faults.find_problems(machine, found, device, limit)
    emulation = Emulation(Capture.of(record, machine, sample.plan, limit), "", machine.occupancy, problems=problems)
    if stopped:
        emulation.reason = faults.stop_reason(machine, stopped)
        record.reason = record.reason if plan else emulation.reason
        emulation.never_ends = stopped.status in (SPINNING, TOO_LONG, s.DEADLOCK)
    elif record.reason:  # this version gets further than the one that made the capture, which holds no more
        emulation.reason = f"{record.reason} That was so when it was captured. Capture it again."
    else:
        emulation.counts = count(machine, sample, device)
        emulation.workload = workload_of(machine, sample, emulation.counts)
        emulation.output = Output(machine, sample, bool(problems))
        if (machine.program.records["op"] == ops.MBARRIER_WAIT).any() and _POLLING_NOTE not in record.notes:
            record.notes = [*record.notes, _POLLING_NOTE]
    return emulation


def _attempt(
    launch: Launch, device: Device, limit: int, choose: Callable[[Sampler], None]
) -> tuple[Machine, Sample, BlockStoppedError | None]:
    machine = Machine(launch, device)
    sampler = Sampler(machine, limit)
    try:
        choose(sampler)
    except BlockStoppedError as stopped:
        return machine, sampler.sample, stopped
    return machine, sampler.sample, None


def emulate_saved(capture: Capture, device: Device, launch: Launch | None = None) -> Emulation:
    """Emulate a saved capture again, and check its output against the card's as it was then."""
    record = capture.record
    if not record.plan:
        return Emulation(capture, record.reason)
    emulation = emulate(record, launch or capture.launch(), device, limit=record.limit)
    proof, output = record.proof, emulation.output
    if output and proof and proof.status != "inconclusive":
        if output.digest != proof.digest:
            withhold(emulation)
        elif proof.status == "differs":  # this version of the emulator is right where the earlier one was not
            record.proof = OutputProof("equal", proof.compared_bytes, 0, proof.digest)
    emulation.output = None
    return emulation


def withhold(emulation: Emulation) -> None:
    emulation.counts = emulation.workload = None
    emulation.reason = (
        "What the sampled blocks stored differs from the card's output, so their counts are withheld. Either blocks "
        "race on global memory, as a scatter with repeated indices does, or the emulator is wrong."
    )
