"""The simulator's main loop, which starts blocks and runs the SMs in turn."""

from typing import Any

from numpy.typing import NDArray

from microbench.kernels.emulator import tracing
from microbench.kernels.emulator.native import Record, cached, internal
from microbench.kernels.emulator.state import BARRIERS
from microbench.kernels.simulator import state as t
from microbench.kernels.simulator.scheduler import run_sm
from microbench.kernels.simulator.synchronisation import NOT_WAITING

_TURN = 32  # cycles. SMs affect each other only through L2 and the block scheduler, which take far longer
_LOAD_WINDOW = 1000  # the cycles over which DRAM's load is averaged


@cached
def simulate(work: t.Work, machine: t.Machine, cards: NDArray[Any]) -> None:
    """Run the blocks until all have finished, the budget of trace words is spent, or a trace ends early."""
    card = cards[0]
    while card.finished < len(work.blocks):
        until = card.now + _TURN
        _start_blocks(work, machine, card, until)
        following = t.NEVER
        for sm_index in range(card.sm_count):
            following = min(following, run_sm(work, machine, card, sm_index, until))
        for sm_index in range(card.sm_count):
            if machine.sms[sm_index].free_slots and card.next_block < len(work.blocks):
                following = min(following, int(card.dispatch_free))
        if following >= t.NEVER or card.words > card.budget or card.is_cut:
            card.now = until
            return
        elapsed = max(following, until) - card.now
        weight = min(elapsed / _LOAD_WINDOW, 1.0)
        card.dram_load += weight * (card.dram_work / elapsed - card.dram_load)
        card.now, card.dram_work = card.now + elapsed, 0.0


@internal
def _start_blocks(work: t.Work, machine: t.Machine, card: Record, until: int) -> None:
    """Give the next blocks to the SMs that have the most room, one block at a time."""
    while card.next_block < len(work.blocks) and card.dispatch_free < until:
        chosen = card.next_sm
        for turn in range(card.sm_count):
            sm_index = (card.next_sm + turn) % card.sm_count
            if machine.sms[sm_index].free_slots > machine.sms[chosen].free_slots:
                chosen = sm_index
        if not machine.sms[chosen].free_slots:
            break
        slots, slot_index = machine.slots[chosen], -1
        for index in range(card.slots):
            if not slots[index].live_warps and (slot_index < 0 or slots[index].freed < slots[slot_index].freed):
                slot_index = index
        dispatched = max(card.dispatch_free, slots[slot_index].freed)
        card.dispatch_free, card.next_sm = dispatched + card.dispatch_interval, (chosen + 1) % card.sm_count
        _start_block(work, machine, card, chosen, slot_index, max(int(dispatched) + card.turnaround, card.now))


@internal
def _start_block(work: t.Work, machine: t.Machine, card: Record, sm_index: int, slot_index: int, cycle: int) -> None:
    slot = machine.slots[sm_index, slot_index]
    slot.block, slot.trace, slot.live_warps = card.next_block, work.blocks[card.next_block], card.warps_per_block
    trace = work.traces[slot.trace]
    card.next_block += 1
    machine.sms[sm_index].free_slots -= 1
    for barrier in range(BARRIERS):
        slot.arrived[barrier] = 0
    for phase in range(trace.phase_count):
        machine.phases[sm_index, slot_index, phase, 0] = machine.phases[sm_index, slot_index, phase, 1] = 0
    for index in range(card.warps_per_block):
        place, start = slot_index * card.warps_per_block + index, cycle + int(index * card.warp_start)
        warp, core = machine.warps[sm_index, place], machine.sub_cores[sm_index, place % t.SUB_CORES]
        warp.at, warp.end, warp.slot, warp.yielded = trace.starts[index], trace.ends[index], slot_index, 1
        warp.block_age = len(work.blocks) - slot.block
        warp.issued, warp.stall_ends, warp.barrier, warp.awaited = start - 1, start, NOT_WAITING, NOT_WAITING
        warp.progress = warp.clear = warp.unblocked = warp.stall_cycles = warp.branch_cycles = warp.frozen_cycles = 0
        for scoreboard in range(t.SCOREBOARDS + 1):
            warp.released[scoreboard] = warp.release_count[scoreboard] = 0
        row = place // t.SUB_CORES
        core.ready[row], core.gates[row] = start, work.program[work.words[warp.at] & tracing.PC_MASK].gate
        core.rows, core.next = max(core.rows, row + 1), min(core.next, max(start, core.now))
