"""mbarrier objects. A phase completes when all its arrivals, and all the bytes that it expects, have come.

Their state is kept apart from shared memory, since PTX lets only mbarrier instructions read it.
"""

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.control import refuse
from microbench.kernels.emulator.native import Record, inlined, internal
from microbench.kernels.emulator.problems import join_clocks
from microbench.kernels.emulator.registers import write_predicate

# The 64 bits that the compiler initialises one with, and that an arrival returns. Both counts are stored negated.
_EXPECTED_SHIFT, _PENDING_SHIFT, _PARITY_SHIFT = 1, 43, 63
_COUNT_MASK = 0xFFFFF
_BYTES = 8
_ARRIVALS, _COMPLETED = range(2)  # its two clocks


@inlined
def _state(expected: int, pending: int, parity: int) -> int:
    counts = (-expected & _COUNT_MASK) << _EXPECTED_SHIFT | (-pending & _COUNT_MASK) << _PENDING_SHIFT
    return counts | parity << _PARITY_SHIFT


@inlined
def _index_of(block: Record, address: int) -> int:
    for index in range(block.mbarrier_count):
        if block.mbarrier_address[index] == address:
            return index
    return -1


@internal
def find(warp: Record, block: Record, address: int) -> int:
    """Return the index of the mbarrier at an address. If there is none, stop the block and return -1."""
    address &= s.WORD
    index = _index_of(block, address)
    if index < 0:
        refuse(block, warp, s.OTHER_BLOCK if address > s.WINDOW_MASK else s.NO_MBARRIER, address)
    return index


@internal
def initialise(warp: Record, block: Record) -> None:
    address, state = (warp.values[0, 0] + warp.values[1, 0]) & s.WORD, warp.values[2, 0]
    expected, pending = -(state >> _EXPECTED_SHIFT) & _COUNT_MASK, -(state >> _PENDING_SHIFT) & _COUNT_MASK
    parity, index = state >> _PARITY_SHIFT & 1, _index_of(block, address)
    if address % _BYTES or not block.shared_start <= address <= block.shared_end - _BYTES:
        refuse(block, warp, s.MBARRIER_ADDRESS, address)
    elif not (expected and pending) or state != _state(expected, pending, parity):
        refuse(block, warp, s.MBARRIER_STATE, state)
    elif index < 0 and block.mbarrier_count == s.MAX_MBARRIERS:
        refuse(block, warp, s.TOO_MANY_MBARRIERS, address)
    else:
        if index < 0:
            index = block.mbarrier_count
            block.mbarrier_count += 1
            block.mbarrier_address[index], block.mbarrier_phases[index] = address, 0
            for agent in range(s.AGENTS):
                block.mbarrier_clock[index, _ARRIVALS, agent] = block.mbarrier_clock[index, _COMPLETED, agent] = 0
        block.mbarrier_expected[index], block.mbarrier_pending[index] = expected, pending
        block.mbarrier_parity[index], block.mbarrier_bytes[index] = parity, 0
        block.sync_address, block.sync_phase = address, block.mbarrier_phases[index]


@internal
def release(warp: Record, block: Record, index: int) -> None:
    """Order all that a warp has done so far before whatever follows a wait for the mbarrier's current phase."""
    warp.finished[warp.index] += 1
    join_clocks(block.mbarrier_clock[index, _ARRIVALS], warp.finished, block)


@internal
def update(block: Record, index: int, arrivals: int, expected_bytes: int) -> None:
    """Count arrivals, and bytes that are expected, which are negative once they have come."""
    block.sync_address, block.sync_phase = block.mbarrier_address[index], block.mbarrier_phases[index]
    block.mbarrier_pending[index] -= arrivals
    block.mbarrier_bytes[index] += expected_bytes
    if block.mbarrier_pending[index] or block.mbarrier_bytes[index]:
        return
    block.mbarrier_pending[index] = block.mbarrier_expected[index]
    block.mbarrier_parity[index] ^= 1
    block.mbarrier_phases[index] += 1
    completed = block.mbarrier_clock[index, _COMPLETED]
    join_clocks(completed, block.mbarrier_clock[index, _ARRIVALS], block)
    completed[s.MBARRIER_AGENTS + index] = block.mbarrier_phases[index]
    block.wakes = 1


@internal
def arrive(ins: Record, warp: Record, block: Record, lanes: int) -> None:
    """The third operand is each lane's arrivals, and the fourth its bytes. With `variant`, it arrives no more."""
    released = -1
    if ins.op == ops.COPY_ARRIVE:  # the copies so far become a group, which the mbarrier waits for
        warp.committed_copies += 1
    for lane in range(s.LANES):
        if not lanes >> lane & 1:
            continue
        index = find(warp, block, warp.values[0, lane] + warp.values[1, lane])
        if index < 0:
            return
        arrivals, pending = warp.values[2, lane], block.mbarrier_pending[index]
        if arrivals > pending:
            refuse(block, warp, s.OVER_ARRIVAL, block.mbarrier_address[index])
            return
        if index != released:
            released = index
            if ins.op == ops.COPY_ARRIVE:
                block.mbarrier_clock[index, _ARRIVALS, s.COPY_AGENTS + warp.index] = warp.committed_copies
            release(warp, block, index)
        state = _state(block.mbarrier_expected[index], pending, block.mbarrier_parity[index])
        for word in range(ins.words):
            warp.registers[ins.result + word, lane] = state >> 32 * word
        block.mbarrier_expected[index] -= arrivals * ins.variant
        update(block, index, arrivals, -warp.values[3, lane] if ins.negate else warp.values[3, lane])


@internal
def wait(ins: Record, warp: Record, block: Record, lanes: int) -> bool:
    """try_wait and test_wait. Return whether the warp goes on, which it does with a false result only on a timeout."""
    passed = 0
    for lane in range(s.LANES):
        if lanes >> lane & 1:
            index = find(warp, block, warp.values[0, lane] + warp.values[1, lane])
            if index < 0:
                return False
            warp.result[lane] = index
            if warp.values[2, lane] >> 31 != block.mbarrier_parity[index]:
                passed |= 1 << lane
            else:
                warp.awaited_mbarrier = index
    if passed != lanes and not warp.may_time_out:
        return False
    warp.may_time_out = warp.waiting_groups = 0
    block.sync_address, block.sync_phase = block.mbarrier_address[warp.awaited_mbarrier], -1
    acquired = -1
    for lane in range(s.LANES):
        if passed >> lane & 1 and warp.result[lane] != acquired:
            acquired = warp.result[lane]
            join_clocks(warp.finished, block.mbarrier_clock[acquired, _COMPLETED], block)
            block.sync_address, block.sync_phase = block.mbarrier_address[acquired], block.mbarrier_phases[acquired] - 1
    write_predicate(warp, ins.writes[0], passed, lanes)
    return True
