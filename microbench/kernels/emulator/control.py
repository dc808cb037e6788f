"""Branches, divergence, reconvergence and barriers.

As on the hardware, a divergent branch splits a warp into groups of lanes, and they join again only at a convergence
barrier or a WARPSYNC. One group runs, and the others are parked.
"""

from microbench.kernels.emulator import ops, tracing
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.native import Record, count_ones, internal, lowest_bit
from microbench.kernels.emulator.problems import join_clocks
from microbench.kernels.emulator.registers import lanes_with, predicate, signed, write_results

INSTRUCTION_SHIFT = 4  # an instruction has 16 bytes
# After so many YIELDs a loop is taken to wait for lanes of its own warp, as a spin lock does.
_PATIENCE = 4096


@internal
def execute_control(ins: Record, warp: Record, block: Record, lanes: int) -> None:
    """Run a control instruction. `warp.pc` is already that of the next one."""
    op = ins.op
    lanes &= predicate(warp, ins.reads[0])
    if not lanes or op == ops.NOTHING:
        return
    first = warp.values[0, lowest_bit(lanes)]
    if op == ops.BRANCH:
        if ins.variant == ops.IF_ALL and lanes != warp.active:
            refuse(block, warp, s.PARTIAL_WARP, 0)
        _jump(warp, warp.active if ins.variant == ops.IF_ANY else lanes, ins.target)
    elif op == ops.SET_CONVERGENCE:
        warp.convergence[ins.variant] = lanes
    elif op == ops.CONVERGE:
        _park(warp, lanes, warp.pc, ins.variant, 0)
    elif op == ops.EXIT:
        warp.live &= ~lanes
        warp.active &= ~lanes
    elif op == ops.BARRIER:
        _arrive(ins, warp, block, lanes, first & (s.BARRIERS - 1))
    elif op == ops.BREAK:
        warp.convergence[ins.variant] &= ~lanes
    elif op == ops.WARP_SYNC:
        for lane in range(s.LANES):
            if (lanes & warp.active) >> lane & 1:
                members = warp.values[0, lane]
                _park(warp, lanes & lanes_with(warp, members), warp.pc, s.AT_WARP_SYNC + ins.variant, members)
    elif op == ops.BRANCH_DIVERGED:
        if lanes != first & warp.live or lanes & ~lanes_with(warp, first):
            _jump(warp, lanes, ins.target)
    elif op == ops.BRANCH_INDIRECT or op == ops.CALL_ABSOLUTE:
        _jump_indirect(ins, warp, block, lanes)
    elif op == ops.YIELD:
        warp.yields += 1
        if warp.yields % _PATIENCE == 0 and warp.parked:
            _release_early(warp)
            let_other_lanes_run(warp)
    elif op == ops.COMMIT_COPIES:
        warp.committed_copies += 1
    elif op == ops.WAIT_COPIES:
        wait_for_copies(warp, ins.table)
    elif op == ops.RESTORE_CONVERGENCE:
        warp.convergence[ins.variant] = first
    elif op == ops.SAVE_CONVERGENCE or op == ops.BARRIER_RESULT:
        value = warp.barrier_result if op == ops.BARRIER_RESULT else warp.convergence[ins.variant]
        for lane in range(s.LANES):
            warp.result[lane] = value
        warp.p = s.ALL_LANES if value else 0
        write_results(ins, warp, lanes)
        if ins.flush:
            warp.convergence[ins.variant] = 0
    else:
        stop(block, warp, s.TRAPPED if op == ops.TRAP else s.UNKNOWN_INSTRUCTION, warp.pc - 1, lowest_bit(lanes))


@internal
def stop(block: Record, warp: Record, status: int, pc: int, lane: int) -> None:
    block.status, block.stopped_pc, block.stopped_thread = status, pc, s.LANES * warp.index + lane


@internal
def refuse(block: Record, warp: Record, refusal: int, value: int) -> None:
    """Stop at the current instruction, whose operands are invalid or not emulated. `value` is the one at fault."""
    block.refusal, block.address[0] = refusal, value
    stop(block, warp, s.REFUSED, warp.last_pc, lowest_bit(warp.active))


@internal
def wait_for_copies(warp: Record, unfinished_groups: int) -> None:
    agent = s.COPY_AGENTS + warp.index
    warp.finished[agent] = max(warp.finished[agent], warp.committed_copies - unfinished_groups)


@internal
def _jump(warp: Record, lanes: int, target: int) -> None:
    if lanes == warp.active:
        warp.pc = target
    else:
        _park(warp, lanes, target, s.READY, 0)


@internal
def _jump_indirect(ins: Record, warp: Record, block: Record, lanes: int) -> None:
    """Jump to the first lane's address. As on the hardware, lanes with other addresses issue the instruction again."""
    here, lane = warp.pc - 1, lowest_bit(lanes)
    address = warp.values[0, lane]
    together = lanes & lanes_with(warp, address)
    if together != lanes:
        _park(warp, lanes & ~together, here, s.READY, 0)
    if ins.op == ops.BRANCH_INDIRECT:
        _jump(warp, together, ins.target + (signed(address, 32) >> INSTRUCTION_SHIFT))
    elif address != s.PRINTF:  # printf changes nothing that the kernel can read
        block.address[0] = address
        stop(block, warp, s.TRAPPED, here, lane)


