"""Records faults in a kernel, and finds races and reads of unwritten bytes in shared memory.

Two accesses race if they are from different warps, at least one writes, and no barrier orders them. Vector clocks
decide that, so it does not depend on the order in which the emulator happens to run the warps.
"""

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.native import Record, inlined, internal

PLAIN_READ, PLAIN_WRITE, ATOMIC_ACCESS, ASYNC_WRITE = range(4)


@internal
def report(block: Record, kind: int, pc: int, thread: int, space: int, other_pc: int, other_thread: int) -> None:
    """Record the first fault of each kind at an instruction."""
    for index in range(block.problem_count):
        if block.problems[index, s.KIND] == kind and block.problems[index, s.PC] == pc:
            return
    if block.problem_count < s.MAX_PROBLEMS:
        row = block.problems[block.problem_count]
        row[s.KIND], row[s.PC], row[s.THREAD], row[s.SPACE] = kind, pc, thread, space
        row[s.ADDRESS], row[s.OTHER_PC], row[s.OTHER_THREAD] = block.address[thread % s.LANES], other_pc, other_thread
        block.problem_count += 1


@inlined
def check_shared(cell: Record, warp: Record, block: Record, pc: int, thread: int, access: int, changes: bool) -> None:
    """Check one thread's access to one cell of shared memory against the earlier ones, and remember it.

    Writing the value that is already there races with nothing. Compilers let several warps do that.
    """
    atomic = access == ATOMIC_ACCESS
    written = cell.writer_time != 0
    changes = changes or not written
    if not written and (access == PLAIN_READ or atomic):
        report(block, s.UNWRITTEN, pc, thread, ops.SHARED, -1, -1)
    agent = cell.writer_agent
    unordered = written and agent != warp.index and warp.finished[agent] < cell.writer_time
    if unordered and not (atomic and cell.writer_atomic):
        if access == PLAIN_READ or atomic:
            report(block, s.READ_AFTER_WRITE, pc, thread, ops.SHARED, cell.writer_pc, cell.writer_thread)
        elif changes and agent != s.MAX_WARPS + warp.index:
            report(block, s.WRITE_AFTER_WRITE, pc, thread, ops.SHARED, cell.writer_pc, cell.writer_thread)
    now = warp.finished[warp.index] + 1
    if access == PLAIN_READ:
        if cell.reader_thread // s.LANES != warp.index and cell.reader_time:
            cell.second_thread, cell.second_pc, cell.second_time = cell.reader_thread, cell.reader_pc, cell.reader_time
        cell.reader_thread, cell.reader_pc, cell.reader_time = thread, pc, now
    elif changes:
        if _races(warp, cell.reader_thread, cell.reader_time):
            report(block, s.WRITE_AFTER_READ, pc, thread, ops.SHARED, cell.reader_pc, cell.reader_thread)
        elif _races(warp, cell.second_thread, cell.second_time):
            report(block, s.WRITE_AFTER_READ, pc, thread, ops.SHARED, cell.second_pc, cell.second_thread)
        cell.writer_thread, cell.writer_pc, cell.writer_atomic = thread, pc, atomic
        if access == ASYNC_WRITE:
            cell.writer_agent, cell.writer_time = s.MAX_WARPS + warp.index, warp.committed_copies + 1
        else:
            cell.writer_agent, cell.writer_time = warp.index, now
    elif unordered and access == PLAIN_WRITE:
        # This warp may now read its own copy of the value without a barrier, and so may the first writer.
        cell.writer_time = -1


@inlined
def _races(warp: Record, thread: int, time: int) -> bool:
    other = thread // s.LANES
    return bool(other != warp.index and warp.finished[other] < time)
