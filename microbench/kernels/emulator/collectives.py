"""Instructions that look across a warp's lanes, and reads of special registers."""

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.native import Record, inlined, internal, lowest_bit
from microbench.kernels.emulator.registers import combined, extended, lanes_with, predicate

_TICKS_PER_READ = 1000  # lets a loop that waits for the clock end soon


@internal
def execute_collective(ins: Record, warp: Record, block: Record, lanes: int) -> None:
    op, values, result = ins.op, warp.values[0], warp.result
    leader = lowest_bit(lanes)
    if op == ops.SHUFFLE:
        _shuffle(ins, warp)
    elif op == ops.READ_SPECIAL:
        block.read_clock += ins.variant == ops.CLOCK
        for lane in range(s.LANES):
            result[lane] = _special_register(ins, block, s.LANES * warp.index + lane)
    elif op == ops.MATCH:
        for lane in range(s.LANES):
            result[lane] = lanes_with(warp, values[lane]) & lanes
        if ins.combine == ops.ALL_EQUAL:
            warp.p = s.ALL_LANES if result[leader] == lanes else 0
            _broadcast(warp, lanes & warp.p)
    elif op == ops.TRANSPOSE:
        for lane in range(s.LANES):
            source, shift = 8 * (lane & 3) + (lane >> 3), 16 * (lane >> 2 & 1)
            result[lane] = values[source] >> shift & 0xFFFF | values[source + 4] >> shift << 16
    elif op == ops.TO_UNIFORM:
        warp.p = ~lanes_with(warp, values[leader]) | (warp.predicates[ins.writes[0]] if ins.combine == ops.OR else 0)
        _broadcast(warp, values[leader])
    elif op == ops.VOTE:
        ballot = predicate(warp, ins.reads[0]) & lanes
        agreed = ballot == lanes or (ins.combine == ops.ALL_EQUAL and ballot == 0)
        warp.p = s.ALL_LANES if (ballot != 0 if ins.combine == ops.OR else agreed) else 0
        _broadcast(warp, ballot)
    elif op == ops.ELECT:
        warp.p = 1 << leader
        _broadcast(warp, leader)
    else:
        total = extended(values[leader], 32, ins.signed)
        for lane in range(leader + 1, s.LANES):
            if lanes >> lane & 1:
                total = reduced(ins.combine, total, extended(values[lane], 32, ins.signed))
        _broadcast(warp, total)


@inlined
def reduced(how: int, a: int, b: int) -> int:
    if how == ops.ADD:
        return a + b
    if how == ops.MIN:
        return min(a, b)
    return max(a, b) if how == ops.MAX else combined(how, a, b)


@internal
def _broadcast(warp: Record, value: int) -> None:
    for lane in range(s.LANES):
        warp.result[lane] = value


@internal
def _shuffle(ins: Record, warp: Record) -> None:
    in_range = 0
    for lane in range(s.LANES):
        offset, bounds = warp.values[1, lane] & 31, warp.values[2, lane]
        segment = bounds >> 8 & 31
        limit = lane & segment | bounds & 31 & ~segment
        # In the order of the shuffle modes in `ops`.
        source = (lane & segment | offset & ~segment, lane - offset, lane + offset, lane ^ offset)[ins.variant]
        valid = source >= limit if ins.variant == ops.SHUFFLE_UP else source <= limit
        warp.result[lane] = warp.values[0, source if valid else lane]
        in_range |= valid << lane
    warp.p = in_range


@internal
def _special_register(ins: Record, block: Record, thread: int) -> int:
    which, lane = ins.variant, thread % s.LANES
    if which == ops.THREAD_X:
        return int(thread % block.shape[0])
    if which == ops.THREAD_Y:
        return int(thread // block.shape[0] % block.shape[1])
    if which == ops.THREAD_Z:
        return int(thread // (block.shape[0] * block.shape[1]))
    if which <= ops.BLOCK_Z:
        return int(block.position[which - ops.BLOCK_X])
    if which == ops.LANE:
        return lane
    if which == ops.CLOCK:
        return int(block.read_clock * _TICKS_PER_READ >> 32 * ins.high)
    if which == ops.SHARED_WINDOW:
        return s.SHARED_WINDOW
    below = (1 << lane) - 1
    mask = below if ins.compare & ops.LESS else 0
    mask |= 1 << lane if ins.compare & ops.EQUAL else 0
    return mask | (~below << 1 if ins.compare & ops.GREATER else 0)