@internal
def _park(warp: Record, lanes: int, pc: int, wait: int, members: int) -> None:
    index = warp.parked
    warp.parked_lanes[index], warp.parked_pc[index] = lanes, pc
    warp.parked_wait[index], warp.parked_members[index] = wait, members
    warp.parked += 1
    warp.active &= ~lanes


@internal
def _swap(warp: Record, i: int, j: int) -> None:
    for column in (warp.parked_lanes, warp.parked_pc, warp.parked_wait, warp.parked_members):
        column[i], column[j] = column[j], column[i]


@internal
def let_other_lanes_run(warp: Record) -> None:
    """Park the running group, to be resumed after all the others."""
    _park(warp, warp.active, warp.pc, s.READY, 0)
    for index in range(warp.parked - 1, 0, -1):
        _swap(warp, index, index - 1)


@internal
def _release_early(warp: Record) -> bool:
    """Let a group leave its convergence barrier without the lanes that are missing, as it may once those yield."""
    for index in range(warp.parked - 1, -1, -1):
        if s.READY < warp.parked_wait[index] < s.AT_WARP_SYNC:
            barrier = warp.parked_wait[index]
            _release(warp, barrier, 0)
            return True
    return False


@internal
def _waiting(warp: Record, wait: int, members: int) -> int:
    lanes = 0
    for index in range(warp.parked):
        if warp.parked_wait[index] == wait and warp.parked_members[index] == members:
            lanes |= warp.parked_lanes[index]
    return lanes


@internal
def _release(warp: Record, wait: int, members: int) -> int:
    """Make the groups with this wait ready, join those at the same instruction, and return how many that leaves."""
    released = index = 0
    if wait < s.AT_WARP_SYNC:
        warp.convergence[wait] &= ~_waiting(warp, wait, members)
    while index < warp.parked:
        if warp.parked_wait[index] == wait and warp.parked_members[index] == members:
            for other in range(warp.parked - 1, index, -1):
                same_wait = warp.parked_wait[other] == wait and warp.parked_members[other] == members
                if same_wait and warp.parked_pc[other] == warp.parked_pc[index]:
                    warp.parked_lanes[index] |= warp.parked_lanes[other]
                    warp.parked -= 1
                    _swap(warp, other, warp.parked)
            warp.parked_wait[index] = s.READY
            released += 1
        index += 1
    return released


@internal
def resume(warp: Record, block: Record) -> None:
    """Choose the group that runs next, once the last one has exited or begun to wait."""
    while True:
        for index in range(warp.parked - 1, -1, -1):
            if index >= warp.parked or warp.parked_wait[index] == s.READY:
                continue
            wait, members, pc = warp.parked_wait[index], warp.parked_members[index], warp.parked_pc[index]
            expected = members if wait >= s.AT_WARP_SYNC else warp.convergence[wait]
            if not expected & warp.live & ~_waiting(warp, wait, members):
                places = _release(warp, wait, members)
                if places > 1 and wait > s.AT_WARP_SYNC:
                    stop(block, warp, s.SPLIT_COLLECTIVE, pc, lowest_bit(members))
        for index in range(warp.parked - 1, -1, -1):
            if warp.parked_wait[index] == s.READY:
                warp.active, warp.pc = warp.parked_lanes[index], warp.parked_pc[index]
                warp.parked -= 1
                for later in range(index, warp.parked):
                    _swap(warp, later, later + 1)
                return
        if not _release_early(warp):
            stop(block, warp, s.DEADLOCK, warp.parked_pc[0] - 1, lowest_bit(warp.parked_lanes[0]))
            return


@internal
def _arrive(ins: Record, warp: Record, block: Record, lanes: int, barrier: int) -> None:
    threads = warp.values[1, lowest_bit(lanes)]
    block.arrived[barrier] |= 1 << warp.index
    block.expected[barrier] = threads // s.LANES if threads else block.warp_count
    block.details = barrier | block.expected[barrier] << tracing.BARRIER_WARPS_SHIFT
    block.votes[barrier] += count_ones(lanes & predicate(warp, ins.reads[1]))
    block.voters[barrier] += count_ones(lanes)
    block.reduction[barrier] = ins.combine
    warp.finished[warp.index] += 1
    join_clocks(block.barrier_clock[barrier], warp.finished, block)
    if ins.variant == ops.SYNC:
        warp.barrier = barrier


@internal
def release_barriers(warps: Record, block: Record) -> None:
    """Release each barrier that all its warps have reached. A warp that has exited is not waited for."""
    for barrier in range(s.BARRIERS):
        arrived = block.arrived[barrier]
        if not arrived or (count_ones(arrived) < block.expected[barrier] and block.live_warps & ~arrived):
            continue
        for index in range(block.warp_count):
            if not block.live_warps >> index & 1:
                join_clocks(block.barrier_clock[barrier], warps[index].finished, block)
        votes, how = block.votes[barrier], block.reduction[barrier]
        outcome = votes if how == ops.ADD else int(votes > 0 if how == ops.OR else votes == block.voters[barrier])
        for index in range(block.warp_count):
            warp = warps[index]
            if warp.barrier == barrier:
                warp.barrier, warp.barrier_result = s.NO_BARRIER, outcome
                join_clocks(warp.finished, block.barrier_clock[barrier], block)
        block.arrived[barrier] = block.votes[barrier] = block.voters[barrier] = 0
