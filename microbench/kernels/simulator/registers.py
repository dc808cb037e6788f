"""The register file's banks and the operand reuse cache, by the rules of `families.sm_core.register_file`."""

from microbench.kernels.emulator.native import Record, inlined, internal
from microbench.kernels.simulator import state as t

_READ_WINDOW = 3
_FREEZE_LAG = 2


@inlined
def read_sources(ins: Record, core: Record, card: Record, row: int, cycle: int) -> None:
    """Reserve an instruction's reads, and queue the freeze of the sub-core that a bank conflict causes."""
    arrival, count = cycle, 0
    for index in range(core.freeze_count):
        arrival += core.freeze_lengths[index]
    for index in range(ins.read_count):
        entry, register = ins.reads[index, t.ENTRY], ins.reads[index, t.REGISTER]
        name = row << 8 | register
        if core.cached[entry] != name:
            at = 0
            while at < count and core.misses[at, 1] != register:
                at += 1
            core.misses[at, 0] = max(core.entry_free[entry], core.misses[at, 0] if at < count else cycle)
            core.misses[at, 1] = register
            count += at == count
        core.cached[entry] = name if ins.reads[index, t.REUSED] and card.reuse else -1
    end = arrival + _READ_WINDOW
    for index in range(count):  # each read takes the first free cycle of its bank, and their order changes no end
        bank, at = core.misses[index, 1] & 1, core.misses[index, 0]
        while core.bank_reads[bank, at & 63] == at:
            at += 1
        core.bank_reads[bank, at & 63] = at
        end = max(end, at + 1)
    for index in range(ins.read_count):
        core.entry_free[ins.reads[index, t.ENTRY]] = end
    if end > arrival + _READ_WINDOW:
        core.freeze_begins[core.freeze_count] = arrival + _FREEZE_LAG
        core.freeze_lengths[core.freeze_count] = end - _READ_WINDOW - arrival
        core.freeze_count += 1


@internal
def freeze(core: Record, warps: Record, index: int) -> None:
    """Apply the first queued bank conflict. While it lasts, nothing issues and no stall count runs down."""
    begin, length = core.freeze_begins[0], core.freeze_lengths[0]
    core.freeze_count -= 1
    for later in range(core.freeze_count):
        core.freeze_begins[later] = core.freeze_begins[later + 1]
        core.freeze_lengths[later] = core.freeze_lengths[later + 1]
    for row in range(core.rows):
        warp = warps[t.SUB_CORES * row + index]
        if warp.stall_ends >= begin and warp.progress:
            warp.stall_ends += length
            warp.frozen_cycles += length
            core.ready[row] = max(core.ready[row], warp.stall_ends)
    for gate in range(t.ALU, t.TENSOR):
        if core.opens[gate] > begin:
            core.opens[gate] += length
    core.now = max(core.now, begin + length)
