"""What the four warps of a warpgroup wait for together, and setmaxnreg. A wait returns whether the warp may go on."""

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.native import Record, inlined, internal
from microbench.kernels.emulator.problems import join_clocks
from microbench.kernels.emulator.registers import write_predicate


@inlined
def commit(warp: Record, block: Record) -> None:
    block.wgmma_groups[warp.index] += 1
    block.wakes = 1


@internal
def wait_for_wgmma(warp: Record, block: Record, unfinished_groups: int) -> bool:
    """A group finishes for the whole warpgroup at once. Kernels rely on that when one thread releases its operands."""
    warpgroup, needed = warp.index // s.WARPGROUP_WARPS, block.wgmma_groups[warp.index] - unfinished_groups
    for index in range(s.WARPGROUP_WARPS * warpgroup, s.WARPGROUP_WARPS * (warpgroup + 1)):
        if block.wgmma_groups[index] < needed:
            return False
    warp.finished[s.WGMMA_AGENTS + warpgroup] = max(warp.finished[s.WGMMA_AGENTS + warpgroup], needed)
    return True


@inlined
def _group(warp: Record, scope: int) -> int:
    return int(s.WARPGROUPS if scope == ops.CLUSTER else warp.index // s.WARPGROUP_WARPS)


@internal
def arrive(warp: Record, block: Record, scope: int) -> None:
    """Arrive at the barrier of the warpgroup, or at that of the cluster, which is this block alone."""
    block.group_arrivals[scope, warp.index] += 1
    warp.finished[warp.index] += 1
    join_clocks(block.group_clock[_group(warp, scope)], warp.finished, block)
    block.wakes = 1


@internal
def wait_for_arrivals(warp: Record, block: Record, scope: int) -> bool:
    for index in range(block.warp_count):
        is_member = scope == ops.CLUSTER or index // s.WARPGROUP_WARPS == warp.index // s.WARPGROUP_WARPS
        is_behind = block.group_arrivals[scope, index] < block.group_arrivals[scope, warp.index]
        if is_member and is_behind and block.live_warps >> index & 1:
            return False
    join_clocks(warp.finished, block.group_clock[_group(warp, scope)], block)
    return True


@internal
def set_registers(ins: Record, warp: Record, block: Record) -> bool:
    """A warp gets more registers only once others have released enough of those that the block started with."""
    taken = ins.table
    for index in range(block.warp_count):
        if index != warp.index:
            taken += block.warp_registers[index]
    if taken > block.register_pool:
        return False
    block.warp_registers[warp.index] = ins.table
    block.wakes = 1
    write_predicate(warp, ins.writes[0], s.ALL_LANES, s.ALL_LANES)
    return True
