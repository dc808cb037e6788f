"""Records faults in a kernel, and finds races and reads of unwritten bytes in shared memory.

Two accesses race if they are from different warps or asynchronous, at least one writes, and no barrier or wait orders
them. Vector clocks decide that, so it does not depend on the order in which the emulator happens to run the warps.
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


@internal
def join_clocks(clock: Record, other: Record, block: Record) -> None:
    """Add to a vector clock all that another one knows."""
    for agent in range(s.MBARRIER_AGENTS + block.mbarrier_count):
        clock[agent] = max(clock[agent], other[agent])


@inlined
def check_shared(
    cell: Record, warp: Record, block: Record, pc: int, thread: int, access: int, changes: bool, agent: int, time: int
) -> None:
    """Check one thread's access to one cell of shared memory against the earlier ones, and remember it.

    The access is over once `agent`, which is the warp itself unless the access is asynchronous, has reached `time`.
    Writing the value that is already there races with nothing. Compilers let several warps do that.
    """
    atomic = access == ATOMIC_ACCESS
    written = cell.writer_time != 0
    changes = changes or not written
    if not written and (access == PLAIN_READ or atomic):
        report(block, s.UNWRITTEN, pc, thread, ops.SHARED, -1, -1)
    unordered = _races(warp, cell.writer_agent, cell.writer_time)
    if unordered and not (atomic and cell.writer_atomic):
        if access == PLAIN_READ or atomic:
            report(block, s.READ_AFTER_WRITE, pc, thread, ops.SHARED, cell.writer_pc, cell.writer_thread)
        elif changes and cell.writer_agent != s.COPY_AGENTS + warp.index:
            report(block, s.WRITE_AFTER_WRITE, pc, thread, ops.SHARED, cell.writer_pc, cell.writer_thread)
    if access == PLAIN_READ:
        if cell.reader_agent != agent and cell.reader_time:
            cell.second_thread, cell.second_pc, cell.second_time = cell.reader_thread, cell.reader_pc, cell.reader_time
            cell.second_agent = cell.reader_agent
        cell.reader_thread, cell.reader_pc, cell.reader_agent, cell.reader_time = thread, pc, agent, time
    elif changes:
        if _races(warp, cell.reader_agent, cell.reader_time):
            report(block, s.WRITE_AFTER_READ, pc, thread, ops.SHARED, cell.reader_pc, cell.reader_thread)
        elif _races(warp, cell.second_agent, cell.second_time):
            report(block, s.WRITE_AFTER_READ, pc, thread, ops.SHARED, cell.second_pc, cell.second_thread)
        cell.writer_thread, cell.writer_pc, cell.writer_atomic = thread, pc, atomic
        cell.writer_agent, cell.writer_time = agent, time
    elif unordered and access == PLAIN_WRITE:
        # This warp may now read its own copy of the value without a barrier, and so may the first writer.
        cell.writer_time = -1


@inlined
def _races(warp: Record, agent: int, time: int) -> bool:
    return bool(agent != warp.index and warp.finished[agent] < time)
