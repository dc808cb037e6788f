"""Barriers and mbarriers. The trace says who arrives at each, so only the time of the last arrival is worked out."""

from microbench.kernels.emulator import tracing
from microbench.kernels.emulator.native import Record, inlined, internal
from microbench.kernels.emulator.state import BARRIERS
from microbench.kernels.simulator import state as t

NOT_WAITING = -1
_COUNT, _TIME = range(2)


@inlined
def _wake(machine: t.Machine, sm_index: int, place: int, cycle: int) -> None:
    warp, core = machine.warps[sm_index, place], machine.sub_cores[sm_index, place % t.SUB_CORES]
    warp.barrier = warp.awaited = NOT_WAITING
    warp.unblocked = cycle
    if warp.at < warp.end:
        core.ready[place // t.SUB_CORES] = max(cycle, warp.stall_ends, warp.clear)
        core.next = min(core.next, max(core.now, core.ready[place // t.SUB_CORES]))


@internal
def arrive_at_barrier(
    ins: Record, machine: t.Machine, card: Record, sm_index: int, place: int, details: int, arrival: int
) -> None:
    warp = machine.warps[sm_index, place]
    slot, barrier = machine.slots[sm_index, warp.slot], details % BARRIERS
    slot.arrived[barrier] += 1
    slot.expected[barrier] = details >> tracing.BARRIER_WARPS_SHIFT
    slot.last_arrival[barrier] = max(slot.last_arrival[barrier], arrival)
    if not ins.only_arrives:
        warp.barrier, warp.unblocked, warp.blocked_by = barrier, t.NEVER, t.AT_BARRIER
    release_barrier(machine, card, sm_index, warp.slot, barrier, arrival)


@internal
def release_barrier(machine: t.Machine, card: Record, sm_index: int, slot_index: int, barrier: int, cycle: int) -> None:
    """Release a barrier if all its warps have arrived. A warp that has exited is not waited for."""
    slot = machine.slots[sm_index, slot_index]
    if slot.arrived[barrier] and slot.arrived[barrier] >= min(slot.expected[barrier], slot.live_warps):
        slot.arrived[barrier] = 0
        for place in range(slot_index * card.warps_per_block, (slot_index + 1) * card.warps_per_block):
            if machine.warps[sm_index, place].barrier == barrier:
                _wake(machine, sm_index, place, max(slot.last_arrival[barrier], cycle) + card.barrier_latency)


@inlined
def _phase_of(work: t.Work, trace: Record, details: int) -> int:
    """Return the index of an mbarrier's phase among those of a trace, or -1 if nothing arrives at it."""
    low, high = 0, trace.phase_count
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if work.phase_keys[trace.first_phase + middle] < details else (low, middle)
    return low if low < trace.phase_count and work.phase_keys[trace.first_phase + low] == details else -1


@internal
def arrive_at_mbarrier(
    work: t.Work, machine: t.Machine, sm_index: int, slot_index: int, details: int, arrival: int
) -> None:
    trace = work.traces[machine.slots[sm_index, slot_index].trace]
    index = _phase_of(work, trace, details)
    phase = machine.phases[sm_index, slot_index, index]
    phase[_COUNT] += 1
    phase[_TIME] = max(phase[_TIME], arrival)
    if phase[_COUNT] == work.phase_arrivals[trace.first_phase + index]:
        for place in range(machine.warps.shape[1]):
            if machine.warps[sm_index, place].awaited == index and machine.warps[sm_index, place].slot == slot_index:
                _wake(machine, sm_index, place, phase[_TIME])


@internal
def wait_for_mbarrier(work: t.Work, machine: t.Machine, sm_index: int, place: int, details: int) -> None:
    warp = machine.warps[sm_index, place]
    trace = work.traces[machine.slots[sm_index, warp.slot].trace]
    index = _phase_of(work, trace, details)
    if index >= 0:
        phase = machine.phases[sm_index, warp.slot, index]
        warp.unblocked, warp.blocked_by = phase[_TIME], t.LONG_SCOREBOARD
        if phase[_COUNT] < work.phase_arrivals[trace.first_phase + index]:
            warp.unblocked, warp.awaited = t.NEVER, index
