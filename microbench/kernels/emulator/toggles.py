"""Counts the bits that instructions toggle, which is what their energy depends on.

Warps take turns at a pipe in an order that the emulator does not know. So each value is compared with the one that a
random recent instruction sent down the same datapath. The sectors of a cache line follow each other to L2 and DRAM, so
they are compared with each other. One lane stands for the warp, which keeps this cheap.
"""

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.native import Record, count_ones, inlined, internal, lowest_bit


@internal
def count_toggles(ins: Record, warp: Record, block: Record, memory: s.Memory, pc: int, lanes: int) -> None:
    """Count those of an instruction that has just run: of an access's data, or else of its registers and its result."""
    chance = (block.work + block.serial) * s.HASH_MULTIPLIER >> 16
    start = chance >> 6 & (s.LANES - 1)
    lane = start + lowest_bit((lanes | lanes << s.LANES) >> start) & (s.LANES - 1)
    recent, toggles = block.recent_values[ins.datapath, chance & (s.RECENT_VALUES - 1)], 0
    if ins.op // 100 == ops.MEMORY_UNIT and ins.op != ops.LOAD_MATRIX:
        word = (chance >> 11) % max(ins.width // 4, 1)
        result = block.copied[lane, word] & s.WORD
        other = lane ^ s.SECTOR_BYTES // max(ins.width, 2)  # it has the same place in the neighbouring sector
        apart = block.address[lane] ^ block.address[other]
        if ins.space != ops.SHARED and lanes >> other & 1 and s.SECTOR_BYTES <= apart < s.LINE_BYTES:
            recent[s.SOURCES - 1] = block.copied[other, word] & s.WORD
    elif ins.op == ops.LOAD_MATRIX:
        result = warp.registers[ins.result, lane] & s.WORD
    else:
        for index in range(min(ins.source_count, s.SOURCES - 1)):
            source = ins.sources[index]
            if source[s.ROW] < s.ZERO:  # immediates and uniform registers are not read for each lane
                value = warp.values[index, lane]
                value = value if source[s.UPPER_ROW] != s.ZERO else value & s.WORD
                toggles += count_ones(value ^ recent[index])
                recent[index] = value
        result = _result(ins, warp, lane) if ins.result != s.DISCARD else recent[s.SOURCES - 1]
    memory.counts[pc, s.TOGGLES] += toggles + count_ones(result ^ recent[s.SOURCES - 1])
    recent[s.SOURCES - 1] = result


@inlined
def _result(ins: Record, warp: Record, lane: int) -> int:
    upper = warp.registers[ins.result + 1, lane] & s.WORD if ins.words == 2 else 0
    result: int = upper << 32 | warp.registers[ins.result, lane] & s.WORD
    return result
