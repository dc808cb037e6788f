"""Runs wgmma, mbarrier and TMA instructions, and wakes the warps that wait at them.

Each takes effect at once, and the race check holds the kernel to waiting for it. An instruction that has to wait is
not executed: its warp sleeps, and tries it again when something that it may be waiting for has happened.
"""

from microbench.kernels.emulator import mbarriers, ops, warpgroups
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.bulk_copies import copy_in_bulk
from microbench.kernels.emulator.control import let_other_lanes_run, refuse, stop, wait_for_copies
from microbench.kernels.emulator.native import Record, internal, lowest_bit
from microbench.kernels.emulator.wgmma import multiply_async

_MOST_TIMEOUTS = 64  # of one warp, with no effect on any other, before its wait is taken to be endless


@internal
def execute_async(ins: Record, warp: Record, block: Record, memory: s.Memory, pc: int, lanes: int) -> bool:
    """Return whether the instruction was executed. If not, the warp is back at it."""
    op, proceeds = ins.op, True
    if op <= ops.WGMMA_WAIT and lanes != s.ALL_LANES:
        refuse(block, warp, s.PARTIAL_WARP, 0)
    elif op == ops.WGMMA or op == ops.WGMMA_COMMIT:
        if op == ops.WGMMA:
            multiply_async(ins, warp, block, memory, pc)
        if ins.commits:
            warpgroups.commit(warp, block)
    elif op == ops.WGMMA_WAIT:
        proceeds = warpgroups.wait_for_wgmma(warp, block, ins.table)
    elif op == ops.GROUP_ARRIVE:
        warpgroups.arrive(warp, block, ins.variant)
    elif op == ops.GROUP_WAIT:
        proceeds = warpgroups.wait_for_arrivals(warp, block, ins.variant)
    elif op == ops.SET_REGISTERS:
        proceeds = warpgroups.set_registers(ins, warp, block)
    elif op == ops.MBARRIER_INIT:
        mbarriers.initialise(warp, block)
    elif op == ops.MBARRIER_ARRIVE or op == ops.COPY_ARRIVE:
        mbarriers.arrive(ins, warp, block, lanes)
    elif op == ops.MBARRIER_WAIT:
        proceeds = mbarriers.wait(ins, warp, block, lanes)
    elif op == ops.BULK_COMMIT:
        warp.committed_copies += 1
    elif op == ops.BULK_WAIT:
        wait_for_copies(warp, ins.table)
    else:
        copy_in_bulk(ins, warp, block, memory, pc)
    if proceeds and block.status == s.RUNNING:
        return True
    warp.pc = pc
    if block.status == s.RUNNING:
        other_reason = s.AT_REGISTER_POOL if op == ops.SET_REGISTERS else s.AT_OTHER_WARPS
        _sleep(warp, s.AT_MBARRIER if op == ops.MBARRIER_WAIT else other_reason)
    return False


@internal
def _sleep(warp: Record, reason: int) -> None:
    """Make a warp wait, once its other groups of lanes have had their turn. They may be what it waits for."""
    if warp.waiting_groups < warp.parked:
        warp.waiting_groups += 1
        let_other_lanes_run(warp)
    else:
        warp.waiting_groups, warp.barrier = 0, reason


@internal
def wake_warps(warps: Record, block: Record) -> None:
    block.wakes = 0
    for index in range(block.warp_count):
        warp = warps[index]
        warp.timeouts = 0
        if warp.barrier >= s.AT_MBARRIER:
            warp.barrier = s.NO_BARRIER


@internal
def end_stall(warps: Record, current: Record, block: Record) -> None:
    """Once every warp waits, let one wait at an mbarrier time out, or else stop the block as deadlocked.

    A kernel may only look at an mbarrier, and go on if the phase has not completed. On the hardware that times out too.
    """
    patient, blamed, most_blame = -1, current.index, 0
    for index in range(block.warp_count):
        warp = warps[index]
        blame = 4 if warp.barrier == s.AT_REGISTER_POOL else 2 if warp.barrier == s.AT_OTHER_WARPS else 0
        if warp.barrier == s.AT_MBARRIER:
            blame = 3 if block.mbarrier_bytes[warp.awaited_mbarrier] else 1
            if patient < 0 or warp.timeouts < warps[patient].timeouts:
                patient = index
        if blame > most_blame:  # the wait that the others most likely follow from
            blamed, most_blame = index, blame
    if patient >= 0 and warps[patient].timeouts < _MOST_TIMEOUTS:
        warp = warps[patient]
        warp.timeouts += 1
        warp.may_time_out, warp.barrier = 1, s.NO_BARRIER
    else:
        warp = warps[blamed]
        block.address[0] = warp.awaited_mbarrier
        stop(block, warp, s.DEADLOCK, warp.last_pc, lowest_bit(warp.active if warp.active else warp.live))
